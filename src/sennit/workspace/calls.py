"""Makes recorded calls of the functions that work on a view of the workspace."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import sennit
from sennit import Effect, Function
from sennit.errors import NotDone, SennitError, WorkspaceError
from sennit.extend import RunContext, codec
from sennit.extend.labels import marks_on
from sennit.extend.trees import FILES, FilesAtHand, FileSource, attach_command
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.sandbox import Completed, Sandbox
from sennit.workspace.sizes import MaxSize
from sennit.workspace.view import View

T = TypeVar("T")


@dataclass(frozen=True)
class Access:
    """Access is the use of one workspace with one clearance. None is a flow's, which opens it all."""

    source: FileSource
    sandbox: Sandbox
    max_size: MaxSize
    timeout: float
    approve: Any
    clearance: frozenset[str] | None = None

    async def work(self, result: Any, work: Callable[[View], T], *input: Any) -> T:
        """Do the current call's work. `result` is its type, or None if a replay must not reuse it."""
        context = RunContext.current()
        labels = context.labels.union(*(its for part in input for _, its in marks_on(part)))
        views: list[View] = []

        def on_files(files: FilesAtHand) -> tuple[T, str]:
            views.append(view := View(files, self.clearance, labels, self.max_size))
            return work(view), view.version

        identity = (*input, sorted(labels), None if self.clearance is None else sorted(self.clearance))
        try:
            return await context.with_files(
                self.source, on_files, input=identity, codec=result and codec(result)
            )
        finally:
            context.mark_private({label for view in views for label in view.seen})

    async def run(self, result: Any, show: Callable[[Completed], T], command: str) -> T:
        """Run a command as the current call, which `as_shell` has made."""
        tenant = sennit.current().tenant
        attach_command(command)

        def work(view: View) -> T:
            self._check_sandbox(view)
            return show(view.shell(command, self.sandbox, tenant, self.timeout))

        return await self.work(None if self.sandbox.has_network else result, work, command)

    def as_shell(self, function: Callable[[str], Awaitable[Any]]) -> Function[..., Any]:
        """Make a recorded call of a function that ends with `run`."""
        if not (self.sandbox.has_network or self.approve):
            return recorded(function)
        effect: Effect[Any, ...] = Effect(function, approve=self.approve)
        effect.changes_only_files = not self.sandbox.has_network
        return effect

    def _check_sandbox(self, view: View) -> None:
        try:
            self.sandbox.check()
        except SennitError as error:  # the other tools still work, so the model may go on
            raise (NotDone if self.sandbox.has_network else WorkspaceError)(str(error)) from None
        if isinstance(self.sandbox, Bubblewrap):
            self.sandbox.check_hides(view.store_paths)


def recorded(function: Callable[..., Any]) -> Function[..., Any]:
    """Make a recorded call of an async function that ends with `Access.work`."""
    return Function(FILES, function)
