"""Keeps the shared values of a MemoryStore."""

from collections.abc import Callable

from sennit.journal.store import (
    Tags,
)


class MemoryValues:
    """These are the values that runs share, by space and key, with their tags."""

    def __init__(self, on_removed: Callable[[str, str], None]) -> None:
        self._on_removed = on_removed
        self._spaces: dict[str, dict[str, str]] = {}
        self._tags: dict[tuple[str, str], Tags] = {}

    def get(self, space: str, key: str) -> str | None:
        return self._spaces.get(space, {}).get(key)

    def scan(self, space: str) -> dict[str, str]:
        return dict(sorted(self._spaces.get(space, {}).items()))

    def set(self, space: str, key: str, value: str | None, tags: Tags | None = None) -> None:
        """Set a value, or remove it with None. With no `tags`, a value keeps those that it has."""
        if value is None:
            self._spaces.get(space, {}).pop(key, None)
            self._tags.pop((space, key), None)
            self._on_removed(space, key)
            return
        self._spaces.setdefault(space, {})[key] = value
        if tags:
            self._tags[space, key] = tags

    def remove_tagged(self, matches: Callable[[Tags], bool]) -> None:
        for space, key in [place for place, tags in self._tags.items() if matches(tags)]:
            self.set(space, key, None)
