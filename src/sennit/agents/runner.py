"""Runs an agent's loop: it asks the model, runs the tools that it calls, and goes on until it answers."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from itertools import count
from typing import Any

from sennit.agents.conversation import ThreadConversation
from sennit.agents.corrections import Corrections, mistake_in
from sennit.agents.effects import EffectReport
from sennit.agents.guards import GuardRunner
from sennit.agents.kinds import RECALLED, STEERED
from sennit.agents.options import AgentOptions
from sennit.agents.own_calls import OwnCalls, with_calls
from sennit.agents.plugins import Source
from sennit.agents.progress import AgentSpeaker
from sennit.agents.prompts import AnyInput, as_data, as_messages, as_text
from sennit.agents.summary import NO_SUMMARY, PromptSize, summarise
from sennit.agents.tool_calls import ToolRunner
from sennit.agents.turns import Handoff, TurnObserver
from sennit.errors import AgentError, InvalidValue, UsageError
from sennit.extend import CallKey, Marked, RunContext, codec
from sennit.extend.checks import Signature
from sennit.extend.labels import labelled, marks_for
from sennit.extend.values import digest
from sennit.models import (
    Message,
    Model,
    ModelCall,
    Reply,
    Request,
    ToolSpec,
    estimate_tokens,
    measure_files,
    message_groups,
    prompt_room,
    with_ids,
)


@dataclass(slots=True)
class TurnOptions:
    """These are what an agent's caller decides for one answer. `Agent.respond` explains them."""

    earlier: Iterable[Message] = ()
    context: str = ""
    handoffs: Mapping[str, ToolSpec] = field(default_factory=dict)
    stream: bool = True
    observer: TurnObserver | None = None
    thread: ThreadConversation | None = None
    """It gets the input, each reply with calls before they run, each result as it comes, and the answer."""
    is_steerable: bool = False
    """It takes the messages that `rt.send` brings to the run."""
    remembers: bool = False
    """It keeps its tool calls on the thread, and is shown those that it made for the `earlier` messages."""


_GOES_ON = object()
"""A reply is not the answer after all, since the user has said more in the meantime."""


