"""Defines the Runtime, through which programs use a store. `commands` and `queries` do its work."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, TypeVar, cast, overload

from sennit.core.activity import Attempt
from sennit.core.caller import Caller, check_name
from sennit.core.clock import Clock, Duration, Moment, seconds
from sennit.core.deltas import Delta, ReasoningDelta, ToolCallStarted
from sennit.core.execution import WorkerState
from sennit.core.limits import Limits
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.core.scope import current
from sennit.errors import UsageError, check_choice, whole_number
from sennit.journal.files import File
from sennit.journal.run_ids import public_id
from sennit.journal.series import latest_of
from sennit.journal.store import RunRow, Status, Store
from sennit.journal.tree_diff import HowChanged
from sennit.models.messages import Request
from sennit.runtime.blocking import LoopThread, opened_on_thread
from sennit.runtime.commands import IfBusy, RunCommands
from sennit.runtime.files import download
from sennit.runtime.forks import Effects
from sennit.runtime.notifications import Observer, RunNotifier
from sennit.runtime.outbox import Outbox, Receiver
from sennit.runtime.publishing import publish
from sennit.runtime.queries import RunQueries
from sennit.runtime.services import BackgroundServices
from sennit.runtime.startable import BlockingStart, In, Out, TakesOne
from sennit.runtime.streams import RunFollower
from sennit.runtime.submission import Catalog
from sennit.runtime.temporal import Temporal, temporal_at
from sennit.runtime.threads import Threads, ThreadSummary
from sennit.runtime.transcript.items import TranscriptItem
from sennit.runtime.transcript.pages import read_transcript
from sennit.runtime.views import Event, Run
from sennit.runtime.worker import WorkerOptions
from sennit.runtime.workspaces import WorkspaceReader
from sennit.stores import MemoryStore, store_at

P = ParamSpec("P")
R = TypeVar("R")

PAGE = 100


class Runtime:
    """A Runtime starts, advances, steers and reads the runs of one store. Open it with `async with`.

    A run's id is unique within its tenant. Code that passes no `caller` is trusted, and gives `tenant` if
    several tenants have that id, or to start a run outside the default tenant.

    Args:
        store: A SQLite file's path, "postgresql://…", ":memory:" or a Store.
        runnables: The flows, graphs, agents and teams whose runs it can start and advance.
        deps: The clients and handles that `sennit.deps` finds by their type.
        worker: With False it only submits and reads. With "awaited" it advances only the runs that it is
            waiting for.
        lease: How long a dead worker's runs lie idle before another worker takes them.
        drain: How long closing waits for runs in progress before it releases them to other workers. No
            effect begins in the second half of this time.
        max_running: It takes no run while this many are in progress on the store.
        max_running_per_tenant: It takes no run of a tenant that has this many in progress on the store.
        alerts: Each is called with every Alert, at least once.
        observers: Each is called with a run's row and each batch of records that this Runtime commits.
        clock: The source of time, which a test can replace.
        temporal: A Temporal, or its "HOST:PORT", to schedule the runs of a PostgreSQL store.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store,
        runnables: Iterable[Runnable[Any, Any]] = (),
        deps: Any = None,
        worker: bool | Literal["awaited"] = True,
        lease: Duration = 10,
        *,
        drain: Duration = 5,
        max_running: int | None = None,
        max_running_per_tenant: int | None = None,
        alerts: Iterable[Receiver] = (),
        observers: Iterable[Observer] = (),
        clock: Clock | None = None,
        temporal: Temporal | str | None = None,
    ) -> None:
        self.location = store
        self.deps = deps
        self.lease = seconds(lease, "`lease`")
        if self.lease < 0.05:
            raise UsageError(
                f"`lease` is {lease!r}, which is too short to renew. Give at least 0.05 seconds."
            )
        self._backend = store_at(store)
        self.runnables = Catalog(runnables, is_open=isinstance(self._backend, MemoryStore))
        self._works = worker
        self._drain = seconds(drain, "`drain`")
        self.clock = clock or Clock()
        self.max_running = max_running if max_running is None else whole_number(max_running, "`max_running`")
        if max_running_per_tenant is not None:
            whole_number(max_running_per_tenant, "`max_running_per_tenant`")
        self.max_running_per_tenant = max_running_per_tenant
        self.temporal = temporal_at(temporal, self._backend)
        self._outbox = outbox = Outbox(alerts, self.runnables)
        self.alerts = list(outbox.receivers.values())
        self.observers = list(observers)
        self._state = WorkerState(self.runnables, self.runnables.resolve)
        self._notifier = RunNotifier(self._backend)
        self._services = BackgroundServices(self._backend, self._state, self._notifier, outbox, self.temporal)
        self.is_open = False

    async def __aenter__(self) -> Self:
        if self.is_open:
            raise UsageError("This Runtime is open already. Share it, or make another.")
        await self._backend.open()
        self.is_open = True
        takes_all = self._works != "awaited"
        options = WorkerOptions(
            self.clock,
            self.lease,
            self.deps,
            takes_all,
            self.max_running,
            self._drain,
            self.observers,
            self.max_running_per_tenant,
        )
        try:
            if self._works:
                self._state.receivers = await self._outbox.addressees(self._backend, self.clock)
            await self._services.open(options, works=bool(self._works))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._services.close()
        finally:
            self.is_open = False
            await self._notifier.close()
            await self._backend.close()

    if not TYPE_CHECKING:

        def __enter__(self, *_):
            raise UsageError("A Runtime is async. Write `async with Runtime(...)` or `with rt.blocking()`.")

        __exit__ = __enter__

    @contextmanager
    def blocking(self) -> Iterator["BlockingRuntime"]:
        """Open the Runtime for code that is not async: `with rt.blocking() as rt:` needs no `await`."""
        with opened_on_thread(self) as thread:
            yield BlockingRuntime(self, thread)

    async def check_health(self) -> None:
        """Raise a StoreError if the store cannot be read, or if this Runtime's worker cannot commit."""
        self._services.check_health()
        await self.store.get("health", "")

    @overload
    async def start(
        self,
        runnable: TakesOne[In, Out] | str,
        input: In,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Out]: ...
    @overload
    async def start(
        self,
        runnable: Runnable[Any, Out] | str,
        input: Mapping[str, Any] | None = None,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Out]: ...
    async def start(
        self,
        runnable: Any,
        input: Any = None,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Any]:
        """Queue a run, and return it as soon as it is stored. The same `id` twice in a tenant is one run.

        Runs on one `thread` take turns. `if_busy` says what happens if an earlier one is queued or running:
        this run queues behind it, is rejected, or cancels it. Of due runs, the highest `priority` goes first.
        `context` is JSON data that the run's code reads from `sennit.current()`. No model or user sees it.
        With `at`, a datetime or a timedelta from now, the run waits until then before it is queued.

        `replacing` is the id of a run of the thread, which goes back to just before that run. Those left
        behind are cancelled, and a call that equals one of their effects gets its result.
        """
        target = self.runnables.resolve(runnable)
        row = await self._commands(caller, tenant).start(
            target, input, thread, id, limits, if_busy, priority, context, replacing, at
        )
        return await self._view(row, caller)

    @overload
    async def run(
        self,
        runnable: TakesOne[In, Out] | str,
        input: In,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Out]: ...
    @overload
    async def run(
        self,
        runnable: Runnable[Any, Out] | str,
        input: Mapping[str, Any] | None = None,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Out]: ...
    async def run(
        self,
        runnable: Any,
        input: Any = None,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Any]:
        """Start a run as `start` does, and return it once it is done, failed, cancelled or waiting."""
        target = self.runnables.resolve(runnable)
        row = await self._commands(caller, tenant).start(
            target, input, thread, id, limits, if_busy, priority, context, replacing, at
        )
        if id is not None:  # it may be an older run, which the caller must still have the right to see
            return await self.wait(id, caller=caller, tenant=row.tenant)
        return await self._view(await self._follower().settled(row.id, row), caller)

    async def wait(
        self, run_id: Run[Out] | str, *, caller: Caller | None = None, tenant: str | None = None
    ) -> Run[Out]:
        """Return the run once it is done, failed, cancelled or waiting.

        One that waits for children counts as waiting only once they have nothing to do either.
        Give the Run in place of its id, and type checkers know the type of its output.
        """
        if isinstance(run_id, Run):
            tenant, run_id = tenant or run_id.tenant, run_id.id
        row = await RunQueries(self.store, caller, tenant).find(run_id)
        return await self._view(await self._follower().settled(row.id), caller)

    async def get(self, run_id: str, *, caller: Caller | None = None, tenant: str | None = None) -> Run[Any]:
        """Return the run as it is now, or raise NotFound if the caller may see none with this id."""
        return await self._view(await RunQueries(self.store, caller, tenant).find(run_id), caller)

    async def runs(
        self,
        status: Status | None = None,
        thread: str | None = None,
        *,
        parent: str | None = None,
        search: str | None = None,
        after: Run[Any] | str | None = None,
        limit: int = PAGE,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> list[Run[Any]]:
        """List the caller's runs, newest first. For the next page, pass the last run or its id as `after`.

        With `parent`, a run's id, it lists that run's children. Each word of `search` must occur in a run's
        id, its thread or a value of its input that is not private.
        """
        if status is not None:
            check_choice(status, "`status`", Status)
        queries, last = RunQueries(self.store, caller, tenant), None
        of_parent = None if parent is None else await queries.find(parent)
        if after is not None:
            last = await (
                queries.own(after.id, after.tenant) if isinstance(after, Run) else queries.own(after)
            )
            if last is None:
                return []
        return [
            await self._view(row, caller)
            for row in await queries.runs(
                status, thread, text=search, parent=of_parent, after=last, limit=limit
            )
        ]

    async def threads(
        self,
        *,
        after: ThreadSummary | str | None = None,
        limit: int = PAGE,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> list[ThreadSummary]:
        """List the caller's threads, the latest active first. For the next page, pass the last as `after`."""
        return await Threads(self.store, caller, tenant).page(after, limit)

    async def transcript(
        self,
        thread: str,
        *,
        after: TranscriptItem | str | None = None,
        limit: int = PAGE,
        newest_first: bool = False,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> list[TranscriptItem]:
        """List what was said on a thread, in time order. For the next page, pass the last item as `after`."""
        return await read_transcript(
            self.store, thread, after, limit, caller, tenant, newest_first=newest_first
        )

    async def set_title(
        self, thread: str, title: str | None, *, caller: Caller | None = None, tenant: str | None = None
    ) -> ThreadSummary:
        """Give a thread a title of one line, or remove its title with None."""
        return await Threads(self.store, caller, tenant).set_title(thread, title)

    async def delete_thread(
        self, thread: str, *, caller: Caller | None = None, tenant: str | None = None
    ) -> None:
        """Hide a thread and its runs from its user for good, and cancel those that wait for their answer.

        Operators still see it, until `audit.erase` removes it.
        """
        await self._commands(caller, tenant).delete_thread(thread)

    async def questions(
        self,
        thread: str | None = None,
        to: str | None = None,
        *,
        after: str | None = None,
        limit: int = PAGE,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> list[Question]:
        """List open questions, oldest first, paged like `runs`. A user gets only those they may answer."""
        return await RunQueries(self.store, caller, tenant).questions(thread, to, after=after, limit=limit)

    async def question(self, question_id: str, *, caller: Caller | None = None) -> Question:
        """Return one question, whether it is open or closed."""
        return await RunQueries(self.store, caller).question(question_id)

    async def answer(
        self, question_id: str, value: Any, by: Caller | str | None = None, *, by_name: str | None = None
    ) -> None:
        """Answer a question, and return once that is stored. A second answer raises AlreadyAnswered.

        `by` is a name for the record, or a Caller whose right to answer is checked. `by_name` is what to
        call that person in the console, if the id would mean nothing to a reader.
        """
        caller, author = (by, by.id) if isinstance(by, Caller) else (None, by)
        name = None if by_name is None else check_name(by_name, "`by_name`")
        await self._commands(caller).answer(question_id, value, author, name)

    async def resume(
        self,
        run_id: str,
        limits: Limits | None = None,
        *,
        accept_changes: bool = False,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> Run[Any]:
        """Queue a failed run again, or change a run's limits. Nothing that was committed is repeated.

        `accept_changes` overrides Diverged: what the code no longer reaches is given up.
        """
        row = await self._commands(caller, tenant).resume(run_id, limits, accept_changes)
        return await self.get(public_id(row.id), caller=caller, tenant=row.tenant)

    async def cancel(
        self, run_id: str, *, caller: Caller | None = None, tenant: str | None = None
    ) -> Run[Any]:
        """End a run for good, unless it is done, and its children unless they are detached.

        If this Runtime can advance the run, wait until it has ended.
        """
        row = await self._commands(caller, tenant).cancel(run_id)
        # A run that waited here might hold the very thread that the other needs for its undoing.
        waits = self._services.worker and row.name in self.runnables and current.get() is None
        return await (self.wait if waits else self.get)(public_id(row.id), caller=caller, tenant=row.tenant)

    async def fork(
        self,
        run_id: str,
        at: int,
        state: Mapping[str, Any] | None = None,
        *,
        effects: Effects = "reuse",
        id: str | None = None,
        wait: bool = True,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> Run[Any]:
        """Start a new run that has the events up to `at`, and goes on from there.

        `state` edits the fields of a graph that is open at that event. The fork reuses the results of the
        source's effects, and asks before a new one unless `effects` is "live". `id` ends the fork's id, and
        the same request with the same `id` twice makes one fork.
        """
        row = await self._commands(caller, tenant).fork(run_id, at, state, effects, id)
        return await self._view_fork(row, wait, caller)

    async def replay(
        self,
        run_id: str,
        replace: Mapping[str, Any] | None = None,
        *,
        rerun: Collection[str] = (),
        effects: Effects = "reuse",
        id: str | None = None,
        wait: bool = True,
        offline: bool = False,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> Run[Any]:
        """Run the same input again under today's code, reusing every result whose input is unchanged.

        `replace` gives values by the name of a step, effect, node, agent or setting, or by a question's id or
        prompt; and models by an agent's name, or "model" for all. Steps in `rerun` are run again. In both,
        a name means every call of that name, and an event's `path` that one call. `offline` fails the run
        instead of doing any new work. `id` is as in `fork`.
        """
        row = await self._commands(caller, tenant).replay(run_id, replace or {}, rerun, effects, offline, id)
        return await self._view_fork(row, wait, caller)

    async def send(
        self, run_id: str, message: Any, *, caller: Caller | None = None, tenant: str | None = None
    ) -> None:
        """Send a message to the run's agent or chat, or to `receive()`. Private fields are left out."""
        await self._commands(caller, tenant).send(run_id, message)

    async def publish(
        self,
        name: str,
        value: Any = None,
        id: str | None = None,
        *,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> bool:
        """Store an event for the `wait_for` of a tenant's runs. Only trusted code and operators may.

        The same `id` twice is one event, and the second call returns False. An event is kept for seven days.
        """
        is_new = await publish(self.store, name, value, id, self.clock.now(), caller, tenant)
        self._services.poke(is_signal=True)
        return is_new

    async def events(
        self, run_id: str, after: int = 0, *, caller: Caller | None = None, tenant: str | None = None
    ) -> AsyncIterator[Event]:
        """Yield the events that are committed so far, from the one after `after`."""
        queries = RunQueries(self.store, caller, tenant)
        async for event in queries.events(await queries.find(run_id), after):
            yield event

    async def stream(
        self,
        run_id: str,
        after: int = 0,
        *,
        through_waits: bool = False,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> AsyncIterator[Event | Delta | ReasoningDelta | ToolCallStarted]:
        """Yield events as they are committed, until the run ends or waits.

        Between them come the text, reasoning and tool calls of models' replies, whose `seq` is None.
        With `through_waits`, the stream goes on until the run ends.
        """
        queries = RunQueries(self.store, caller, tenant)
        row = await queries.find(run_id)
        so_far = worker.text_so_far(row.id) if (worker := self._services.worker) else []
        items = self._follower().stream(row.id, max(after, 0), queries, so_far, through_waits)
        async with aclosing(items):
            async for item in items:
                yield item

    async def prompt(
        self, run_id: str, seq: int, *, caller: Caller | None = None, tenant: str | None = None
    ) -> Request:
        """Return what the model was sent for the event `seq`, with the `source` of each message."""
        queries = RunQueries(self.store, caller, tenant)
        return await queries.prompt(await queries.find(run_id), seq)

    async def download(
        self, run_id: str, sha256: str, *, caller: Caller | None = None, tenant: str | None = None
    ) -> File:
        """Return the File behind a reference in a run's events, questions or input, by its `$file` hash."""
        row = await RunQueries(self.store, caller, tenant).find(run_id)
        return await download(self.store, row, sha256, caller)

    async def files(
        self, run_id: str, at: int | None = None, *, caller: Caller | None = None, tenant: str | None = None
    ) -> list[str]:
        """List the paths of the files and links in a run's workspace, just after the event `at` or now."""
        return await (await WorkspaceReader.find(self.store, run_id, caller, tenant)).paths(at)

    async def file(
        self,
        run_id: str,
        path: str,
        at: int | None = None,
        *,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> bytes:
        """Return a file of a run's workspace, as it was just after the event `at` or is now."""
        return await (await WorkspaceReader.find(self.store, run_id, caller, tenant)).read(path, at)

    async def changed_files(
        self,
        run_id: str,
        *,
        since: int | None = None,
        at: int | None = None,
        other: str | None = None,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> dict[str, HowChanged]:
        """Say which paths of a run's workspace were "added", "changed" or "removed" by the event `at`.

        It compares with the files at the run's start, or at its event `since`. With `other`, it compares with
        that run's files, at its end or at its event `since`.
        """
        return await (await WorkspaceReader.find(self.store, run_id, caller, tenant)).changed(
            since, at, other
        )

    async def diff_files(
        self,
        run_id: str,
        *,
        since: int | None = None,
        at: int | None = None,
        other: str | None = None,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> str:
        """Return the changes that `changed_files` lists as a unified diff, which `git apply` takes."""
        return await (await WorkspaceReader.find(self.store, run_id, caller, tenant)).diff(since, at, other)

    @property
    def store(self) -> Store:
        """Return the open store, which checks no Caller."""
        if not self.is_open:
            raise UsageError(
                "The Runtime is not open. Use `async with Runtime(...) as rt:` or `rt.blocking()`."
            )
        return self._backend

    def _commands(self, caller: Caller | None, tenant: str | None = None) -> RunCommands:
        return RunCommands(self.store, self.clock, self._services, self.observers, caller, tenant)

    def _follower(self) -> RunFollower:
        return RunFollower(self.store, self._notifier, self.clock, self._services.poke)

    async def _view(self, row: RunRow, caller: Caller | None) -> Run[Any]:
        return await RunQueries(self.store, caller).view(row, self.runnables.get(row.name), self._state.warm)

    async def _view_fork(self, row: RunRow, wait: bool, caller: Caller | None) -> Run[Any]:
        """Return a new fork or replay, after waiting for it if this Runtime can advance it."""
        waits = wait and self._services.worker and row.name in self.runnables
        return await (self.wait if waits else self.get)(public_id(row.id), caller=caller, tenant=row.tenant)


def _waiting(
    method: Callable[Concatenate[Runtime, P], Awaitable[R]],
) -> Callable[Concatenate["BlockingRuntime", P], R]:
    """Return a method with the same parameters, which waits for the result."""

    @wraps(method)
    def wait(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> R:
        bound: Callable[P, Awaitable[R]] = getattr(self._runtime, method.__name__)
        return self._thread.submit(lambda: bound(*args, **kwargs))

    return wait


def _iterating(
    method: Callable[Concatenate[Runtime, P], AsyncIterator[R]],
) -> Callable[Concatenate["BlockingRuntime", P], Iterator[R]]:
    """Return a method with the same parameters, which waits for each item."""

    @wraps(method)
    def iterate(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        return self._thread.iterate(getattr(self._runtime, method.__name__)(*args, **kwargs))

    return iterate


class BlockingRuntime:
    """A blocking Runtime has each method without the `await`. `events` and `stream` are plain iterators."""

    def __init__(self, runtime: Runtime, thread: LoopThread) -> None:
        self._runtime = runtime
        self._thread = thread

    check_health = _waiting(Runtime.check_health)
    start = cast(BlockingStart, _waiting(Runtime.start))
    run = cast(BlockingStart, _waiting(Runtime.run))
    wait = _waiting(Runtime.wait)
    get = _waiting(Runtime.get)
    runs = _waiting(Runtime.runs)
    threads = _waiting(Runtime.threads)
    transcript = _waiting(Runtime.transcript)
    set_title = _waiting(Runtime.set_title)
    delete_thread = _waiting(Runtime.delete_thread)
    questions = _waiting(Runtime.questions)
    question = _waiting(Runtime.question)
    answer = _waiting(Runtime.answer)
    resume = _waiting(Runtime.resume)
    cancel = _waiting(Runtime.cancel)
    fork = _waiting(Runtime.fork)
    replay = _waiting(Runtime.replay)
    send = _waiting(Runtime.send)
    publish = _waiting(Runtime.publish)
    prompt = _waiting(Runtime.prompt)
    download = _waiting(Runtime.download)
    files = _waiting(Runtime.files)
    file = _waiting(Runtime.file)
    changed_files = _waiting(Runtime.changed_files)
    diff_files = _waiting(Runtime.diff_files)
    events = _iterating(Runtime.events)
    stream = _iterating(Runtime.stream)

    def call(
        self, function: Callable[Concatenate[Runtime, P], Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call an async function that takes a Runtime first, as in `rt.call(ops.stats, "model")`."""
        return self._thread.submit(partial(function, self._runtime, *args, **kwargs))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return getattr(self._runtime, name)


async def wait_for_row(rt: Runtime, row: RunRow) -> RunRow:
    """Return a run's row once it ends or waits. Unlike `rt.wait`, this does not decode its output."""
    return await rt._follower().settled(row.id)


async def wait_for_series(rt: Runtime, row: RunRow) -> RunRow:
    """Wait as `wait_for_row` does, through the run's successors, since only the last has an output."""
    while (row := await wait_for_row(rt, row)).successor is not None:
        if (latest := await latest_of(rt.store, row)).id == row.id:  # its successors have been erased
            break
        row = latest
    return row


async def is_at_work(rt: Runtime, row: RunRow) -> bool:
    """Tell whether `wait_for_row` would still wait for a run."""
    return await rt._follower().is_at_work(row)


def open_attempts(rt: Runtime, row: RunRow) -> list[Attempt] | None:
    """Return the calls that are open inside a run, or None if this runtime's worker is not executing it."""
    execution = worker.active.get(row.id) if (worker := rt._services.worker) else None
    if execution is None:
        return None
    return root.descendants() if (root := execution.activity.root) else []
