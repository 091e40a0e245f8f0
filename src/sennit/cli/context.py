"""Opens a store for one command, reads it as the user may see it, and stops on a signal."""

import asyncio
import getpass
import inspect
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, NoReturn

import typer

from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.output import ExitCode
from sennit.cli.user_code import UserCode, load
from sennit.core.caller import DEFAULT_TENANT, Caller
from sennit.errors import NotFound, StoreError, UsageError
from sennit.journal.run_ids import public_id
from sennit.journal.series import latest_of
from sennit.journal.store import Filter, RunRow
from sennit.runtime import access
from sennit.runtime.families import awaits_children
from sennit.runtime.notifications import Observer
from sennit.runtime.outbox import Receiver
from sennit.runtime.queries import RunQueries
from sennit.runtime.runtime import Runtime, wait_for_series
from sennit.runtime.temporal import Temporal
from sennit.runtime.views import Run
from sennit.stores import MemoryStore, store_at
from sennit.stores.address import is_postgres, without_secrets

POLL_INTERVAL = 0.5
"""At this interval in seconds, a command checks that an awaited run can still get its turn."""


class Inspector(Caller):
    """An inspector is the caller as whom the user reads runs.

    It has an operator's access without the operator's role, which would also open `Private("operator")`
    fields.
    """

    @property
    def is_operator(self) -> bool:
        return True


