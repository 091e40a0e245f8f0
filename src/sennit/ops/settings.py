"""Changes a `Setting` for every run that has not read it yet."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from sennit.core.answers import codec_of_schema, fitting
from sennit.core.setting_labels import DEFAULT, label_for
from sennit.core.settings import (
    CHANGES,
    DECLARATIONS,
    Declaration,
    Setting,
    StoredChange,
    StoredVariant,
    codec_of,
    declaration_of,
    in_this_process,
    key_for,
)
from sennit.errors import UsageError, suggest
from sennit.journal.codec import TypeCodec
from sennit.journal.stored import json_and_details
from sennit.runtime.runtime import Runtime

HISTORY = 100
"""This many earlier changes of a setting are remembered."""


@dataclass(frozen=True)
class Variant:
    """A variant is one value of a setting, with the share of threads that get it."""

    label: str
    """If it is empty, a label is made from the value."""
    value: Any
    weight: float = 1


@dataclass(frozen=True)
class Change:
    """A change gives a setting new variants. With no variants, the code's default applies."""

    variants: Sequence[Variant]
    by: str | None
    at: datetime


async def set_setting(
    rt: Runtime, setting: Setting[Any] | str, value: Any, *, by: str | None = None, tenant: str | None = None
) -> None:
    """Give a setting one value, for every run that has not read it yet."""
    await split_setting(rt, setting, [Variant("", value)], by=by, tenant=tenant)


async def split_setting(
    rt: Runtime,
    setting: Setting[Any] | str,
    variants: Sequence[Variant],
    *,
    by: str | None = None,
    tenant: str | None = None,
) -> None:
    """Share threads among the variants by weight. A thread keeps its variant while the split is the same.

    With `tenant`, the split is that tenant's own, and overrides the one for all tenants.
    """
    name = setting if isinstance(setting, str) else setting.name
    declared = await declarations(rt)
    if name not in declared:
        raise UsageError(
            f"No run has read a setting named {name!r}, and the code has none. {suggest(name, declared)}"
        )
    own = in_this_process.get(name)
    expected = codec_of(own) if own else codec_of_schema(declared[name].schema)
    listed = [_stored(variant, name, expected) for variant in variants]
    weights, labels = [variant.weight for variant in listed], {variant.label for variant in listed}
    if variants and not (min(weights) >= 0 < sum(weights) < math.inf and len(labels) == len(variants)):
        raise UsageError(
            f"Give the variants of {name!r} different labels, and weights from zero up that are not all zero."
        )

    def after(last: StoredChange | None) -> StoredChange:
        earlier = [*last.earlier, replace(last, earlier=[])][-HISTORY:] if last else []
        return StoredChange(listed, by, rt.clock.now(), earlier)

    await CHANGES.on(rt.store).update(key_for(name, tenant), after)


async def reset_setting(
    rt: Runtime, setting: Setting[Any] | str, *, by: str | None = None, tenant: str | None = None
) -> None:
    """Go back to the default that the code has."""
    await split_setting(rt, setting, [], by=by, tenant=tenant)


async def settings(rt: Runtime, *, tenant: str | None = None) -> dict[str, Sequence[Variant]]:
    """Return what each known setting is now."""
    changed = {key: _change(last).variants for key, last in (await CHANGES.on(rt.store).all()).items()}
    declared = await declarations(rt)
    return {
        name: changed.get(key_for(name, tenant))
        or changed.get(name)
        or [Variant(DEFAULT, declared[name].default)]
        for name in sorted(declared)
    }


async def setting_history(
    rt: Runtime, setting: Setting[Any] | str, *, tenant: str | None = None
) -> list[Change]:
    """Return the changes of a setting, oldest first."""
    last = await CHANGES.on(rt.store).get(
        key_for(setting if isinstance(setting, str) else setting.name, tenant)
    )
    return [_change(change) for change in (*last.earlier, last)] if last else []


async def declarations(rt: Runtime) -> dict[str, Declaration]:
    """Return the settings that this process's code has, and those that any run has read."""
    own = {name: declaration_of(setting) for name, setting in in_this_process.items()}
    return await DECLARATIONS.on(rt.store).all() | own


def _stored(variant: Variant, name: str, expected: TypeCodec) -> StoredVariant:
    text, details = json_and_details(fitting(variant.value, expected, f"the value for {name!r}"))
    data = json.loads(text)
    label = variant.label or label_for(data, is_always_text=expected.schema.get("type") == "string")
    return StoredVariant(label, data, variant.weight, details)


def _change(stored: StoredChange) -> Change:
    variants = [Variant(variant.label, variant.value, variant.weight) for variant in stored.variants]
    return Change(variants, stored.by, datetime.fromtimestamp(stored.at, UTC))
