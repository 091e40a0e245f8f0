"""Keeps values private, for a style that takes them apart or puts them together.

A label is a role that a reader must hold. A mark is a path into a value with its labels, and is stored with
the value's record. While code holds a value, the value itself carries its marks.

A copy of a value has lost them, unless `Exact.copy` made it or `MarkHolder.pass_on` has passed them on.
"""

from sennit.core.caller import label_set
from sennit.journal.edits import edit_of, marks_for_edit
from sennit.journal.labels import (
    is_labelled,
    labelled,
    mark_holder,
    marks_on,
    marks_on_holder,
    quotable,
    with_labels_of,
)
from sennit.journal.private import Mark, beneath, combined, marks_for

__all__ = [
    "Mark",
    "MarkHolder",
    "beneath",
    "combined",
    "edit_of",
    "label_set",
    "labelled",
    "marks_for",
    "marks_for_edit",
    "marks_on",
    "quotable",
]


class MarkHolder:
    """A holder is a list, dict or model, which has marks of its own besides those of its parts.

    Python has only one True and one None, so the marks of such a field are on its holder. These operations
    are for a style that builds a new container from the parts of an old one.
    """

    has_marks = staticmethod(is_labelled)
    marks = staticmethod(marks_on_holder)
    mark = staticmethod(mark_holder)
    pass_on = staticmethod(with_labels_of)
