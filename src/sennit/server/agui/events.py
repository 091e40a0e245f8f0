"""Translates a run's stream into AG-UI events. All that it reads is redacted for the caller already."""

from collections.abc import AsyncIterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ag_ui import core as ui

from sennit import audit
from sennit.chat.kinds import CHAT
from sennit.client import wire
from sennit.core.deltas import Delta, LiveItem, ReasoningDelta, ToolCallStarted
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.graph.records import EDIT, GRAPH, INPUT, NODE
from sennit.journal import kinds
from sennit.journal.paths import CallPath
from sennit.journal.private import HIDDEN
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow
from sennit.runtime.views import Event
from sennit.server import conversation
from sennit.server.agui.transcript import Events, Transcript
from sennit.server.context import RequestContext
from sennit.server.errors import Refusal
from sennit.server.streams import is_agents_model_call, is_answer, is_voice, recorded_reasoning, spoken_answer


def error_event(refusal: Refusal) -> ui.BaseEvent:
    return ui.RunErrorEvent(message=str(refusal), code=refusal.type)


@lru_cache(maxsize=1024)  # each token of a reply has the same place
def _hashed(*parts: str) -> str:
    return sha256("\n".join(parts).encode()).hexdigest()[:24]


class EventTranslator:
    """A translator produces the events of one request about one run."""

    def __init__(
        self,
        ctx: RequestContext,
        runnable: Runnable[Any, Any],
        row: RunRow,
        given: ui.RunAgentInput,
        before: Sequence[ui.Message],
        seen: int = 0,
    ) -> None:
        """The front end is to keep the messages `before`, and has seen the records up to `seen`."""
        self.row = row
        self._ctx, self._runnable, self._given, self._seen = ctx, runnable, given, seen
        self._messages = Transcript(before)
        self._starts_over = len(before) < len(given.messages)
        self._sees_details = ctx.who.is_inspector
        self._calls: set[str] = set()
        """These tool calls have no result yet."""
        self._asked_in: dict[str, str] = {}
        """This maps a question to the tool call that it is about."""
        self._streamed: set[str] = set()
        """The agents at these paths have sent their text as tokens."""
        self._turns: set[str] = set()
        self._state: Any = None
        self._state_at = seen

    async def events(self) -> AsyncIterator[ui.BaseEvent]:
        ctx, given, row = self._ctx, self._given, self.row
        ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        yield ui.RunStartedEvent(
            protocol_version=ui.PROTOCOL_VERSION, metadata={"run": public_id(row.id)}, **ids
        )
        if self._starts_over:
            yield self._messages.snapshot()
        async for item in ctx.stream(row):
            for event in self._from_item(item):
                yield event
            if isinstance(item, Event) and item.kind in (INPUT, NODE, EDIT):
                for event in self._from_state(await self._state_after(item)):
                    yield event
        run = await ctx.view(row := await ctx.after_stream(row))
        for event in self._ending(run, await ctx.queries.to_answer_in_family(row), ids):
            yield event

    def _id(self, *place: str) -> str:
        """Return an id for a place in the run, which is the same in each request that shows it."""
        return _hashed(self.row.id, *place)

    def _from_item(self, item: Event | LiveItem) -> Events:
        if isinstance(item, Delta):
            return self._from_delta(item)
        return self._from_record(item) if isinstance(item, Event) else self._from_live(item)

    def _from_live(self, item: ReasoningDelta | ToolCallStarted) -> Events:
        id, path = self._id(item.path), CallPath.parse(item.path)
        if isinstance(item, ReasoningDelta):
            yield from self._messages.reason(id, item.text) if self._sees_details else ()
        elif is_agents_model_call(path) and (self._sees_details or is_voice(self.row, item)):
            place = f"{path.last.numbers[0]}.{len(self._messages.begun_calls(id)) + 1}"
            yield from self._messages.begin_call(self._id(str(path.parent), place), item.tool, id)

    def _from_delta(self, delta: Delta) -> Events:
        if delta.reset:
            yield from self._messages.retract(self._id(delta.path))
        is_ours = is_answer(self.row, delta)
        if not (self._runnable.output_type is str if is_ours else delta.voice or self._sees_details):
            return
        self._streamed.add(delta.path.rpartition("/")[0])
        if delta.text:
            yield from self._messages.write(self._id(delta.path), delta.name, delta.text)

    def _from_record(self, event: Event) -> Events:
        """Translate a record, but not a reply's text, which has not yet passed the agent's guards there."""
        is_new, path = event.seq > self._seen, CallPath.parse(event.path)
        if event.kind == kinds.MODEL and is_new:
            yield from self._messages.end_reasoning(
                self._id(event.path), recorded_reasoning(self._ctx, event)
            )
        yield from self._unrun_calls(event, is_new=is_new)
        if event.kind == kinds.ASKED:
            self._note_question(event)
        elif event.kind in kinds.NOTES:
            return
        elif event.details.get("call", event.kind) == kinds.MODEL and is_agents_model_call(path):
            yield from self._messages.close(self._id(event.path))
            yield from self._tool_calls(event, str(path.parent), path.last.numbers[0], is_new=is_new)
        elif (id := self._tool_call_at(path)) is not None:
            self._calls.remove(id)
            yield from self._messages.result(id, self._result(event)) if is_new else ()
        elif spoken_answer(event) or (self._is_turn(event) and isinstance(event.value, str)):
            self._turns.add(event.value)
            if is_new and event.path not in self._streamed:
                yield from self._messages.say(self._id(event.path), event.name, event.value)

    def _unrun_calls(self, event: Event, *, is_new: bool) -> Events:
        """End a speaker's calls that have no record of their own, such as a handoff."""
        for call in event.tools if event.voice != "tool" else ():
            if call.state == "ended" and (id := self._tool_call_at(CallPath.parse(call.path))):
                self._calls.remove(id)
                yield from self._messages.result(id, "No result.") if is_new else ()

    def _calls_in(self, event: Event) -> dict[int, dict[str, Any]]:
        """Return the tool calls that the caller may see of a model's reply, by their place in it."""
        if event.value == HIDDEN:  # as when a tool takes a private argument
            started = (call for call in event.tools if call.state == "started")
            return {CallPath.parse(call.path).last.numbers[1]: {"name": call.tool} for call in started}
        is_shown = event.kind == kinds.MODEL and (self._sees_details or event.voice)
        reply = event.value.get("message") if is_shown else None
        return dict(enumerate(reply.get("calls", ()), 1)) if isinstance(reply, dict) else {}

    def _tool_calls(self, event: Event, agent: str, turn: int, *, is_new: bool) -> Events:
        calls, begun = self._calls_in(event), self._messages.begun_calls(self._id(event.path))
        # A slow stream may have lost some.
        if begun != [wanted["name"] for wanted in calls.values()][: len(begun)]:
            yield from self._messages.retract_calls(self._id(event.path))
        for number, wanted in calls.items():
            if (id := self._id(agent, f"{turn}.{number}")) not in self._calls:
                self._calls.add(id)
                arguments = wanted.get("arguments") if self._sees_details else None
                if is_new:
                    yield from self._messages.tool_call(
                        id, wanted["name"], arguments or "{}", self._id(event.path)
                    )

    def _tool_call_at(self, path: CallPath) -> str | None:
        """Return the id of the open tool call at this path, whose key holds the turn and the place in it."""
        id = self._id(str(path.parent), ".".join(map(str, path.last.numbers[:2])))
        return id if id in self._calls else None

    def _result(self, event: Event) -> str:
        if not self._sees_details or event.value == HIDDEN:
            return HIDDEN
        return (
            f"Failed with {event.value['type']}."
            if event.kind == kinds.ERROR
            else conversation.as_text(event.value)
        )

    def _note_question(self, event: Event) -> None:
        if id := self._tool_call_at(CallPath.parse(event.path).parent):
            self._asked_in[event.details["question"]] = id

    def _is_turn(self, event: Event) -> bool:
        """Tell whether this is a member's turn in the chat that is the run itself."""
        is_ours = self._runnable.kind == CHAT and event.kind not in (kinds.ERROR, kinds.ANSWER)
        path = CallPath.parse(event.path)
        name, digest, numbers = path.last
        return is_ours and len(path.keys) == len(numbers) == 1 and name == event.name and not digest

    async def _state_after(self, event: Event) -> Any:
        """Return a graph's latest state, so that a stream which is behind need not fold every step."""
        ctx = self._ctx
        if self._runnable.kind != GRAPH or not self._sees_details or event.seq <= self._state_at:
            return None
        self._state_at = (await ctx.reread(self.row)).last.seq
        run_id, tenant = public_id(self.row.id), self.row.tenant
        return (await audit.state(ctx.rt, run_id, self._state_at, ctx.who.caller, tenant=tenant))[0].fields

    def _from_state(self, state: Any) -> Events:
        if state is not None and state != self._state:
            self._state = state
            yield ui.StateSnapshotEvent(snapshot=state)

    def _ending(self, run: wire.Run, asked: list[Question], ids: dict[str, Any]) -> Events:
        messages, runnable = self._messages, self._runnable
        yield from messages.close_all()
        if run.status == "failed":
            yield error_event(conversation.failure_of(run))
            return
        outcome: Any = ui.RunFinishedSuccessOutcome()
        if asked:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=[self._interrupt(each) for each in asked])
        else:
            # Or the front end would take them for calls of its own tools.
            for id in sorted(self._calls):
                yield from messages.result(
                    id, "No result." if run.status in ("done", "cancelled") else "Waiting."
                )
            if run.status == "cancelled":
                outcome = ui.RunFinishedCancelledOutcome()
            elif run.status != "done":
                yield from messages.say(
                    self._id("waiting", str(run.updated_at)), runnable.name, conversation.WAITING
                )
            else:
                yield from self._output(run.output)
        metadata = {"run": run.id, "status": run.status}
        yield ui.RunFinishedEvent(result=run.output, outcome=outcome, metadata=metadata, **ids)

    def _output(self, output: Any) -> Events:
        runnable, reply = self._runnable, conversation.reply_in(self._runnable, output)
        if runnable.kind == GRAPH:
            yield from self._from_state(output)
        if reply is None or (runnable.kind == GRAPH and reply is output):
            return
        if (text := conversation.as_text(reply)) not in self._turns and not self._messages.has(text):
            yield from self._messages.say(self._id("reply"), runnable.name, text)

    def _interrupt(self, asked: Question) -> ui.Interrupt:
        tool_call = self._asked_in.get(asked.id)
        approval = "tool_call" if tool_call else "confirmation"
        return ui.Interrupt(
            id=asked.id,
            reason=approval if asked.kind == "approval" else "input_required",
            message=asked.prompt,
            tool_call_id=tool_call,
            response_schema=asked.schema,
            expires_at=asked.expires_at.isoformat() if asked.expires_at else None,
            metadata={"kind": asked.kind, "about": asked.about, "problem": asked.problem},
        )
