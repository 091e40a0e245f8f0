"""Reminds a nested agent of the tool calls that it made in the earlier turns that it is shown.

A flow's history, a graph's list of messages and a chat's transcript hold only what was said, since others
read them too. So the agent keeps its calls in a log of its own on the thread, each reply with all its
results, and they are put back before the answers that they led to. A turn that is not shown brings none back.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sennit.agents.options import AgentOptions
from sennit.extend import Marked, RunContext, ThreadLog, TypeCodec, codec
from sennit.extend.labels import marks_for
from sennit.models import Message

_PLACE = "an agent's earlier tool calls"


@dataclass(eq=False)
class _Work:
    """This is an agent's work on one question. An entry of the log holds the part of it that is new."""

    run_id: str
    address: str
    asked: str = ""
    messages: list[Message] = field(default_factory=list)
    answer: str = ""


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
        found: dict[int, list[Message]] = {}
        for work in works:
            if work in places:
                found.setdefault(places[work].index, []).extend(work.messages)
        return found

    def keep(self, turn: int, messages: Sequence[Message] = (), answer: str = "") -> None:
        """Keep a reply with all its results, or the answer. One without calls still tells turns apart."""
        context = self._context
        work = _Work(context.run_id, context.entry.path, self._asked, list(messages), answer)
        marks = marks_for(self._agent.labels | context.labels)
        self._log.append(f"calls#{turn}", _ENTRY.encode(work, _PLACE)._replace(marks=marks))
        self._asked = ""

    async def _read(self) -> list[_Work]:
        kept, works = await self._log.read(), dict[tuple[str, str], _Work]()
        for marks, entry in zip(kept.marks(), codec(list[_Work]).decode(kept.as_json(), _PLACE), strict=True):
            # The labels that it was kept with decide: this may be a copy of the agent with less clearance.
            if marks and Marked(None, marks).visible_to(self._agent.labels):
                continue
            if (work := works.setdefault((entry.run_id, entry.address), entry)) is not entry:
                work.messages += entry.messages
                work.answer = entry.answer
        return list(works.values())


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
