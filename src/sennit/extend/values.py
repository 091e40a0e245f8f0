"""Turns values into stored JSON and back, for a style that has a `Codec` of its own."""

from sennit.journal.details import Fold, Recipe
from sennit.journal.digest import digest
from sennit.journal.exact import Tagged, lost_from, notes_on, other_attributes, with_notes
from sennit.journal.files import ShownFile
from sennit.journal.labels import deep_copy
from sennit.journal.parts import fields_of
from sennit.journal.records import dumps
from sennit.journal.stored import Reshaped

__all__ = ["Exact", "Fold", "Recipe", "Reshaped", "ShownFile", "Tagged", "digest", "dumps"]


class Exact:
    """These operations keep a value exactly as it is while a style copies it, takes it apart or stores it.

    JSON leaves out a model's unset fields, a time's zone and which dicts were files. Those are a value's
    notes: a dict of JSON data, to be stored beside the value.
    """

    notes = staticmethod(notes_on)
    with_notes = staticmethod(with_notes)
    loss = staticmethod(lost_from)
    copy = staticmethod(deep_copy)
    fields = staticmethod(fields_of)
    other_attributes = staticmethod(other_attributes)
