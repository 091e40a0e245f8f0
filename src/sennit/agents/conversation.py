"""Gives an agent what was said before: on its thread, or in the `history=` that it was passed.

A thread keeps a list of entries, each a list of messages. A model's reply that calls tools is kept before
the tools run, and each result as its call ends. Other turns may come in between, so the entries are put in
order as they are read, and a call that has no result is given one that says what became of it.
A run that waits, or was cancelled or killed, cannot tell its thread that, so it is read from its journal.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from sennit import Turn
from sennit.agents.effects import (
    EffectReport,
    describe_effects,
    replaced_effects,
    reports_as_data,
    reports_on,
    tool_position,
)
from sennit.agents.options import AgentOptions
from sennit.agents.prompts import as_messages, as_text
from sennit.errors import UsageError
from sennit.extend import (
    CallEntry,
    CallKey,
    CallReport,
    LogEntries,
    Marked,
    OtherRun,
    RunContext,
    ThreadLog,
    TypeCodec,
    codec,
)
from sennit.extend.labels import marks_for
from sennit.extend.values import dumps
from sennit.models import Message, ToolCall, message_groups

_PLACE = "this thread's conversation"
_ENDED = "ended"
"""This ends the source of the message that closes a run with no answer, which is then not read again."""
_REPLACED = "replaced"
"""This ends the source of the message on the effects of the runs that a run has replaced."""
_MESSAGES = TypeCodec.unchecked(list[Message])
UNKNOWN = "{} has no result on record. Its outcome is not known, and it may have taken effect."


class _Exchange(NamedTuple):
    """An exchange is one message, with the results of its tool calls by their ids."""

    number: int
    message: Message
    results: Mapping[str, Message] = {}

    def messages(self) -> Iterator[Message]:
        yield self.message
        for call in self.message.calls:
            yield self.results.get(call.id) or _result(call, UNKNOWN.format(call.name), self.message.source)


class _Conversation:
    """This puts the entries of a thread in an order in which each result follows its call."""

    def __init__(self) -> None:
        self.unanswered: dict[str, dict[int, _Exchange]] = {}
        """Each run that has neither answered nor ended has here, by turn, its replies that call tools."""
        self.told_of_replaced: set[str] = set()
        """The conversation already tells of the effects of the runs that these runs have replaced."""
        self._order: dict[int, tuple[Message, ...]] = {}
        """These are the messages of each exchange, by its number."""
        self._count = 0

    def copy(self) -> "_Conversation":
        other = _Conversation()
        other.unanswered = {run_id: dict(turns) for run_id, turns in self.unanswered.items()}
        other.told_of_replaced = set(self.told_of_replaced)
        other._order, other._count = self._order.copy(), self._count
        return other

    def add(self, entry: Sequence[Message], *, is_final: bool = True) -> None:
        """Add an entry of the thread, or with `is_final=False` what holds only for the time being."""
        for message, *results in message_groups(entry):
            if message.role == "tool":
                for result in (message, *results):
                    self._add_result(result, is_final)
                continue
            run_id, _, key = message.source.rpartition("/")
            self._count += 1
            # These results were kept together with their call.
            exchange = _Exchange(self._count, message, {result.call_id: result for result in results})
            if message.content or key not in (_ENDED, _REPLACED):
                self._order[exchange.number] = tuple(exchange.messages())
            if key == _REPLACED:
                self.told_of_replaced.add(run_id)
            elif key.partition("#")[0] == "input":
                self.unanswered.setdefault(run_id, {})
            elif message.calls:
                self.unanswered.setdefault(run_id, {})[CallKey.parse(key).numbers[-1]] = exchange
            elif is_final and message is entry[-1]:
                self.unanswered.pop(run_id, None)

    def _add_result(self, result: Message, is_final: bool) -> None:
        run_id, _, key = result.source.rpartition("/")
        turn, _ = tool_position(key) or (0, 0)
        exchange = self.unanswered.get(run_id, {}).get(turn)
        if exchange is None or exchange.results.get(result.call_id) == result:
            return
        exchange = exchange._replace(results={**exchange.results, result.call_id: result})
        self.unanswered[run_id][turn] = exchange
        if is_final:
            # A result must follow its call, so the call moves to the time at which it ended. Left in its
            # place, a new result could be trimmed as old, or seem to be overruled by "it is still waiting".
            del self._order[exchange.number]
        self._order[exchange.number] = tuple(exchange.messages())

    def messages(self) -> list[Message]:
        return list(chain.from_iterable(self._order.values()))


def _with_entries(labels: frozenset[str], earlier: _Conversation | None, kept: LogEntries) -> _Conversation:
    """Return the conversation that goes on with these entries, as an agent with these labels may see it."""
    conversation = earlier.copy() if earlier else _Conversation()
    # The labels that an entry was kept with decide, even if a deploy has taken the agent's clearance since.
    for marks, entry in zip(kept.marks(), _decoded(kept.as_json()), strict=True):
        conversation.add(
            list(map(_hidden, entry)) if marks and Marked(None, marks).visible_to(labels) else entry
        )
    return conversation


def _decoded(entries: str) -> list[list[Message]]:
    return codec(list[list[Message]]).decode(entries, _PLACE)  # type: ignore[no-any-return]


async def recall_messages(agent: AgentOptions) -> list[Message]:
    """Return the thread's conversation with an agent, in which every tool call has exactly one result."""
    add = partial(_with_entries, agent.labels)
    conversation: _Conversation = await ThreadLog(_topic(agent)).reduce(add, key=agent.labels)
    thread = RunContext.current().thread
    untold = [id for id in await thread.replacing_runs() if id not in conversation.told_of_replaced]

    async def look() -> Marked:
        found = []
        for run_id, turns in conversation.unanswered.items():
            if entry := _account_of(run_id, await thread.run(run_id), turns, agent):
                found.append(entry)
        found += [[await _note_on_replaced(run_id, agent)] for run_id in untold]
        return Marked(Marked.of(found, _PLACE).data, marks_for(agent.labels))

    if conversation.unanswered or untold:
        conversation = conversation.copy()
        for number, entry in enumerate(_decoded(dumps(await _look_back(look))), 1):
            if is_final := entry[-1].source.endswith((f"/{_ENDED}", f"/{_REPLACED}")):
                ThreadConversation(agent).keep(f"{_ENDED}#{number}", entry)
            conversation.add(entry, is_final=is_final)
    return conversation.messages()


