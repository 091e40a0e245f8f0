"""Checks a style's options, with errors that give the place, the value and the fix."""

from dataclasses import dataclass
from typing import Any

from sennit.core.caller import check_name
from sennit.core.clock import seconds
from sennit.core.signature import Signature
from sennit.core.voice import Voice, voice_names
from sennit.errors import advice, missing_extra, suggest, whole_number

__all__ = ["Option", "Signature", "Voice", "advice", "missing_extra", "suggest", "voice_names"]


@dataclass(frozen=True, slots=True)
class Option:
    """An option is a value that a user gave. Each method returns it, or raises a `UsageError`."""

    value: Any
    place: str
    """It starts the error's sentence, as "`rounds` of 'debate'" does."""

    def name(self) -> str:
        """Return the value if it is text of 1 to 256 characters, on one line."""
        return check_name(self.value, self.place)

    def seconds(self) -> float:
        """Return a number or a timedelta as seconds, if it is not negative."""
        return seconds(self.value, self.place)

    def whole_number(self, *, least: int = 1) -> int:
        """Return the value if it is a whole number from `least` up."""
        return whole_number(self.value, self.place, least=least)
