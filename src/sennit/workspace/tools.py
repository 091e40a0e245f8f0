"""Makes the tools with which a model works in a workspace. Their docstrings are what the model is told."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from sennit import Function
from sennit.errors import WorkspaceError
from sennit.extend.trees import Entry
from sennit.models import File
from sennit.workspace.calls import Access, recorded
from sennit.workspace.sandbox import Completed
from sennit.workspace.view import View, as_bytes, media_type_of, printable

MAX_ITEMS = 200
MAX_MATCH_CHARS = 300
MAX_PAGE_CHARS = 16_000
"""A page of a file stays under the default `max_result_chars`, so that nothing is cut out of its middle."""
_SHOWN_AS_FILES = {"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}


def tools_for(access: Access) -> list[Function[..., Any]]:
    """Return the tools that work on the files which `access` opens."""

    async def list_files(path: str = ".") -> str:
        """List a folder of the workspace, with the size of each file in bytes."""
        return await access.work(
            str, lambda view: _listed(_described(view.list(path).items()), "It is empty."), path
        )

    async def glob_files(pattern: str) -> str:
        """Find the files whose paths match a pattern, such as `**/*.py` or `tests/test_*.{py,js}`."""
        return await access.work(
            str, lambda view: _listed(_described(view.glob(pattern)), "No file matches."), pattern
        )

    async def grep_files(pattern: str, path: str = ".", glob: str = "*") -> str:
        """Find the lines that match a regular expression, as `path:line:text`.

        Args:
            pattern: In the syntax of ripgrep. Begin it with `(?i)` to ignore case.
            path: The folder or file to search.
            glob: Search only the files with such names, as in `*.py`.
        """

        def work(view: View) -> str:
            found = view.grep(pattern, path, glob)
            lines = (f"{printable(name)}:{number}:{line[:MAX_MATCH_CHARS]}" for name, number, line in found)
            return _listed(lines, "No line matches.")

        return await access.work(str, work, pattern, path, glob)

    async def read_file(path: str, line: int = 1, lines: int = 400, column: int = 1) -> str | File:
        """Read part of a text file, with a number and a tab before each line, or see an image or a PDF.

        Args:
            path: From the top of the workspace.
            line: The first line to read, from 1.
            lines: The most lines to read.
            column: Where to begin in the first line, if that is very long.
        """

        def work(view: View) -> str | File:
            if media_type_of(path) in _SHOWN_AS_FILES:
                return view.file(path)
            return _page(path, view.read(path), line, lines, column)

        return await access.work(str | File, work, path, line, lines, column)

    async def write_file(path: str, content: str) -> str:
        """Make a file or replace all of its text. Folders above it are made too."""

        def work(view: View) -> str:
            view.write(path, data := as_bytes(content))
            return f"Wrote {len(data):,} bytes."

        return await access.work(str, work, path, content)

    async def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace text in a file.

        Args:
            path: From the top of the workspace.
            old: The exact text, without line numbers. It must be there only once, unless `replace_all`.
            new: The text to put in its place.
            replace_all: Replace it wherever it is.
        """

        def work(view: View) -> str:
            count = view.edit(path, old, new, replace_all=replace_all)
            return "Replaced it." if count == 1 else f"Replaced it in {count:,} places."

        return await access.work(str, work, path, old, new, replace_all)

    async def delete_file(path: str) -> str:
        """Delete a file, or a folder with all that is in it."""

        def work(view: View) -> str:
            view.delete(path)
            return "Deleted it."

        return await access.work(str, work, path)

    async def shell(command: str) -> str:
        return await access.run(str, _shown, command)

    network = "It can reach the network." if access.sandbox.has_network else "There is no network."
    shell.__doc__ = (
        "Run a command with bash in the workspace, at /work, and get its exit code and output. Only files "
        f"under /work last from one command to the next: not variables, `cd` or processes. {network} "
        f"A command may take {access.timeout:g} seconds."
    )
    on_files = (list_files, glob_files, grep_files, read_file, write_file, edit_file, delete_file)
    return [*(recorded(tool) for tool in on_files), access.as_shell(shell)]


def _described(entries: Iterable[tuple[str, Entry]]) -> Iterable[str]:
    for name, entry in entries:
        about = {"file": f" ({entry.size})", "folder": "/", "link": " (link)"}
        yield printable(name) + about[entry.kind]


def _listed(lines: Iterable[str], if_none: str) -> str:
    shown = list(islice(lines, MAX_ITEMS + 1))
    if len(shown) > MAX_ITEMS:
        shown[-1] = f"[Only the first {MAX_ITEMS} are shown. Narrow the search to see the others.]"
    return "\n".join(shown) or if_none


def _page(path: str, data: bytes, first: int, most: int, column: int) -> str:
    """Number some lines of a file, and say how to go on if more follows."""
    if b"\0" in data[:8000]:
        raise WorkspaceError(f"{path!r} is not UTF-8 text. Look at it or convert it with the shell.")
    if not data:
        return "The file is empty."
    lines = data.decode(errors="replace").removesuffix("\n").split("\n")
    if not 1 <= first <= len(lines) or most < 1 or column < 1:
        raise WorkspaceError(
            f"{path!r} has {len(lines):,} lines. Give a `line` among them, and numbers from 1 up."
        )
    page, room = list[str](), MAX_PAGE_CHARS
    for number, line in enumerate(lines[first - 1 : first - 1 + most], first):
        text = line[column - 1 if number == first else 0 :].removesuffix("\r")
        if len(text) > room and not page:
            rest = f"[The line goes on. Read on with line={number}, column={column + room}.]"
            return f"{number}\t{text[:room]}\n{rest}"
        if len(text) > room:
            break
        page.append(f"{number}\t{text}")
        room -= len(page[-1]) + 1
    if (following := first + len(page)) <= len(lines):
        page.append(f"[The file has {len(lines):,} lines. Read on with line={following}.]")
    return "\n".join(page)


def _shown(completed: Completed) -> str:
    return f"Exit code {completed.exit_code}\n{completed.output}".removesuffix("\n")