def _hidden(message: Message) -> Message:
    calls = tuple(ToolCall(call.name, "{}", call.id) for call in message.calls)
    content = message.content and Marked.HIDDEN
    return Message(
        message.role, content, message.name, calls=calls, call_id=message.call_id, source=message.source
    )


class ThreadConversation:
    """This keeps the conversation of an agent that is a whole run on its thread, and tells it the news."""

    def __init__(self, agent: AgentOptions) -> None:
        self._agent = agent

    def keep(self, position: str, messages: list[Message]) -> None:
        """Add one entry to the thread, once for each position."""
        labels = self._agent.labels | RunContext.current().labels
        encoded = _MESSAGES.encode(messages, "the conversation")
        ThreadLog(_topic(self._agent)).append(position, encoded._replace(marks=marks_for(labels)))

    async def find_news(self) -> Marked:
        """Report on the effects of the runs that came while this one waited."""
        return reports_as_data(reports_on(await RunContext.current().thread.later_runs()))

    def news_messages(self, found: list[Any]) -> list[Message]:
        """Put what `find_news` found in one message."""
        heading = "[The effects of later requests, which came while this one waited:]"
        lines = describe_effects([EffectReport(**data) for data in found], self._agent)
        return [Message("user", f"{heading}\n{lines}", source="effects")]


def _topic(agent: AgentOptions) -> str:
    return f"agent:{agent.name}"


def _account_of(
    run_id: str, run: OtherRun | None, turns: dict[int, _Exchange], agent: AgentOptions
) -> list[Message]:
    """Say what the thread does not know of a run with no answer: its open calls, and its other effects."""
    if run is None:
        return [Message("user", source=f"{run_id}/{_ENDED}")]
    keys: dict[tuple[int, int] | None, list[str]] = {}
    for key in run.root.children or ():
        keys.setdefault(tool_position(key), []).append(key)
    entry = []
    for turn, exchange in turns.items():
        for place, call in enumerate(exchange.message.calls, 1):
            own = keys.pop((turn, place), [])
            if call.id not in exchange.results:
                text = what_became_of(call, run, own, agent)
                entry.append(_result(call, text, f"{run_id}/call#{turn}.{place}"))
    # These were made by hooks, or by a run from format 1, which kept no call before its result.
    others = _note_on(EffectReport.of_run(run, chain.from_iterable(keys.values())), agent)
    if run.status in ("cancelled", "done"):
        return [*entry, Message("user", others, source=f"{run_id}/{_ENDED}")]
    return [*entry, Message("user", others, source=f"{run_id}/effects")] if others else entry


