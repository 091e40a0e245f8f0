"""Defines the default sandbox, which uses Linux namespaces through the program bubblewrap."""

import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from sennit.errors import UsageError, WorkspaceError
from sennit.extend.trees import MOUNT
from sennit.workspace.bubblewrap_process import BubblewrapProcess, NotStarted, started
from sennit.workspace.mounts import Mounts
from sennit.workspace.python_environment import find_environment
from sennit.workspace.sandbox import Completed, command_refused
from sennit.workspace.sizes import amount
from sennit.workspace.usage import MEMORY_FOLDERS, limit_reached

MAX_OUTPUT_BYTES = 100_000_000
_POLL_SECONDS = 0.02

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent"),
    *("--new-session", "--clearenv", "--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
)
_VARIABLES = {
    "HOME": "/tmp",
    "USER": "agent",
    "LANG": "C.UTF-8",
    # Python trusts bytecode by the time of its source, and a workspace does not keep times.
    "PYTHONDONTWRITEBYTECODE": "1",
    # Without this, a script that is stopped at a limit shows nothing of what it had printed.
    "PYTHONUNBUFFERED": "1",
    # Numerical libraries start a thread for each core, which on a large machine would pass the limit.
    "OMP_NUM_THREADS": "4",
}
_WITHOUT_SHELL = "The file tools work without it, and another sandbox can be plugged in: see docs/sandbox.md."


