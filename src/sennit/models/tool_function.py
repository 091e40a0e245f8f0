"""Adapts a function to being called by a model, which names its arguments and reads any result as JSON."""

import copy
import inspect
from collections.abc import AsyncIterator, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic_core import ValidationError

from sennit.core.arguments import names_a_subject
from sennit.core.functions import Function
from sennit.core.signature import Signature, without_placeholders
from sennit.errors import InvalidValue, NotDone, UsageError
from sennit.journal.codec import ATOMS, codec, problems
from sennit.journal.digest import digest
from sennit.journal.lenient import LenientCodec
from sennit.journal.library_values import MAX_ITEMS, MORE_ITEMS, collected, row_count
from sennit.journal.parts import cached_names

EMPTY: Any = inspect.Parameter.empty
_ITERATORS = ("Iterator", "Iterable", "Generator", "AsyncIterator", "AsyncIterable", "AsyncGenerator")


@dataclass(frozen=True)
class ToolParameter:
    """A tool parameter is one argument that a model may give."""

    annotation: Any
    """This is its type with any `Field`'s constraints, alias and description, but with no default."""
    default: Any = EMPTY
    field: Any = None
    """This is the `Field` that it was declared with, if any."""


class MadeByDefault:
    """This stands for an argument that a `default_factory` is to make inside the recorded call.

    Made any earlier, it would differ after a resume, and so from what a person has approved.
    """


_MADE_BY_DEFAULT = MadeByDefault()


