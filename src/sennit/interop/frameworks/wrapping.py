"""`wrap` makes an effect of another framework's object."""

import inspect
from collections.abc import Callable, Collection, Coroutine, Mapping
from functools import cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple

from sennit import Duration, Runnable
from sennit.agents.prompts import AnyInput, as_data, as_text
from sennit.chat import ChatMessage
from sennit.core.breakers import Breaker
from sennit.core.effects.decorator import Effect
from sennit.core.effects.definition import Approve
from sennit.errors import UsageError
from sennit.extend import Codec, Contribution, Encoded, Marked, RetryPolicy
from sennit.extend.checks import Signature
from sennit.extend.labels import label_set, marks_for
from sennit.graph.schema import StateSchema
from sennit.interop.frameworks.adapter import Adapter
from sennit.interop.frameworks.recorder import Recorder
from sennit.journal.codec import TypeCodec
from sennit.models.base import Price

_ADAPTERS = {
    "langgraph.Pregel": "langchain.LangGraph",
    "langchain_core.BaseTool": "langchain.LangChainTool",
    "autogen_agentchat.BaseChatAgent": "autogen.AutoGen",
    "autogen_agentchat.BaseGroupChat": "autogen.AutoGen",
    "crewai.Crew": "crewai.CrewAI",
    "agent_framework.RawAgent": "maf.AgentFramework",
}
"""The keys are a package and a class, so that telling an object apart imports nothing."""
_HINTS = {
    "langgraph.StateGraph": "Call its `compile()` first.",
    "crewai.BaseAgent": "Put it in a Crew, with a Task.",
    "crewai.Task": "Put it in a Crew.",
    "agent_framework.Workflow": "Wrap its agents, and join them in a Graph or a Chat.",
    "agent_framework.WorkflowAgent": "Wrap its agents, and join them in a Graph or a Chat.",
    "sennit.Runnable": "It is a runnable already: use it as it is.",
    "builtins.type": "Give an instance, not the class.",
}


def wrap(
    target: object,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    price: Price | None = None,
    clearance: Collection[str] = (),
    output: Callable[[Any], Any] | None = None,
    share_memory: bool = False,
    approve: Approve = False,
    timeout: Duration | None = None,
    breaker: Breaker | None = None,
) -> Effect[Any]:
    """Make an effect of another framework's object, so that its model requests are recorded and limited.

    The target is a compiled LangGraph graph, an AutoGen agent or team, a CrewAI crew, a Microsoft Agent
    Framework agent or a LangChain tool. `price` is that of every model inside. `output` picks what to keep
    from the framework's own result. `share_memory` allows a long-term memory, which all runs and tenants then
    share.
    """
    adapter = _adapter_for(target)
    name = name or adapter.name
    if not isinstance(price, Price | None):
        raise UsageError(f"`price` of {name!r} is {price!r}. Write Price(input=1.0, output=2.0).")
    if output is not None and (not callable(output) or isinstance(output, type)):
        raise UsageError(
            f"`output` of {name!r} is {output!r:.80}. Give a function of the framework's result."
        )
    if adapter.memory and not share_memory:
        raise UsageError(
            f"{name!r} has {adapter.memory}, which would carry what one run or tenant says to the next. "
            "Build it without, or pass `share_memory=True`."
        )
    policy = RetryPolicy.of(name, 1, timeout, 0, breaker)
    wrapped = Wrapped(adapter, name, price, label_set(clearance), output, policy, approve)
    wrapped.description = description or adapter.description
    return wrapped


def _adapter_for(target: object) -> Adapter:
    classes = [f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(target).__mro__]
    if found := next((_ADAPTERS[cls] for cls in classes if cls in _ADAPTERS), None):
        module, _, cls = found.partition(".")
        return getattr(import_module(f"{__package__}.{module}"), cls)(target)  # type: ignore[no-any-return]
    hint = next(
        (_HINTS[cls] for cls in classes if cls in _HINTS),
        "Give a compiled LangGraph graph, an AutoGen agent or team, a CrewAI crew, a Microsoft Agent "
        "Framework agent or a LangChain tool. For anything else, call it from an `@effect`.",
    )
    what = target if isinstance(target, Runnable | type) else f"a {classes[0].removeprefix('builtins.')}"
    raise UsageError(f"`wrap` is given {what}. {hint}")


