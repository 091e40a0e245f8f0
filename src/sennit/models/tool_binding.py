"""Describes a function or runnable to a model as a tool, and calls it with what the model sends."""

import inspect
import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property, partial
from typing import Annotated, Any, NotRequired, get_args, get_origin

from sennit.core.effects.decorator import Effect
from sennit.core.functions import Function
from sennit.core.runnable import Runnable
from sennit.core.signature import name_of, without_partials
from sennit.errors import InvalidValue, UsageError, advice
from sennit.journal.codec import ATOMS, Marked, TypeCodec, codec, type_name
from sennit.journal.lenient import LenientCodec, as_plain_data
from sennit.journal.private import MisplacedMark, marks_in_type
from sennit.journal.records import dumps
from sennit.journal.secret_names import is_secret_name
from sennit.models.docstrings import split_docstring
from sennit.models.messages import ToolSpec
from sennit.models.schemas import decode_nested_json, object_schema, portable_name
from sennit.models.tool_function import EMPTY, ToolFunction, ToolParameter, refuse_command

_MAX_DEFAULT_CHARS = 200


def tool_spec(tool: Any) -> ToolSpec:
    """Return what a model is told of a function, a runnable, or anything with a ToolSpec as its `spec`."""
    spec = getattr(tool, "spec", tool)
    return spec if isinstance(spec, ToolSpec) else ToolBinding(tool).spec


class _PlainFunction(Effect[Any]):
    """A plain function as a tool is an effect, since nothing says that it is safe to run twice."""

    advice = " (If this tool is safe to repeat, mark it `@step`, and nobody will be asked.)"


