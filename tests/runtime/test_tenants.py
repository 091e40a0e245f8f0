"""What a tenant names is its own, and a thread is its first caller's."""

import json
from dataclasses import asdict

import pytest

import sennit
from sennit import Caller, Runtime, ask, audit, effect, flow, ops
from sennit.errors import Conflict, Forbidden, NotFound, UsageError
from sennit.journal.records import dumps, following
from sennit.journal.store import Batch, Filter, Lease, QuestionRow, Release
from sennit.runtime import cron
from sennit.runtime.submission import new_run
from sennit.testing import FakeClock

ANN, BOB = Caller("ann", "acme"), Caller("bob", "globex")
OPERATOR = Caller("olga", "acme", ["operator"])


@flow
async def echo(text: str) -> str:
    return text


@flow
async def confirm(text: str) -> str:
    return f"{text}: {await ask('Sure?')}"


@pytest.fixture
async def rt(store):
    async with Runtime(store, [echo, confirm]) as rt:
        yield rt


async def test_each_tenant_has_its_own_run_of_an_id(rt):
    for _ in range(2):
        runs = [await rt.run(echo, str(who), id="order-1", caller=who) for who in (ANN, None, BOB)]
        assert [(run.id, run.output) for run in runs] == [("order-1", str(who)) for who in (ANN, None, BOB)]
    assert len(await rt.runs()) == 3


async def test_trusted_code_names_the_tenant_only_when_several_have_the_id(rt):
    await rt.run(echo, "a", id="order-1", caller=ANN)
    await rt.run(echo, "longer", id="order-10", caller=BOB)
    assert (await rt.get("order-1")).output == "a"
    await rt.run(echo, "b", id="order-1", caller=BOB)
    with pytest.raises(UsageError, match=r"'acme', 'globex'. Say which, with `tenant=`"):
        await rt.cancel("order-1")
    assert (await rt.get("order-1", tenant="globex")).output == "b"


async def test_a_caller_cannot_reach_another_tenants_run_by_any_spelling(rt):
    await rt.run(echo, "b", id="order-1", caller=BOB)
    [row] = await rt.store.runs(Filter())
    for spelling in ("order-1", row.id):
        with pytest.raises(NotFound):
            await rt.get(spelling, caller=OPERATOR)
    with pytest.raises(Forbidden):
        await rt.get("order-1", caller=OPERATOR, tenant="globex")


async def test_an_id_is_still_refused_to_another_user_of_its_tenant(rt):
    await rt.run(echo, "a", id="order-1", caller=ANN)
    with pytest.raises(Conflict):
        await rt.run(echo, "c", id="order-1", caller=Caller("cy", "acme"))


async def test_trusted_code_goes_on_from_a_question(rt):
    for who in (ANN, BOB):
        await rt.run(confirm, who.id, id="order-1", caller=who)
    outputs = []
    for question in await rt.questions():
        await rt.answer(question.id, question.tenant)
        outputs.append((await rt.wait(question.run_id, tenant=question.tenant)).output)
    assert outputs == ["ann: acme", "bob: globex"]


async def test_runs_that_share_an_id_can_be_paged_through(rt):
    for who in (ANN, None, BOB):
        await rt.run(echo, "", id="order-1", caller=who)
    seen = []
    while page := await rt.runs(after=seen[-1] if seen else None, limit=1):
        seen += page
    assert [run.tenant for run in seen] == ["globex", "default", "acme"]


async def test_a_run_stored_under_its_bare_id_keeps_it_and_blocks_nobody(rt):
    await rt.store.submit(new_run("order-1", "echo", '"old"', [], "acme", rt.clock.now(), owner="ann"))
    outputs = [(await rt.run(echo, "new", id="order-1", caller=who)).output for who in (ANN, None, BOB)]
    assert outputs == ["old", "new", "new"]


async def test_a_pruned_id_is_refused_only_to_its_own_tenant(rt):
    await rt.run(echo, "a", id="order-1", caller=ANN)
    assert (await audit.prune(rt, 0)).runs == ["order-1"]
    with pytest.raises(Conflict, match="'order-1'"):
        await rt.run(echo, "a", id="order-1", caller=ANN)
    assert (await rt.run(echo, "b", id="order-1", caller=BOB)).output == "b"


async def test_the_same_id_gives_each_tenant_its_own_idempotency_keys_and_alerts(store):
    keys, alerts = [], []

    @effect
    async def pay(*, idempotency_key: str) -> None:
        keys.append(idempotency_key)

    @flow
    async def job() -> None:
        await pay()
        await ask("Sure?")

    async with Runtime(store, [job], alerts=[alerts.append]) as rt:
        for who in (ANN, None, BOB):
            await rt.run(job, id="order-1", caller=who)
    assert len(set(keys)) == 3
    assert sorted((alert.run_id, alert.tenant) for alert in alerts) == [
        ("order-1", tenant) for tenant in ("acme", "default", "globex")
    ]
    assert len({alert.id for alert in alerts}) == 3


