"""Fills the `{placeholders}` in a crew's tasks and roles from its input."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sennit.agents import AnyInput, as_text
from sennit.errors import InvalidValue
from sennit.extend import Contribution, Encoded, Marked
from sennit.extend.checks import suggest
from sennit.extend.labels import beneath

# Only a name counts, so JSON in a description stays as it is.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|\{([^\W\d][\w-]*)\}")


def placeholders_in(text: str) -> list[str]:
    return [found[2] for found in _PLACEHOLDER.finditer(text) if found[2]]


@dataclass(frozen=True)
class CrewInput:
    """A crew's input is the value that one run was given, both whole and by the names that it fills."""

    whole: Contribution
    by_name: Marked
    fills_placeholders: bool
    """If the crew has none, every task is shown the whole input."""

    def fill(self, text: str, clearance: Collection[str] = ()) -> str:
        """Fill the placeholders of a text in one pass, so that braces in an input stay text."""
        text = as_text(text, clearance)  # a flow may have made the task from a cleared agent's text
        return _PLACEHOLDER.sub(
            lambda found: found[1] or as_text(self.by_name.part(found[2]), clearance), text
        )


class CrewInputCodec(AnyInput):
    """This codec stores a crew's input, and refuses one that leaves a placeholder empty."""

    def __init__(self, placeholders: Mapping[str, str]) -> None:
        self.placeholders = placeholders
        """Each placeholder maps to where it stands, as in "the task 'draft'"."""

    def encode(self, value: Any, place: str) -> Encoded:
        self._by_name(value, place)
        return super().encode(value, place)

    def read(self, value: Any, place: str) -> CrewInput:
        return CrewInput(Contribution.of(value), self._by_name(value, place), bool(self.placeholders))

    def _by_name(self, value: Any, place: str) -> Marked:
        """Return the input as a dict. A crew with one placeholder also takes that one's value alone."""
        shown = Marked.of(value, place)
        data, marks = shown.data, shown.marks
        if not isinstance(data, dict):
            only = list(self.placeholders) if len(self.placeholders) == 1 else []
            data, marks = dict.fromkeys(only, data), beneath(marks, *only)
        for name in self.placeholders:
            if data.get(name) is None:
                raise self._missing(name, data, place)
        return Marked(data, marks)

    def _missing(self, name: str, data: Mapping[str, Any], place: str) -> InvalidValue:
        unused = [key for key in data if key not in self.placeholders]
        hint = f" It has {', '.join(map(repr, unused[:5]))}. {suggest(unused[0], [name])}" if unused else ""
        return InvalidValue(
            f"{place[0].upper()}{place[1:]} lacks {name!r}, which {self.placeholders[name]} needs.{hint} "
            f"Pass a dict with {', '.join(map(repr, self.placeholders))}, or write {{{{{name}}}}} as text."
        )
