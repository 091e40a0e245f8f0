"""Finds and runs one command, and turns its errors into messages and exit codes."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from sennit.cli import output
from sennit.cli.commands import COMMANDS
from sennit.cli.output import ExitCode
from sennit.errors import Conflict, Forbidden, NotFound, SennitError, StoreError, UsageError

_EXIT_CODES = {
    UsageError: ExitCode.MISTAKE,
    NotFound: ExitCode.MISTAKE,
    Conflict: ExitCode.REFUSED,
    Forbidden: ExitCode.REFUSED,
    StoreError: ExitCode.STORE,
}


@cache
def load_command(name: str) -> Any:
    """Import the module of a command's topic, and return the command as Typer builds it."""
    topic, _ = COMMANDS[name]
    return typer.main.get_group(import_module(f"sennit.cli.commands.{topic}").app).commands[name]


class _LazyGroup(TyperGroup):
    """This group lists its commands from the index, and loads only the one that is named."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, remaining = super().resolve_command(ctx, args)
        return name, name and load_command(name), remaining


app = typer.Typer(cls=_LazyGroup, add_completion=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.line(f"sennit {version('sennit')}")
        raise typer.Exit


@app.callback()
def sennit(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Run, inspect and steer teams of agents on a durable store.

    Exit codes: 0 done, waiting or accepted; 1 a run or a row failed; 2 a mistake in the command, its input
    or its code; 3 refused, as when a question is already answered; 4 the store cannot be used.
    """


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run one command and exit. A command raises Sennit's errors, or `typer.Exit` for a code of its own."""
    with output.streams():
        code = _run(sys.argv[1:] if args is None else args)
    sys.exit(code)


def _run(args: Sequence[str]) -> int:
    try:
        return int(typer.main.get_command(app).main(args or ["--help"], "sennit", standalone_mode=False) or 0)
    except SennitError as error:
        output.note(f"error: {error}")
        return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), ExitCode.FAILED)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        usage = f"See `{output.hint(*(context.command_path.split()[1:] if context else ()), '--help')}`."
        output.note(f"error: {error.format_message()}\n{usage}")
        return ExitCode.MISTAKE
    except typer.Abort:
        return ExitCode.INTERRUPTED
