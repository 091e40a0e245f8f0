"""Prints in a way that is safe for terminals and pipes. Results go to stdout, and all else to stderr."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from sennit.journal.usage import Usage
    from sennit.ops import Stats

# What a terminal would obey: control characters, and those that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_undo = ExitStack()
_reserved: list[TextIO] = []


class ExitCode(IntEnum):
    """This is the status with which the process exits."""

    OK = 0
    FAILED = 1
    MISTAKE = 2
    REFUSED = 3
    STORE = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


@contextmanager
def streams() -> Iterator[None]:
    """Prepare stdout and stderr for a command, so that a character their encoding lacks is escaped."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with _undo:
        yield


def reserve_stdout() -> None:
    """Send what other code and its child processes print to stderr, until the command ends."""
    results: TextIO = sys.stdout
    if _reserved or results.isatty():
        return
    if sys.stdout is sys.__stdout__:
        results.flush()
        results = os.fdopen(os.dup(1), "w", encoding=results.encoding, errors=results.errors)
        _undo.enter_context(results)
        _undo.callback(os.dup2, results.fileno(), 1)
        os.dup2(2, 1)
    _undo.enter_context(redirect_stdout(sys.stderr))
    _undo.callback(_reserved.clear)
    _reserved.append(results)


def release_stdout() -> None:
    """Give stdout back before the command ends, for a program that is to take this process's place."""
    _undo.close()


def safe(text: object) -> str:
    """Escape the characters that a terminal would obey. Newlines and tabs stay."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def one_line(value: Any, width: int | None = 100) -> str:
    """Return text as it is and anything else as JSON, on one safe line that is cut at `width`."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = safe(" ".join(text.split()))
    return text if width is None or len(text) <= width else f"{text[: width - 3]}..."


def line(text: str = "") -> None:
    """Print a result on stdout."""
    _write(_stdout(), safe(text))


def note(text: str) -> None:
    """Print something that is not a result on stderr."""
    _write(sys.stderr, safe(text))


def json_line(data: Any) -> None:
    """Print one object on one line of stdout. It may hold models, dataclasses and dates."""
    from pydantic_core import from_json, to_json

    plain = from_json(to_json(data, inf_nan_mode="null", bytes_mode="base64"))
    # Escapes are the same in every encoding, so any reader can take the line for UTF-8.
    is_utf8 = (_stdout().encoding or "").lower().replace("-", "") == "utf8"
    text = json.dumps(plain, ensure_ascii=not is_utf8)
    _write(_stdout(), _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns. Nothing is cut or wrapped to fit the terminal, so ids can be copied."""
    from rich.cells import cell_len

    cells = [[one_line(cell, None) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        line("  ".join(padded).rstrip())


def console(*, stderr: bool = False) -> "Console":
    """Return a rich console that reads no markup. Pass text from users and models through `safe` first."""
    from rich.console import Console

    file = sys.stderr if stderr else _stdout()
    return Console(file=file, markup=False, emoji=False, highlight=False)


def hint(*words: str, from_here: bool = False) -> str:
    """Return a command to paste into this system's shell, even if this `sennit` is not on the PATH.

    With `from_here` it may be shorter, and then works only in the current folder.
    """
    folder = os.path.dirname(sys.executable)
    found = shutil.which("sennit")
    program = "sennit" if found and os.path.dirname(found) == folder else shutil.which("sennit", path=folder)
    parts = [program, *words] if program else [sys.executable, "-m", "sennit", *words]
    if from_here and Path.cwd() in Path(parts[0]).parent.parents:
        parts[0] = os.path.relpath(parts[0])
    return subprocess.list2cmdline(parts) if os.name == "nt" else shlex.join(parts)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Counter[str], noun: str) -> str:
    """Return a sentence of counts, such as `3 rows: 2 done, 1 failed.`"""
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    return f"{counted(counts.total(), noun)}{parts and ': '}{parts}."


def dollars(amount: float) -> str:
    return f"${amount:.{2 if amount >= 1 or not amount else 4 if amount >= 0.001 else 6}f}"


def cost_text(spent: "Usage | Stats") -> str:
    """Give a cost with what it leaves out: calls that have no price, and requests whose bill has not come."""
    if not spent.cost and (spent.unpriced_calls or spent.reserved_tokens):
        return "no price" if spent.unpriced_calls else "cost not known"
    unpriced = f" and {counted(spent.unpriced_calls, 'unpriced call')}" if spent.unpriced_calls else ""
    return f"{'at least ' if spent.reserved_tokens else ''}{dollars(spent.cost)}{unpriced}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def _stdout() -> TextIO:
    return _reserved[0] if _reserved else sys.stdout


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(f"{text}\n")
        stream.flush()
    except BrokenPipeError:
        # What is still buffered must have somewhere to go, or Python complains when it exits.
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise typer.Exit(ExitCode.PIPE_CLOSED) from None
