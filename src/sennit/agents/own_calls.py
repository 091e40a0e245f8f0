"""Reminds a nested agent of the tool calls that it made in the earlier turns that it is shown.

A flow's history, a graph's list of messages and a chat's transcript hold only what was said, since others
read them too. So the agent keeps its calls in a log of its own on the thread, and they are put back
before the answers that they led to, each with one result. A turn that is not shown brings none back.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from sennit.agents.conversation import UNKNOWN, what_became_of
from sennit.agents.effects import tool_position
from sennit.agents.options import AgentOptions
from sennit.extend import (
    CallEntry,
    CallKey,
    CallPath,
    Marked,
    OtherRun,
    RunContext,
    ThreadLog,
    TypeCodec,
    codec,
)
from sennit.extend.labels import marks_for
from sennit.models import Message, ToolCall, message_groups

_PLACE = "an agent's earlier tool calls"


@dataclass(eq=False)
class _Work:
    """This is an agent's work on one question. An entry of the log holds the part of it that is new."""

    run_id: str
    path: str
    asked: str = ""
    messages: list[Message] = field(default_factory=list)
    answer: str = ""

    def open_calls(self) -> dict[int, ToolCall]:
        """Return the calls of the last reply that have no result, by their place in it."""
        reply, *results = message_groups(self.messages)[-1] if self.messages else [Message("assistant")]
        ended = {result.call_id for result in results}
        return {place: call for place, call in enumerate(reply.calls, 1) if call.id not in ended}

    def in_order(self) -> Iterator[Message]:
        """Yield each reply, and then its results in the order of its calls."""
        for reply, *results in message_groups(self.messages):
            by_id = {result.call_id: result for result in results}
            yield from (reply, *(by_id[call.id] for call in reply.calls))


_ENTRY = TypeCodec.unchecked(_Work)


@dataclass(eq=False)
class _Slot:
    """A slot is a place in a conversation where calls may have been made: after a question."""

    index: int
    question: Message
    answer: str


def _holds(text: str, part: str) -> bool:
    return bool(part) and part in text


# Messages that code has built say nothing of their run, so their text decides. The surest rule comes first,
# and the others are for code that adds to the question or rewrites the answer.
_MATCHES: tuple[Callable[[_Work, _Slot], bool], ...] = (
    lambda work, slot: work.asked == slot.question.content and work.answer == slot.answer,
    lambda work, slot: _holds(slot.answer, work.answer) and _holds(work.asked, slot.question.content),
    lambda work, slot: bool(work.answer) and work.answer == slot.answer,
    lambda work, slot: work.asked == slot.question.content,
)


class OwnCalls:
    """This keeps the tool calls of one answer on the thread, and finds those of the earlier ones."""

    def __init__(self, agent: AgentOptions) -> None:
        self._agent, self._context = agent, RunContext.current()
        self._log = ThreadLog(f"calls:{agent.name}")
        self._asked = ""

    async def recall(self, earlier: Sequence[Message], asked: str) -> dict[int, list[Message]]:
        """Return the calls and results that belong in `earlier`, by the index before which they go."""
        self._asked = asked
        if not (slots := list(_slots_in(earlier))):
            return {}
        works = await self._read()
        places = _places(works, slots, self._context.address("input"))
        shown = [work for work in works if work in places]
        await self._complete([work for work in shown if work.open_calls()])
        found: dict[int, list[Message]] = {}
        for work in shown:
            found.setdefault(places[work].index, []).extend(work.in_order())
        return found

    def keep_reply(
        self,
        turn: int,
        reply: Message,
        refused: Mapping[ToolCall, Message],
        to_run: Collection[ToolCall],
        handoff_to: str | None,
    ) -> None:
        """Keep a reply before its tools run, since they may never end. A bare handoff is left out."""
        handed = partial(Message, "tool", f"You handed over to {handoff_to}.", source=reply.source)
        others = [call for call in reply.calls if call not in to_run]
        results = [refused.get(call) or handed(call.name, call_id=call.id) for call in others]
        self._keep(f"reply#{turn}", [reply, *results] if refused or to_run else [])

    def keep_results(self, turn: int, results: list[Message]) -> None:
        self._keep(f"results#{turn}", results)

    def keep_answer(self, turn: int, answer: str) -> None:
        """Keep the answer even if no call led to it, since it tells equal turns apart."""
        self._keep(f"answer#{turn}", [], answer)

    def _keep(self, position: str, messages: list[Message], answer: str = "") -> None:
        context = self._context
        work = _Work(context.run_id, context.entry.path, self._asked, messages, answer)
        marks = marks_for(self._agent.labels | context.labels)
        self._log.append(position, _ENTRY.encode(work, _PLACE)._replace(marks=marks))
        self._asked = ""

    async def _complete(self, unfinished: list[_Work]) -> None:
        """Give each call that waits or was cut off a result, which its run's journal tells."""
        if not unfinished:
            return
        context, agent = self._context, self._agent

        async def look() -> Marked:
            results = [
                [work.run_id, work.path, call.id, text, source]
                for work in unfinished
                for call, text, source in _accounts(work, await context.thread.run(work.run_id), agent)
            ]
            return Marked(results, marks_for(agent.labels))

        is_past = context.has_recorded("model#1")
        found = await context.observe("open calls", "open calls", look, is_past=is_past)
        told = {(run_id, path, call_id): (text, source) for run_id, path, call_id, text, source in found}
        for work in unfinished:
            for call in work.open_calls().values():
                unknown = UNKNOWN.format(call.name), f"{work.run_id}{work.path}"
                text, source = told.get((work.run_id, work.path, call.id)) or unknown
                work.messages.append(Message("tool", text, call.name, call_id=call.id, source=source))

    async def _read(self) -> list[_Work]:
        kept, works = await self._log.read(), dict[tuple[str, str], _Work]()
        for marks, entry in zip(kept.marks(), codec(list[_Work]).decode(kept.as_json(), _PLACE), strict=True):
            # The labels that it was kept with decide: this may be a copy of the agent with less clearance.
            if marks and Marked(None, marks).visible_to(self._agent.labels):
                continue
            if (work := works.setdefault((entry.run_id, entry.path), entry)) is not entry:
                work.messages += entry.messages
                work.answer = entry.answer
        return list(works.values())


