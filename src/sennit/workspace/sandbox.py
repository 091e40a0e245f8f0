"""Says what a workspace needs of a sandbox, so that others than bubblewrap can plug in."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from sennit.errors import WorkspaceError

_SHOWN_CHARACTERS = 4000


@dataclass(frozen=True)
class Completed:
    """This is the result of a command. `output` has standard output and standard error, as they came."""

    exit_code: int
    output: str


@runtime_checkable
class Sandbox(Protocol):
    """A sandbox runs shell commands in a folder, and keeps them from all else. Its methods block."""

    @property
    def has_network(self) -> bool:
        """This is true if a command can change anything outside its folder, and so is unsafe to repeat."""

    def check(self) -> None:
        """Raise an error that names the fix if commands cannot run here. It is called before each one."""

    def run(self, command: str, folder: Path, *, timeout: float, stop: threading.Event) -> Completed:
        """Run a command in `folder`, and return only once every process that it started is dead.

        If `stop` is set, end the command and return its output so far. If it takes more than `timeout`
        seconds or reaches another limit, raise `WorkspaceError`. Several threads may call this at once.
        """


def command_refused(reason: str, output: str) -> WorkspaceError:
    """Return the error for a command whose changes are not kept, with the start and end of its output."""
    if len(output) > _SHOWN_CHARACTERS:
        half = _SHOWN_CHARACTERS // 2
        output = f"{output[:half]}\n[...]\n{output[-half:]}"
    shown = f" Its output so far:\n{output}" if output else ""
    return WorkspaceError(f"{reason} None of the command's changes to files were kept.{shown}")
