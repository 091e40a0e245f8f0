"""`replacing=` takes a thread back to just before a run, while the world stays as it is."""

import asyncio
import operator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

import pytest

import sennit
from sennit import Caller, Happened, Runtime, ask, audit, deps, effect, flow, saga
from sennit.errors import Conflict, Forbidden, NotFound, UsageError
from sennit.graph import END, START, Graph, Keep
from sennit.testing import FakeClock, crash_matrix
from tests.kit import until

ANN, BOB = Caller("ann", "acme"), Caller("bob", "acme")


@dataclass
class World:
    made: list[str] = field(default_factory=list)
    gate: asyncio.Event = field(default_factory=asyncio.Event)


def make(what: str) -> str:
    """Change the world, and return a receipt whose number counts all but the undos."""
    (made := deps(World).made).append(what)
    return f"{what} #{sum(not each.startswith('un') for each in made)}"


@effect(undo=lambda order: deps(World).made.append(f"unpay {order}"))
async def pay(order: str) -> str:
    """Pay an order."""
    return make(f"pay {order}")


@effect(approve=True)
async def refund(order: str) -> str:
    return make(f"refund {order}")


@effect
async def ship(order: str) -> str:
    make(f"ship {order}")
    raise ConnectionError


@flow
async def clerk(orders: str) -> list[str]:
    """Do what each word says, and give the results."""
    results = []
    for word in orders.split():
        what, _, order = word.partition(":")
        if what == "ask":
            results.append(await ask("Well?"))
        elif what == "hold":
            make("hold")
            await deps(World).gate.wait()
        elif what == "history":
            results += [turn.input for turn in await sennit.history(int(order) if order else None)]
        elif what in ("regret", "saga"):
            with suppress(KeyError):
                async with saga():
                    results.append(await pay(order))
                    if what == "regret":
                        raise KeyError
                    await ask("Well?")
        elif order:
            results.append(await {"pay": pay, "refund": refund, "ship": ship}[what](order))
    return results


@dataclass
class Notes:
    text: str
    notes: Annotated[list[str], operator.add, Keep] = field(default_factory=list)


notebook = Graph(Notes, name="notebook")


async def write(state: Notes) -> dict:
    return {"notes": [await ask("Well?") if state.text == "ask" else state.text]}


notebook.add_node(write).add_edge(START, "write").add_edge("write", END)


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def rt(store, world):
    async with Runtime(store, [clerk, notebook], world) as rt:
        yield rt


async def say(rt, orders, replacing=None, **options):
    return await rt.run(clerk, orders, "t", replacing=replacing and replacing.id, **options)


async def note(rt, text, replacing=None):
    return await rt.run(notebook, {"text": text}, "t", replacing=replacing and replacing.id)


async def approve(rt, run, value=True):
    await rt.answer(run.questions[0].id, value)
    return await rt.wait(run.id)


async def test_history_ends_before_the_replaced_run(rt):
    _, second, _ = [await say(rt, word) for word in "abc"]
    assert (await say(rt, "history", second)).output == ["a"]
    assert (await say(rt, "history:2")).output == ["a", "history"]


async def test_the_transcript_has_only_the_current_branch(rt):
    _, second, _ = [await say(rt, word, caller=ANN) for word in "abc"]
    await say(rt, "x", second, caller=ANN)
    assert [item.text for item in await rt.transcript("t", caller=ANN) if item.role == "user"] == ["a", "x"]


async def test_a_fork_of_a_run_that_was_left_behind_reads_its_own_branch(rt):
    _, second, third = await say(rt, "a"), await say(rt, "b"), await say(rt, "history")
    await say(rt, "x", second)
    assert (await rt.wait((await rt.fork(third.id, at=1)).id)).output == ["a", "b"]


async def test_an_export_of_a_replacing_run_replays_with_its_own_branch(rt):
    await note(rt, "a")
    edit = await note(rt, "x", await note(rt, "b"))
    async with Runtime(await audit.load(await audit.export(rt, edit.id)), [notebook]) as elsewhere:
        replay = await elsewhere.replay(edit.id, offline=True)
        assert (await elsewhere.wait(replay.id)).output.notes == ["a", "x"]


