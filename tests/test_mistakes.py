"""The mistakes that a newcomer makes. Each error gives the place, the value and the fix."""

import asyncio
import gc
import sqlite3
from typing import Literal

import pytest
from pydantic import BaseModel

from sennit import END, LLM, START, Agent, Command, Graph, Runtime, SennitError, ask, effect, flow, step
from sennit.cli import main
from sennit.models import Rules, ToolCall

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

MODEL = Rules(lambda messages: "Hello.")
# As LangChain's: an object that is invoked, and cannot be called.
StructuredTool = type("StructuredTool", (), {"__module__": "langchain_core.tools.structured"})


@pytest.fixture(scope="module", autouse=True)
def collected():
    """Collect the forgotten coroutines here, or they would warn in whichever test came later."""
    yield
    gc.collect()


class Note(BaseModel):
    text: str = ""


@step
async def look_up(order: str) -> int:
    return 640


@flow
async def approval() -> bool:
    return await ask("Refund?", bool)


def graph_of(node, first="write"):
    return Graph(Note, name="notes").add_node("write", node).add_edge(START, first).add_edge("write", END)


async def run(runnable, input=None, store=":memory:", **options):
    async with Runtime(store) as rt:
        return (await rt.run(runnable, input, **options)).output


MISTAKES = []


def told(*words):
    """Adds a mistake, and the words that its error must have."""
    return lambda make: MISTAKES.append(pytest.param(make, words, id=make.__name__))


@told("result of 'total'", "coroutine", "Put `await` before it")
async def no_await_on_a_result():
    @flow
    async def total(order: str) -> int:
        return look_up(order)

    await run(total, "7")


@told("argument of 'look_up'", "coroutine", "Put `await` before it")
async def no_await_on_an_argument():
    @flow
    async def total(text: str) -> int:
        return await look_up(Agent("triage", model=MODEL)(text))

    await run(total, "7")


@told("'text' in the changes of 'write'", "Agent", "`await` before it, in an `async def`")
async def an_agent_called_from_a_sync_node():
    await run(graph_of(lambda note: {"text": Agent("writer", model=MODEL)("tea")}), {})


@told("tool 'transfer' returns a Command", "`output=`", 'speaker="handoff"')
async def a_tool_that_routes_the_graph():
    def transfer() -> Command[Literal["billing"]] | str:
        return Command(goto="billing")

    Agent("supervisor", model=MODEL, tools=[transfer])


@told("tool 'transfer' returns a Command", "`output=`", 'speaker="handoff"')
async def a_tool_that_routes_the_graph_and_declares_no_result():
    def transfer():
        return Command(goto="billing")

    await run(Agent("supervisor", model=Rules(lambda _: ToolCall.of("transfer")), tools=[transfer]), "Hi")


@told("effect 'refund' asks 'Refund?'", "`@flow`", "used as a tool counts as an effect")
async def a_plain_tool_that_asks():
    async def refund() -> bool:
        return await ask("Refund?", bool)

    await run(Agent("billing", model=Rules(lambda _: ToolCall.of("refund")), tools=[refund]), "Refund it.")


@told("{'order': 7}", "`about=`")
async def data_as_a_prompt():
    @flow
    async def ticket() -> str:
        return await ask({"order": 7})

    await run(ticket)


@told("flow 'ticket'", "Write `async def`")
async def a_sync_flow():
    @flow
    def ticket(): ...


@told("'look_up' was not given", "Runtime(store, [...])")
async def a_runnable_not_given_to_the_runtime():
    await run(look_up, "7", store="runs.db")


@told("is given a call", "`rt.run(job, input)`")
async def a_call_in_place_of_a_runnable():
    await run(look_up("7"))


@told("ticket is not a runnable", "`@flow`")
async def no_decorator():
    async def ticket(): ...

    await run(ticket)


@told("`async with Runtime(...)`", "`with rt.blocking()`")
async def with_in_place_of_async_with():
    with Runtime(":memory:"):
        pass


@told("agent 'triage'", "Write LLM('deepseek:deepseek-flash')")
async def a_model_as_a_string():
    Agent("triage", model="deepseek:deepseek-flash")


@told("agent 'triage'", "Write LLM('provider:gpt-4o')")
async def a_model_as_a_string_with_no_provider():
    Agent("triage", model="gpt-4o")