def what_became_of(call: ToolCall, run: OtherRun, keys: list[str], agent: AgentOptions) -> str:
    """Word the result of a call that was kept without one. `keys` are those of its tries in `run.root`."""
    entry = run.root.child(keys[-1]) if keys else CallEntry("")
    effects = describe_effects(EffectReport.of_run(run, keys), agent)
    if CallReport(entry).has_effect_result:
        return effects.removeprefix("- ")
    if entry.outcome:
        state = _ending_of(entry, agent)[: agent.max_result_chars]
    elif run.has_continued:
        state = "did not return, because its run continued as new."
    elif run.status in ("cancelled", "done"):
        state = "was cancelled before it ended."
    elif run.status == "failed":
        state = "has not ended, because its run failed."
    elif any(inner.is_open_question for inner in entry.beneath(finished=False)):
        state = "has not ended yet: it is waiting for a person."
    else:
        state = "has not ended yet: it is waiting."
    return f"{call.name} {state}\n{effects}".strip()


def _ending_of(entry: CallEntry, agent: AgentOptions) -> str:
    call = CallReport(entry)
    value = call.value()
    if failure := call.failure():
        is_hidden = (
            agent.filters_tool_results
            or Marked(value.data, value.marks).visible_to(agent.clearance) is not value.data
        )
        return (
            f"failed with {failure.type}." if is_hidden else f"failed with {failure.type}: {failure.message}"
        )
    if agent.filters_tool_results:
        return "ran to its end."
    tool = next((tool for tool in agent.tools if not tool.set and tool.name == call.name), None)
    return f"gave: {as_text(tool.runnable.main_part(value) if tool else value, agent.clearance)}"


def _result(call: ToolCall, text: str, source: str) -> Message:
    return Message("tool", text, call.name, call_id=call.id, source=source)


def _note_on(reports: Sequence[EffectReport], agent: AgentOptions) -> str:
    heading = "[The effects of earlier requests that have had no answer:]"
    return f"{heading}\n{describe_effects(reports, agent)}" if reports else ""


async def _note_on_replaced(run_id: str, agent: AgentOptions) -> Message:
    heading = "[The effects of requests that have been taken back. Taking them back has undone nothing:]"
    lines = describe_effects(await replaced_effects(run_id), agent)
    return Message("user", lines and f"{heading}\n{lines}", source=f"{run_id}/{_REPLACED}")


async def _look_back(look: Callable[[], Awaitable[Marked]]) -> list[Any]:
    """Return what `look` finds in other runs as the current call begins, and the same after a resume."""
    context = RunContext.current()
    has_begun = any(key != "recall" for key in context.entry.children or ())
    return await context.observe(
        "unfinished", "unfinished", look, is_past=has_begun or context.thread.name is None
    )


async def unfinished_effects(history: Iterable[Any]) -> list[EffectReport]:
    """Report on the effects that `history` does not show. Call it before any other call.

    These are the effects of its Turns that are not done, and of the runs that they or this run have replaced.
    """
    thread, turns = RunContext.current().thread, [turn for turn in history if isinstance(turn, Turn)]
    run_ids = [turn.run_id for turn in turns if turn.status != "done"]
    shown = {thread.own_run, *(turn.run_id for turn in turns)}
    replacing = [run_id for run_id in await thread.replacing_runs() if run_id in shown]

    async def look() -> Marked:
        reports = [report for run_id in replacing for report in await replaced_effects(run_id)]
        reports += reports_on([run for run_id in run_ids if (run := await thread.run(run_id))])
        return reports_as_data(list({report.address: report for report in reports}.values()))

    return [EffectReport(**data) for data in await _look_back(look)] if run_ids or replacing else []


async def effects_note(history: Iterable[Any], agent: AgentOptions) -> list[Message]:
    """Return a message on the effects that `history` does not show, if there are any."""
    note = _note_on(await unfinished_effects(history), agent)
    return [Message("user", note, source="effects")] if note else []


def given_messages(history: Iterable[Any], clearance: Collection[str]) -> list[Message]:
    """Turn the Messages and Turns of a `history=` into messages, without what `clearance` does not open."""
    messages = []
    for earlier in history:
        if isinstance(earlier, Message):
            messages.append(replace(earlier, content=as_text(earlier.content, clearance)))
        elif isinstance(earlier, Turn):
            messages += as_messages(earlier.input, clearance, f"{earlier.run_id}/input")
            if earlier.status == "done":
                messages.append(
                    Message("assistant", as_text(earlier.output, clearance), source=earlier.run_id)
                )
        else:
            raise UsageError(
                f"`history` holds a {type(earlier).__name__}. Give Messages, or `await sennit.history()`."
            )
    return messages