class Wrapped(Effect[Any]):
    """This is the effect that `wrap` returns."""

    def __init__(
        self,
        adapter: Adapter,
        name: str,
        price: Price | None,
        clearance: frozenset[str],
        output: Callable[[Any], Any] | None,
        policy: RetryPolicy,
        approve: Approve,
    ) -> None:
        async def function(*args: Any, **kwargs: Any) -> Any:
            input = self._plain_input(args, kwargs)
            recorder = Recorder(name, price, clearance)
            result = await recorder.supervise(adapter.run(adapter.read(input), recorder))
            return _with_plain_text(output(result) if output else adapter.main_value(result, input))

        parameters = adapter.parameters
        if parameters is None:
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters = [inspect.Parameter("input", kind, annotation=adapter.takes)]
            # As for an agent, whatever is given becomes data that keeps its private marks.
            vars(self).update(input_type=Any, input_codec=AnyInput())
        returned = Signature(output, name).type_of("return") if output else Any
        function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": returned}
        vars(function)["__signature__"] = inspect.Signature(parameters)
        super().__init__(function, name, policy=policy, approve=approve)
        self._adapter, self.clearance = adapter, clearance

    @cached_property
    def output_codec(self) -> TypeCodec:
        return _Result(self.output_type, self.clearance)

    async def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The input is checked before the intent is written, or a wrong one would leave a doubt.
        self._adapter.read(self._plain_input(args, kwargs))
        return await super()._invoke(args, kwargs)

    def at(
        self, position: str, input: Any, *, codec: Codec | None = None, is_small: bool = True
    ) -> Coroutine[Any, Any, Any]:
        by = codec
        if by is not None and by is not self.output_codec and (schema := getattr(by, "schema", None)):
            by = _AsChanges(by, partial(_changes, schema, as_data(input, self.clearance)))
        return super().at(position, input, codec=by, is_small=is_small)

    def _plain_input(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the input as JSON data, less what is private. A chat's messages become one text."""
        arguments = self.signature.visible.bind_partial(*args).arguments | kwargs
        if self._adapter.parameters is not None:
            return as_data(arguments, self.clearance)
        input = self._bind(args, kwargs)["input"]
        if not (isinstance(input, tuple) and input and all(isinstance(m, ChatMessage) for m in input)):
            return as_data(input, self.clearance)
        said = [
            (message.speaker, as_text(Contribution(message.value, message.marks), self.clearance))
            for message in input
        ]
        return "\n\n".join(f"{who}: {text}" for who, text in said) if said[1:] else said[0][1]


def _with_plain_text(value: Any) -> Any:
    """Turn a LangChain message's `text`, a subclass of str that the journal would refuse, into a str."""
    if type(value) is dict:
        return {key: _with_plain_text(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_plain_text, value))
    return str(value) if type(value).__name__ == "TextAccessor" else value


class _Result(TypeCodec):
    """This codec makes a wrapped call's result private to whatever the framework was cleared for.

    With no declared type, the result becomes plain data.
    """

    def __init__(self, annotation: Any, clearance: frozenset[str]) -> None:
        super().__init__(annotation)
        self._marks = marks_for(clearance)

    def encode(self, value: Any, place: str) -> Encoded:
        shown = Marked.of(value, place) if self.annotation is Any else Marked(value, [])
        encoded = super().encode(shown.data, place)
        return encoded._replace(marks=encoded.marks + shown.marks + self._marks)


class _AsChanges(NamedTuple):
    """This is the codec of a node with no `output=`, where a graph expects changes and gets a whole state."""

    own: Codec
    changes: Callable[[Mapping[str, Any]], dict[str, Any]]

    def encode(self, value: Any, place: str) -> Encoded:
        return self.own.encode(self.changes(value) if isinstance(value, Mapping) else value, place)

    def decode(self, json: str, place: str) -> Any:
        return self.own.decode(json, place)


def _changes(schema: StateSchema, given: Any, final: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a final state has changed.

    Given the whole state, a reducer would add the old items again, and a hidden field would be overwritten
    with its mask.
    """
    before, changes = given if isinstance(given, dict) else {}, {}
    for name, new in Marked.of(final, "a final state").data.items():
        if name in schema.fields and (name not in before or new != before[name]):
            old = before.get(name) if schema.fields[name].reducer else None
            has_grown = isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old
            changes[name] = new[len(old or ()) :] if has_grown else new
    return changes
