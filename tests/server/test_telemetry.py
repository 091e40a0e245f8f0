import json
import logging
import os

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from sennit import Agent, Runtime, flow, step
from sennit.errors import ModelError, UsageError
from sennit.models import Message, Price, Reply, ToolCall
from sennit.server.logs import json_logs
from sennit.telemetry import Metrics, Tracing, metrics
from sennit.testing import Script
from tests.own_style import sale
from tests.server.shop import Ticket, broken, confirm, refund, ticket
from tests.server.site import SHOP, Site, listening, start

LARGE = {"text": "my parcel", "amount": 900}


def cashier():
    paid = Reply(Message("assistant", "paid"), "acme:large", 1000, 200, 10, cache_write_tokens=300)
    replies = [ModelError("busy", retryable=True), ToolCall.of("refund", amount=5), paid]
    model = Script(replies, name="acme:large", price=Price(input=1, output=2), attempts=2)
    return Agent("cashier", model=model, tools=[refund])


@pytest.fixture(autouse=True)
def plain(monkeypatch):
    monkeypatch.setattr("sennit.core.retry.RetryPolicy.delay", lambda *_: 0)
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


async def traced(runnable, input=None, **options):
    tracing = Tracing(exporter := InMemorySpanExporter(), **options)
    async with Runtime(":memory:", observers=[tracing]) as rt:
        await rt.run(runnable, input, thread="c17")
    tracing.close()
    return exporter.get_finished_spans()


def outline(spans, parent=None):
    children = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    return [(span.name, *outline(spans, span.context.span_id)) for span in children]


async def test_observers_get_each_record_once_it_is_stored_and_cannot_harm_a_run(store, caplog):
    seen = []
    observers = [lambda *_: 1 / 0, lambda row, records: seen.extend(records)]
    async with Runtime(store, [confirm], observers=observers) as rt:
        run = await rt.run(confirm, "x")
        assert (await rt.cancel(run.id)).status == "cancelled"
        assert seen == await rt.store.records(run.id)
    assert "ZeroDivisionError" in caplog.text


async def test_one_trace_goes_through_nesting_a_wait_and_a_restart(db):
    exporter = InMemorySpanExporter()
    async with Runtime(db, [ticket], observers=[before := Tracing(exporter)]) as rt:
        run = await rt.run(ticket, LARGE)
    async with Runtime(db, [ticket], observers=[after := Tracing(exporter)]) as rt:
        before._provider.force_flush()
        await rt.answer(run.questions[0].id, True)
        await rt.wait(run.id)
    after.close()
    before.close()
    spans = exporter.get_finished_spans()
    decide = ("node decide", ("invoke_agent clerk", ("chat words",)))
    assert outline(spans) == [
        ("invoke_workflow ticket", decide, ("node settle", ("answer ask",), ("effect refund",)))
    ]
    assert (len(spans), len({span.context.trace_id for span in spans})) == (7, 1)
    assert not [word for span in spans for word in ("parcel", "remark", "refunded") if word in span.to_json()]


async def test_spans_follow_the_genai_conventions():
    spans = await traced(cashier(), "pay", content=True)
    chat = ("chat large",)
    assert outline(spans) == [("invoke_agent cashier", chat, chat, ("execute_tool refund",), chat)]
    assert len({span.context.span_id for span in spans}) == 5
    failed, _, tool, last, _ = (span.attributes for span in spans)
    assert (failed["error.type"], tool["gen_ai.tool.call.result"]) == ("ModelError", '"refunded 5"')
    assert {
        "gen_ai.provider.name": "acme",
        "gen_ai.conversation.id": "c17",
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 200,
        "gen_ai.usage.cache_creation.input_tokens": 300,
    }.items() <= dict(last).items()
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "paid"}]
    names = {name for span in spans for name in span.attributes if name.startswith("gen_ai")}
    assert names - {"gen_ai.usage.cost"} <= {
        name for name in vars(gen_ai_attributes).values() if isinstance(name, str)
    }


@pytest.mark.parametrize(
    ("price", "cost"), [(Price(input=1, output=2), 0.00102), (Price(0, 0), 0), (None, None)]
)
async def test_cost_is_where_langfuse_reads_it(price, cost):
    model = Script([Reply(Message("assistant", "Hi"), "acme:large", 1000, 0, 10)], price=price)
    chat, root = (span.attributes for span in await traced(Agent("greeter", model=model), "Hi"))
    details = json.loads(chat.get("langfuse.observation.cost_details", "{}"))
    assert (chat.get("gen_ai.usage.cost"), details.get("total")) == (cost, cost)
    assert not [name for name in root if "cost" in name]  # Langfuse adds a trace's spans up


def prompts(spans):
    return [json.loads(span.attributes["gen_ai.input.messages"]) for span in spans if "chat" in span.name]


async def test_each_request_carries_its_prompt_and_the_run_its_input_and_output():
    spans = await traced(cashier().replace(instructions="Be kind."), "pay", content=True)
    failed, first, last = prompts(spans)
    assert failed == first == last[:2]
    assert first[1] == {"role": "user", "parts": [{"type": "text", "content": "pay"}]}
    [call], [result] = last[2]["parts"], last[3]["parts"]
    assert (first[0]["role"], call["name"], call["arguments"]) == ("system", "refund", '{"amount":5}')
    assert result == {"type": "tool_call_response", "id": call["id"], "response": "refunded 5"}
    assert [spans[-1].attributes[f"{side}.value"] for side in ("input", "output")] == ['"pay"', '"paid"']