class ToolFunction:
    """A tool function is a step, effect or flow with the parameters that a model may give to it."""

    def __init__(self, function: Function[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Adapt a function. `args` and `kwargs` are what a `partial` around it binds."""
        self._original, self._signature = function, function.signature
        signature = function.signature
        try:
            bound = signature.by_name(signature.visible.bind_partial(*args, **kwargs).arguments)
        except TypeError as error:
            raise UsageError(
                f"A partial of {function.name!r} does not fit its parameters: {error}."
            ) from None
        self._bound = without_placeholders(bound)
        self.hidden = {*self._bound, *signature.taken, function._supplied}
        """No argument of a model's may have one of these names."""
        is_pydantic = isinstance(signature.target, type) and hasattr(
            signature.target, "__pydantic_validator__"
        )
        self.model: Any = signature.target if is_pydantic else None
        """This is the pydantic class that is the tool, if one is. It validates its arguments itself."""
        self.extras: Any = EMPTY
        """This is the type of the arguments that go to its `**kwargs`, if it takes any."""
        self.parameters = {name: each for name, each in self._declared().items() if name not in self.hidden}
        self._defaults = {
            name: each for name, each in self.parameters.items() if each.field and each.default is not EMPTY
        }
        self._target = _without_validate_call(function.function)
        self._function = self._adapted()
        self._takes_only_names = _takes_only_names(self._target)

    def call(self, position: str, arguments: Mapping[str, Any]) -> Coroutine[Any, Any, Any]:
        """Make the recorded call with the model's arguments, and with those that are bound."""
        return self._function.apply(position, {**arguments, **self._bound} if self._bound else arguments)

    def _declared(self) -> dict[str, ToolParameter]:
        signature = self._signature
        if self.model:
            return {name: _from_field(field) for name, field in self.model.__pydantic_fields__.items()}
        found = {p.name: _parameter(signature.type_of(p.name), p.default) for p in signature.parameters}
        if name := signature.args_name:
            item = signature.type_of(name)
            found[name] = ToolParameter(get_args(item)[0] if _is_unpacked(item) else list[item], [])  # type: ignore[valid-type]
        if signature.kwargs_name and _is_unpacked(item := signature.type_of(signature.kwargs_name)):
            (keywords,) = get_args(item)
            for key, hint in get_type_hints(keywords, include_extras=True).items():
                bare = get_args(hint)[0] if _name_of(hint) in ("Required", "NotRequired") else hint
                is_optional = _name_of(hint) == "NotRequired" or (
                    key in keywords.__optional_keys__ and _name_of(hint) != "Required"
                )
                found[key] = ToolParameter(bare, _MADE_BY_DEFAULT if is_optional else EMPTY)
        elif signature.kwargs_name:
            self.extras = item
        return found

    def _adapted(self) -> Function[..., Any]:
        """Return a copy of the function that has real defaults, and whose result can always be stored."""
        original = self._original
        function = copy.copy(original)
        for name in cached_names(function):
            del vars(function)[name]
        function.signature = self._adapted_signature()
        function.function = self._call_async if function.signature.is_async else self._call
        declared = original.output_type
        if _name_of(declared) in _ITERATORS:
            strict = codec(list[next(iter(get_args(declared)), Any)])  # type: ignore[misc]
        else:
            strict = original.output_codec
        vars(function)["output_codec"] = LenientCodec(strict)
        function._fixed = self._bound
        # A call is known by its arguments, but not by a client or the like that a partial binds.
        clients = {name for name, value in self._bound.items() if not names_a_subject(name, value)}
        if clients and not function._key:
            function._key = partial(_arguments_without, clients, function.signature)
        return function

    def _adapted_signature(self) -> Signature:
        signature = copy.copy(self._signature)
        signature.is_async |= inspect.isasyncgenfunction(signature.target)
        declared = dict(signature.visible.parameters)
        if self.model:  # Its signature has aliases, where the arguments have the fields' names.
            declared = {
                name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
                for name in (*self.parameters, *self._bound)
            }
            signature.positional_names, signature.kwargs_name = [], None
        for name, each in self._defaults.items():
            declared[name] = declared[name].replace(default=each.default)
        # As in pydantic, a required parameter may follow one whose `Annotated` gives it a default.
        signature.visible = inspect.Signature(list(declared.values()), __validate_parameters__=False)
        names = declared if self.model else [p.name for p in signature.parameters]
        signature.parameters = [declared[name] for name in names]
        return signature

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.model:
            fields = self._signature.bound | kwargs
            try:
                return self.model.__pydantic_validator__.validate_python(fields, strict=False, by_name=True)
            except ValidationError as error:
                raise NotDone(problems(error, quote=False)) from None
        if self._defaults:
            signature = self._function.signature
            given = signature.by_name(signature.visible.bind_partial(*args).arguments) | kwargs
            for name, each in self._defaults.items():
                if isinstance(given.get(name, _MADE_BY_DEFAULT), MadeByDefault):
                    given[name] = each.field.get_default(call_default_factory=True, validated_data=given)
            args, kwargs = signature.spread(given)
        if self._takes_only_names:
            args, kwargs = (), dict(zip(self._signature.positional_names, args, strict=False)) | kwargs
        return self._target(*args, **kwargs)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._invoke(args, kwargs)
        if type(result) in ATOMS:
            return result
        is_later = inspect.isawaitable(result) or isinstance(result, AsyncIterator)
        return self._finished(result) if is_later else self._collected(result)

    async def _call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._invoke(args, kwargs)
        result = result if inspect.isasyncgen(result) else await result
        return result if type(result) in ATOMS else await self._finished(result)

    async def _finished(self, result: Any) -> Any:
        """Await a result that is yet to come, and read any iterator in it to its end."""
        result = await result if inspect.isawaitable(result) else result
        if not isinstance(result, AsyncIterator):
            return self._collected(result)
        if count := row_count(result):
            return count
        items: list[Any] = []
        async for item in result:
            if len(items) == MAX_ITEMS:
                return [*items, MORE_ITEMS]
            items.append(self._collected(item))
        return items

    def _collected(self, result: Any) -> Any:
        refuse_command(self._original.name, type(result))
        return collected(result)


def refuse_command(tool: str, result_type: Any) -> None:
    """Refuse a graph's Command as the result of a tool, where it would be taken for mere data."""
    # It goes by the name, so that LangGraph's class counts too, and no agent has to import the graphs.
    package = getattr(result_type, "__module__", "").partition(".")[0]
    if package in ("sennit", "langgraph") and getattr(result_type, "__name__", "") == "Command":
        raise UsageError(
            f"The tool {tool!r} returns a Command, but only a graph's node can route or change the "
            "state. Give the agent an `output=` for its node to act on. For handoffs between agents, "
            'use `Chat(agents, speaker="handoff")`.'
        )


def _without_validate_call(function: Any) -> Any:
    """Take off pydantic's `validate_call`, which would run each validator on its own result."""
    raw = getattr(function, "raw_function", None)
    return (
        raw if raw and inspect.isfunction(function) and vars(function).get("__wrapped__") is raw else function
    )


def _takes_only_names(function: Any) -> bool:
    """Tell whether a function is a decorator's wrapper that takes nothing by position."""
    if not (inspect.isfunction(function) and hasattr(function, "__wrapped__")):
        return False
    return not function.__code__.co_argcount and not function.__code__.co_flags & inspect.CO_VARARGS


def _parameter(annotation: Any, default: Any) -> ToolParameter:
    from pydantic.fields import FieldInfo

    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    if not any(isinstance(each, FieldInfo) for each in (*extras, default)):
        return ToolParameter(annotation, default)
    if default is EMPTY:
        return _from_field(FieldInfo.from_annotation(annotation))
    return _from_field(FieldInfo.from_annotated_attribute(annotation, default))


def _from_field(field: Any) -> ToolParameter:
    from pydantic import Field

    parts = field.asdict()
    options = {k: v for k, v in parts["attributes"].items() if k not in ("default", "default_factory")}
    annotation: Any = Annotated[parts["annotation"], *parts["metadata"], Field(**options)]
    default = EMPTY if field.is_required() else _MADE_BY_DEFAULT if field.default_factory else field.default
    return ToolParameter(annotation, default, field)


def _name_of(annotation: Any) -> str:
    """Return the name of a construct of `typing`, which has twins in other modules."""
    origin = get_origin(annotation) or annotation
    modules = ("typing", "typing_extensions", "collections.abc")
    return getattr(origin, "__name__", "") if getattr(origin, "__module__", "") in modules else ""


def _is_unpacked(annotation: Any) -> bool:
    return _name_of(annotation) == "Unpack"


def _has_digest(value: Any) -> bool:
    try:
        return bool(digest(value, ""))
    except InvalidValue:
        return False


def _arguments_without(names: set[str], signature: Signature, /, *args: Any, **kwargs: Any) -> Any:
    given = signature.visible.bind(*args, **kwargs)
    given.apply_defaults()
    arguments = signature.by_name(given.arguments).items()
    return {name: value for name, value in arguments if name not in names and _has_digest(value)}
