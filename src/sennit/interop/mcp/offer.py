"""Serves a Runtime's runnables as the tools of an MCP server. Each call is a run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib.metadata import version
from inspect import Parameter
from typing import Any, NotRequired

from mcp import types
from mcp.server import Server

from sennit import Function
from sennit.core.caller import Caller
from sennit.core.limits import Limits
from sennit.core.questions import Question
from sennit.errors import Forbidden, NotFound, SennitError, UsageError, suggest
from sennit.extend import Marked, codec
from sennit.extend.values import dumps
from sennit.graph import Graph, user_fields
from sennit.interop.admission import (
    check_servable,
    refuse_addresses,
    refuse_forbidden_answer,
    refuse_forged_messages,
)
from sennit.journal.codec import TypeCodec
from sennit.journal.schemas import typed_dict
from sennit.journal.series import latest_of
from sennit.models import ToolBinding
from sennit.models.messages import ToolSpec
from sennit.runtime.access import row_at
from sennit.runtime.queries import RunQueries
from sennit.runtime.runtime import Runtime, wait_for_series
from sennit.runtime.views import Run

MAX_WAIT = 45
"""A call waits so many seconds for its run. Clients give up after a minute, and would then start another."""


class Offer:
    """An offer is the tools of one server. `how_to_answer` gives the command with which a person answers."""

    def __init__(self, rt: Runtime, limits: Limits | None, how_to_answer: Callable[[str], str]) -> None:
        for runnable in rt.runnables.values():
            check_servable(runnable)
        self._limits = limits
        self._session = partial(_CallerSession, rt, how_to_answer)
        anyone = self._session(Caller("anyone"))
        own = [ToolBinding(anyone.sennit_wait), ToolBinding(anyone.sennit_answer)]
        self._tools: dict[str, ToolBinding] = {}
        for tool in (*map(_RunnableTool, dict.fromkeys(rt.runnables.values())), *own):
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise UsageError(
                    f"Two MCP tools would be named {tool.spec.name!r}. Give one another `name=`."
                )

    def server(self, caller_of: Callable[[Any], Caller]) -> Server[Any]:
        """Build the SDK's server. `caller_of` gets a call's HTTP request, or None over stdio."""

        async def call(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
            caller = caller_of(context.request)
            return await self._call(self._session(caller, is_remote=context.request is not None), params)

        return Server("sennit", version=version("sennit"), on_list_tools=self._list, on_call_tool=call)

    async def _list(self, context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=tool.spec.description,
                    input_schema=tool.spec.parameters,
                    annotations=types.ToolAnnotations(read_only_hint=name == "sennit_wait"),
                )
                for name, tool in self._tools.items()
            ]
        )

    async def _call(
        self, session: "_CallerSession", params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            report = session.report(await self._run(session, params.name, dumps(params.arguments or {})))
        except SennitError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=dumps(report))],
            structured_content=report,
            is_error=report["status"] in ("failed", "cancelled"),
        )

    async def _run(self, session: "_CallerSession", name: str, arguments: str) -> Run[Any]:
        if (tool := self._tools.get(name)) is None:
            raise NotFound(f"There is no tool named {name!r:.80}. {suggest(name, self._tools)}")
        refuse_addresses(session.remote_caller, given := tool.read(arguments))
        refuse_forged_messages(session.remote_caller, given)
        if not isinstance(tool, _RunnableTool):
            return await getattr(session, name)(**given)  # type: ignore[no-any-return]
        run = await session.rt.start(tool.runnable, given, limits=self._limits, caller=session.caller)
        return await session.sennit_wait(run.id)


class _CallerSession:
    """This is what one caller may see and do. The docstrings of its two tools are for the caller's model."""

    def __init__(
        self, rt: Runtime, how_to_answer: Callable[[str], str], who: Caller, *, is_remote: bool = False
    ) -> None:
        self.rt, self._how_to_answer = rt, how_to_answer
        # The roles open fields, and give no rights over others' runs or questions.
        self.caller, self._clearance = Caller(who.id, who.tenant), who.roles
        self.remote_caller = who if is_remote else None
        """This is None over stdio, where the client has started this process."""
        self._is_end_user = is_remote and not who.is_operator
        """An end user's key shows no more here than it does on the HTTP API."""

    async def sennit_wait(self, run_id: str) -> Run[Any]:
        """Get the outcome of a run that was still running or waiting."""
        queries = RunQueries(self.rt.store, self.caller, roles=self._clearance)
        row = await queries.own_latest(run_id) or await queries.find(run_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT):
                row = await wait_for_series(self.rt, row)
        row = await latest_of(self.rt.store, await row_at(self.rt.store, row.id))
        run = await queries.view(row)
        # The client has no other way to learn what the run's children ask.
        return run if run.questions else replace(run, questions=await queries.to_answer_in_family(row))

    async def sennit_answer(self, question_id: str, answer: Any) -> Run[Any]:
        """Pass on the user's answer to a question that a run has asked, and get the run's outcome.

        Args:
            answer: A value that fits the question's schema.
        """
        question = await self.rt.question(question_id, caller=self.caller)
        if not _is_for_the_client(question):
            raise Forbidden(self._next_step(question))
        await refuse_forbidden_answer(self.rt, self.caller, question_id, answer)
        await self.rt.answer(question_id, answer, by=self.caller)
        queries = RunQueries(self.rt.store, self.caller)
        started = await queries.top_of_family(question.run_id, question.tenant)
        return await self.sennit_wait(started.series if started else question.run_id)

    def report(self, run: Run[Any]) -> dict[str, Any]:
        report: dict[str, Any] = {"run_id": run.id, "status": run.status}
        if run.status == "done":
            return report | {"output": run.output}
        if run.status in ("failed", "cancelled"):
            report |= {"in_doubt": [intent.name for intent in run.in_doubt]} if run.in_doubt else {}
            return report | {"error": self._why_it_ended(run)}
        shown = filter(self._may_see, run.questions)
        questions = [asdict(question) | {"next": self._next_step(question)} for question in shown]
        waits = {"questions": questions, "wakes_at": run.wakes_at}
        report |= Marked.of({key: value for key, value in waits.items() if value}, "a run's questions").data
        return report | {"next": "The run is not over. Do not start it again: sennit_wait gives its outcome."}

    def _why_it_ended(self, run: Run[Any]) -> str:
        if run.error is None:
            return "The run was cancelled."
        if self._is_end_user:
            return f"{run.error.type}: The run failed. An operator can see why."
        return str(run.error)

    def _may_see(self, question: Question) -> bool:
        return not self._is_end_user or question.to is None or question.to in self._clearance

    def _next_step(self, question: Question) -> str:
        if _is_for_the_client(question):
            return "Put this to the user, and pass their answer to sennit_answer."
        if self._is_end_user:  # the command names the store
            return "Only a person may answer this, in the console."
        return f"Only a person may answer this, in the console or with: {self._how_to_answer(question.id)}"


