"""Runs one shell command on a version of a workspace, and gives the version that it leaves."""

import os
import threading

from sennit.errors import UsageError, WorkspaceError
from sennit.extend.trees import Trees
from sennit.workspace.checkout import Checkout
from sennit.workspace.disk_watch import DiskWatch
from sennit.workspace.pool import POOL_VARIABLE, borrowed_checkout, pool_path
from sennit.workspace.sandbox import Completed, Sandbox, command_refused
from sennit.workspace.sizes import MaxSize, TooLarge


def run_command(
    trees: Trees,
    version: str,
    command: str,
    sandbox: Sandbox,
    *,
    tenant: str,
    max_size: MaxSize,
    timeout: float,
    stop: threading.Event,
) -> tuple[Completed, str]:
    """Run a command on a version that has no labels. Return its result and the new version, which is saved.

    A command that reaches a limit or is ended by `stop` raises `WorkspaceError`, once the sandbox is dead.
    """
    _check_command(command)
    sandbox.check()
    if os.name != "posix":
        raise UsageError(
            "A workspace's shell needs Linux or macOS, under any sandbox. On Windows, use WSL 2."
        )
    try:
        with borrowed_checkout(tenant) as checkout:
            checkout.restore(trees, version)
            if stop.is_set():
                raise command_refused("The command was cancelled.", "")
            with DiskWatch(checkout.path, max_size, stop) as watch:
                completed = sandbox.run(command, checkout.path, timeout=timeout, stop=watch.stop)
            version = _version_left(trees, checkout, watch, max_size, completed.output)
    except OSError as error:
        raise WorkspaceError(
            f"The command could not be run in {str(pool_path())!r}: {error}. The workspace is as it was. "
            f"If that disk is full or read-only, set {POOL_VARIABLE} to a folder on another."
        ) from error
    trees.save()
    return completed, version


def _version_left(trees: Trees, checkout: Checkout, watch: DiskWatch, max_size: MaxSize, output: str) -> str:
    try:
        if watch.stop.is_set():
            raise watch.error or command_refused("The command was cancelled.", output)
        return checkout.scan(trees, max_size)
    except TooLarge as excess:
        reason = f"The workspace would hold {excess}. Write less, or use /tmp for files that need not last."
        raise command_refused(reason, output) from None


def _check_command(command: str) -> None:
    if not isinstance(command, str) or "\0" in command:
        raise WorkspaceError(f"The command {command!r:.200} is not valid. Give text with no NUL character.")
    try:
        command.encode(errors="surrogateescape")
    except UnicodeError:
        raise WorkspaceError(f"The command {command!a:.200} holds half a character. Remove it.") from None
