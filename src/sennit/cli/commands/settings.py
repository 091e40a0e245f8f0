"""Gives the commands that list, change and split live settings."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli import output, values
from sennit.cli.context import Context, author, with_context
from sennit.cli.output import moment, one_line
from sennit.core.setting_labels import DEFAULT, label_for
from sennit.errors import NotFound, UsageError, suggest

app = typer.Typer(rich_markup_mode=None)
settings = typer.Typer(help="List and change live settings.", rich_markup_mode=None)
app.add_typer(settings, name="settings")

SettingCode = Annotated[
    str | None, typer.Option("--code", metavar="FILE:NAME", help="Needed for a setting that no run has read.")
]


@settings.command("list")
@with_context(code=SettingCode)
async def list_settings(ctx: Context) -> None:
    """Print what each setting is now."""
    rows = [
        ({"name": name, "variants": variants}, {"SETTING": name, "VALUE": _variants(variants)})
        for name, variants in (await ops.settings(ctx.rt)).items()
    ]
    ctx.print_rows(rows, "No run has read a setting yet. To list the code's, add --code FILE:NAME.")


@settings.command("set", context_settings={"ignore_unknown_options": True})  # for negative numbers
@with_context(code=SettingCode)
async def set_setting(
    ctx: Context,
    name: opt.Name,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="JSON or text; @FILE reads a file.")],
    by: opt.By = None,
) -> None:
    """Change a setting for every run that has not read it yet."""
    if value.startswith("--"):
        raise UsageError(f"There is no option {value}. Text that starts so goes in double quotes, as JSON.")
    before = await _setting(ctx, name)
    await ops.set_setting(ctx.rt, name, await values.setting_value(ctx.store, name, value), by=author(by))
    await _changed(ctx, name, before)


@settings.command("split")
@with_context(code=SettingCode)
async def split_setting(
    ctx: Context,
    name: opt.Name,
    shares: Annotated[list[str], typer.Argument(metavar="VALUE=WEIGHT...", help="Such as 0.8=90 0.75=10.")],
    by: opt.By = None,
) -> None:
    """Share threads among values, by weight."""
    before, variants = await _setting(ctx, name), []
    for share in shares:
        text, _, weight = share.rpartition("=")
        if not text or not weight.removesuffix("%").replace(".", "", 1).isdecimal():
            raise UsageError(f"{share!r:.80} is not a value and its weight. Write it like 0.75=10.")
        value = await values.setting_value(ctx.store, name, text)
        variants.append(ops.Variant("", value, float(weight.removesuffix("%"))))
    await ops.split_setting(ctx.rt, name, variants, by=author(by))
    await _changed(ctx, name, before)


@settings.command("reset")
@with_context(code=SettingCode)
async def reset_setting(ctx: Context, name: opt.Name, by: opt.By = None) -> None:
    """Go back to the code's default."""
    before = await _setting(ctx, name)
    await ops.split_setting(ctx.rt, name, [], by=author(by))
    await _changed(ctx, name, before)


@settings.command("history")
@with_context()
async def setting_history(ctx: Context, name: opt.Name) -> None:
    """Print who changed a setting, when, and to what."""
    if not (changes := await ops.setting_history(ctx.rt, output.safe(name))):
        await _setting(ctx, name)
    rows = [(c, {"WHEN": moment(c.at), "BY": c.by or "", "VALUE": _variants(c.variants)}) for c in changes]
    ctx.print_rows(rows, f"{name} has never been changed.")


async def _setting(ctx: Context, name: str) -> Sequence[ops.Variant]:
    if name not in (known := await ops.settings(ctx.rt)):
        fix = "" if ctx.code else " If the code has one, add --code FILE:NAME."
        raise NotFound(f"No run has read a setting named {name!r}. {suggest(name, known)}{fix}")
    return known[name]


async def _changed(ctx: Context, name: str, before: Sequence[ops.Variant]) -> None:
    now = await _setting(ctx, name)
    ctx.print_result({"name": name, "variants": now}, f"{name}: {_variants(before)} -> {_variants(now)}")


def _variants(variants: Sequence[ops.Variant]) -> str:
    if len(variants) == 1:
        return _brief(variants[0].value) + (" (default)" if variants[0].label == DEFAULT else "")
    total = sum(variant.weight for variant in variants)
    return ", ".join(f"{_brief(v.value)} ({v.weight / total * 100:.3g}%)" for v in variants) or "(default)"


def _brief(value: Any) -> str:
    """Give a long value as its label, because two that were cut short could look the same."""
    return text if len(text := one_line(value, None)) <= 60 else one_line(label_for(value))
