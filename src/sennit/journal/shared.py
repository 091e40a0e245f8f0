"""Defines typed values that the runs and processes on a store share, such as a breaker's state or an API key.

A store holds them as text by space and key, and changes one only by compare-and-swap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Protocol, TypeVar, cast

from sennit.journal.codec import OwnCodec
from sennit.journal.store import Tags

T = TypeVar("T")


class KeyValueStore(Protocol):
    """This is the part of `Store` that holds shared values."""

    async def get(self, space: str, key: str) -> str | None: ...

    async def scan(self, space: str) -> dict[str, str]: ...

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool: ...


@dataclass(frozen=True)
class Seen(Generic[T]):
    """This is a value as it was read, which `SharedValues.replace` compares with what is stored by then."""

    key: str
    value: T | None
    text: str | None


@dataclass(frozen=True)
class Space(Generic[T]):
    """A space names and types one family of shared values. Text is stored as it is, and the rest as JSON."""

    name: str
    type: type[T]

    def on(self, store: KeyValueStore, tags: Tags | None = None) -> "SharedValues[T]":
        """Return this space's values in a store. With `tags`, those written become that person's data."""
        return SharedValues(self, store, tags)

    def encode(self, value: T) -> str:
        return cast(str, value) if self.type is str else self._codec.encode(value, self._place).json

    def decode(self, text: str) -> T:
        value: T = text if self.type is str else self._codec.decode(text, self._place)  # type: ignore[assignment]
        return value

    @property
    def _codec(self) -> OwnCodec:
        declared: Any = self.type
        return _codec_for(declared)

    @property
    def _place(self) -> str:
        return f"a shared value in {self.name!r}"


_codec_for = cache(OwnCodec)


class SharedValues(Generic[T]):
    """These are the values of one space, by key. None stands for a value that is absent."""

    def __init__(self, space: Space[T], store: KeyValueStore, tags: Tags | None = None) -> None:
        self._space, self._store, self._tags = space, store, tags

    async def get(self, key: str) -> T | None:
        text = await self._store.get(self._space.name, key)
        return None if text is None else self._space.decode(text)

    async def read(self, key: str) -> Seen[T]:
        """Read a value in order to replace it."""
        text = await self._store.get(self._space.name, key)
        return Seen(key, None if text is None else self._space.decode(text), text)

    async def read_all(self) -> list[Seen[T]]:
        stored = await self._store.scan(self._space.name)
        return [Seen(key, self._space.decode(text), text) for key, text in stored.items()]

    async def all(self) -> dict[str, T]:
        stored = await self._store.scan(self._space.name)
        return {key: self._space.decode(text) for key, text in stored.items()}

    async def replace(self, seen: Seen[T], new: T | None) -> Seen[T] | None:
        """Store `new` and return it as seen, or return None if the value has changed since it was read."""
        text = None if new is None else self._space.encode(new)
        has_swapped = await self._store.swap(self._space.name, seen.key, seen.text, text, self._tags)
        return Seen(seen.key, new, text) if has_swapped else None

    async def add(self, key: str, value: T) -> bool:
        """Store a value unless the key has one, and tell whether it was stored."""
        return await self.replace(Seen(key, None, None), value) is not None

    async def update(self, key: str, change: Callable[[T | None], T | None]) -> T | None:
        """Store and return what `change` makes of the value. It is called again if another writer wins."""
        while True:
            seen = await self.read(key)
            new = change(seen.value)
            is_unchanged = seen.text == (None if new is None else self._space.encode(new))
            if is_unchanged or await self.replace(seen, new):
                return new

    async def put(self, key: str, value: T | None) -> None:
        """Store a value whatever the key holds."""
        await self.update(key, lambda _: value)

    async def remove(self, key: str) -> bool:
        """Remove a value whatever it is by now, and tell whether there was one."""
        while (text := await self._store.get(self._space.name, key)) is not None:
            if await self._store.swap(self._space.name, key, text, None):
                return True
        return False

    async def remove_where(self, is_unwanted: Callable[[str, T], bool]) -> None:
        """Remove each value for which `is_unwanted(key, value)` is true."""
        for key, value in (await self.all()).items():
            if is_unwanted(key, value):
                await self.remove(key)