class ToolBinding:
    """A tool binding is what stands between a model and the function or runnable that it may call."""

    def __init__(self, action: Callable[..., Any]) -> None:
        if not callable(action):
            raise UsageError(
                f"A tool is {action!r:.80}. Give the function or runnable itself.{advice(action)}"
            )
        inner, args, kwargs = without_partials(action)
        if isinstance(inner, type) and any("__call__" in vars(base) for base in inner.__mro__):
            raise UsageError(f"The tool {inner.__name__} is a class. Give an instance: {inner.__name__}().")
        self._action, self._inner = action, inner
        self._bound: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        own = vars(action).get("__name__") if isinstance(action, partial) else None
        if isinstance(inner, Function):  # It keeps its kind and its options, such as `approve`.
            self.runnable: Runnable[Any, Any] = inner
            self._bound = args, kwargs
        elif isinstance(action, Runnable):
            self.runnable = action
        else:
            # Waiting runs know a partial by its function's name, even if it was given one of its own.
            self.runnable = _PlainFunction(
                action, own, was=name_of(action) if own != name_of(action) and own else None
            )
        # An effect is still recorded under its own name, so that all its partials share its `once` keys.
        self.name: str = own or self.runnable.name

    def is_same_as(self, other: "ToolBinding") -> bool:
        """Tell whether both call the same function, on the same object and with the same bound values."""
        try:
            return bool(self._called() == other._called())
        except (ValueError, TypeError):  # it binds an array, whose comparison is no bool
            return False

    def _called(self) -> Any:
        function = self.runnable.function if isinstance(self.runnable, Function) else self.runnable
        return without_partials(function), self._bound

    def check(self) -> None:
        """Refuse a signature that cannot work as a tool. Types that are not defined yet are checked later."""
        if not isinstance(self.runnable, Function):
            return
        try:
            signature = self.runnable.signature
            # Most tools take only text and numbers, which need no schema to be judged.
            if not all(signature.type_of(name) in (Any, *ATOMS) for name in signature.visible.parameters):
                self.spec  # noqa: B018
        except UsageError as error:
            if not _is_about_undefined_name(error):
                raise
        try:
            declared = self.runnable.output_type
        except UsageError:  # the type is not defined yet
            return
        for each in (declared, *get_args(declared)):
            refuse_command(self.name, each)

    @cached_property
    def _function(self) -> ToolFunction | None:
        return ToolFunction(self.runnable, *self._bound) if isinstance(self.runnable, Function) else None

    @cached_property
    def arguments(self) -> TypeCodec:
        """Return the codec of what the model passes."""
        from sennit.journal.schemas import typed_dict

        if (function := self._function) is None:
            return codec(self.runnable.input_type)
        fields = {
            name: each.annotation if each.default is EMPTY else NotRequired[each.annotation]
            for name, each in function.parameters.items()
        }
        extras = None if function.extras is EMPTY else function.extras
        arguments = codec(
            typed_dict(f"set of arguments for {self.name}", fields, closed=True, extra_items=extras)
        )
        if _lacks_schema(arguments):
            self._name_the_parameter(function)
        return arguments

    def _name_the_parameter(self, function: ToolFunction) -> None:
        for name, each in function.parameters.items():
            if cause := _lacks_schema(codec(each.annotation)):
                raise UsageError(
                    f"The parameter {name!r} of the tool {self.name!r} is a {type_name(each.annotation)}, "
                    "which a model cannot write as JSON. Use a pydantic model, a dataclass or plain data. "
                    f"Bind a client with `functools.partial({self.name}, {name}=...)`, or use `deps`."
                ) from cause

    @cached_property
    def spec(self) -> ToolSpec:
        """Return what the model is told of the tool."""
        schema, function = object_schema(self.arguments.schema, "input"), self._function
        declared = function.parameters if function else {}
        by_key = {_key_of(name, each): name for name, each in declared.items()}
        known = {*schema["properties"], *declared, *(function.hidden if function else ())}
        text, described = split_docstring(self._docstring(), known)
        properties = {}
        for key, part in schema["properties"].items():
            name = by_key.get(key, key)
            each = declared.get(name, ToolParameter(Any))
            said = (
                part.get("description"),
                *_remarks(each.annotation),
                described.get(name),
                described.get(key),
            )
            description = " ".join(dict.fromkeys(filter(None, said)))
            properties[key] = (
                ({"description": description} if description else {})
                | {
                    keyword: value
                    for keyword, value in part.items()
                    if keyword not in ("title", "description")
                }
                | _default_of(name, each)
            )
        parameters = {key: part for key, part in schema.items() if key != "title"} | {
            "properties": properties
        }
        name = portable_name(self.name)
        return ToolSpec(name, text if name == self.name else f"{self.name}: {text}", _with_base64(parameters))

    def _docstring(self) -> str:
        action, inner = self._action, self._inner
        if isinstance(action, partial) and vars(action).get("__doc__"):
            return inspect.cleandoc(vars(action)["__doc__"])
        if isinstance(inner, Runnable) or inspect.isroutine(inner):
            return inner.description if isinstance(inner, Runnable) else inspect.getdoc(inner) or ""
        cls = inner if isinstance(inner, type) else type(inner)
        method = vars(cls).get("__init__") if inner is cls else inner.__call__
        texts = [
            inner.__doc__,
            method.__doc__ if inspect.isfunction(method) or inspect.ismethod(method) else None,
        ]
        if (is_dataclass(cls) or issubclass(cls, tuple)) and (texts[0] or "").startswith(f"{cls.__name__}("):
            texts[0] = None  # Python wrote it, and it shows every default.
        return "\n\n".join(inspect.cleandoc(text) for text in texts if text)

    def read(self, arguments: str) -> Any:
        """Read a call's arguments, or raise InvalidValue with a message that the model can act on."""
        if self._takes_text_as_it_is:
            try:
                return self.arguments.parse(arguments, self.name)
            except InvalidValue:
                pass  # the slower way below may make sense of it, and words the error
        try:
            text = arguments.strip().removeprefix("```json").strip("`").strip()
            data = json.loads(text, strict=False) if text else None
        except (ValueError, RecursionError) as error:
            raise InvalidValue(f"The arguments for {self.name} are not valid JSON: {error}.") from None
        data = {} if data in (None, "", []) else data
        try:
            return self.validate(data)
        except InvalidValue:
            decoded = self._without_default_nulls(decode_nested_json(data, self.spec.parameters))
            if decoded == data:
                raise
        return self.validate(decoded)

    def _without_default_nulls(self, data: Any) -> Any:
        """Leave out each null that repeats a default, which the type of `limit: int = None` would refuse."""
        if not (self._function and isinstance(data, dict)):
            return data
        keys = {
            _key_of(name, each) for name, each in self._function.parameters.items() if each.default is None
        }
        return {key: value for key, value in data.items() if value is not None or key not in keys}

    @cached_property
    def _takes_text_as_it_is(self) -> bool:
        """Tell whether `validate` checks nothing but the types, as it does for most tools."""
        function = self._function
        return function is not None and function.extras is EMPTY and not function.model

    def validate(self, data: Any) -> Any:
        """Return JSON data as the tool's arguments, or raise InvalidValue."""
        if "properties" not in self.arguments.schema:
            if not isinstance(data, dict) or data.keys() != {"input"}:
                raise InvalidValue(f"{self.name} takes one argument, named 'input'.")
            data = data["input"]
        arguments = self.arguments.parse(dumps(data), f"what was passed to {self.name}")
        function = self._function
        if function and function.extras is not EMPTY and (taken := function.hidden.intersection(arguments)):
            raise InvalidValue(f"{self.name} takes no argument named {min(taken)!r}. Leave it out.")
        if function and function.model:  # It gets the data as it came, so that no validator runs twice.
            names = {_key_of(name, each): name for name, each in function.parameters.items()}
            return {names.get(key, key): value for key, value in data.items()}
        return arguments

    def run(self, position: str, arguments: Any) -> Coroutine[Any, Any, Any]:
        """Call the tool with what `read` gave, as a recorded call at `position`."""
        if self._function:
            return self._function.call(position, arguments)
        if type(strict := self.runnable.output_codec) is TypeCodec:
            return self.runnable.at(position, arguments, codec=LenientCodec(strict))
        return self.runnable.at(position, arguments)

    @staticmethod
    def as_data(result: Any) -> Marked:
        """Return any result as JSON data with its private paths, as a model would be given it."""
        return as_plain_data(result)


