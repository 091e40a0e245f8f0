"""Makes containers read-only, so that state can be handed to nodes without being copied."""

from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NoReturn
from uuid import UUID

from sennit.errors import GraphError
from sennit.extend import codec
from sennit.extend.labels import MarkHolder
from sennit.extend.values import Exact

ATOMS = codec(Any).plain
"""Values of these types are their own JSON, and have no parts."""

_IMMUTABLE = (int, bytes, Enum, date, time, timedelta, Decimal, UUID, PurePath)


class _ReadOnly:
    """A read-only container refuses every change, and is stored as the plain one that it stands for."""

    __slots__ = ()
    __sennit_plain__: Any

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        kind = self.__sennit_plain__.__name__
        raise GraphError(
            f"A graph's state is read-only, and this {kind} is part of it. "
            f"Return the change from the node, as in {{'field': value}}, or work on a copy made by {kind}()."
        )

    def __reduce__(self) -> Any:
        """Make copies plain, so that they can be changed."""
        return self.__sennit_plain__, (self.__sennit_plain__(self),)

    def __repr__(self) -> str:
        return repr(self.__sennit_plain__(self))


class ReadOnlyList(_ReadOnly, list[Any]):
    __slots__ = ()
    __sennit_plain__ = list
    append = extend = insert = remove = pop = clear = sort = reverse = _ReadOnly._refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _ReadOnly._refuse


class ReadOnlyDict(_ReadOnly, dict[Any, Any]):
    __slots__ = ()
    __sennit_plain__ = dict
    pop = popitem = clear = update = setdefault = _ReadOnly._refuse
    __setitem__ = __delitem__ = __ior__ = _ReadOnly._refuse


class ReadOnlySet(_ReadOnly, set[Any]):
    __slots__ = ()
    __sennit_plain__ = set
    add = discard = remove = pop = clear = update = _ReadOnly._refuse
    difference_update = intersection_update = symmetric_difference_update = _ReadOnly._refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _ReadOnly._refuse


class CopiedOnRead(ReadOnlyList):
    """This list holds mutable items for one reader, and copies only those that the reader looks at."""

    __slots__ = ("_copied",)

    def __init__(self, shared: ReadOnlyList) -> None:
        super().__init__(shared)
        self._copied: set[int] = set()

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[each] for each in position]
        if position not in self._copied:
            self._copied.add(position)
            list.__setitem__(self, position, freeze(Exact.copy(list.__getitem__(self, position))))
        return list.__getitem__(self, position)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return map(self.__getitem__, reversed(range(len(self))))

    def __add__(self, other: list[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: list[Any]) -> list[Any]:
        return [*other, *self]

    def copy(self) -> list[Any]:
        return [*self]


_SEALED = (ReadOnlyList, ReadOnlySet, tuple, frozenset)


def freeze(value: Any) -> Any:
    """Return a value with its lists, dicts and sets made read-only."""
    cls = type(value)
    if cls is list:
        items = value if ATOMS.issuperset(map(type, value)) else map(freeze, value)
        return MarkHolder.pass_on(value, ReadOnlyList(items))
    if cls is dict:
        return MarkHolder.pass_on(value, ReadOnlyDict(zip(value, map(freeze, value.values()), strict=True)))
    return MarkHolder.pass_on(value, ReadOnlySet(value)) if cls is set else value


def thaw(value: Any) -> Any:
    """Return a value with plain containers again. What they hold is shared."""
    cls = type(value)
    if cls is list or isinstance(value, ReadOnlyList):
        return MarkHolder.pass_on(value, [item if type(item) in ATOMS else thaw(item) for item in value])
    if cls is ReadOnlyDict or cls is dict:
        return MarkHolder.pass_on(value, {key: thaw(item) for key, item in value.items()})
    return MarkHolder.pass_on(value, set(value)) if cls is ReadOnlySet else value


def is_inert(value: Any) -> bool:
    """Tell whether nothing in a value can be changed."""
    cls: Any = type(value)
    if cls in ATOMS or isinstance(value, _IMMUTABLE):
        return True
    if isinstance(value, _SEALED):
        return ATOMS.issuperset(map(type, value)) or all(map(is_inert, value))
    if cls is ReadOnlyDict:
        return all(map(is_inert, value.values()))
    frozen_model = getattr(cls, "model_config", {}).get("frozen")
    frozen = frozen_model or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return bool(frozen) and all(map(is_inert, (Exact.fields(value) or {}).values()))


def read_only_copy(frozen: Any) -> Any:
    """Return a frozen value whose mutable parts belong to one reader."""
    if type(frozen) is ReadOnlyList:
        return MarkHolder.pass_on(frozen, CopiedOnRead(frozen))
    return freeze(Exact.copy(frozen))


def own_copy(value: Any) -> Any:
    """Return a value that its receiver may change without anyone else seeing that."""
    return value if type(value) in ATOMS or is_inert(value) else Exact.copy(value)
