"""A chat that resumes from a snapshot does exactly what it does when its whole journal is read."""

from itertools import count

import pytest
from pydantic import BaseModel

from sennit import Agent, Chat, Runtime, ops
from sennit.agents import Fixed, Guard
from sennit.chat import MaxTurns, Member, Person, Planner, Post, Says, Stalled
from sennit.core.snapshots import WORTHWHILE
from sennit.journal import codec
from sennit.models import Rules, ToolCall
from sennit.runtime import advance, loading
from sennit.stores import MemoryStore
from sennit.testing import FakeClock, crash_matrix
from tests.kit import Counting
from tests.proof.virtual import in_virtual_time

customer = Person("customer")


@pytest.fixture(autouse=True)
def never_parked(monkeypatch):
    """A parked chat would read no snapshot."""
    monkeypatch.setattr(advance, "try_to_park", lambda *_: False)


class Offer(BaseModel):
    price: int


def agent(name, heard, say=lambda messages: f"Point {len(messages)}", **options):
    def reply(messages):
        heard.append(messages)
        return say(messages)

    return Agent(name, model=Rules(reply, name=name), **options)


def in_turn(heard, offer=Offer):
    seller = agent("seller", heard, lambda messages: {"price": len(messages)}, output=offer)
    return {"members": [customer, agent("clerk", heard), seller], "output_from": seller}


def guarded(heard):
    checks = count(1)  # so that a second look at a message would change it
    guard = Guard(lambda text: Fixed(f"{text} ({next(checks)})"), on="input")
    return {"members": [customer, agent("clerk", heard, guards=guard)]}


def guarded_repeats(heard):
    """Each "Thanks" has a verdict of its own."""
    return guarded(heard) | {"until": MaxTurns(21)}


def both_conditions(heard):
    until = Says("Answer 9") & Says("Answer 24") | MaxTurns(40)
    return {"members": [customer, agent("clerk", heard)], "until": until}


def stalling(heard):
    return {"members": [customer, agent("clerk", heard, lambda _: "Thanks")], "until": Stalled(19)}


def subscribed(heard):
    async def route(text: str) -> Post[str]:
        return Post(text.upper(), tags=["rare" if text.endswith("7") else "usual"])

    members = [
        Member(customer, listens=["usual", "reply"], tags=["asks"]),
        Member(route, listens=["asks"]),
        Member(agent("expert", heard), listens=["rare"], tags=["reply"]),
    ]
    return {"members": members, "speaker": "subscribed"}


def handing_over(heard):
    def pass_on(to):
        return lambda _: ToolCall(f"transfer_to_{to}")

    members = [agent("front", heard, pass_on("back")), agent("back", heard, pass_on("customer")), customer]
    return {"members": members, "speaker": "handoff", "until": MaxTurns(20)}