async def test_a_long_prompt_keeps_its_ends_and_stays_json():
    @flow
    async def long(_: None) -> str:
        messages = ["start" + "a" * 50_000, *(f"{n} " * 500 for n in range(100)), "z" * 9000 + "end"]
        return (await Script(["Hi"])(messages)).text

    [prompt] = prompts(await traced(long, content=True))
    first, gap, *_, last = (message["parts"][0]["content"] for message in prompt)
    assert (first[:5], "left out" in gap, last[-3:]) == ("start", True, "end")
    assert len(json.dumps(prompt)) < 33_000


async def test_a_prompt_is_hidden_only_if_its_model_may_read_something_private():
    @flow
    async def judge(given: Ticket) -> None:
        await Agent("cleared", model=Script(["Yes"]), clearance=["finance"])(given)
        await Agent("clerk", model=Script(["Yes"]))(given)

    cleared, clerk = prompts(await traced(judge, Ticket(text="my parcel", reason="fraud"), content=True))
    assert cleared == [{"role": "user", "parts": [{"type": "text", "content": "[private]"}]}]
    assert ("my parcel" in str(clerk), "fraud" in str(clerk)) == (True, False)


async def test_content_leaves_out_what_is_private():
    cleared = Agent("cleared", model=Script(["It is fraud."]), clearance=["finance"])

    @flow
    async def judge(given: Ticket) -> Ticket:
        await cleared(given)
        await ticket({"text": "x"})
        return given

    spans = await traced(judge, Ticket(text="my parcel", reason="fraud"), content=True)
    text = "".join(span.to_json() for span in (*spans, *await traced(broken, "x", content=True)))
    assert [word in text for word in ("parcel", "[private]", "fraud", "hunter2")] == [
        True,
        True,
        False,
        False,
    ]


async def test_a_sampler_keeps_or_drops_a_whole_trace(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    assert await traced(cashier(), "pay") == ()


def test_nothing_is_exported_unless_the_environment_asks(monkeypatch):
    assert Tracing.from_environment() is None
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with listening(lambda _: (200, b"")) as address:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
        with pytest.raises(UsageError, match="http/protobuf"):
            Tracing.from_environment()
        for name, value in (("OTEL_TRACES_EXPORTER", "none"), ("OTEL_SDK_DISABLED", "true")):
            with monkeypatch.context() as patch:
                patch.setenv(name, value)
                assert Tracing.from_environment() is None


def samples(text):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name.removeprefix("sennit_"), *sample.labels.values()): sample.value for sample in found}


async def test_metrics_count_nodes_routes_models_and_what_waits():
    async with Runtime(":memory:", observers=[counts := Metrics()]) as rt:
        await rt.run(ticket, LARGE)
        paid = await rt.run(cashier(), "pay")
        await rt.store.swap("breakers", "bank", None, json.dumps({"open_until": rt.clock.now() + 60}))
        found = samples(await counts.read(rt))
    assert {
        ("node_seconds_count", "decide", "ok", "ticket"): 1,
        ("routes_total", "ticket", "decide", "settle"): 1,
        ("model_seconds_count", "acme:large", "ok"): 2,
        ("tokens_total", "words", "input"): 7,
        ("cost_dollars_total", "acme:large"): paid.usage.cost,
        ("runs_total", "cashier", "done"): 1,
        ("runs_queued",): 0,
        ("questions_waiting",): 1,
        ("breaker_open", "bank"): 1,
    }.items() <= found.items()
    assert not [family for family in REGISTRY.collect() if family.name.startswith("sennit")]


async def test_names_made_up_at_run_time_do_not_add_series_without_end(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_SERIES", 2)
    async with Runtime(":memory:", observers=[counts := Metrics()]) as rt:
        for name in "abcd":
            await rt.run(step(name=name)(lambda: None))
        found = samples(await counts.read(rt))
    assert {key[1]: n for key, n in found.items() if key[0] == "runs_total"} == {"a": 1, "b": 1, "other": 2}


def test_an_error_is_logged_without_its_message(capfd):
    with json_logs():
        try:
            raise ValueError("hunter" + "2")
        except ValueError as error:
            logging.getLogger("sennit").error("%s", error, exc_info=error)
    line = json.loads(text := capfd.readouterr().err)
    assert (line["error"], len(line["stack"]), "hunter2" in text) == ("ValueError", 1, False)


@pytest.mark.slow
def test_serve_logs_json_and_exports_when_asked(tmp_path):
    bodies = []
    with (
        listening(lambda body: bodies.append(body) or (200, b"")) as address,
        Site(tmp_path, "serve", SHOP, env={"OTEL_EXPORTER_OTLP_ENDPOINT": address}) as site,
    ):
        user = site.holding(key := site.key("user"))
        done, failed = start(user, "ticket", {"text": "my parcel"}), start(user, "broken", "my parcel")
        for path in (f"/v1/runs/{key}", f"/{key}", "/v1/runs?search=parcel"):
            user.get(path)
        user.post("/v1/session", json={"token": (link := site.link.partition("#token=")[2])})
    assert site.logged(event="run started", run=done["id"])["runnable"] == "ticket"
    assert site.logged(event="run done", run=done["id"])["tenant"] == "shop"
    assert site.logged(event="run failed", run=failed["id"])["error"] == "ValueError"
    assert site.logged(event="request", route="start_run", run=done["id"])["status"] == 200
    sent = [ExportTraceServiceRequest.FromString(body).resource_spans[0] for body in bodies]
    assert "invoke_workflow ticket" in [span.name for each in sent for span in each.scope_spans[0].spans]
    everything = site.log + str(sent)
    assert not [word for word in (key, link, "parcel", "fraud", "hunter2") if word in everything]


async def test_a_style_of_ones_own_is_traced_by_the_properties_of_its_kinds():
    assert outline(await traced(sale, "vase")) == [
        ("invoke_workflow sale", ("invoke_workflow hall", ("bid ann/bob", ("step appraise",))))
    ]