def _accounts(work: _Work, run: OtherRun | None, agent: AgentOptions) -> Iterator[tuple[ToolCall, str, str]]:
    """Yield each open call with what became of it, and its address. A pruned run tells nothing."""
    if run is None:
        return
    entry = reduce(CallEntry.child, CallPath.parse(work.path).keys, run.root)
    turn = CallKey.parse(message_groups(work.messages)[-1][0].source.rpartition("/")[2]).numbers[0]
    for place, call in work.open_calls().items():
        keys = [key for key in entry.children or () if tool_position(key) == (turn, place)]
        address = f"{run.id}{work.path}/{keys[-1] if keys else f'call#{turn}.{place}'}"
        yield call, what_became_of(call, run._replace(root=entry), keys, agent), address


def with_calls(messages: Sequence[Message], calls: Mapping[int, list[Message]]) -> list[Message]:
    """Put recalled calls in at their indexes, and drop a chat's notes on the same effects."""
    shown = {message.source for its in calls.values() for message in its if message.role == "tool"}
    result: list[Message] = []
    for index, message in enumerate(messages):
        result += calls.get(index, ())
        if message.source not in shown:
            result.append(message)
    return result


def _slots_in(messages: Sequence[Message]) -> Iterator[_Slot]:
    """Yield a slot before each answer, and after each question that has none."""
    question = None
    for index, message in enumerate(messages):
        if message.calls:  # this turn has come with its calls
            question = None
        elif message.role == "assistant" and question:
            yield _Slot(index, question, message.content)
        elif message.role == "user":
            question = message
            if index + 1 == len(messages) or messages[index + 1].role != "assistant":
                yield _Slot(index + 1, question, "")


def _places(works: Sequence[_Work], slots: Sequence[_Slot], own_input: str) -> dict[_Work, _Slot]:
    """Find where each piece of work was done. Of equal turns, the latest work goes with the latest turn."""
    # The question of a Turn from `sennit.history()` names its run.
    of_turns = {slot.question.source: slot for slot in slots}
    places = {work: slot for work in works if (slot := of_turns.get(f"{work.run_id}/input"))}
    free = [s for s in slots if s.question.source == own_input or not s.question.source.endswith("/input")]
    for matches in _MATCHES:
        for work in reversed(works):
            if work not in places and (slot := next((s for s in reversed(free) if matches(work, s)), None)):
                places[work] = slot
                free.remove(slot)
    # An agent may have been asked one question twice in a run, as for a draft and its revision.
    by_question = {(work.run_id, work.asked): slot for work, slot in places.items()}
    return {w: slot for w in works if (slot := places.get(w) or by_question.get((w.run_id, w.asked)))}
