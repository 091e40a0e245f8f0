"""Reads any kind of state class: its fields, their aliases, and whether it has validators."""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Annotated, Any, NamedTuple, NotRequired, Required, TypeVar, get_args, get_origin

from typing_extensions import ReadOnly

from sennit import Private
from sennit.errors import GraphError
from sennit.extend.checks import Signature

Default = Callable[[Mapping[str, Any]], Any]
"""A default makes a field's first value, and may read the other fields to do so."""

Alias = tuple[str | int, ...]
"""An alias is the path at which a dict may hold a field's value. Most paths are a single key."""

_CONFIG_OF_VALUES = (
    "coerce_numbers_to_str", "str_max_length", "str_min_length", "str_strip_whitespace", "str_to_lower",
    "str_to_upper", "strict", "use_enum_values",
)  # fmt: skip
"""Each of these pydantic settings changes or refuses values that a field's type allows."""


class DeclaredField(NamedTuple):
    """A declared field is one field as the class has it."""

    name: str
    hint: Any
    default: Default | None = None
    aliases: tuple[Alias, ...] = ()
    is_argument: bool = True
    """This is false for a dataclass's `field(init=False)`, which `__post_init__` sets."""


class StateClass:
    """A state class is a pydantic model, a dataclass or a TypedDict, which may have type arguments."""

    def __init__(self, declared: Any, graph: str) -> None:
        self.declared, self._graph = declared, graph
        self.cls = cls = get_origin(declared) or declared
        self.is_dict = hasattr(cls, "__required_keys__")
        is_pydantic = hasattr(cls, "__pydantic_fields__")
        if not (isinstance(cls, type) and (self.is_dict or is_pydantic or dataclasses.is_dataclass(cls))):
            raise GraphError(
                f"The state of {graph!r} is {declared!r:.80}. "
                "Give a pydantic model, a dataclass or a TypedDict."
            )
        self.has_init_vars = False
        self.validates_whole = hasattr(cls, "__post_init__")
        """Something in the class may change or refuse any field, in view of any other."""
        self.validated_fields: set[str] = set()
        """These fields have a validator that sees nothing but their own value."""
        self.reshapes_input = False
        """A validator sees the input before the fields do, so the input need not be a dict of them."""
        self.computed = frozenset(getattr(cls, "__pydantic_computed_fields__", ()))
        arguments = _type_arguments(declared)
        self.fields = [
            field._replace(hint=_substituted(_unqualified(field.hint), arguments))
            for field in (self._pydantic_fields() if is_pydantic else self._annotated_fields())
        ]
        is_open = getattr(cls, "__private_attributes__", None) or hasattr(cls, "__post_init__")
        self.makes_attributes = bool(is_open) and self.validates_whole and bool(cls.__dictoffset__)
        """Making an object of the class may set attributes that are not fields."""
        self._aliases = {field.name: field.aliases for field in self.fields}
        self.alias_keys = {
            alias[0] for field in self.fields for alias in field.aliases
        } - self._aliases.keys()
        """These keys of a dict stand for a field, or hold one, but name none."""

    def by_name(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the values with each one that is under an alias under its field's name."""
        if self.alias_keys.isdisjoint(values):
            return values
        named, used = dict(values), set()
        for name, aliases in self._aliases.items():
            for alias in reversed(aliases):  # the first that is there wins
                if alias[0] in self.alias_keys and (found := _at(values, alias)):
                    named[name] = found[0]
                    used.add(alias[0])
        return {key: value for key, value in named.items() if key not in used}

    def construct(self, values: Mapping[str, Any]) -> Any:
        """Make a model or a dataclass of values that are valid already."""
        if hasattr(self.cls, "model_construct"):
            return self.cls.model_construct(**values)
        state = object.__new__(self.cls)
        for name, value in values.items():
            object.__setattr__(state, name, value)
        return state

    def _pydantic_fields(self) -> Iterator[DeclaredField]:
        cls = self.cls
        if hasattr(cls, "model_rebuild") and cls.model_rebuild(raise_errors=False) is False:
            raise GraphError(
                f"The state of {self._graph!r}, {cls.__name__}, names a type that is not defined yet. Define "
                f"it before the graph, and if it is in a function, call `{cls.__name__}.model_rebuild()`."
            )
        decorators = cls.__pydantic_decorators__
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        self.reshapes_input = any(each.info.mode != "after" for each in decorators.model_validators.values())
        for each in decorators.field_validators.values():
            self.validated_fields.update(each.info.fields)
            takes_info = len(Signature.parameter_names(each.func)) > 1
            self.validates_whole |= takes_info or "*" in each.info.fields
        self.validates_whole |= bool(
            decorators.model_validators
            or decorators.validators
            or decorators.root_validators
            or _has_own_post_init(cls)
            or any(map(config.get, _CONFIG_OF_VALUES))
            or config.get("allow_inf_nan") is False
        )
        for name, info in cls.__pydantic_fields__.items():
            if isinstance(info.default, Private):
                info.default.__set_name__(cls, name)  # It raises, as it does in any other class.
            if info.init_var:
                self._note_init_var(name, has_default=not info.is_required())
                continue
            default = None if info.is_required() else partial(_pydantic_default, info)
            aliases = _paths_of(info.validation_alias)
            yield DeclaredField(name, info.rebuild_annotation(), default, aliases, info.init is not False)

    def _annotated_fields(self) -> Iterator[DeclaredField]:
        hints = Signature.of_class(self.cls, self._graph)
        if self.is_dict:
            yield from (DeclaredField(name, hint) for name, hint in hints.items())
            return
        for name, hint in hints.items():
            if hint is dataclasses.InitVar or isinstance(hint, dataclasses.InitVar):
                self._note_init_var(name, has_default=hasattr(self.cls, name))
        for field in dataclasses.fields(self.cls):
            yield DeclaredField(field.name, hints[field.name], _dataclass_default(field), (), field.init)

    def _note_init_var(self, name: str, *, has_default: bool) -> None:
        self.has_init_vars = True
        if not has_default:
            raise GraphError(
                f"{self.cls.__name__}.{name} is an InitVar, but a resumed run of {self._graph!r} has "
                "only the fields to make its state from. Make it a field."
            )


def annotated(bare: Any, extras: list[Any]) -> Any:
    """Return a type with these annotations, if there are any."""
    return Annotated[bare, *extras] if extras else bare


def _has_own_post_init(cls: Any) -> bool:
    """Tell whether a model's author wrote `model_post_init`. Pydantic adds one for any private attribute."""
    method = getattr(cls, "model_post_init", None)
    return method is not None and not inspect.unwrap(method).__module__.startswith("pydantic.")


def _pydantic_default(info: Any, others: Mapping[str, Any]) -> Any:
    return info.get_default(call_default_factory=True, validated_data=dict(others))


def _dataclass_default(field: "dataclasses.Field[Any]") -> Default | None:
    if (factory := field.default_factory) is not dataclasses.MISSING:
        return lambda _: factory()
    return None if field.default is dataclasses.MISSING else lambda _: field.default


def _paths_of(alias: Any) -> tuple[Alias, ...]:
    """Return the paths of a pydantic alias, which is None, text, an AliasPath or an AliasChoices."""
    choices = () if alias is None else getattr(alias, "choices", [alias])
    return tuple((each,) if isinstance(each, str) else tuple(each.path) for each in choices)


def _at(values: Any, alias: Alias) -> list[Any]:
    """Return a list of the value at this path, which is empty if there is none."""
    try:
        return [reduce(operator.getitem, alias, values)]
    except (LookupError, TypeError):
        return []


def _unqualified(hint: Any) -> Any:
    """Return a type without Required, NotRequired and ReadOnly, whether inside or outside its Annotated.

    If a `type` statement names an Annotated type, it is opened, so that its reducer is seen.
    """
    origin, arguments = get_origin(hint), get_args(hint)
    if get_origin(named := getattr(origin or hint, "__value__", None)) is Annotated:
        variables = (origin or hint).__type_params__
        return _unqualified(_substituted(named, dict(zip(variables, arguments, strict=False))))
    if origin in (Required, NotRequired, ReadOnly):
        return _unqualified(arguments[0])
    if origin is Annotated and (bare := _unqualified(arguments[0])) is not arguments[0]:
        return annotated(bare, list(arguments[1:]))
    return hint


def _type_arguments(declared: Any) -> dict[Any, Any]:
    """Return what each type variable of a generic class, or of its bases, stands for."""
    cls = get_origin(declared) or declared
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(declared), strict=False))
    inherited = {
        variable: _substituted(argument, own)
        for base in getattr(cls, "__orig_bases__", ())
        for variable, argument in _type_arguments(base).items()
    }
    return inherited | own


def _substituted(hint: Any, arguments: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return arguments.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if arguments and get_origin(hint) else ()
    return hint[tuple(arguments.get(each, each) for each in variables)] if variables else hint