async def test_the_stores_key_shows_nowhere(store):
    observed, alerts = [], []

    @effect(once=lambda: "the one")
    async def pay() -> str:
        return "paid"

    @flow
    async def job() -> list:
        await pay()
        seen = [str(asdict(each)) for each in (*await sennit.history(), *await sennit.pending())]
        return [seen, await ask("Sure?")]

    options = {"observers": [lambda row, _: observed.append(row.id)], "alerts": [alerts.append]}
    async with Runtime(store, [job], **options) as rt:
        first = await rt.run(job, thread="c17", id="order-1", caller=ANN)
        second = await rt.run(job, thread="c17", id="order-2", caller=ANN)
        shown = [first, await rt.questions(), await ops.check(rt)]
        await rt.answer(second.questions[0].id, "yes")
        shown += [(await rt.wait("order-2")).output, await rt.replay("order-2"), await rt.fork("order-2", 3)]
        await rt.cancel("order-1")
        for run in await rt.runs():
            shown += [[vars(event) async for event in rt.events(run.id)], await audit.export(rt, run.id)]
        shown += [await audit.verify(rt), await audit.erase(rt, "c17", caller=OPERATOR)]
    text = repr([shown, observed, alerts])
    assert "order-2~" in text
    assert "\\x1f" not in text
    assert "u001f" not in text


async def test_each_tenant_has_its_own_schedule_of_a_name_and_its_own_ticks(store):
    clock = FakeClock()
    async with Runtime(store, [echo], clock=clock, worker=False) as rt:
        for tenant in ("acme", "globex", "acme"):
            added = await ops.schedule(rt, "daily", "0 9 * * *", echo, tenant, tenant=tenant)
        await cron.fire_due(rt.store, added.next.timestamp())
        runs = await rt.runs()
        assert sorted((run.tenant, run.input) for run in runs) == [("acme", "acme"), ("globex", "globex")]
        assert {run.id for run in runs} == {f"daily@{added.next:%Y-%m-%dT%H:%M:%SZ}"}
        with pytest.raises(UsageError, match="Several tenants have the schedule 'daily'"):
            await ops.unschedule(rt, "daily")
        await ops.unschedule(rt, "daily", tenant="acme")
        assert [(each.name, each.tenant) for each in await ops.schedules(rt)] == [("daily", "globex")]


async def test_a_schedule_stored_under_its_bare_name_is_replaced_only_by_its_tenant(rt):
    run = {"name": "echo", "input": '""', "marks": [], "tenant": "acme"}
    await rt.store.swap(
        cron.SCHEDULES.name, "daily", None, dumps({"cron": "", "zone": "UTC", "next": 4e9, "run": run})
    )
    await ops.schedule(rt, "daily", "0 1 1 1 *", echo, "")
    await ops.schedule(rt, "daily", "0 2 1 1 *", echo, "", tenant="acme")
    found = {each.tenant: each.cron for each in await ops.schedules(rt)}
    assert (found, len(await ops.schedules(rt))) == ({"default": "0 1 1 1 *", "acme": "0 2 1 1 *"}, 2)


@pytest.mark.parametrize("first", [None, Caller("olga", roles=["operator"]), Caller("ann")])
@pytest.mark.parametrize("is_pruned", [False, True])
async def test_a_thread_is_closed_to_users_who_did_not_begin_it(rt, first, is_pruned):
    await rt.run(echo, "secret", thread="c17", caller=first)
    if is_pruned:
        await audit.prune(rt, 0)
    with pytest.raises(Forbidden):
        await rt.run(echo, "guess", thread="c17", caller=Caller("wu"))
    assert (await rt.run(echo, "more", thread="c17", caller=first)).output == "more"


async def test_if_busy_cancels_only_runs_that_the_caller_controls(store):
    async with Runtime(store, [echo], worker=False) as rt:
        wu = Caller("wu")
        await rt.start(echo, "", thread="c17", caller=Caller("ann"))
        await rt.start(echo, "", thread="own", id="first", caller=wu)
        await rt.start(echo, "", thread="own")
        await rt.start(echo, "", thread="own", id="second", caller=wu)
        # A repeated id skips the check of the thread's owner, so the thread that it names must not count.
        await rt.start(echo, "", thread="c17", id="second", caller=wu, if_busy="cancel")
        assert [run.id for run in await rt.runs("cancelled")] == ["first"]


@pytest.mark.parametrize("role", [None, "user", "operator"])
async def test_a_doubt_stored_with_no_role_is_for_operators_alone(store, role):
    async with Runtime(store, [echo], worker=False) as rt:
        customer = Caller("ann", "acme", ["user"])
        run = await rt.start(echo, "", caller=customer)
        await open_a_doubt(rt, role)
        assert await rt.questions(caller=customer) == []
        assert (await rt.get(run.id, caller=customer)).questions == []
        with pytest.raises(Forbidden, match="the role 'operator'"):
            await rt.answer("q_1", {"happened": False}, by=customer)
        await rt.answer("q_1", {"happened": False}, by=Caller("root", "acme", ["admin"]))
        assert await rt.questions() == []


async def open_a_doubt(rt, role):
    [row] = await rt.store.claim(["echo"], now=rt.clock.now(), lease=10, limit=1)
    asked = json.dumps({"kind": "in_doubt", "prompt": "Paid?", "about": None, "schema": {}, "private": []})
    batch = Batch([following(row.last, "waiting", "echo", "", row.last.at)], release=Release("waiting"))
    batch.set_question("q_1", QuestionRow("q_1", row.id, role, None, asked))
    await rt.store.commit(Lease(row.id, row.epoch), batch)
