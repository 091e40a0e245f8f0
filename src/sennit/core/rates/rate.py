"""Defines `Rate`, which is what a step, an effect or a model declares."""

import os
from dataclasses import dataclass, field
from typing import Self

from sennit.errors import whole_number

MINUTE = 60.0


@dataclass(frozen=True)
class Rate:
    """A rate limits how often and how many at once. All calls whose rates have one name count together."""

    name: str
    per_minute: float | None = None
    concurrency: int | None = None
    local_id: str = field(default_factory=lambda: os.urandom(16).hex(), compare=False, repr=False)
    """With no Runtime there is no store, and only the calls that share this object count together."""

    @classmethod
    def of(cls, name: str, per_minute: int | None, concurrency: int | None) -> Self | None:
        """Check the options that a user gave for the call `name`, and return None if there are none."""
        for option, value in ("per_minute", per_minute), ("concurrency", concurrency):
            if value is not None:
                whole_number(value, f"`{option}` of {name!r}")
        return cls(name, per_minute, concurrency) if per_minute or concurrency else None

    @property
    def interval(self) -> float:
        return MINUTE / self.per_minute if self.per_minute else 0.0
