"""Defines `Workspace`: its options, and the calls that a flow makes on it."""

import builtins
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sennit import ApprovalRequest, Duration, Escalation, Function
from sennit.errors import UsageError
from sennit.extend.checks import Option
from sennit.extend.labels import label_set
from sennit.extend.trees import EMPTY, FilesAtHand, FileSource
from sennit.models import File
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.calls import Access, recorded
from sennit.workspace.sandbox import Completed, Sandbox
from sennit.workspace.sizes import MaxSize
from sennit.workspace.source import read_folder
from sennit.workspace.tools import tools_for
from sennit.workspace.view import View, as_bytes, printable


class Workspace:
    """A workspace is a run's files, with a shell to work on them. A thread keeps it from run to run.

    Its contents are in the store, and are what the journal says after any crash, fork or replay. This object
    holds only the options, so one serves all runs and tenants.

    Args:
        folder: The first version is read from here. It is never written. With none, it starts empty.
        network: Whether commands can reach the network. Each is then an effect.
        read_only: Further folders of this machine that commands may read, under their own paths.
        python: A Python environment for commands: its folder, or True for that of this process.
        sandbox: What runs the commands, if the three options above are not enough.
        approve: Who must approve a command, as for an effect. A function gets the `command`.
        timeout: The longest that a command may take.
        max_bytes: The most that all the files may hold together.
        max_files: The most files, folders and links.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        network: bool = False,
        read_only: Iterable[str | Path] = (),
        python: bool | str | Path | None = None,
        sandbox: Sandbox | None = None,
        approve: bool | str | Escalation | ApprovalRequest | Callable[..., Any] = False,
        timeout: Duration = 120,
        max_bytes: int = 1_000_000_000,
        max_files: int = 100_000,
    ) -> None:
        if not (folder is None or (isinstance(folder, str | os.PathLike) and os.fspath(folder))):
            raise UsageError(
                f"The folder of a Workspace is {folder!r:.80}. Give a path, or none to start empty."
            )
        if sandbox is not None and (not isinstance(sandbox, Sandbox) or network or read_only or python):
            raise UsageError(
                f"`sandbox` is {sandbox!r:.80}. Give a Sandbox, and give `network`, `read_only` and `python` "
                "to that and not to the Workspace."
            )
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self._max_size = MaxSize(
            Option(max_bytes, "`max_bytes` of a Workspace").whole_number(),
            Option(max_files, "`max_files` of a Workspace").whole_number(),
        )
        self._access = Access(
            FileSource(
                f"Workspace({str(self.folder)!r})" if self.folder else "Workspace()", self._read_first
            ),
            sandbox or Bubblewrap(network=network, read_only=read_only, python=python),
            self._max_size,
            Option(timeout, "`timeout` of a Workspace").seconds(),
            approve,
        )
        self._calls = _flow_calls(self._access)

    def __repr__(self) -> str:
        return self._access.source.name

    async def open(self) -> None:
        """Record the first version now. Otherwise the first call does."""
        await self._calls["open_workspace"]()

    async def read(self, path: str) -> str:
        """Return the exact text of a file, which must be UTF-8."""
        text: str = await self._calls["read"](path)
        return text

    async def file(self, path: str) -> File:
        """Return any file as a File, to hand back as a result or to show to a model."""
        file: File = await self._calls["file"](path)
        return file

    async def write(self, path: str, content: str | bytes | File) -> None:
        """Make or replace a file, with any folders above it."""
        if isinstance(content, bytes):
            content = File("application/octet-stream", content)
        if not isinstance(content, str | File):
            raise UsageError(f"The content for {path!r} is {content!r:.80}. Give text, bytes or a File.")
        await self._calls["write"](path, content)

    async def edit(self, path: str, old: str, new: str, *, replace_all: bool = False) -> int:
        """Replace text that is in a file exactly once, or wherever it is. Return how often it was there."""
        count: int = await self._calls["edit"](path, old, new, replace_all)
        return count

    async def delete(self, path: str) -> None:
        """Remove a file, a link, or a folder with all that is in it."""
        await self._calls["delete"](path)

    async def list(self, path: str = ".") -> builtins.list[str]:
        """Return the names in a folder, in order. A folder's name ends with a slash."""
        names: builtins.list[str] = await self._calls["list"](path)
        return names

    async def glob(self, pattern: str) -> builtins.list[str]:
        """Return the paths of the files that match a pattern such as `src/**/*.py`."""
        paths: builtins.list[str] = await self._calls["glob"](pattern)
        return paths

    async def grep(self, pattern: str, path: str = ".", *, glob: str = "*") -> builtins.list[str]:
        """Return each line that matches a regular expression, as `path:number:text`."""
        lines: builtins.list[str] = await self._calls["grep"](pattern, path, glob)
        return lines

    async def diff(self) -> str:
        """Return what has changed since the run first used the files, as a patch that `git apply` takes."""
        patch: str = await self._calls["diff"]()
        return patch

    async def shell(self, command: str) -> Completed:
        """Run a command with bash in the sandbox. Its changes are kept whatever its exit code."""
        completed: Completed = await self._calls["shell"](command)
        return completed

    def tools(
        self, clearance: Collection[str] = (), read_only: Mapping[str, Path] | None = None
    ) -> builtins.list[Function[..., Any]]:
        """Return the tools for a model, which see only the files that `clearance` opens.

        `read_only` has more folders for their commands, by the path at which each is seen.
        """
        access = self.access(clearance)
        if not read_only:
            return tools_for(access)
        if not isinstance(access.sandbox, Bubblewrap):
            raise UsageError(f"Only Bubblewrap can show {min(read_only)!r}. Have your own sandbox show it.")
        return tools_for(replace(access, sandbox=access.sandbox.with_folders(read_only)))

    def access(self, clearance: Collection[str] = ()) -> Access:
        """Return the means for a tool of your own to work on the files that `clearance` opens."""
        return replace(self._access, clearance=label_set(clearance))

    def _read_first(self, files: FilesAtHand) -> str:
        return (
            read_folder(files.trees, self.folder, self._max_size, files.store_paths) if self.folder else EMPTY
        )


