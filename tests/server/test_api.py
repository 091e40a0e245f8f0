import itertools
import signal
import subprocess

import openai
import pytest

from tests.server.site import SHOP, Site, frames, sennit, start

LARGE = {"text": "refund", "amount": 900}


def test_a_ticket_from_start_to_refund(site):
    command = sennit("keys", "create", "--store", site.store, "--tenant", "shop", "--role", "user")
    secret = subprocess.check_output(command, text=True).strip()
    user, finance = site.holding(secret), site.client("finance")
    run = start(user, "ticket", LARGE, id="t1")
    assert (run["status"], run["questions"], start(user, "ticket", LARGE, id="t1")["id"]) == (
        "waiting",
        [],
        "t1",
    )
    [question] = [q for q in finance.get("/v1/questions").json()["items"] if q["run_id"] == "t1"]
    assert (question["schema"], question["about"]["reason"]) == ({"type": "boolean"}, "suspected fraud")
    path = f"/v1/questions/{question['id']}/answer"
    tries = [(user, True), (finance, "yes"), (finance, True), (finance, True)]
    assert [client.post(path, json={"value": value}).status_code for client, value in tries] == [
        403,
        422,
        200,
        409,
    ]
    output = user.get("/v1/runs/t1?wait=20").json()["output"]
    assert (output["reply"], output["reason"]) == ("refunded 900", "[private]")
    assert all(secret.encode() not in file.read_bytes() for file in site.store.parent.glob("store.db*"))
    subprocess.run(sennit("keys", "revoke", secret, "--store", site.store), check=True, capture_output=True)
    assert user.get("/v1/runs/t1").status_code == 401


def test_a_user_sees_nothing_of_a_runs_inside(site):
    user = site.client("user")
    ticket, failed = start(user, "ticket", {"text": "hi"}, wait=0), start(user, "broken", "x")
    paths = [
        f"/v1/runs/{run['id']}{part}" for run in (ticket, failed) for part in ("/events", "/records", "")
    ]
    seen = " ".join(user.get(path).text for path in paths)
    assert "refunded 0" in seen
    assert not [word for word in ("fraud", "internal", "hunter2", "clerk", "decide") if word in seen]
    assert "hunter2" in site.client("operator").get(f"/v1/runs/{failed['id']}").text


def test_only_named_runnables_and_declared_inputs_are_exposed(site):
    user = site.client("user")
    listed = {each["name"]: each for each in user.get("/v1/runnables").json()}
    assert list(listed) == ["parrot", "ticket", "confirm", "slow", "broken"]
    assert (list(listed["ticket"]["input_schema"]["properties"]), listed["slow"]["output_schema"]) == (
        ["text", "amount"],
        {"type": "string"},
    )
    for body, status in [
        ({"runnable": "hidden", "input": "x"}, 404),
        ({"runnable": "ticket", "input": LARGE | {"approved": True}}, 422),
        ({"runnable": "ticket", "input": "text"}, 422),
        ({"runnable": "slow", "input": 0, "treahd": "t"}, 422),
        ({"runnable": "slow", "input": 0, "priority": 9}, 403),
    ]:
        assert user.post("/v1/runs", json=body).status_code == status
    assert user.get("/v1/runs").json() == {"items": [], "next": None}


def test_a_stream_has_tokens_from_any_depth_and_resumes_with_no_gap_or_repeat(site):
    operator, finance = site.client("operator", tenant="streams"), site.client("finance", tenant="streams")
    path = f"/v1/runs/{start(operator, 'ticket', LARGE, wait=0)['id']}/events?through_waits=true"
    seen, text = [], ""
    while not seen or seen[-1]["kind"] != "done":
        with operator.stream("GET", path, headers={"Last-Event-ID": str(len(seen))}) as response:
            text, count = "" if not any(e["kind"] == "model" for e in seen) else text, 0
            for id, data in frames(response):
                if id is None:
                    text += data["text"]
                    continue
                seen.append(data)
                if data["kind"] == "asked":
                    finance.post(f"/v1/questions/{data['details']['question']}/answer", json={"value": True})
                if (count := count + 1) == 4:
                    break
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1]["value"]["reply"] == "refunded 900"
    assert "internal remark".endswith(text)


def test_the_answer_alone(site):
    user = site.client("user")
    with user.stream(
        "GET", f"/v1/runs/{start(user, 'parrot', 'a b c d', wait=0)['id']}/events?only=answer"
    ) as response:
        *deltas, run = (data for _, data in frames(response))
    assert "".join(delta["text"] for delta in deltas) == run["output"] == "a b c d"


def test_a_client_that_never_reads_or_vanishes_does_not_hold_up_its_run(site):
    user = site.client("user")
    run = start(user, "parrot", "word " * 100_000, wait=0)
    with user.stream("GET", f"/v1/runs/{run['id']}/events"):
        with user.stream("GET", f"/v1/runs/{run['id']}/events"):
            pass
        assert user.get(f"/v1/runs/{run['id']}?wait=120", timeout=130).json()["status"] == "done"