def _lacks_schema(by: TypeCodec) -> Exception | None:
    """Return the error that keeps a type from having a JSON Schema, or None if it has one."""
    from pydantic import PydanticUserError

    try:
        by.schema  # noqa: B018
    except MisplacedMark:
        raise
    except (UsageError, PydanticUserError) as error:
        return error
    return None


def _is_about_undefined_name(error: BaseException | None) -> bool:
    while (
        error and not isinstance(error, NameError) and getattr(error, "code", "") != "class-not-fully-defined"
    ):
        error = error.__cause__ or error.__context__
    return error is not None


def _with_base64(schema: Any) -> Any:
    """Say in a schema that bytes are read from base64, where pydantic's says that they are plain text."""
    if isinstance(schema, list):
        return list(map(_with_base64, schema))
    if not isinstance(schema, dict):
        return schema
    if (schema.get("type"), schema.get("format")) == ("string", "binary"):
        return schema | {"format": "base64url"}
    return {key: _with_base64(part) for key, part in schema.items()}


def _key_of(name: str, parameter: ToolParameter) -> str:
    alias = parameter.field and parameter.field.validation_alias
    return alias if isinstance(alias, str) else name


def _remarks(annotation: Any) -> list[str]:
    """Return the descriptions in `Annotated[int, "How many"]` and `Annotated[int, Doc("How many")]`."""
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return [text for extra in extras if isinstance(text := getattr(extra, "documentation", extra), str)]


def _default_of(name: str, parameter: ToolParameter) -> dict[str, Any]:
    """Return the `default` keyword for a parameter's schema, unless its value is long or may be secret."""
    default = parameter.default
    is_simple = type(default) in (*ATOMS, list, tuple) or isinstance(default, Enum)
    if is_simple and not is_secret_name(name) and not marks_in_type(parameter.annotation):
        with suppress(InvalidValue, ValueError):
            shown = Marked.of(default, "a default")
            text = json.dumps(shown.data, allow_nan=False)
            if not shown.marks and len(text) <= _MAX_DEFAULT_CHARS and "@" not in text.partition("://")[2]:
                return {"default": shown.data}
    return {}