async def test_kept_fields_go_back(rt):
    _, second, _ = [await note(rt, word) for word in "abc"]
    assert (await note(rt, "x", second)).output.notes == ["a", "x"]
    assert (await note(rt, "y")).output.notes == ["a", "x", "y"]


async def test_outputs_and_states_of_every_branch_stay_readable_past_snapshots(rt):
    words = [f"w{n}" for n in range(40)]
    runs = [await note(rt, word) for word in words]
    edit = await note(rt, "x", runs[36])
    follow_up = await note(rt, "y")
    again = await note(rt, "z", runs[10])
    expected = {runs[-1].id: words, edit.id: [*words[:36], "x"], follow_up.id: [*words[:36], "x", "y"]}
    for run_id, notes in (expected | {again.id: [*words[:10], "z"]}).items():
        assert (await rt.get(run_id)).output.notes == notes
        assert (await audit.state(rt, run_id))[0].fields["notes"] == notes
        assert (await rt.wait((await rt.replay(run_id)).id)).output.notes == notes


async def test_an_earlier_run_that_waits_goes_on_in_the_new_branch(rt):
    waiting, second = await note(rt, "ask"), await note(rt, "b")
    await note(rt, "x", second)
    await approve(rt, waiting, "late")
    assert (await note(rt, "y")).output.notes == ["x", "late", "y"]


async def test_what_an_earlier_run_added_after_the_replaced_one_stays(rt):
    waiting, second = await note(rt, "ask"), await note(rt, "b")
    await approve(rt, waiting, "late")
    assert (await note(rt, "x", second)).output.notes == ["late", "x"]


async def test_a_replacing_run_that_waits_keeps_its_branch_through_a_later_edit(rt):
    await note(rt, "a")
    waiting = await note(rt, "ask", await note(rt, "b"))
    await note(rt, "d", await note(rt, "c"))
    assert (await approve(rt, waiting, "late")).output.notes == ["a", "late"]


async def test_an_earlier_run_that_starts_later_reads_the_new_branch(store):
    async with Runtime(store, [notebook], clock=(clock := FakeClock())) as rt:
        later = await rt.start(notebook, {"text": "reminder"}, "t", at=datetime(2030, 1, 2, tzinfo=UTC))
        await note(rt, "x", await note(rt, "b"))
        clock.advance(86_400)
        assert (await rt.wait(later.id)).output.notes == ["x", "reminder"]


async def test_an_earlier_run_that_has_continued_as_new_stays(store, world):
    @flow
    async def monitor(rounds: int) -> list[str]:
        before = [turn.input for turn in await sennit.history() if turn.name == "clerk"]
        await ask("Well?")
        return before if rounds else await sennit.continue_as_new(1)

    async with Runtime(store, [clerk, monitor], world) as rt:
        watching, said = await rt.run(monitor, 0, "t"), await say(rt, "b")
        await approve(rt, watching, "on")
        successor = await rt.wait((await rt.runs(thread="t"))[0].id)
        await say(rt, "x", said)
        assert (await approve(rt, successor, "on")).output == ["b"]


async def test_runs_that_wait_have_failed_are_running_or_are_queued_are_cancelled(rt, world):
    waiting, failed = await say(rt, "ask"), await say(rt, "ship:1")
    running, queued = await rt.start(clerk, "hold pay:1", "t"), await rt.start(clerk, "pay:2", "t")
    await until(lambda: "hold" in world.made)
    assert (await say(rt, "history", waiting)).output == []
    statuses = {(await rt.get(run.id)).status for run in (waiting, failed, running, queued)}
    assert (statuses, world.made, await rt.questions()) == ({"cancelled"}, ["ship 1", "hold"], [])


async def test_an_equal_call_gets_the_result_once_for_each_effect(rt, world):
    first = await say(rt, "pay:1 pay:1")
    await say(rt, "pay:2")
    again = await say(rt, "pay:2 pay:1 pay:1 pay:1 pay:3", first)
    assert again.output == ["pay 2 #3", "pay 1 #1", "pay 1 #2", "pay 1 #4", "pay 3 #5"]