def test_the_openai_client_talks_to_a_runnable(site):
    with openai.OpenAI(base_url=f"{site.address}/v1", api_key=site.key("user")) as client:

        def say(model, *texts, **options):
            messages = [
                {"role": role, "content": text}
                for role, text in zip(itertools.cycle(["user", "assistant"]), texts)
            ]
            whole = client.chat.completions.create(model=model, messages=messages, temperature=0, **options)
            if not options:
                *chunks, last = client.chat.completions.create(
                    model=model, messages=messages, stream=True, stream_options={"include_usage": True}
                )
                assert (
                    "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
                    == whole.choices[0].message.content
                )
                assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", whole.usage)
            return whole.choices[0].message.content

        assert "parrot" in [model.id for model in client.models.list()]
        assert say("parrot", "你好", "hello", "and now") == "你好 | hello | and now"
        assert [say("parrot", text, metadata={"thread": "o"}) for text in "ab"] == ["a", "a | a | b"]
        assert (say("ticket", "help"), say("confirm", "x")) == ("refunded 0", "Are you sure?")
        with pytest.raises(openai.NotFoundError, match="Did you mean 'parrot'"):
            say("parot", "x")
        with pytest.raises(openai.APIStatusError, match="is failed"):
            say("broken", "x")
        with pytest.raises(openai.APIError, match="is failed"):
            list(
                client.chat.completions.create(
                    model="broken", messages=[{"role": "user", "content": "x"}], stream=True
                )
            )


def test_an_operators_setting_and_fork_stay_in_their_tenant(site):
    operator, other = site.client("operator", tenant="a"), site.client("user", tenant="b")
    assert (
        operator.put(
            "/v1/settings/shop threshold", json={"variants": [{"label": "x", "value": "high"}]}
        ).status_code
        == 422
    )
    operator.put(
        "/v1/settings/shop threshold", json={"variants": [{"label": "high", "value": 1000}]}
    ).raise_for_status()
    run = start(operator, "ticket", LARGE)
    assert (run["status"], start(other, "ticket", LARGE)["status"]) == ("done", "waiting")
    fork = operator.post(f"/v1/runs/{run['id']}/fork?wait=20", json={"at": 2, "state": {"amount": 5}}).json()
    assert (fork["questions"][0]["about"], fork["tenant"]) == ({"amount": 5}, "a")
    [series] = operator.get("/v1/series?buckets=1").json()["buckets"]
    assert (series["runs"], [row["name"] for row in operator.get("/v1/stats?by=node").json()]) == (
        1,
        ["ticket.decide", "ticket.settle"],
    )


def test_the_printed_link_works_once_and_only_from_here(site):
    nobody, token = site.holding(None), site.link.partition("#token=")[2]
    assert [nobody.get(path).status_code for path in ("/healthz", "/openapi.json", "/v1/runs")] == [
        200,
        200,
        401,
    ]
    for headers, status in (
        ({"Host": "evil.example"}, 400),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
    ):
        assert nobody.post("/v1/session", json={"token": token}, headers=headers).status_code == status
    session = nobody.post("/v1/session", json={"token": token}, headers={"Origin": site.address}).json()[
        "token"
    ]
    assert (
        nobody.post("/v1/session", json={"token": token}).status_code
        == site.holding(token).get("/v1/me").status_code
        == 401
    )
    assert site.holding(session).get("/v1/me").json() == {"id": "local", "tenant": None, "roles": ["admin"]}


@pytest.mark.parametrize(
    ("body", "status", "why"),
    [
        (b'"' + b"x" * 1_000_000 + b'"', 413, "1,000,000 bytes"),
        (iter([b" " * 600_000] * 2), 413, "1,000,000 bytes"),
        (b"[" * 40 + b"]" * 40, 422, "32 deep"),
        (b"[" * 400_000, 422, "32 deep"),
        (b'{"runnable": "parrot", "input": NaN}', 422, "not JSON"),
        (b'{"runnable": "parrot", "input": [1e999]}', 422, "too large"),
        (b'{"runnable": "parrot", "input": "\\ud83d"}', 422, "not JSON"),
    ],
    ids=["large", "chunked", "deep", "very deep", "NaN", "infinite", "half an emoji"],
)
def test_a_body_past_a_limit_is_refused_with_the_reason(site, body, status, why):
    response = site.client("user").post(
        "/v1/runs", content=body, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, why in response.json()["error"]["message"]) == (status, True)


def test_rate_and_queue_limits_bind_one_caller_and_one_tenant(tmp_path):
    with Site(tmp_path, "serve", SHOP, "--rate", 5, "--max-queued", 2, "--drain", 0) as site:
        eager = site.client("user")
        refusal = next(r for r in (eager.get("/v1/me") for _ in range(200)) if r.status_code == 429)
        assert (refusal.headers["retry-after"], "5 requests a second" in refusal.text) == ("1", True)
        body = {"runnable": "slow", "input": 60, "thread": "t"}
        users = [site.client("operator") for _ in range(4)]
        assert [user.post("/v1/runs", json=body).json().get("error") for user in users][-1][
            "type"
        ] == "QueueFull"
        assert site.client("user", tenant="other").post("/v1/runs", json=body).status_code == 200


@pytest.mark.slow
def test_sigterm_drains_and_a_restart_loses_nothing(tmp_path):
    with Site(tmp_path) as site:
        key = site.key("user")
        user = site.holding(key)
        waiting, running = start(user, "confirm", "kept"), start(user, "slow", 0.7, wait=0)
        with user.stream("GET", f"/v1/runs/{waiting['id']}/events?through_waits=true") as response:
            kinds = (data["kind"] for _, data in frames(response))
            assert list(itertools.islice(kinds, 3)) == ["started", "asked", "waiting"]
            site.process.send_signal(signal.SIGTERM)
            assert list(kinds) == []
        assert site.process.wait(30) == 0
    with Site(tmp_path, "console") as site:
        assert site.holding(key).get(f"/v1/runs/{running['id']}").json()["output"] == "slept"
    with Site(tmp_path) as site:
        user = site.holding(key)
        user.post(f"/v1/questions/{waiting['questions'][0]['id']}/answer", json={"value": True})
        assert user.get(f"/v1/runs/{waiting['id']}?wait=20").json()["output"] == "kept"
