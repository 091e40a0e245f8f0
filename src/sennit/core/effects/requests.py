"""`ApprovalRequest` says how an effect words its approval, and which edits it allows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

from sennit.core.caller import label_set
from sennit.core.question_texts import Translations, checked_translations
from sennit.core.questions import Escalation
from sennit.core.signature import type_hints
from sennit.errors import UsageError, suggest
from sennit.journal.codec import TypeCodec
from sennit.journal.labels import declassify
from sennit.journal.parts import fields_of, is_model, parts_of, with_parts


@dataclass(frozen=True)
class ApprovalRequest:
    """A request words an approval in the effect's own way. Give it as `approve=`, or return it from that.

    Attributes:
        prompt: The question, in the place of "Approve refund?".
        to: The role or the Escalation that is asked. With None, the run's caller is.
        reason: Why a person has to look at it.
        editable: The arguments that the approver may change, or fields of them, as in "claim.amount".
            In a dict, each has a pydantic `Field` with its bounds, or None. Nothing else can be changed.
        hidden: The arguments that are not shown, because they mean nothing to the approver.
        translations: For each language, the translation of any text that is shown.
    """

    prompt: str = ""
    _: KW_ONLY
    to: str | Escalation | None = None
    reason: str = ""
    editable: Collection[str] | Mapping[str, Any] = ()
    hidden: Collection[str] = ()
    translations: Translations = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) or not isinstance(self.reason, str):
            raise UsageError("An ApprovalRequest takes text as its `prompt` and its `reason`.")
        if not (self.to is None or isinstance(self.to, str | Escalation)):
            raise UsageError(f"`to` of an ApprovalRequest is {self.to!r:.80}. Give a role or an Escalation.")
        object.__setattr__(self, "hidden", label_set(self.hidden))
        checked_translations(self.translations, "an ApprovalRequest")

    @property
    def _bounds(self) -> Mapping[str, Any]:
        """Return the `Field` or None of each editable path."""
        if isinstance(self.editable, Mapping):
            return self.editable
        return dict.fromkeys([self.editable] if isinstance(self.editable, str) else self.editable)


@dataclass(frozen=True)
class Editable:
    """This is a value of which some parts may be edited: at first, a call's arguments by name."""

    parts: Mapping[str, Any]
    type_of: Callable[[str], Any]
    bounds: Mapping[str, Any]
    """This has the `Field` or None of each path that may be edited."""
    place: str
    name: str = "Arguments"

    def annotation(self, *, is_bounded: bool) -> Any:
        """Return the type of a dict of edits, which has the editable parts and refuses any other."""
        fields = {}
        for name in dict.fromkeys(path.partition(".")[0] for path in self.bounds):
            if name not in self.parts:
                raise UsageError(f"{self.place} has no {name!r} to edit. {suggest(name, self.parts)}")
            if name in self.bounds:
                bound = self.bounds[name] if is_bounded else None
                fields[name] = _bounded(self.type_of(name), self.parts[name], bound, self.place)
            else:
                fields[name] = self._inside(name).annotation(is_bounded=is_bounded)
        return TypeCodec.dict_type(self.name, fields, total=False)

    def applied(self, edits: Mapping[str, Any]) -> dict[str, Any]:
        """Return each part that the edits touch, whole, with its other fields as they were."""
        return {
            name: edit
            if name in self.bounds
            else with_parts(self.parts[name], self._inside(name).applied(edit))
            for name, edit in edits.items()
        }

    def _inside(self, name: str) -> "Editable":
        value, prefix = self.parts[name], f"{name}."
        bounds = {
            path.removeprefix(prefix): to for path, to in self.bounds.items() if path.startswith(prefix)
        }
        types = _field_types(value, self.type_of(name))
        parts = {key: part for key, part in (parts_of(value) or {}).items() if isinstance(key, str)}
        return Editable(
            parts, lambda key: types.get(key, Any), bounds, f"{self.place}, in {name!r},", name.title()
        )


def _field_types(value: Any, declared: Any) -> dict[str, Any]:
    """Return the types of a model's or a dataclass's fields, or of those that a TypedDict declares."""
    cls: Any = declared if fields_of(value) is None else type(value)
    if is_model(cls):
        from pydantic import Field

        # An alias is left out, because edits name a field as the question shows it.
        return {
            name: Annotated[info.rebuild_annotation(), Field(title=info.title, description=info.description)]
            for name, info in cls.model_fields.items()
        }
    hints = type_hints(cls, cls.__name__) if isinstance(cls, type) else {}
    return {
        name: get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint
        for name, hint in hints.items()
    }


def _bounded(declared: Any, value: Any, bound: Any, place: str) -> Any:
    """Return a declared type with the bounds of a `Field` added."""
    from pydantic.fields import FieldInfo

    base, *notes = get_args(declared) if get_origin(declared) is Annotated else [declared]
    if base is Any and isinstance(value, str | int | float | Decimal):
        base = type(declassify(value))
    if bound is None:
        return Annotated[(base, *notes)] if notes else base
    if not isinstance(bound, FieldInfo):
        raise UsageError(f"{place} has {bound!r:.80} in `editable`. Give None, or a Field as in Field(le=5).")
    # Pydantic writes a bound into the schema only if it comes before any validator, such as `Private`.
    validators = [note for note in notes if hasattr(note, "__get_pydantic_core_schema__")]
    return Annotated[(base, *(note for note in notes if note not in validators), bound, *validators)]