class Context:
    """A context is what one command works with: a store, a Runtime on it, and any code that was named.

    The user is an operator of every tenant, and sees a private field only if its label is among `roles`.
    """

    def __init__(
        self,
        store: str | None,
        as_json: bool,
        code: UserCode | None = None,
        *,
        roles: list[str] | None = None,
        creates: bool = False,
        serves: bool = False,
        advances: bool = True,
        drain: float = 5,
        alerts: Sequence[Receiver] = (),
        observers: Sequence[Observer] = (),
        max_running: int | None = None,
        max_running_per_tenant: int | None = None,
        temporal: Temporal | None = None,
        tenant: str | None = None,
    ) -> None:
        """Build the Runtime, with the settings of the user's own Runtime if the code names one.

        With `creates`, a missing store is made. With `serves`, the command stays up: it sends traces, and
        also advances runs that it was not asked about. Without `advances`, it advances no run, and fires no
        timer, schedule or alert. `tenant` is where it looks for a run's id.
        """
        self.code, self.roles, self.as_json = code, roles or [], as_json
        self.tenant = tenant
        users_rt = code and code.runtime
        location = store if store is not None else users_rt.location if users_rt else default_store()
        self.location, self.store = location, store_at(location, creates=creates)
        self.path = without_secrets(os.fspath(location)) if isinstance(location, str | os.PathLike) else None
        self.is_persistent = not isinstance(self.store, MemoryStore)
        self._serves = serves
        observers = [*observers, *(_tracing() if serves else ())]
        settings: dict[str, Any] = {}
        if users_rt:
            settings = {"deps": users_rt.deps, "lease": users_rt.lease, "clock": users_rt.clock}
            alerts, observers = [*users_rt.alerts, *alerts], [*users_rt.observers, *observers]
            max_running = max_running or users_rt.max_running
            max_running_per_tenant = max_running_per_tenant or users_rt.max_running_per_tenant
            temporal = temporal or (users_rt.temporal if store is None or is_postgres(store) else None)
        settings |= {"alerts": alerts, "observers": observers, "max_running": max_running}
        settings["max_running_per_tenant"] = max_running_per_tenant
        runnables = code.runnables.values() if code else ()
        # A command that leaves within moments must not take strangers' runs, and then cut them off.
        worker: Any = code is not None and advances and (serves or "awaited")
        self.rt = Runtime(self.store, runnables, worker=worker, drain=drain, temporal=temporal, **settings)

    def exit_after(self, work: Callable[[], Awaitable[ExitCode | None]]) -> NoReturn:
        """Do the command's work with the store open, and exit with the code that it returns."""

        async def main() -> ExitCode:
            async with self.rt:
                task = asyncio.ensure_future(work())
                with _cancelled_by_signals(task):
                    await asyncio.wait([task])
                if not task.cancelled():
                    return task.result() or ExitCode.OK
                output.note("Stopping. Runs in progress get a moment to finish, and the rest stay queued.")
                return ExitCode.OK if self._serves else ExitCode.INTERRUPTED

        log = logging.getLogger("sennit")
        log.addFilter(self._should_log)
        try:
            raise typer.Exit(asyncio.run(main()))
        finally:
            log.removeFilter(self._should_log)

    def queries(self, tenant: str | None = None) -> RunQueries:
        """Return the user's reads of the store, within one tenant if the command names one."""
        return RunQueries(self.store, None, self.tenant if tenant is None else tenant, roles=self.roles)

    async def find(self, run_id: str, tenant: str | None = None) -> RunRow:
        return self._found(await self.queries(tenant).own(run_id), run_id)

    async def find_latest(self, run_id: str) -> RunRow:
        """Find the run that a change goes to, which is the latest of its series."""
        return self._found(await self.queries().own_latest(run_id), run_id)

    def _found(self, row: RunRow | None, run_id: str) -> RunRow:
        if row is None:
            raise NotFound(f"There is no run {run_id!r:.100}. List the runs with: {self.command('runs')}")
        return row

    async def reread(self, row: RunRow) -> RunRow:
        return await access.row_at(self.store, row.id)

    async def latest(self, row: RunRow) -> RunRow:
        """Read a run again, or the latest of its successors."""
        return await latest_of(self.store, await self.reread(row))

    async def view(self, row: RunRow) -> Run[Any]:
        """Return the run as the user may see it, with its input and output as plain data."""
        return await self.queries().view(row)

    async def settled(self, row: RunRow) -> Run[Any]:
        """Wait until the run or its last successor ends, waits, or needs a run that this code lacks."""
        waiting = asyncio.ensure_future(wait_for_series(self.rt, row))
        try:
            while not (await asyncio.wait([waiting], timeout=POLL_INTERVAL))[0]:
                if head := await self._stuck_behind(await self.latest(row)):
                    ours, ahead = public_id(row.id), public_id(head.id)
                    output.note(f"Run {ours} is in line behind {ahead}, which needs {head.name!r}.")
                    break
            else:
                waiting.result()
        finally:
            waiting.cancel()
        return await self.view(await self.latest(row))

    async def carry_on(self, row: RunRow) -> Run[Any]:
        """Advance the run if the command has its code, and return where it then stands.

        If its end lets a parent go on, do the same for the parent.
        """
        if not self.code:
            return await self.view(await self.latest(row))
        try:
            parent = await self._waiting_parent(row)
            run = await self.settled(row)
        except asyncio.CancelledError:
            command = self.command("resume", public_id(row.id), with_code=True, tenant=row.tenant)
            output.note(f"To carry the run on later: {command}")
            raise
        if run.id != public_id(row.id):
            output.note(f"Run {public_id(row.id)} has continued as new.")
        if parent is None or run.status not in ("done", "failed", "cancelled"):
            return run
        output.note(f"Run {run.id} is {run.status}, and its parent goes on.")
        return await self.carry_on(parent)

    async def _waiting_parent(self, row: RunRow) -> RunRow | None:
        """Return a run's parent if it waits for its children, and this code can advance it."""
        parent = await self.queries(row.tenant).own(row.parent) if row.parent else None
        if parent is None or parent.name not in self.rt.runnables:
            return None
        return parent if awaits_children(parent) or parent.status in ("queued", "running") else None

    def check_code(self, row: RunRow) -> RunRow:
        """Return the row, or refuse code that lacks the run's runnable before anything has changed."""
        if self.code and row.name not in self.code.runnables:
            raise UsageError(
                f"Run {public_id(row.id)} is a run of {row.name!r}, which {self.code.source} does not hold. "
                "Name its code, or leave the code out for a worker to carry it on."
            )
        return row

    async def inspector(self, run_id: str) -> Caller:
        """Return the caller as whom the user reads this run."""
        return Inspector("operator", (await self.find(run_id)).tenant, self.roles)

    def print_result(self, data: Any, text: str) -> None:
        """Print `data` if the user asked for JSON, and otherwise `text`."""
        if self.as_json:
            output.json_line(data)
        else:
            output.line(text)

    def print_rows(self, rows: Sequence[tuple[Any, dict[str, str]]], if_empty: str) -> None:
        """Print a list as JSON or as a table. Each row is its data, and its cells by heading."""
        if not rows:
            output.note(if_empty)
        elif self.as_json:
            for data, _ in rows:
                output.json_line(data)
        else:
            output.table(list(rows[0][1]), [list(cells.values()) for _, cells in rows])

    def command(self, *words: str, with_code: bool = False, tenant: str | None = None) -> str:
        """Return a command on the same store, ready to paste. `tenant` is that of the run which it names."""
        if tenant is not None and (tenant != DEFAULT_TENANT or self.tenant is not None):
            words += ("--tenant", tenant)
        code = ["--code", self.code.source] if with_code and self.code else []
        return output.hint(*words, *code, *(["--store", self.path] if self.path else []))

    async def _stuck_behind(self, row: RunRow) -> RunRow | None:
        """Return the overdue run ahead on this run's thread, or its child, if this code lacks it."""
        if awaits_children(row):
            where = Filter(row.tenant, parent=public_id(row.id), limit=100)
        elif row.status == "queued" and row.due is None:
            where = Filter(row.tenant, row.thread)
        else:
            return None
        for status in ("running", "queued"):
            for other in await self.store.runs(replace(where, status=status)):
                if (
                    other.name not in self.rt.runnables
                    and other.due
                    and other.due < time.time() - POLL_INTERVAL
                ):
                    return other
        return None

    def _should_log(self, record: logging.LogRecord) -> bool:
        """Filter the store's errors out of the log, since a command that waits prints them itself."""
        return self._serves or not any(isinstance(argument, StoreError) for argument in record.args or ())


