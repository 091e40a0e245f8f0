"""Adds up what a run has spent from its records."""

from collections.abc import Mapping
from dataclasses import dataclass

from sennit.journal.kinds import kind_named
from sennit.journal.records import Record


@dataclass(slots=True)
class Usage:
    """Usage counts the calls, tokens and money that a run has used."""

    steps: int = 0
    """This counts the attempts at steps, effects and graph nodes."""
    model_calls: int = 0
    retries: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """The cost is in US dollars, without the calls counted in `unpriced_calls`."""
    unpriced_calls: int = 0
    reserved_tokens: int = 0
    """These are held for model calls in flight, or whose bill was never seen. Limits count them as spent."""
    reserved_cost: float = 0.0
    cache_write_tokens: int = 0
    """Like `cached_tokens`, these are part of `input_tokens`."""
    children: int = 0
    """This counts the runs that were spawned."""

    @property
    def tokens(self) -> int:
        """Return the input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def add(self, amounts: Mapping[str, float]) -> None:
        """Add amounts that are given by the names of fields."""
        for name, amount in amounts.items():
            # Rounding lets a released reservation cancel exactly.
            total = getattr(self, name) + amount
            setattr(self, name, total if type(total) is int else round(total, 12))

    def amounts(self) -> dict[str, float]:
        """Return the fields that are not zero."""
        return {name: amount for name in self.__slots__ if (amount := getattr(self, name))}


def add_record(usage: Usage, record: Record) -> None:
    """Add what one record of a journal has used."""
    usage.steps += kind_named(record.kind).counts_as_step
    if record.meta:
        usage.add(record.details().get("usage", {}))