class AgentRunner:
    """An agent runner takes an agent from one input to its answer, inside the call that records that."""

    def __init__(self, agent: AgentOptions, guards: GuardRunner, options: TurnOptions) -> None:
        self.agent = agent
        self.messages = list(options.earlier)
        self._guards = guards
        self._options = options
        self._context = RunContext.current()
        self._is_stored = self._context.is_stored
        self._tools = ToolRunner(agent, self._context)
        remembers = options.remembers and agent.tools and self._context.thread.name is not None
        self._own_calls = OwnCalls(agent) if remembers else None
        self._system: tuple[Message, ...] = ()
        self._asked = ""
        self._summary = NO_SUMMARY
        self._size: PromptSize | None = None
        # What has not passed its guards must not reach a listener.
        self._streams = options.stream and not agent.output_guards
        self._streamed = ""
        """Listeners have been shown this much of the current reply."""
        self._last_turn = 0
        self._steered_before = 0
        """The messages that were sent before this turn have been taken."""
        self._lost_labels: set[str] = set()
        self._private_blocks: ExitStack | None = None
        self._allowances = 1 + self._context.failures(AgentError)
        """It may use up `max_turns` and `max_corrections` this often: once more after each giving up."""
        self._corrections = Corrections(agent, self._context, self._allowances)
        self._speaker: AgentSpeaker | None = None
        if options.stream and self._is_stored:
            # Which tools a cleared agent calls may tell what it has read.
            labels = agent.clearance | self._context.labels
            self._speaker = AgentSpeaker(self._context, labels, writes_text=agent.output_type is str)
        self._context.speak(agent.name, self._speaker)

    async def answer(self, input: Any) -> Any:
        """Return the agent's answer, or a Handoff."""
        try:
            answer = await self._loop(input)
        finally:
            if self._private_blocks:
                self._private_blocks.close()
        if not self._lost_labels:
            return answer
        marks = marks_for(self._lost_labels)
        if isinstance(answer, Handoff):
            return replace(answer, said=labelled(answer.said, marks))
        return labelled(answer, marks)

    async def _loop(self, input: Any) -> Any:
        agent = self.agent
        if agent.workspace and not self._began_without_workspace():
            await agent.workspace.open()
        await self._begin(input)
        if agent.tools:
            await self._tools.open()
        turn, self._last_turn = 0, agent.max_turns * self._allowances
        while (turn := turn + 1) <= self._last_turn:
            if self._is_stored:
                await self._add_news(turn)
            if self._options.is_steerable and (sent := await self._sent_before(turn)):
                self._add_input(f"input#{turn}", sent)
            reply = await self._ask(turn)
            if self._is_stored:
                self._keep_lost_labels(turn)
            message = reply.message.placed(self._context.address(f"model#{turn}"), reply.message.pinned)
            if mistake := mistake_in(reply, agent.name, bool(agent.tools or self._options.handoffs)):
                await self._send_back(turn, message, mistake)
            elif message.calls:
                if handoff := await self._use_tools(turn, message):
                    return handoff
            elif isinstance(answer := await self._accept(turn, message), InvalidValue):
                await self._send_back(turn, message, f"{answer} Try again.")
            elif answer is not _GOES_ON:
                return answer
        raise AgentError(
            f"{agent.name!r} has not answered within max_turns={agent.max_turns} model calls. "
            "Raise that, or tell it in its instructions when to stop calling tools."
        )

    def _began_without_workspace(self) -> bool:
        """Tell whether a deploy has given the agent its workspace while this answer waited."""
        recorded = self._context.entry.children or {}
        return "model#1" in recorded and not any(key.startswith("open_workspace:") for key in recorded)

    async def _begin(self, input: Any) -> None:
        """Make the first prompt: the instructions, what the sources have found, and the input."""
        agent = self.agent
        is_guarded = isinstance(input, Message)  # by a chat, which guards what it shows by itself
        given = [input] if is_guarded else as_messages(input, agent.clearance, self._context.address("input"))
        earlier, recalled = len(self.messages), await self._recall_own_calls(given)
        if agent.input_guards and not is_guarded:
            given = await self._checked(given, "input")
        self._asked = given[_place_of_question(given)].content
        instructions = await self._instructions(self._asked if isinstance(input, Message | str) else input)
        if instructions := "\n\n".join(filter(None, (instructions, agent.guidance, self._options.context))):
            self._system = (Message("system", instructions, source="instructions"),)
        for source in agent.sources:
            await self._consult(source)
        briefs = len(self.messages) - earlier
        self._add_input("input", given)
        if recalled:  # what the sources have found now stands between the earlier messages and the input
            places = {index + briefs * (index > earlier): calls for index, calls in recalled.items()}
            self.messages = with_calls(self.messages, places)

    async def _recall_own_calls(self, given: list[Message]) -> dict[int, list[Message]]:
        """Find the calls that the agent made for the questions before this one, by where they belong."""
        if self._own_calls is None:
            return {}
        place = _place_of_question(given)
        return await self._own_calls.recall([*self.messages, *given[:place]], given[place].content)

    def _add_input(self, position: str, given: list[Message]) -> None:
        if self._options.thread:
            # Instructions that come with one input are not for the thread's later turns.
            self._keep(position, [message for message in given if message.role != "system"])
        # It is pinned for this answer only. Later ones may trim it like any other message.
        asked = given[place := _place_of_question(given)]
        self.messages += [*given[:place], asked.placed(asked.source, True), *given[place + 1 :]]

    async def _sent_before(self, turn: int) -> list[Message]:
        """Take what `rt.send` has brought, as one message of the user's that has passed the input guards."""
        if turn == self._steered_before:
            return []
        context, position, self._steered_before = self._context, f"input#{turn}", turn
        is_past = context.has_recorded(f"model#{turn}") or context.has_recorded(f"summary#{turn}")
        sent = await context.messages(STEERED, self.agent.name, position, is_past=is_past)
        if not sent:
            return []
        source = context.address(position)
        parts = [m for value, _ in sent for m in as_messages(AnyInput.read_sent(value), (), source)]
        parts = await self._checked(parts, f"input{turn}.") if self.agent.input_guards else parts
        text, files = "\n\n".join(m.content for m in parts), tuple(f for m in parts for f in m.files)
        self._asked = f"{self._asked}\n\n{text}"
        # Being told something new is no reason to run out of turns.
        self._last_turn = max(self._last_turn, turn + self.agent.max_turns - 1)
        return [Message("user", text, files=files, source=source)]

    async def _instructions(self, input: Any) -> str:
        agent = self.agent
        text: Any = agent.instructions
        if callable(text):
            given = as_data(input, agent.clearance) if isinstance(input, Marked) else input
            text = text(given) if Signature.parameter_names(text) else text()
            text = await text if isawaitable(text) else text
        if not isinstance(text, str):
            raise UsageError(f"The instructions of {agent.name!r} are a {type(text).__name__}. Give text.")
        role, goal = agent.role and f"You are {agent.role}.", agent.goal and f"Your goal: {agent.goal}"
        return "\n\n".join(
            filter(None, (role, agent.backstory, goal, as_text(text, agent.clearance).strip()))
        )

    async def _checked(self, given: list[Message], prefix: str) -> list[Message]:
        """Pass the messages of an input through the input guards. Only code can write the other roles."""
        checked = []
        for number, message in enumerate(given, 1):
            text = message.content
            if message.role == "user" or (message.role == "assistant" and text):
                text = await self._guards.apply(self.agent.input_guards, f"{prefix}{number}", text, text)
            checked.append(replace(message, content=text))
        return checked

    async def _consult(self, source: Source) -> None:
        async def brief() -> str:
            RunContext.current().mark_private(self.agent.clearance)
            return await source.brief(self.agent, self._asked)

        name, position = source.name, f"source:{CallKey.escape(source.name)}"
        known = digest(self._asked, name)
        if found := await self._context.call(RECALLED, name, position, brief, codec(str), digest=known):
            self.messages.append(Message("user", found, source=self._context.address(position)))

    async def _add_news(self, turn: int) -> None:
        """Tell the model what the thread's other runs have done while this one waited."""
        context, observer = self._context, self._options.observer or self._options.thread
        if observer is None:
            return
        is_past = context.has_recorded(f"model#{turn}") or context.thread.name is None
        found = await context.observe("meanwhile", f"meanwhile#{turn}", observer.find_news, is_past=is_past)
        if found and (news := [m for m in observer.news_messages(found) if m not in self.messages]):
            # It goes before the last step, which has only just ended.
            before_last = len(self.messages) - len(message_groups(self.messages)[-1])
            self.messages[before_last:before_last] = news

    def _keep(self, position: str, messages: list[Message]) -> None:
        if self._options.thread:
            self._options.thread.keep(position, messages)

    def _on_tool_result(self, position: str, result: Message, keys: list[str]) -> None:
        self._keep(position, [result])
        if observer := self._options.observer:
            observer.keep_effects(
                position, EffectReport.of_call(self._context.run_id, self._context.entry, keys)
            )

    def _keep_lost_labels(self, turn: int) -> None:
        """Go on under the labels of a recorded reply, even if a deploy has since taken them from the agent.

        Whatever follows may repeat that reply, so its records and the answer get those labels too.
        """
        entry = self._context.entry.find(f"model#{turn}")
        if entry and entry.outcome:
            stored = {label for _, labels in entry.outcome.details().get("private", ()) for label in labels}
            if lost := stored - self.agent.labels - self._lost_labels:
                self._lost_labels |= lost
                self._private_blocks = self._private_blocks or ExitStack()
                self._private_blocks.enter_context(self._context.private(lost))

    async def _ask(self, turn: int) -> Reply:
        agent, speaker, calls = self.agent, self._speaker, count(1)
        tools = (*self._tools.offered(self.messages), *self._options.handoffs.values())
        output = agent.output_codec.schema
        if agent.summariser:
            await self._summarise_if_full(turn, Request(self._system, tools, output))

        async def send(request: Request) -> Reply:
            position = f"model#{turn}" if (number := next(calls)) == 1 else f"model#{turn}.{number}"
            if speaker:
                speaker.offer(request.tools)
            reply = await ModelCall(
                agent.name, agent.model, request, agent.labels, self._streams, agent.pinned, agent.clearance
            ).at(position)
            if speaker:
                speaker.expect(turn, reply.calls)
            self._streamed = reply.message.content if self._streams else ""
            return reply

        proceed: Callable[[Request], Awaitable[Reply]] = send
        for hook in reversed(agent.hooks):
            proceed = partial(hook.model, proceed=proceed)
        self._streamed = ""
        messages = (*self._system, *self._summary.applied(self.messages, agent.lasting))
        return await proceed(Request(messages, tools, output, lasting=agent.lasting))

    async def _summarise_if_full(self, turn: int, bare: Request) -> None:
        agent, recorded, position = self.agent, self._context.entry.children or {}, f"summary#{turn}"
        if isinstance(agent.model, Model):
            room = await prompt_room(agent.model.candidates()[0]) - estimate_tokens(bare)
            self._size = self._size or PromptSize()
            overflows = (
                f"model#{turn}" not in recorded
                and await self._size.of(self._summary.applied(self.messages, agent.lasting)) > room
            )
            if overflows or position in recorded:
                await measure_files(self.messages)
                self._summary = await summarise(agent, position, self.messages, room)

    async def _accept(self, turn: int, message: Message) -> Any:
        """Return the answer in a message, or the InvalidValue that says why it cannot stand."""
        agent = self.agent
        try:
            self._tools.check_required()
            answer = first = agent.output_codec.read(message.content)
            for source in agent.sources:
                if problem := source.check(message.content, self.messages):
                    raise InvalidValue(problem)
            if agent.output_guards:
                answer = await self._guards.apply(agent.output_guards, str(turn), answer, self._asked)
            if told := self._corrections.acted_on(turn):
                raise InvalidValue(told.removesuffix(" Try again."))
        except InvalidValue as mistake:
            return mistake
        if answer is not first:
            message = Message("assistant", as_text(answer, agent.labels), source=message.source)
        self._restream(turn, message.content)
        if self._options.is_steerable and (sent := await self._sent_before(turn + 1)):
            # One entry holds both, so that the thread does not take the reply for the end of the run.
            self._keep(f"turn#{turn}", [message, *sent])
            self.messages += [message, *(each.placed(each.source, True) for each in sent)]
            return _GOES_ON
        self._keep(f"turn#{turn}", [message])
        if self._own_calls:
            self._own_calls.keep_answer(turn, message.content)
        return answer

    def _restream(self, turn: int, text: str) -> None:
        """Leave listeners with the text that stands, after a hook, a guard or a correction."""
        if self._options.stream and text != self._streamed:
            emit = partial(self._context.emit, self.agent.name, f"model#{turn}", labels=self.agent.labels)
            if self._streamed:
                emit("", reset=True)
            if text:
                emit(text)

    async def _send_back(self, turn: int, message: Message, mistake: str) -> None:
        """Tell the model what is wrong with its reply. Any calls in it are dropped."""
        await self._corrections.add(turn, mistake)
        self._restream(turn, "")
        if message.content.strip():
            self.messages.append(Message("assistant", message.content, source=message.source))
        source = self._context.address(f"correction#{turn}")
        self.messages.append(Message("user", mistake, source=source))

    async def _use_tools(self, turn: int, message: Message) -> Handoff | None:
        """Run the calls that may run, together, and tell the model how each of them went."""
        calls = with_ids(message.calls, turn)
        targets = {spec.name: name for name, spec in self._options.handoffs.items()}
        prepared, mistakes, handoff_to = {}, {}, None
        refusal = self._corrections.acted_on(turn).removeprefix("Not run. ")
        for index, call in enumerate(calls, 1):
            try:
                if call.name in targets:
                    self._tools.check_required()
                    handoff_to = handoff_to or targets[call.name]
                else:
                    prepared[call] = self._tools.prepare(call, f"{turn}.{index}", refusal)
            except InvalidValue as mistake:
                mistakes[call] = f"Not run. {mistake}"
        if prepared:
            self._corrections.in_a_row = 0
        if mistakes:
            await self._corrections.add(turn, " ".join(mistakes.values()))
        source = self._context.address(f"correction#{turn}")
        results = {
            call: Message("tool", text, call.name, call_id=call.id, source=source)
            for call, text in mistakes.items()
        }
        message = message if calls is message.calls else replace(message, calls=calls)
        self._keep(f"turn#{turn}", [message, *results.values()])
        if self._own_calls:
            self._own_calls.keep_reply(turn, message, results, prepared, handoff_to)
        made = await self._tools.run(list(prepared.values()), self._on_tool_result)
        results.update(zip(prepared, made, strict=True))
        if self._own_calls and made:
            self._own_calls.keep_results(turn, made)
        if handoff_to:
            await self._tools.pass_on(list(prepared.values()), made)
            # Text beside a call has passed no guard.
            return Handoff(handoff_to, "" if self.agent.output_guards else message.content)
        self.messages += [message, *(results[call] for call in calls)]
        return None


def _place_of_question(given: list[Message]) -> int:
    """Find the last user message of an input, which is its last message unless it is a conversation."""
    if given[-1].role == "user":
        return len(given) - 1
    return max((place for place, m in enumerate(given) if m.role == "user"), default=len(given) - 1)