def _flow_calls(access: Access) -> dict[str, Function[..., Any]]:
    """Return the recorded calls behind the methods, by the names that their records have."""

    async def open_workspace() -> None:
        await access.work(type(None), lambda view: None)

    async def read(path: str) -> str:
        return await access.work(str, lambda view: view.read_text(path), path)

    async def file(path: str) -> File:
        return await access.work(File, lambda view: view.file(path), path)

    async def write(path: str, content: str | File) -> None:
        def work(view: View) -> None:
            view.write(path, as_bytes(content) if isinstance(content, str) else content.data)

        await access.work(type(None), work, path, content)

    async def edit(path: str, old: str, new: str, replace_all: bool) -> int:
        return await access.work(
            int, lambda view: view.edit(path, old, new, replace_all=replace_all), path, old, new, replace_all
        )

    async def delete(path: str) -> None:
        await access.work(type(None), lambda view: view.delete(path), path)

    async def list(path: str) -> builtins.list[str]:
        def work(view: View) -> builtins.list[str]:
            return [
                printable(name) + "/" * (entry.kind == "folder") for name, entry in view.list(path).items()
            ]

        return await access.work(builtins.list[str], work, path)

    async def glob(pattern: str) -> builtins.list[str]:
        return await access.work(
            builtins.list[str], lambda view: [printable(path) for path, _ in view.glob(pattern)], pattern
        )

    async def grep(pattern: str, path: str, glob: str) -> builtins.list[str]:
        def work(view: View) -> builtins.list[str]:
            return [
                f"{printable(name)}:{number}:{line}" for name, number, line in view.grep(pattern, path, glob)
            ]

        return await access.work(builtins.list[str], work, pattern, path, glob)

    async def diff() -> str:
        return await access.work(str, View.diff)

    async def shell(command: str) -> Completed:
        return await access.run(Completed, lambda completed: completed, command)

    functions: Iterable[Any] = (open_workspace, read, file, write, edit, delete, list, glob, grep, diff)
    calls = [*map(recorded, functions), access.as_shell(shell)]
    return {call.name: call for call in calls}