async def test_an_effect_counts_once_however_often_the_reply_is_regenerated(rt, world):
    run = await say(rt, "pay:1 pay:2")
    for orders in ("pay:1", "", "pay:1"):
        run = await say(rt, orders, run)
    assert (await say(rt, "pay:2 pay:1 pay:1", run)).output == ["pay 2 #2", "pay 1 #1", "pay 1 #3"]


async def test_a_follow_up_gets_each_result_that_the_edit_has_not_taken(rt):
    first, _ = await say(rt, "pay:1"), await say(rt, "pay:2")
    await say(rt, "pay:1", first)
    assert (await say(rt, "pay:1 pay:2")).output == ["pay 1 #3", "pay 2 #2"]
    assert (await say(rt, "pay:2")).output == ["pay 2 #4"]


async def test_an_effect_that_a_follow_up_took_counts_once_when_that_is_regenerated(rt):
    await say(rt, "x", await say(rt, "pay:1"))
    assert (await say(rt, "pay:1 pay:1", await say(rt, "pay:1"))).output == ["pay 1 #1", "pay 1 #2"]


@pytest.mark.parametrize(
    ("seconds", "caller"),
    [(86_401, ANN), (0, Caller("olga", "acme", ["operator"]))],
    ids=["late", "another's"],
)
async def test_a_late_follow_up_or_another_callers_makes_a_new_effect(store, world, seconds, caller):
    async with Runtime(store, [clerk], world, clock=(clock := FakeClock())) as rt:
        await say(rt, "x", await say(rt, "pay:1", caller=ANN), caller=ANN)
        clock.advance(seconds)
        assert (await say(rt, "pay:1", caller=caller)).output == ["pay 1 #2"]


async def test_effects_of_the_runs_that_stay_are_not_reused(rt):
    await say(rt, "pay:1")
    assert (await say(rt, "pay:1", await say(rt, "b"))).output == ["pay 1 #2"]


async def test_equal_calls_in_parallel_share_out_the_effects(store, world):
    @flow
    async def bulk(count: int) -> list[str]:
        return sorted(await asyncio.gather(*(pay("1") for _ in range(count))))

    async with Runtime(store, [bulk], world) as rt:
        again = await rt.run(bulk, 3, "t", replacing=(await rt.run(bulk, 2, "t")).id)
    assert again.output == ["pay 1 #1", "pay 1 #2", "pay 1 #3"]


async def test_a_resumed_run_does_not_take_an_effect_twice(rt):
    waiting = await say(rt, "pay:1 ask pay:1", await say(rt, "pay:1"))
    assert (await approve(rt, waiting, "ok")).output == ["pay 1 #1", "ok", "pay 1 #2"]


async def test_no_second_approval_is_asked_by_the_run_or_by_its_exported_replay(rt, world):
    first = await approve(rt, await say(rt, "refund:1"))
    again = await say(rt, "refund:1", first)
    assert (again.output, world.made) == (["refund 1 #1"], ["refund 1"])
    async with Runtime(await audit.load(await audit.export(rt, again.id)), [clerk], world) as elsewhere:
        replay = await elsewhere.replay(again.id, offline=True)
        assert (await elsewhere.wait(replay.id)).output == again.output


async def test_an_approval_that_was_never_given_is_asked_again(rt, world):
    again = await say(rt, "refund:1", await say(rt, "refund:1"))
    assert (again.status, len(await rt.questions()), world.made) == ("waiting", 1, [])


@pytest.mark.parametrize("first", ["regret:1", "saga:1"], ids=["by its failure", "by the cancel"])
async def test_an_effect_that_was_undone_is_made_anew(rt, world, first):
    await say(rt, "pay:1", await say(rt, first))
    assert world.made == ["pay 1", "unpay 1", "pay 1"]


async def test_a_saga_undoes_the_effect_that_it_took_over(rt, world):
    regretted = await say(rt, "regret:1", await say(rt, "pay:1"))
    await say(rt, "pay:1", regretted)
    assert world.made == ["pay 1", "unpay 1", "pay 1"]