def with_context(**options: Any) -> Callable[[Callable[..., Awaitable[ExitCode | None]]], opt.Command]:
    """Make a command of an async function whose first parameter is a `Context` with the store open.

    The command gains `--store` and `--json`, and the `options` given for the context's `code`, `roles` or
    `tenant`. It advances no run. A command that does, or that has work to do before the store opens, builds
    its own `Context`.
    """
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in (options | {"store": opt.Store}).items()
    ]
    added.append(
        inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=opt.Json)
    )

    def decorate(work: Callable[..., Awaitable[ExitCode | None]]) -> opt.Command:
        @wraps(work)
        def command(store: str | None, json: bool, code: str | None = None, **given: Any) -> None:
            scope = {name: given.pop(name) for name in options.keys() - {"code"}}
            ctx = Context(store, json, load(code) if code else None, advances=False, **scope)
            ctx.exit_after(lambda: work(ctx, **given))

        return opt.with_parameters(command, [*inspect.signature(work).parameters.values()][1:] + added)

    return decorate


def default_store() -> str:
    return os.environ.get("SENNIT_STORE") or "sennit.db"


def author(name: str | None) -> str:
    """Return the name to record for a change: the one given with `--by`, or else the user's login."""
    try:
        return name or getpass.getuser()
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return "operator"


def operator(name: str | None, tenant: str) -> Caller:
    return Caller(author(name), tenant, ["operator"])


def _tracing() -> list[Observer]:
    """Return the tracer that the environment asks for, importing its extra only if it asks for one."""
    if not any(name.startswith(("OTEL_EXPORTER_OTLP", "OTEL_TRACES_EXPORTER")) for name in os.environ):
        return []
    from sennit.telemetry import Tracing

    return [found] if (found := Tracing.from_environment()) else []


@contextmanager
def _cancelled_by_signals(task: "asyncio.Future[Any]") -> Iterator[None]:
    """Cancel the task on SIGINT or SIGTERM.

    Afterwards the signals mean what they did before, so a second one cuts the drain short.
    """

    def stop(*_: object) -> None:
        task.get_loop().call_soon_threadsafe(task.cancel)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