def planned(heard):
    def lead(messages):
        heard.append(messages)
        if "plan the steps" in messages[0].content:
            return {"facts": [], "steps": [{"task": "Talk", "member": "clerk"}]}
        speaker = ("customer", "clerk")[len(messages) // 2 % 2]
        going = {"done": False, "progressing": True, "finished_steps": []}
        return going | {"speaker": speaker, "instruction": f"Step {len(messages)}"}

    return {"members": [customer, agent("clerk", heard)], "speaker": Planner(Rules(lead), patience=50)}


def chat_of(kind, heard):
    return Chat(**{"until": MaxTurns(20)} | kind(heard))


async def answer(rt, run, numbers, cuts_in=True):
    for number in numbers:
        if run.questions:
            if cuts_in and number == 8:
                await rt.send(run.id, "One more thing")
                await rt.wait(run.id)
            await rt.answer(run.questions[0].id, f"Answer {number}" if number < 9 or cuts_in else "Thanks")
            run = await rt.wait(run.id)
    return run


async def twice_on_a_thread(kind):
    heard, seen, store = [], [], Counting(MemoryStore())
    async with Runtime(store, [chat := chat_of(kind, heard)], clock=FakeClock()) as rt:
        for run_id in ("first", "second"):
            run = await rt.run(chat, f"Hello, {run_id}", thread="t", id=run_id)
            run = await answer(rt, run, range(60), cuts_in=kind not in (stalling, guarded_repeats))
            most_read = max(store.reads["records"])
            events = [(e.kind, e.path, e.value, e.details) async for e in rt.events(run_id)]
            seen += [run.output, run.usage, events]
            store.reads.clear()
    return (seen, heard), most_read


RARER = [guarded, guarded_repeats, both_conditions, stalling, subscribed, handing_over, planned]


@pytest.mark.parametrize("kind", [in_turn, *(pytest.param(kind, marks=pytest.mark.slow) for kind in RARER)])
async def test_a_snapshot_changes_only_how_much_is_read(kind, monkeypatch):
    with_snapshots, few = await twice_on_a_thread(kind)
    monkeypatch.setattr(loading, "WORTHWHILE", 10**6)
    without, all_of_them = await twice_on_a_thread(kind)
    assert with_snapshots == without
    assert few < 2 * WORTHWHILE < all_of_them
    monkeypatch.undo()
    when_parked, _ = await twice_on_a_thread(kind)
    assert when_parked == without


class Wider(Offer):
    currency: str = "EUR"


class Retyped(BaseModel):
    amount: int


Wider.__name__ = Retyped.__name__ = "Offer"


@pytest.mark.parametrize(("offer", "verdict"), [(Wider, "fine"), (Retyped, "broken")])
async def test_a_changed_type_is_judged_as_the_journal_would(offer, verdict, store):
    async with Runtime(store, [chat := chat_of(in_turn, [])]) as rt:
        run = await answer(rt, await rt.run(chat, "Hello"), range(6))
    async with Runtime(store, [chat_of(lambda heard: in_turn(heard, offer), [])]) as rt:
        assert [found.result for found in await ops.check(rt)] == [verdict]
        run = await answer(rt, run, range(6, 20))
    if verdict == "fine":
        assert {type(m.value) for m in run.output.messages if m.speaker == "seller"} == {Wider}
    else:
        assert run.error.type == "Diverged"


@pytest.mark.slow
@in_virtual_time
async def test_a_crash_at_any_write_around_a_snapshot():
    chat = Chat([customer, agent("clerk", [])], until=MaxTurns(6))
    matrix = await crash_matrix(chat, "Hello", answer=lambda _: "More")
    assert len(matrix.run.output.messages) == 13


class Itemised(Offer):
    items: int = 0


Itemised.__name__ = "Offer"


def selling(offer):
    seller = agent("seller", [], lambda messages: {"price": 1, "items": len(messages)}, output=offer)
    return {"members": [customer, seller], "output_from": seller}


def tagged(listens):
    clerk = Member(agent("clerk", []), listens=["asks"], tags=["reply"])
    asker = Member(customer, listens=["usual", "reply"], tags=["asks"])
    return {"members": [asker, clerk, Member(agent("expert", []), listens=listens)], "speaker": "subscribed"}


def until_said(line):
    return {"members": [customer, agent("clerk", [])], "until": Says(line) & MaxTurns(20) | MaxTurns(25)}


async def through_deploys(kind, versions):
    store, run = MemoryStore(), None
    for number, version in enumerate([*versions, versions[-1]]):
        async with Runtime(store, [chat := Chat(**{"until": MaxTurns(20)} | kind(version))]) as rt:
            run = run or await rt.run(chat, "Hello")
            run = await answer(rt, run, range(9 * number, 9 * number + 9), cuts_in=False)
    return run.error.type if run.error else run.output


@pytest.mark.parametrize(
    ("kind", "versions"),
    [
        (selling, [Itemised, Offer, Itemised]),
        (until_said, ["Never", "Answer 2"]),
        (tagged, [["rare"], ["reply"]]),
    ],
)
async def test_after_a_deploy_a_snapshot_gives_what_the_journal_gives(kind, versions, monkeypatch):
    with_snapshots = await through_deploys(kind, versions)
    monkeypatch.setattr(loading, "WORTHWHILE", 10**6)
    assert with_snapshots == await through_deploys(kind, versions)


async def test_a_reply_that_cannot_be_stored_is_paid_for_once_after_a_snapshot(monkeypatch):
    monkeypatch.setattr(codec, "MAX_VALUE_CHARS", 20_000)
    clerk = agent("clerk", heard := [], lambda _: "x" * 30_000 if len(heard) >= 12 else "Noted")
    async with Runtime(":memory:", [chat := Chat([customer, clerk], until=MaxTurns(20))]) as rt:
        run = await answer(rt, await rt.run(chat, "Hello"), range(20), cuts_in=False)
    assert (run.error.type, len(heard)) == ("InvalidValue", 12)