def _is_for_the_client(question: Question) -> bool:
    """Return whether the client may answer. It is a model, so it may not approve or settle a doubt."""
    return question.kind == "ask" and question.to is None


class _RunnableTool(ToolBinding):
    """This is a runnable as a tool. Its arguments, or a function's one parameter, become the run's input."""

    @cached_property
    def _only(self) -> Parameter | None:
        return self.runnable._only_parameter if isinstance(self.runnable, Function) else None

    @cached_property
    def arguments(self) -> TypeCodec:
        if isinstance(self.runnable, Graph):  # the client is a model, and gets no more than any end user
            return codec(user_fields(self.runnable).type)
        if (only := self._only) is None:
            runnable = self.runnable
            return codec(runnable.arguments_type) if isinstance(runnable, Function) else super().arguments
        declared = self.runnable.input_type
        field = declared if only.default is only.empty else NotRequired[declared]
        return codec(typed_dict(f"set of arguments for {self.name}", {only.name: field}, closed=True))

    @cached_property
    def spec(self) -> ToolSpec:
        spec = deepcopy(super().spec)
        if self.arguments.storable.has_private:  # a default is a value of its field
            for schema in (spec.parameters, *spec.parameters.get("$defs", {}).values()):
                for field in schema.get("properties", {}).values():
                    field.pop("default", None)
        return spec

    def read(self, arguments: str) -> Any:
        given = super().read(arguments)
        return given.get(self._only.name) if self._only else given
