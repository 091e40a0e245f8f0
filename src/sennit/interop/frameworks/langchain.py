# mypy: disable-error-code="import-not-found"
"""Wraps LangGraph graphs and LangChain tools. A callback handler sees every model call inside them."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from inspect import Parameter
from typing import Annotated, Any
from uuid import UUID, uuid4

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import WithJsonSchema

from sennit.agents.prompts import as_text
from sennit.errors import InvalidValue, UsageError, suggest
from sennit.interop.frameworks.adapter import Adapter, from_openai, specs
from sennit.interop.frameworks.recorder import Exchange, Recorder, Stopped
from sennit.journal.schemas import typed_dict
from sennit.models.messages import Message, Request


class LangGraph(Adapter):
    def __init__(self, graph: Any) -> None:
        # The journal is the record. A checkpointer would keep a second copy, which nothing reads or erases.
        self._graph = graph.copy({"checkpointer": None})
        self.name = graph.get_name()
        self.memory = "a store" if graph.store is not None else ""
        builder = getattr(graph, "builder", None)
        channels = builder.schemas[builder.input_schema] if builder else {}
        self._keys = {key: c.ValueType for key, c in channels.items() if hasattr(c, "ValueType")}
        self._keys.pop("__root__", None)
        if "messages" not in self._keys:
            self.takes = typed_dict("State", self._keys, total=False, closed=True) if self._keys else Any

    def read(self, input: Any) -> Any:
        keys = self._keys
        if not keys:  # an entrypoint, or a state that is one value
            return input
        if self._is_message(input):
            return {"messages": [HumanMessage(as_text(input, ()))]}
        if input is not None and not isinstance(input, dict):
            if len(keys) == 1:
                return dict.fromkeys(keys, input)
            raise InvalidValue(
                f"The graph {self.name!r} is given a {type(input).__name__}. Give a dict with some of "
                f"{', '.join(map(repr, keys))}, or give its node or Member an `input=` function."
            )
        if input and not keys.keys() & input.keys():
            key = next(iter(input))
            raise InvalidValue(f"The graph {self.name!r} has no input named {key!r}. {suggest(key, keys)}")
        return {key: value for key, value in (input or {}).items() if key in keys}

    async def run(self, given: Any, recorder: Recorder) -> Any:
        # A subgraph may have a checkpointer of its own.
        config = {"callbacks": [_Handler(recorder)], "configurable": {"thread_id": uuid4().hex}}
        state, is_paused = None, False
        modes, keys = ["updates", "values"], self._graph.output_channels
        async for mode, value in self._graph.astream(given, config, stream_mode=modes, output_keys=keys):
            is_paused |= mode == "updates" and "__interrupt__" in value
            state = value if mode == "values" else state
        if is_paused:
            raise UsageError(
                f"The graph in {recorder.name!r} stopped at an interrupt, and cannot be resumed there. "
                "Split it in two at that point, and put `sennit.ask` between them."
            )
        return state

    def main_value(self, result: Any, input: Any) -> Any:
        if self._is_message(input) and result and result.get("messages"):
            return str(convert_to_messages(result["messages"][-1:])[0].text)
        return result

    def _is_message(self, input: Any) -> bool:
        """Return whether the input is a user's message, and not a state."""
        return "messages" in self._keys and not isinstance(input, dict | None)


class LangChainTool(Adapter):
    def __init__(self, tool: Any) -> None:
        self._tool = tool
        self.name, self.description = tool.name, tool.description
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
        required, properties = schema.get("required", ()), schema.get("properties", {})
        try:
            self.parameters = [
                Parameter(
                    name,
                    Parameter.POSITIONAL_OR_KEYWORD,
                    default=Parameter.empty if name in required else properties[name].get("default"),
                    annotation=Annotated[Any, WithJsonSchema(properties[name])],
                )
                for name in sorted(properties, key=lambda name: name not in required)
            ]
        except ValueError as error:
            raise UsageError(
                f"Cannot wrap the tool {self.name!r}: {error}. Call it from an `@effect`."
            ) from None

    def read(self, input: Any) -> Any:
        if self._tool.args_schema is not None and hasattr(self._tool.tool_call_schema, "model_validate"):
            self._tool.tool_call_schema.model_validate(input)
        return input

    async def run(self, given: Any, recorder: Recorder) -> Any:
        return await self._tool.ainvoke(given, {"callbacks": [_Handler(recorder)]})


class _Handler(AsyncCallbackHandler):  # type: ignore[misc]
    """This callback handler reports each model request.

    For a model that is called without `await`, LangChain runs its methods on a loop of their own.
    """

    ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = threading.current_thread()
        self._exchanges: dict[UUID, Exchange] = {}

    @property
    def on_chat_model_start(self) -> Callable[..., Awaitable[None]]:
        """Note the calling thread. Only the lookup of this property is sure to happen on it."""
        return partial(self._start, threading.current_thread())

    on_llm_start = on_chat_model_start

    async def _start(
        self, caller: threading.Thread, _: Any, prompts: Any, *, run_id: UUID, **more: Any
    ) -> None:
        metadata, options = more.get("metadata") or {}, more.get("invocation_params") or {}
        node = metadata.get("langgraph_node")
        if caller is self._thread and threading.current_thread() is not caller:
            self._recorder.refuse(
                UsageError(
                    f"In {self._recorder.name!r}, {node or 'the tool'!r} is async and calls a model without "
                    "`await`, which blocks the loop that checks the limits. Use `await model.ainvoke(...)`, "
                    "or a plain `def`."
                )
            )
            raise asyncio.CancelledError
        sent = [HumanMessage(prompts[0])] if isinstance(prompts[0], str) else prompts[0]
        request = Request(tuple(map(_message, sent)), specs(options.get("tools")))
        model = metadata.get("ls_model_name") or options.get("model") or options.get("_type")
        self._exchanges[run_id] = exchange = self._recorder.begin(node, model, request)
        await _wait(exchange, exchange.admitted)

    async def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        if (exchange := self._exchanges.pop(run_id, None)) is None:
            return
        first = next(iter(response.generations[0]), None)
        said = getattr(first, "message", None) or AIMessage(first.text if first else "")
        if usage := getattr(said, "usage_metadata", None):
            cached = usage.get("input_token_details", {}).get("cache_read")
            exchange.answer(_message(said), usage.get("input_tokens"), usage.get("output_tokens"), cached)
        else:
            usage = (response.llm_output or {}).get("token_usage") or {}
            exchange.answer(_message(said), usage.get("prompt_tokens"), usage.get("completion_tokens"))
        await _wait(exchange, exchange.recorded)

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if exchange := self._exchanges.pop(run_id, None):
            exchange.fail(error)


async def _wait(exchange: Exchange, until: "Future[None]") -> None:
    try:
        await asyncio.wrap_future(until)
    except (Stopped, asyncio.CancelledError) as error:
        exchange.fail(error)
        # LangChain would log any Exception from a handler, and go on.
        raise asyncio.CancelledError from None


def _message(message: Any) -> Message:
    kind = message.type.lower().removesuffix("messagechunk")
    calls = [call | {"arguments": call["args"]} for call in getattr(message, "tool_calls", ())]
    return from_openai(
        {
            "role": "assistant" if kind == "ai" else getattr(message, "role", kind),
            "content": str(message.text),
            "tool_calls": calls,
            "tool_call_id": getattr(message, "tool_call_id", ""),
        }
    )
