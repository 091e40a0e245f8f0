# mypy: disable-error-code="import-not-found"
"""Wraps Microsoft Agent Framework agents. With no session one remembers nothing, so calls share it.

Chat middleware misses clients that lack its layer, and agents that are called as tools. So requests are
seen at the one method that every client implements, where outside a wrapped call they pass straight through.
"""

from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

from agent_framework import BaseChatClient, ContextProvider, FunctionTool, HistoryProvider, ResponseStream

from sennit.errors import UsageError
from sennit.interop.frameworks.adapter import Adapter, from_openai, specs
from sennit.interop.frameworks.recorder import Exchange, Recorder
from sennit.models.messages import Message, Request

_recorder: ContextVar[Recorder | None] = ContextVar("sennit_maf_recorder", default=None)


class AgentFramework(Adapter):
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.name, self.description = agent.name or "agent", agent.description or ""
        for each in _with_subagents(agent):
            if not isinstance(client := each.client, BaseChatClient):
                raise UsageError(
                    f"The client of {each.name or self.name!r} is a {type(client).__name__}, whose "
                    "requests cannot be counted. Derive it from BaseChatClient."
                )
            if not isinstance(client._inner_get_response, _Interceptor):
                client._inner_get_response = _Interceptor(client)
            self.memory = self.memory or _memory_of(each)

    async def run(self, given: Any, recorder: Recorder) -> Any:
        _recorder.set(recorder)
        response = await self._agent.run(given)
        if response.user_input_requests:
            raise UsageError(
                f"The agent in {recorder.name!r} stopped to ask for an approval or an input, and cannot be "
                "resumed there. Pass `approve=True` to `wrap` instead, or give that tool to a Sennit Agent."
            )
        return response

    def main_value(self, result: Any, input: Any) -> Any:
        return (
            result.value if result.value is not None else result.messages[-1].text if result.messages else ""
        )


def _with_subagents(agent: Any) -> Iterator[Any]:
    yield agent
    for tool in agent.default_options.get("tools", ()):
        if hasattr(subagent := getattr(tool, "_wrapped_agent", None), "client"):
            yield from _with_subagents(subagent)


def _memory_of(agent: Any) -> str:
    if agent.default_options.get("conversation_id"):
        return "a `conversation_id`"
    # History is kept by session. Any other provider that looks at a finished run may keep it anywhere.
    for provider in agent.context_providers:
        if (
            not isinstance(provider, HistoryProvider)
            and type(provider).after_run is not ContextProvider.after_run
        ):
            return f"the context provider {type(provider).__name__}"
    return ""


class _Interceptor:
    """This wraps a chat client's request method, and reports the requests of a wrapped call."""

    def __init__(self, client: Any) -> None:
        self._inner = client._inner_get_response
        self._model = getattr(client, "model", None) or type(client).__name__

    def __call__(self, **request: Any) -> Any:
        if (recorder := _recorder.get()) is None:
            return self._inner(**request)
        if not request.get("stream"):
            return self._whole(recorder, request)
        final: list[Any] = []
        return ResponseStream(self._updates(recorder, request, final), finalizer=lambda _: final[0])

    async def _whole(self, recorder: Recorder, request: dict[str, Any]) -> Any:
        async with self._recording(recorder, request) as exchange:
            _answer(exchange, response := await self._inner(**request))
        return response

    async def _updates(
        self, recorder: Recorder, request: dict[str, Any], final: list[Any]
    ) -> AsyncIterator[Any]:
        async with self._recording(recorder, request) as exchange:
            stream = self._inner(**request)
            stream = stream if isinstance(stream, ResponseStream) else await stream
            async for update in stream:
                yield update
            final.append(await stream.get_final_response())
            _answer(exchange, final[0])

    def _recording(self, recorder: Recorder, request: dict[str, Any]) -> Any:
        options = request.get("options") or {}
        system = [Message("system", str(options["instructions"]))] if options.get("instructions") else []
        sent = [part for message in request["messages"] for part in _messages(message.role, message.contents)]
        tools = specs(
            t.to_json_schema_spec() if isinstance(t, FunctionTool) else t for t in options.get("tools") or ()
        )
        return recorder.recording(None, options.get("model") or self._model, Request((*system, *sent), tools))


def _answer(exchange: Exchange, response: Any) -> None:
    usage = response.usage_details or {}
    counts = (usage.get(f"{kind}_token_count") for kind in ("input", "output", "cache_read_input"))
    *_, said = _messages("assistant", [part for message in response.messages for part in message.contents])
    exchange.answer(said, *counts)


def _messages(role: str, parts: list[Any]) -> Iterator[Message]:
    results = [part for part in parts if part.type == "function_result"]
    yield from (Message("tool", str(part.result), call_id=part.call_id or "") for part in results)
    if role != "tool":
        calls = [part for part in parts if part.type == "function_call"]
        yield from_openai(
            {
                "role": role,
                "content": [part.text for part in parts if part.type == "text"],
                "tool_calls": [{"name": c.name, "arguments": c.arguments, "id": c.call_id} for c in calls],
            }
        )
