# mypy: disable-error-code="import-not-found"
"""Wraps AutoGen agents and teams. They remember, and serve one task at a time, so each call runs a copy.

AutoGen has no hook around a model, so the copy's model clients are stand-ins for the real ones.
"""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import is_dataclass
from typing import Any

from autogen_agentchat.base import ChatAgent, TaskResult, Team, TerminationCondition
from autogen_agentchat.messages import BaseChatMessage, StopMessage, StructuredMessage
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core import AgentRuntime, CancellationToken, SingleThreadedAgentRuntime
from autogen_core.memory import ListMemory
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import ChatCompletionClient, CreateResult
from autogen_core.tools import StaticWorkbench

from sennit.errors import UsageError
from sennit.interop.frameworks.adapter import Adapter, specs
from sennit.interop.frameworks.recorder import Exchange, Recorder
from sennit.models.messages import Message, Request, ToolCall

_STATEFUL = (
    *(ChatAgent, Team, TerminationCondition, ChatCompletionContext, ListMemory),
    *(AgentTool, TeamTool, StaticWorkbench),
)
_ROLES: dict[str, Any] = {"SystemMessage": "system", "AssistantMessage": "assistant"}


class AutoGen(Adapter):
    def __init__(self, runner: Any) -> None:
        self.name, self.description = runner.name, runner.description
        # So that what the user does with the original from now on reaches no run.
        self._runner = _Copier(lambda client, _: client).copy(runner, self.name)

    async def run(self, given: Any, recorder: Recorder) -> Any:
        runner = _Copier(lambda client, owner: _Client(client, owner, recorder)).copy(self._runner, self.name)
        token = CancellationToken()
        work = asyncio.create_task(_follow(runner.run_stream(task=given, cancellation_token=token), recorder))
        work.add_done_callback(lambda _: work.cancelled() or work.exception())
        try:
            return await asyncio.shield(work)
        finally:
            token.cancel()  # cancelling the task would leave a team's runtime going

    def main_value(self, result: Any, input: Any) -> Any:
        said = [m for m in result.messages[1:] if isinstance(m, BaseChatMessage)]
        last = next((m for m in reversed(said) if not isinstance(m, StopMessage)), said[-1] if said else None)
        return last.content if isinstance(last, StructuredMessage) else last.to_text() if last else ""


async def _follow(stream: AsyncIterator[Any], recorder: Recorder) -> Any:
    result = await anext(stream)  # the task itself
    async for result in stream:
        if isinstance(result, BaseChatMessage) and result.models_usage is None:
            await recorder.note(result.source, result.to_text())
    assert isinstance(result, TaskResult)
    return result


class _Copier:
    """This copies whatever holds a conversation. Tools, code executors and other handles are shared."""

    def __init__(self, for_client: Callable[[Any, str], Any]) -> None:
        self._for_client = for_client
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any, owner: str) -> Any:
        if isinstance(value, ChatCompletionClient):
            return self._for_client(value, owner)
        if isinstance(value, AgentRuntime):
            return SingleThreadedAgentRuntime(ignore_unhandled_exceptions=False)
        if isinstance(value, asyncio.Queue):
            return asyncio.Queue()
        if type(value) in (list, tuple, set):
            return type(value)(self.copy(item, owner) for item in value)
        if isinstance(value, dict):
            twin = copy.copy(value)
            twin.update({key: self.copy(value[key], owner) for key in value if value[key] is not value})
            return twin
        if isinstance(value, _STATEFUL) or (is_dataclass(type(value)) and hasattr(value, "__dict__")):
            return self._copies.get(id(value)) or self._object(value, owner)
        return value

    def _object(self, value: Any, owner: str) -> Any:
        if not getattr(value, "_embedded_runtime", True):
            raise UsageError(
                f"The team {value.name!r} is on a runtime of yours, so runs cannot each have a copy of it. "
                "Build it without `runtime=`."
            )
        self._copies[id(value)] = twin = copy.copy(value)
        owner = value.name if isinstance(value, ChatAgent | Team) else owner
        vars(twin).update(self.copy(vars(value), owner))
        if isinstance(value, Team):
            vars(twin).update(_initialized=False, _is_running=False)
        return twin


class _Client:
    """This proxy for a model client reports each request."""

    def __init__(self, client: Any, owner: str, recorder: Recorder) -> None:
        self._client, self._owner, self._recorder = client, owner, recorder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def create(self, messages: Any, **options: Any) -> Any:
        async with self._recording(messages, options) as exchange:
            _answer(exchange, result := await self._client.create(messages, **options))
        return result

    async def create_stream(self, messages: Any, **options: Any) -> AsyncIterator[Any]:
        async with self._recording(messages, options) as exchange:
            async for item in self._client.create_stream(messages, **options):
                if not isinstance(item, CreateResult):
                    yield item
            _answer(exchange, item)
        yield item

    def _recording(self, messages: Any, options: dict[str, Any]) -> Any:
        sent = tuple(part for message in messages for part in _messages(message))
        tools = specs(getattr(tool, "schema", tool) for tool in options.get("tools", ()))
        client = self._client
        model = getattr(client, "_create_args", {}).get("model") or getattr(client, "_model_name", "")
        return self._recorder.recording(self._owner, model or type(client).__name__, Request(sent, tools))


def _answer(exchange: Exchange, result: Any) -> None:
    said = _message("assistant", result.content)
    exchange.answer(said, result.usage.prompt_tokens, result.usage.completion_tokens)


def _messages(message: Any) -> Iterator[Message]:
    if message.type == "FunctionExecutionResultMessage":
        yield from (Message("tool", result.content, call_id=result.call_id) for result in message.content)
    else:
        yield _message(_ROLES.get(message.type, "user"), message.content, getattr(message, "source", ""))


def _message(role: Any, content: Any, name: str = "") -> Message:
    parts: list[Any] = [content] if isinstance(content, str) else content
    calls = tuple(
        ToolCall(part.name, part.arguments, part.id) for part in parts if hasattr(part, "arguments")
    )
    return Message(role, "\n".join(part for part in parts if isinstance(part, str)), name, calls=calls)
