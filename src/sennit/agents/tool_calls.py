"""Decides which of a model's tool calls may run, runs them, and words what the model is told of each."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sennit import Function
from sennit.agents.effects import EffectReport, describe_effects
from sennit.agents.kinds import PASSED_ON
from sennit.agents.options import AgentOptions
from sennit.agents.prompts import as_data, as_text, is_pinned
from sennit.agents.result_files import shortened
from sennit.agents.tool_results import capped, recorded_result, text_and_files
from sennit.agents.tool_search import ToolSearch, tool_search
from sennit.agents.tools import Tool, check_distinct, namesakes
from sennit.errors import InvalidValue, LimitReached, UsageError
from sennit.extend import CallEntry, CallKey, CallReport, Marked, RunContext
from sennit.extend.checks import suggest
from sennit.extend.labels import beneath, marks_for
from sennit.models import Message, ToolBinding, ToolCall, ToolSpec

OnResult = Callable[[str, Message, list[str]], None]
"""It gets a position that is the same after a resume, a tool's result, and the keys of the calls made."""


@dataclass(slots=True)
class PreparedCall:
    """A prepared call is one of a model's tool calls that has passed its checks."""

    call: ToolCall
    tool: Tool
    position: str
    arguments: Any
    tries: dict[str, CallEntry] = field(default_factory=dict)
    """These are the journal's entries for it, by key. A hook may call the tool more than once."""
    has_failed: bool = False