class Bubblewrap:
    """This sandbox shows a command the workspace and the system's programs, and no other files or secrets."""

    def __init__(
        self,
        *,
        network: bool = False,
        read_only: Iterable[str | Path] = (),
        python: bool | str | Path | None = None,
        env: Mapping[str, str] | None = None,
        memory: int = 2_000_000_000,
        processes: int = 256,
    ) -> None:
        """`read_only` names more paths to show. `python` is an environment's folder, or True for this one.

        `memory` is in bytes, and `processes` counts threads too. Both are for all of one command together.
        """
        _check_options(network, read_only, env or {}, memory=memory, processes=processes)
        self.has_network, self.memory, self.processes = network, memory, processes
        self._read_only = [_absolute(path) for path in read_only]
        self._python = _absolute(python) if python and python is not True else bool(python)
        self._env = dict(env or {})
        self._placed: dict[str, Path] = {}
        self._program: str | None = None

    def with_folders(self, folders: Mapping[str, Path]) -> Self:
        """Return a copy that also shows these folders read-only, each at the path that is its key."""
        other = copy(self)
        other._placed = self._placed | {at: folder.resolve() for at, folder in folders.items()}
        return other

    def check(self) -> None:
        """Raise an error that names the fix if commands cannot run here. A success is remembered."""
        self._checked_program()

    def check_hides(self, paths: Collection[Path]) -> None:
        """Refuse to go on if a command could read one of these paths, such as the store's file."""
        for path in paths:
            placed = (folder for folder in self._placed.values() if path.resolve().is_relative_to(folder))
            if shown := self._mounts.showing(path) or next(placed, None):
                raise UsageError(
                    f"The sandbox would show {str(shown)!r} to commands, and that holds {str(path)!r}, which "
                    "they must not read. Move it elsewhere, or give read_only= a folder without it."
                )

    def run(self, command: str, folder: Path, *, timeout: float, stop: threading.Event) -> Completed:
        """Run a command with bash, with `folder` as /work. Return once all of its processes are dead."""
        program = self._checked_program()
        self.check_hides([folder])  # The folders of other tenants are beside it.
        try:
            return self._run(program, command, folder, timeout, stop)
        except NotStarted as error:
            raise WorkspaceError(f"The sandbox did not start, so the command was not run: {error}") from None

    def _run(
        self, program: str, command: str, folder: Path, timeout: float, stop: threading.Event
    ) -> Completed:
        options, files = self._options(folder), self._mounts.files
        with started(program, options, files, command, self._kernel_limit()) as running:
            deadline, reason = time.monotonic() + timeout, None
            while (code := running.wait(_POLL_SECONDS)) is None and not stop.is_set():
                if time.monotonic() > deadline:
                    reason = f"The command took more than {timeout:g} seconds. Do less in one command."
                if reason := reason or self._limit_reached(running):
                    break
        if code is not None and code < 0:
            reason = "The sandbox was killed from outside, as when its machine is out of memory. Try again."
        if reason:
            raise command_refused(reason, running.output.text())
        return Completed(137 if code is None else code, running.output.text())

    def _limit_reached(self, running: BubblewrapProcess) -> str | None:
        if running.output.size > MAX_OUTPUT_BYTES:
            return (
                f"The command printed more than {amount(MAX_OUTPUT_BYTES)}. Print less, as with head or grep."
            )
        return limit_reached(running.root, memory=self.memory, processes=self.processes)

    def _kernel_limit(self) -> int | None:
        """Return a cap on processes that holds between two measurements. The kernel ignores it for root."""
        release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        # An older kernel would count the user's processes outside the sandbox too.
        return 2 * self.processes + 2 if release >= (5, 14) else None

    def _options(self, folder: Path) -> list[str]:
        options = [*_ISOLATION, *(["--share-net"] if self.has_network else [])]
        options += ["--proc", "/proc", "--dev", "/dev", "--bind", str(folder), MOUNT, "--chdir", MOUNT]
        for path in MEMORY_FOLDERS:
            options += ["--size", str(self.memory), "--tmpfs", path]
        options += self._mounts.options
        for at, placed in self._placed.items():
            options += ["--ro-bind", str(placed), at]
        for name, value in {**_VARIABLES, **self._mounts.variables, **self._env}.items():
            options += ["--setenv", name, value]
        return [*options, "--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]

    @cached_property
    def _mounts(self) -> Mounts:
        python = find_environment(None if self._python is True else self._python) if self._python else None
        return Mounts(self._read_only, python, self.has_network)

    def _checked_program(self) -> str:
        if self._program is None:
            program = _find_program()
            with TemporaryDirectory() as folder:
                try:
                    probe = self._run(program, "true", Path(folder), 60, threading.Event())
                    if probe.exit_code:
                        raise NotStarted(probe.output)
                except NotStarted as error:
                    raise UsageError(_why_not(str(error))) from None
            self._program = program
        return self._program


def _find_program() -> str:
    if sys.platform != "linux":
        raise UsageError(
            f"The shell needs bubblewrap, which runs only on Linux. Use a Linux virtual machine, or WSL 2. "
            f"{_WITHOUT_SHELL}"
        )
    if (program := shutil.which("bwrap")) is None:
        raise UsageError(
            "The shell needs bubblewrap 0.8 or later, and 'bwrap' is not on PATH. Install it, as with: "
            f"apt-get install bubblewrap. {_WITHOUT_SHELL}"
        )
    return os.path.abspath(program)


def _why_not(printed: str) -> str:
    if "Unknown option" in printed:
        fix = "Install bubblewrap 0.8 or later."
    elif "execvp" in printed:
        fix = "Install bash as /bin/bash."
    else:
        fix = (
            "It needs user namespaces. In Docker, add --security-opt seccomp=unconfined --security-opt "
            "apparmor=unconfined --security-opt systempaths=unconfined. On Ubuntu 24.04 or later, give "
            "bwrap an AppArmor profile that allows 'userns'."
        )
    return f"Bubblewrap cannot make a sandbox here. It said: {printed!r:.500}. {fix} {_WITHOUT_SHELL}"


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _check_options(network: object, read_only: object, env: Mapping[str, str], **limits: int) -> None:
    if not isinstance(network, bool):
        raise UsageError(f"Bubblewrap's network= is {network!r}. Give True or False.")
    if isinstance(read_only, str | Path):
        raise UsageError(f"Bubblewrap's read_only= is one path. Give a list: [{str(read_only)!r}].")
    for name, value in env.items():
        # A NUL would end one of bubblewrap's options and begin another.
        if (
            not (isinstance(name, str) and isinstance(value, str) and name)
            or "=" in name
            or "\0" in name + value
        ):
            raise UsageError(
                f"Bubblewrap's env= has a bad entry for {name!r}. Give text, with no NUL character."
            )
    for name, limit in limits.items():
        if type(limit) is not int or limit < 1:
            raise UsageError(f"Bubblewrap's {name}= is {limit!r}. Give a whole number of 1 or more.")
