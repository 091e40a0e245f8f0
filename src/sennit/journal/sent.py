"""Notes when a message from `rt.send` was sent, so that it has one place before and after it is taken."""

from typing import NamedTuple, Self

from sennit.journal.store import RunRow, Signal
from sennit.journal.stored import json_and_details, packed


class Sent(NamedTuple):
    """This is a message in a run's inbox."""

    json: str
    by: str | None
    place: list[int] | None
    """This has its time in microseconds and the `seq` of the run's last record by then. Format 1 had none."""

    @classmethod
    def of(cls, signal: Signal) -> Self:
        text, details = json_and_details(signal.value)
        return cls(text, signal.by, details.get("place"))


def message_for(run: RunRow, json: str, by: str | None, now: float) -> Signal:
    return Signal("message", value=packed(json, {"place": [int(now * 1e6), run.last.seq]}), by=by)