class ToolRunner:
    """A tool runner makes an agent's tool calls on the way to one answer, and keeps each tool's rules."""

    def __init__(self, agent: AgentOptions, context: RunContext) -> None:
        self._agent = agent
        self._context = context
        self._tools: list[Tool] = []
        self._search: ToolSearch | None = None
        self._calls: defaultdict[str, int] = defaultdict(int)
        self._succeeded: set[str] = set()
        self._half_done: dict[str, Tool] = {}
        """These are the sub-agents that have failed, by key, whose effects must not be made again."""

    async def open(self) -> None:
        """Gather the agent's tools, those of its tool sets included."""
        agent = self._agent
        self._tools = check_distinct(
            [tool for given in agent.tools for tool in await given.opened()], agent.name
        )
        self._search = await tool_search(agent, self._tools)
        if self._search:
            self._tools.append(self._search.tool)

    def offered(self, messages: list[Message]) -> list[ToolSpec]:
        """Return the tools that have calls left, less those that the model has yet to search for."""
        return self._with_calls_left(
            self._search.offered(self._tools, messages) if self._search else self._tools
        )

    def _with_calls_left(self, tools: Sequence[Tool]) -> list[ToolSpec]:
        return [tool.spec for tool in tools if self._calls[tool.name] != tool.max_calls]

    def check_required(self) -> None:
        """Raise InvalidValue if a required tool has not really run, whatever the model claims."""
        for tool in self._tools:
            if tool.required and tool.name not in self._succeeded:
                raise InvalidValue(
                    f"{tool.spec.name} has not run successfully, and must before you answer. Call it first."
                )

    def prepare(self, call: ToolCall, number: str, refusal: str) -> PreparedCall:
        """Check a call, or raise InvalidValue with the reason why it may not run and what to do next.

        A `refusal` is what the model was told before a resume. Only the calls that ran then may run now.
        """
        tool = self._named(call.name)
        if self._calls[tool.name] == tool.max_calls:
            raise InvalidValue(f"{call.name} has used up its max_calls={tool.max_calls}. Go on without it.")
        try:
            arguments = tool.read(call.arguments)
        except InvalidValue as mistake:
            raise InvalidValue(f"{mistake} Correct the arguments, and call {call.name} again.") from None
        name = call.name if call.name == tool.runnable.was else tool.name
        position = f"{CallKey.escape(name)}#{number}"
        if refusal and not self._context.has_recorded(position):
            raise InvalidValue(refusal)
        self._calls[tool.name] += 1
        return PreparedCall(call, tool, position, arguments)

    def _named(self, name: str) -> Tool:
        for tool in self._tools:
            if name in (tool.spec.name, tool.name):
                return tool
        for tool in self._tools:
            if name == tool.runnable.was:
                return tool
        offered = [spec.name for spec in self._with_calls_left(self._tools)]
        hint = suggest(name, offered) if offered else "Answer without it."
        raise InvalidValue(f"There is no tool named {name!r:.80}. {hint}")

    async def run(self, calls: Sequence[PreparedCall], on_result: OnResult) -> list[Message]:
        """Run a reply's calls together, but each sequential one alone, and return the results."""
        if len(calls) == 1:
            return [await self._run(calls[0], 1, on_result)]
        results: list[Message] = []
        together: list[Callable[[], Awaitable[Message]]] = []
        for prepared in calls:
            job = partial(self._run, prepared, len(calls), on_result)
            if prepared.tool.sequential:
                results += await self._context.parallel(together)
                results.append(await job())
                together = []
            else:
                together.append(job)
        return results + await self._context.parallel(together)

    async def pass_on(self, calls: Sequence[PreparedCall], results: Sequence[Message]) -> None:
        """Record the results that no effect reports, for the member to whom the agent is handing over."""
        for number, (prepared, result) in enumerate(zip(calls, results, strict=True), 1):
            tries, has_failed = list(map(CallReport, prepared.tries.values())), prepared.has_failed
            if not any(c.effect_state() or (has_failed and c.may_have_taken_effect) for c in tries):
                data = {"state": "failed" if has_failed else "done", "values": {"result": result.content}}
                value = Marked(data, beneath(marks_for(self._agent.labels), "values"))
                await self._context.note(PASSED_ON, prepared.tool.name, f"passed_on#{number}", value)

    async def _run(self, prepared: PreparedCall, results: int, on_result: OnResult) -> Message:
        context, clearance = self._context, self._agent.clearance
        # A cleared agent may write anything that it has seen into the arguments, and a tool may repeat them.
        try:
            with context.private(clearance):
                result = await self._result_of(prepared, results)
        except Exception as error:
            if not clearance or isinstance(error, LimitReached) or not context.is_stored:
                raise
            # Its message may quote the arguments, and from here on no label hides it.
            hidden = RunContext.without_reason(error, prepared.tool.name)
            raise hidden from hidden.__cause__
        # A resume may make a failed call again, and its new result must not pass for the one that was kept.
        endings = sum(CallReport(entry).endings for entry in prepared.tries.values())
        on_result(f"{prepared.position}:{endings}", result, list(prepared.tries))
        return result

    async def _result_of(self, prepared: PreparedCall, results: int) -> Message:
        """Run the tool inside its hooks. `results` counts the calls that share the window with it."""
        agent, call, tool = self._agent, prepared.call, prepared.tool
        succeeded: list[tuple[CallEntry, Any]] = []
        proceed: Callable[[Any], Awaitable[Any]] = partial(self._try, prepared, succeeded)
        for hook in reversed(agent.hooks):
            proceed = partial(hook.tool, tool.name, proceed=proceed)
        source = self._context.address(prepared.position)
        message = partial(Message, "tool", name=call.name, call_id=call.id, source=source)
        try:
            result = await proceed(prepared.arguments)
        except (UsageError, LimitReached):
            raise
        except Exception as error:
            prepared.has_failed = True
            has_effects = any(CallReport(entry).may_have_taken_effect for entry in prepared.tries.values())
            if has_effects and isinstance(tool.runnable, Function) and tool.runnable.kind != "effect":
                raise  # What a flow does after an effect is for its author to decide, and not for a model.
            failed = as_text(f"{tool.name} failed with {type(error).__name__}: {error}", ())
            return message(await capped(failed, agent, results) + self._effects_of(prepared, has_effects))
        last, value = succeeded[-1] if succeeded else (None, None)
        runnable = tool.runnable
        if last and value is result:
            shown = runnable.main_part(recorded_result(last))
            result = getattr(result, runnable.main_field) if runnable.main_field else result
            if type(result) is bytes and not shown.marks:  # its record has it in base64
                shown = ToolBinding.as_data(result)
        else:
            shown = ToolBinding.as_data(result)
        data = shown.visible_to(agent.clearance)
        (text, files), edits = text_and_files(data), self._edits(last) if last else ""
        if tool.name in agent.lasting:
            return message(text)
        if is_pinned(result) and isinstance(data, dict):  # it is text if the whole of it is hidden
            return message(text + edits, files=files, pinned=True)
        return message(await shortened(text, data, agent, prepared.position, results) + edits, files=files)

    async def _try(
        self, prepared: PreparedCall, succeeded: list[tuple[CallEntry, Any]], arguments: Any
    ) -> Any:
        """Call the tool once. An effect that a failed sub-agent has made already gets its recorded result."""
        tool, tries = prepared.tool, prepared.tries
        key = f"{prepared.position}.{len(tries) + 1}" if tries else prepared.position
        tries[key] = entry = self._context.entry.child(key)
        try:
            if self._half_done:
                with ExitStack() as earlier:
                    for failed_key, failed in self._half_done.items():
                        earlier.enter_context(
                            self._context.revising([failed_key], but=namesakes(failed, tool))
                        )
                    value = await tool.run(key, arguments)
            else:
                value = await tool.run(key, arguments)
        except Exception:
            # A call that was handed such a result and then failed has not used it up.
            if self._half_done or not isinstance(tool.runnable, Function):
                self._half_done[key] = tool
            raise
        succeeded.append((entry, value))
        self._succeeded.add(tool.name)
        return value

    def _effects_of(self, prepared: PreparedCall, has_effects: bool) -> str:
        """Say what a call that has failed may have done all the same."""
        context = self._context
        reports = EffectReport.of_call(context.run_id, context.entry, prepared.tries)
        if prepared.tool.runnable.kind == "effect" or not reports:
            return "\nIt may have taken effect all the same." if has_effects else ""
        return (
            f"\nThese are its effects so far:\n{describe_effects(reports, self._agent)}\n"
            "If you call it again, one that was carried out is not repeated with the same arguments."
        )

    def _edits(self, entry: CallEntry) -> str:
        """Say what a person changed, or the model would report what it asked for and not what was done."""
        for edited in CallReport(entry).approvals_with_edits() if entry.children else ():
            if isinstance(approval := as_data(edited.result(), self._agent.clearance), dict):
                return f"\nA person changed these arguments first: {as_text(approval['arguments'], ())}"
        return ""