@told("LLM('deepseek:deepseek-flash') has no key", "Set DEEPSEEK_API_KEY")
async def no_key():
    await Agent("triage", model=LLM("deepseek:deepseek-flash"))("Hello")


@told("In 'notes', an edge", "'wirte'", "Did you mean 'write'?")
async def a_misspelt_node():
    await graph_of(lambda note: None, first="wirte")({})


@told("changes of 'write'", "'txt'", "Did you mean 'text'?")
async def a_misspelt_field():
    await graph_of(lambda note: {"txt": "tea"})({})


@told("argument of 'look_up'", "Connection", "pass clients through `deps`")
async def a_client_as_an_argument():
    @flow
    async def total() -> int:
        client = sqlite3.connect(":memory:")
        client.close()
        return await look_up(client)

    await run(total)


@told("A tool is", "StructuredTool", "sennit.interop.frameworks.wrap(")
async def a_langchain_tool_with_no_wrap():
    Agent("clerk", model=MODEL, tools=[StructuredTool()])


@told("'write' is given", "StructuredTool", "sennit.interop.frameworks.wrap(")
async def a_langchain_node_with_no_wrap():
    graph_of(StructuredTool())


@told("'Refund?'", "no Runtime", "rt.run(runnable, input)")
async def a_question_with_no_runtime():
    await approval()


@told("'approval' is waiting", "'Refund?'", "`rt.answer`")
async def the_output_of_a_waiting_run():
    await run(approval)


@told("no run Run(", "Give a run's `id`")
async def a_run_in_place_of_its_id():
    async with Runtime(":memory:") as rt:
        await rt.get(await rt.start(look_up, "7"))


@told("no question Question(", "Give a question's `id`")
async def a_question_in_place_of_its_id():
    async with Runtime(":memory:") as rt:
        await rt.answer((await rt.run(approval)).questions[0], True)


@told("`limits` is {'cost': 1}", "Limits(cost=")
async def limits_as_a_dict():
    await run(look_up, "7", limits={"cost": 1})


@pytest.mark.parametrize(("make", "words"), MISTAKES)
async def test_the_error_says_what_to_do(make, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    with pytest.raises(SennitError) as caught:
        await make()
    assert [word for word in words if word not in str(caught.value)] == []


async def test_a_question_with_no_await_approves_nothing():
    paid = []

    @effect
    async def pay() -> None:
        paid.append(640)

    @flow
    async def refund() -> None:
        if ask("Refund?", bool):
            await pay()

    with pytest.raises(SennitError, match=r"`ask\('Refund\?'\)` .* not awaited. Put `await` before it"):
        await run(refund)
    assert paid == []


async def test_an_effect_with_no_await_fails_the_run():
    @effect
    async def pay() -> None: ...

    @flow
    async def refund() -> None:
        pay()

    with pytest.raises(SennitError, match="'refund' made the effect 'pay' and never awaited it"):
        await refund()


@pytest.mark.parametrize("method", ["compile", "invoke", "kickoff", "run"])
def test_another_framework_s_method(method):
    with pytest.raises(AttributeError, match=f"<graph 'notes'> has no '{method}'. Await it with its input"):
        getattr(graph_of(lambda note: None), method)


async def test_in_a_notebook_s_loop_blocking_works_where_asyncio_run_cannot():
    with pytest.raises(RuntimeError, match="running event loop"):
        asyncio.run(look_up("7"))
    with Runtime(":memory:").blocking() as rt:
        assert rt.run(look_up, "7").output == 640


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("first.py", "as in first.py:NAME. Choose from 'ticket'."),
        ("first.py:tiket", "first.py has nothing named 'tiket'. Did you mean 'ticket'?"),
        ("frist.py:ticket", "Cannot read frist.py: No such file or directory. Did you mean 'first.py'?"),
        ("first.py:plain", "first.py:plain is a function, not a runnable or a Runtime. Mark a function with"),
    ],
)
def test_a_wrong_file_or_name(source, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "first.py").write_text(
        "from sennit import flow\nasync def plain(): ...\nticket = flow(plain)"
    )
    with pytest.raises(SystemExit, match="2"):
        main(["run", source])
    assert said in capsys.readouterr().err