async def test_a_doubt_stays_a_doubt(rt, world):
    again = await say(rt, "ship:1", await say(rt, "ship:1"))
    assert (again.questions[0].kind, world.made) == ("in_doubt", ["ship 1"])
    settled = await approve(rt, again, Happened("sent"))
    assert ((await say(rt, "ship:1", settled)).output, world.made) == (["sent"], ["ship 1"])


async def test_the_same_id_twice_is_one_run(rt):
    first = await say(rt, "pay:1")
    await asyncio.gather(*(say(rt, "b", first, id="edit") for _ in range(3)))
    await say(rt, "c")
    await say(rt, "b", first, id="edit")
    assert (await say(rt, "history")).output == ["b", "c"]


async def test_of_several_replacings_of_one_run_the_last_stays(rt, world):
    first = await say(rt, "pay:1")
    await asyncio.gather(*(say(rt, f"pay:1 pay:2 edit{n}", first) for n in range(4)))
    [stays] = (await say(rt, "history")).output
    assert stays.startswith("pay:1 pay:2 edit")
    assert world.made == ["pay 1", "pay 2"]


async def test_a_run_whose_place_is_gone_cannot_be_replaced(rt):
    first, second = await say(rt, "a"), await say(rt, "b")
    await say(rt, "x", first)
    with pytest.raises(Conflict, match="was left behind when run"):
        await say(rt, "y", second)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"replacing": "nope"}, NotFound, "no run 'nope'"),
        ({"replacing": 5}, UsageError, "`replacing`"),
        ({"replacing": ""}, UsageError, "`replacing`"),
        ({"thread": None}, UsageError, "no thread is given"),
        ({"thread": "other"}, UsageError, "is on the thread 't'"),
        ({"caller": BOB}, NotFound, "no run 'first'"),
        ({"caller": Caller("ann", "globex")}, NotFound, "no run 'first'"),
        ({"id": "first"}, UsageError, "its own id"),
    ],
)
async def test_bad_input_changes_nothing(rt, options, error, message):
    await say(rt, "ask", id="first", caller=ANN)
    with pytest.raises(error, match=message):
        await rt.start(clerk, "x", **{"thread": "t", "replacing": "first", "caller": ANN} | options)
    assert [run.status for run in await rt.runs()] == ["waiting"]
    assert (await say(rt, "history", caller=ANN)).output == ["ask"]


@pytest.mark.parametrize("shape", ["a later run ended first", "an earlier one was replaced"])
async def test_pruning_spares_the_effects_that_an_edit_would_need(store, world, shape):
    async with Runtime(store, [clerk], world, clock=(clock := FakeClock())) as rt:
        waiting = await say(rt, "ask") if shape == "a later run ended first" else None
        paid = await say(rt, "pay:1")
        clock.advance(100)
        recent = await (approve(rt, waiting, "ok") if waiting else say(rt, "b", paid))
        assert (await audit.prune(rt, 50)).spared == [paid.id]
        assert (await say(rt, "pay:1", recent)).output == ["pay 1 #1"]


async def test_a_user_cannot_leave_behind_the_run_of_an_operator(rt):
    first = await say(rt, "a", caller=ANN)
    await say(rt, "ask", caller=Caller("olga", "acme", ["operator"]))
    with pytest.raises(Forbidden, match="only an operator"):
        await say(rt, "x", first, caller=ANN)


async def test_tenants_with_the_same_ids_do_not_meet(rt):
    for tenant in ("acme", "globex"):
        await say(rt, "pay:1", id="first", tenant=tenant)
    again = await rt.run(clerk, "pay:1 history", "t", "edit", replacing="first", tenant="globex")
    assert again.output == ["pay 1 #2"]
    assert (await say(rt, "history", tenant="acme")).output == ["pay:1"]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["pay:1 ask", "saga:1"])
async def test_an_edit_and_its_regenerate_survive_any_crash(first):
    def replacing(old, new):
        return lambda rt, run: rt.start(clerk, "pay:1 pay:2 history", "t", new, replacing=old or run.id)

    await crash_matrix(
        clerk,
        first,
        thread="t",
        deps=World,
        answer=lambda question: False if question.kind == "in_doubt" else None,
        then=[replacing(None, "edit"), replacing("edit", "again")],
    )
