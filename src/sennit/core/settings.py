"""Defines values that operators change while the system runs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Generic, Literal, TypeVar
from weakref import WeakValueDictionary

from sennit.core.caller import check_name
from sennit.core.calls import call
from sennit.core.scope import Scope, current_scope
from sennit.core.setting_labels import DEFAULT, is_made_from
from sennit.core.shared import shared_values
from sennit.errors import UsageError, suggest
from sennit.journal import kinds
from sennit.journal.codec import Encoded, TypeCodec, codec
from sennit.journal.paths import key_of
from sennit.journal.private import HIDDEN
from sennit.journal.records import Record, dumps
from sennit.journal.shared import Space
from sennit.journal.stored import details_of, json_and_details, packed, packed_value, unpacked

T = TypeVar("T")


@dataclass(frozen=True)
class StoredVariant:
    """A variant is one of the values among which a setting's threads are shared."""

    label: str
    value: Any
    weight: int | float
    details: dict[str, Any] = field(default_factory=dict)
    """This is what the value's JSON leaves out."""


@dataclass(frozen=True)
class StoredChange:
    """This is the latest change of a setting. With no variants, the code's default applies."""

    variants: list[StoredVariant]
    by: str | None
    at: float
    earlier: "list[StoredChange]" = field(default_factory=list)


@dataclass(frozen=True)
class Declaration:
    """This is what the code said of a setting, so that a command which lacks the code can check a value."""

    schema: dict[str, Any]
    default: Any
    labels: list[list[str]] = field(default_factory=list)
    """If its values have private parts, a reader must hold one label from each of these lists."""


CHANGES = Space("settings", StoredChange)
DECLARATIONS = Space("declared settings", Declaration)

in_this_process: "WeakValueDictionary[str, Setting[Any]]" = WeakValueDictionary()


class FixedSettings(dict[str, tuple[str, str]]):
    """This has the variant's label and the packed value of each setting that a run has read, by name."""


def variant_in(record: Record) -> tuple[str, str]:
    """Return the label and packed value that a `setting` record holds."""
    return record.details().get("variant", DEFAULT), packed_value(record)


def key_for(name: str, tenant: str | None) -> str:
    """Return the key of a tenant's own value, or of the one for all tenants."""
    return name if tenant is None else f"{name}\n{tenant}"


class Setting(Generic[T]):
    """`await setting()` gives the live value, which is then fixed for the run.

    Its type is that of `default`, unless `type` is given. With `choices`, the value is one of their keys,
    and reading gives what the key stands for, such as a model.
    """

    def __init__(
        self, name: str, default: T | str, *, type: Any = None, choices: Mapping[str, T] | None = None
    ) -> None:
        self.name = check_name(name, "A setting's name")
        self.default = default
        self.choices = choices
        if choices is not None and default not in choices:
            raise UsageError(
                f"The default of the setting {name!r} is {default!r}. {suggest(default, choices)}"
            )
        self._codec = codec(Literal[tuple(choices)] if choices else type or default.__class__)
        in_this_process[name] = self

    def __repr__(self) -> str:
        return f"Setting({self.name!r}, {self.default!r})"

    async def __call__(self) -> T:
        value = await call(kinds.SETTING, self.name, f"setting:{key_of(self.name)}", self._read, self._codec)
        return self.choices[value] if self.choices else value

    async def _read(self) -> Any:
        scope = current_scope("A setting")
        execution = scope.execution
        fixed = execution.locals.of(FixedSettings)
        if self.name not in fixed:
            before = execution.fork.setting(self.name)
            fixed.setdefault(self.name, variant_in(before) if before else await self._live(scope))
        (label, text), place = fixed[self.name], f"the value of the setting {self.name!r}"
        value = unpacked(self._codec, text, place)
        # Details are never redacted, so they must not hold a label that quotes a private value.
        is_private = bool(self._codec.encode(value, place).marks)
        tells_value = is_private and is_made_from(label, json.loads(json_and_details(text)[0]))
        scope.attach({"variant": HIDDEN if tells_value else label})
        return value

    async def _live(self, scope: Scope) -> tuple[str, str]:
        """Return the label and packed value of the variant that this run gets."""
        execution, encoded = scope.execution, _encoded_default(self)
        default = packed(encoded.json, details_of(encoded))
        if (original := execution.original) is None:
            return DEFAULT, default
        await shared_values(execution, DECLARATIONS).put(self.name, declaration_of(self))
        for tenant in (original.tenant, None):
            change = await shared_values(execution, CHANGES).get(key_for(self.name, tenant))
            if change and change.variants:
                return _drawn(change.variants, dumps([self.name, original.tenant, original.thread_key]))
        return DEFAULT, default


def codec_of(setting: Setting[Any]) -> TypeCodec:
    return setting._codec


def declaration_of(setting: Setting[Any]) -> Declaration:
    default, by = _encoded_default(setting), setting._codec
    labels = {tuple(labels) for _, labels in default.marks}
    # A variant may have a private part that the default lacks, such as an item of a list.
    others = by.storable.labels.difference(*labels) if by.has_private else ()
    needed = sorted([*map(list, labels), *([label] for label in others)])
    return Declaration(by.public_schema, json.loads(default.json), needed)


def _encoded_default(setting: Setting[Any]) -> Encoded:
    return setting._codec.encode(setting.default, f"the default of the setting {setting.name!r}")


def _drawn(variants: list[StoredVariant], seed: str) -> tuple[str, str]:
    """Draw a variant. A thread always draws the same point, so a higher weight only moves threads in."""
    share = int.from_bytes(sha256(seed.encode()).digest()[:8]) / 2**64
    point = share * sum(variant.weight for variant in variants)
    for variant in variants:
        if (point := point - variant.weight) < 0:
            break
    return variant.label, packed(dumps(variant.value), variant.details)
