"""Says what a store must do. `sennit.testing.StoreContract` checks each of these promises.

Only the holder of a run's lease appends to its journal. Everyone else leaves a signal in the run's inbox,
which the holder moves into the journal. Times are seconds since the epoch. Leases go by the store's own
clock, and timers by the `now` that the runtime passes in.
"""

import asyncio
import os
import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from pydantic_core import from_json

from sennit.errors import Conflict, StoreError
from sennit.journal import kinds
from sennit.journal.blobs import BlobStore
from sennit.journal.records import Record
from sennit.journal.run_search import words_in, words_of_run

FORMAT = 2
"""This is the version of everything stored. A store from a newer version is refused."""

KEY_SEPARATOR = "\x1f"
"""This joins a run's id and its tenant in a key: see `journal.run_ids`.

It sorts just before the space, so the keys from `id` up to `id + " "` are exactly those with that id.
"""

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]


class Unavailable(StoreError):
    """The store's server could not be reached or did not answer. The same request may succeed later."""


class ThreadMoved(Conflict):
    """A `NewBranch` was worked out before the thread's latest run came."""


class Lease(NamedTuple):
    """A lease is the right to append to one run's journal."""

    run_id: str
    epoch: int
    """It rises at every claim and release, which fences out whoever holds an older one."""


class RunRow(NamedTuple):
    """A run's row is what a store knows of it without reading its whole journal."""

    id: str
    """This is the run's key in the store. `public_id` gives the id that people see."""
    name: str
    tenant: str
    thread: str | None
    owner: str | None
    """This is the id of the caller who started it."""
    status: Status
    epoch: int
    due: float | None
    """A worker may take it from this time: when its lease ends, or when it comes first on its thread."""
    wake_at: float | None
    usage: str
    first: Record
    last: Record
    priority: int = 0
    """Among a tenant's runs that are due, those with the highest priority are taken first."""
    started_at: float = 0
    """It was submitted at this time. A fork's `first` record is its source's, and is older."""
    ended_at: float | None = None
    """This is the time of its last record while it is done, failed or cancelled, and None otherwise."""
    cost: float = 0
    tokens: int = 0
    """Like `cost`, this repeats a part of `usage`, so that a database can add it up."""
    error_type: str | None = None
    """This names the exception's class while the run is failed."""
    parent: str | None = None
    """This is the public id of the run that started this one as its child."""
    forked_from: str | None = None
    """This is the public id of the run that this one is a fork or replay of."""
    first_source: str | None = None
    """This is the public id of the original run at the start of a chain of forks."""
    source_thread_key: str | None = None
    """A fork has no thread, and reads that of its first source. This is its key, made from the public id."""
    source_owner: str | None = None
    """A fork has no owner, and reads and writes for this owner of its first source."""
    root_thread: str | None = None
    """A child has no thread. This is that of the run which began its family, with which it is erased."""
    continues: str | None = None
    """A successor has the public id of the first run in its series of `continue_as_new`."""
    events_after: int | None = None
    """The run can get the events with a higher number. Unless it is given, `submit` takes the latest."""

    @property
    def thread_key(self) -> str:
        """Return the name under which the run's logs are stored."""
        return thread_key_of(self.id, self.thread)

    @property
    def series(self) -> str:
        """Return the public id by which the run and all its successors are known."""
        return self.continues or self.id.partition(KEY_SEPARATOR)[0]

    @property
    def successor(self) -> str | None:
        """Return the id of the run that took over, if this one ended with `continue_as_new`."""
        return self.last.details().get("successor") if self.status == "done" else None

    def words(self) -> str:
        """Return the text in which `Filter.words` are sought. It holds nothing private."""
        return words_of_run(
            self.id.partition(KEY_SEPARATOR)[0], self.thread, self.first.value, self.first.meta
        )

    def as_submitted(self, journal: Sequence[Record]) -> "RunRow":
        """Return the row that a store saves for a new run, with the fields that follow from its journal."""
        first = journal[0]
        fork = next((record for record in reversed(journal) if record.kind == kinds.FORKED), None)
        row = RunRow(
            *(self.id, self.name, self.tenant, self.thread, self.owner),
            status="queued" if self.wake_at is None else "waiting",
            epoch=0,
            due=None,
            wake_at=self.wake_at,
            usage="{}",
            first=first,
            last=journal[-1],
            priority=self.priority,
            started_at=(fork or first).at / 1e6,
            parent=self.parent,
            root_thread=self.root_thread,
            continues=self.continues,
            events_after=self.events_after,
        )
        if fork is None:
            return row
        details = fork.details()
        source = details["home"]
        return row._replace(
            forked_from=details["from"],
            first_source=source["id"],
            source_thread_key=thread_key_of(source["id"], source["thread"]),
            source_owner=source["owner"],
        )


def queued_row(key: str, name: str, tenant: str, first: Record, **fields: Any) -> RunRow:
    """Return the row of a run that is about to be submitted. `fields` are its other columns."""
    row = RunRow(key, name, tenant, None, None, "queued", 0, None, None, "{}", first, first)
    return row._replace(**fields)


def thread_key_of(run_id: str, thread: str | None) -> str:
    """Return the name under which a run's logs are stored: its thread, or a name that no thread can have."""
    return f"\n{run_id}" if thread is None else thread


class ThreadRow(NamedTuple):
    """A thread exists from its first run until it is forgotten, whether or not its runs are pruned."""

    tenant: str
    name: str
    owner: str | None
    """This is the id of the caller who started its first run, or None if trusted code did."""
    active_at: float
    """This is the time of the latest record with which one of its runs was submitted or released."""
    title: str | None = None
    is_hidden: bool = False
    """Its user has deleted it, so only operators and trusted code see it."""


class Tags(NamedTuple):
    """Tags say whose data a shared value is, so that it can be erased with their thread or with them."""

    tenant: str
    owner: str | None = None
    thread: str | None = None
    expires_at: float | None = None


class QuestionRow(NamedTuple):
    """A question's row lets it be listed and answered without reading its run's journal."""

    id: str
    run_id: str
    to: str | None
    expires_at: float | None
    asked: str
    """This JSON has the kind, prompt, subject, schema and private paths, exactly as they were shown."""
    state: str = "open"
    answered_at: float = 0
    """The signal that closes it gives this and the next two. Format 1 kept none of them."""
    answered_by: str | None = None
    answered_by_name: str | None = None


class EventRow(NamedTuple):
    """An event's row is something that has happened outside, for any run of its tenant to wait for."""

    tenant: str
    id: str
    name: str
    value: str
    at: float
    expires_at: float
    number: int = 0
    """The store gives each event a higher number than the one before."""


class Descendant(NamedTuple):
    """A descendant is a child of a run, or a child of one of its descendants."""

    id: str
    status: Status
    wake_at: float | None
    usage: str
    parent: str | None


class Signal(NamedTuple):
    """A signal is an answer, a command, a message or a notice that waits in a run's inbox.

    The store itself sends the notices. `published` has a name that the run waits for as its value, and
    `ended` has the id of a child, or of the first run in that child's series. Whoever closes a breaker also
    sends `published`.
    """

    kind: Literal["answered", "expired", "withdrawn", "cancel", "resume", "message", "published", "ended"]
    question_id: str = ""
    value: str = "null"
    by: str | None = None
    number: int = 0
    """The store gives each signal a higher number than the one before."""
    at: float = 0
    by_name: str | None = None
    """An answer's time and its author's name go into the row of its question, and not into the inbox."""

    def wakes(self, status: Status) -> bool:
        """Tell whether this signal queues a run that has this status."""
        return status == "waiting" or (status == "failed" and self.kind in ("resume", "cancel"))

    @property
    def is_reply(self) -> bool:
        """Tell whether its run goes ahead of its tenant's backlog, as it does unless these come in bulk."""
        return self.kind not in ("resume", "ended")

    @property
    def is_notice(self) -> bool:
        """Tell whether it only says that something which the run may be waiting for can now be read."""
        return self.kind in ("published", "ended")


class LogEntry(NamedTuple):
    """A log entry is one change in a log that a thread carries from run to run. The topic names the log."""

    topic: str
    value: str
    marks: str


class NewBranch(NamedTuple):
    """A new branch is what a replacing run changes on its thread as it is stored: see `journal.branches`."""

    latest: str
    """This is the key of the thread's latest run, as it was when the branch was worked out."""
    entry: LogEntry
    """This is added to the thread's logs."""
    cancels: Sequence[str]
    """These runs of the thread get a cancel from the new run's owner, before the new run is queued."""


def joined(changes: Iterable[LogEntry]) -> str:
    """Join the entries' values in one JSON array, which is many times faster to read than each alone."""
    return f"[{','.join([kept.value for kept in changes])}]"


class Backlog(NamedTuple):
    """A backlog counts the work that is not finished."""

    queued: int
    running: int
    questions: int


class Release(NamedTuple):
    """A release ends a lease, and says what becomes of the run."""

    status: Status
    wake_at: float | None = None
    seen: int = 0
    """The run has read the signals up to this one. A later one queues it: see `is_requeued_by`."""
    error_type: str | None = None
    successor: str | None = None
    """This run of `Batch.submitted` continues the one that is done, and takes over its inbox."""

    def is_requeued_by(self, signal: Signal) -> bool:
        """Tell whether a signal in the inbox has a waiting or failed run queued again at once."""
        return signal.number > self.seen and not (self.status == "failed" and signal.is_notice)

    @property
    def ends_run(self) -> bool:
        """Tell whether the run gets an `ended_at`. A failed run loses it again when it is resumed."""
        return self.status in ("done", "failed", "cancelled")


Grouping = Literal["runnable", "node", "agent", "model", "variant"]


@dataclass(slots=True)
class Tally:
    """A tally sums up the runs or calls that have one name, for statistics."""

    name: str
    count: int = 0
    failed: int = 0
    tokens: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0
    durations: list[int] = field(default_factory=list)
    """These are the microseconds that each finished one took, in any order."""
    reserved_tokens: int = 0
    """These are held for requests whose bill has not come."""

    def add(self, other: "Tally") -> None:
        """Count another tally's runs or calls in this one too."""
        self.count += other.count
        self.failed += other.failed
        self.tokens += other.tokens
        self.cost += other.cost
        self.unpriced_calls += other.unpriced_calls
        self.durations += other.durations
        self.reserved_tokens += other.reserved_tokens


_batch_ids = random.Random()
"""It is a generator of its own, so that a program's `random.seed` cannot make two batches share an id."""


@dataclass(slots=True)
class Batch:
    """A batch is all that one commit stores, whole or not at all."""

    records: list[Record] = field(default_factory=list)
    consumed: tuple[int, ...] = ()
    questions: dict[str, QuestionRow | None] | None = None
    """These questions are opened, or withdrawn by None. One with an unconsumed signal stays closed."""
    cleared: tuple[str, ...] = ()
    """These logs of the run's thread are emptied before the entries in `kept` are added."""
    kept: tuple[LogEntry, ...] = ()
    shared: tuple[tuple[str, str, str] | tuple[str, str, str, Tags], ...] = ()
    """These shared values are set. Each is a space, a key and a value, and perhaps tags."""
    submitted: tuple[RunRow, ...] = ()
    """These new runs are queued: the run's children, which have no thread, or its successor."""
    waits: dict[str, str | None] | None = None
    """The run begins to wait for the events of each name, which have this schema, or stops with None.

    A wait for a breaker has a name that no event can have.
    """
    usage: str | None = None
    release: Release | None = None
    tallies: dict[Grouping, list[Tally]] | None = None
    """These sum up the run's whole journal for a `Reporting` store. Any other store ignores them."""
    id: int = field(default_factory=lambda: _batch_ids.getrandbits(63), compare=False, repr=False)
    """This tells a batch that is sent again from another one with the same content."""

    def cost_and_tokens(self) -> tuple[float, int]:
        """Return the `cost` and `tokens` that the run's row gets along with `usage`."""
        usage = from_json(self.usage or "{}")
        return usage.get("cost", 0), usage.get("input_tokens", 0) + usage.get("output_tokens", 0)

    def set_wait(self, name: str, schema: str | None) -> None:
        if self.waits is None:
            self.waits = {}
        self.waits[name] = schema

    def set_question(self, question_id: str, row: QuestionRow | None) -> None:
        if self.questions is None:
            self.questions = {}
        self.questions[question_id] = row


@dataclass(frozen=True)
class Filter:
    """A filter says which rows to list. A field that is None matches everything."""

    tenant: str | None = None
    thread: str | None = None
    owner: str | None = None
    """It also matches the people behind this user's key: see `is_or_acts_for`."""
    status: Status | None = None
    run_id: str | None = None
    to: str | None = None
    name: str | None = None
    text: str | None = None
    """Each of its words must occur in a run's id, its thread or a public value of its input, in any case."""
    after: str | None = None
    """This is the id of the last row of the previous page."""
    limit: int | None = None
    public_id: str | None = None
    """This is the id as a run's caller knows it. Several tenants may each have a run with it."""
    forks: bool = False
    """List only forks and replays, and match `thread` and `owner` against those of their first source."""
    since: float | None = None
    """This is the earliest `started_at` that matches."""
    error_type: str | None = None
    parent: str | None = None
    forked_from: str | None = None
    root_thread: str | None = None
    continues: str | None = None
    is_continued: bool | None = None
    """This is true of a run that has a successor."""
    is_child: bool | None = None
    without_hidden: bool = False
    """Leave out hidden threads, their runs, and the children of those."""
    active_since: float | None = None
    """Leave out the runs that both started and ended before this time."""
    oldest_first: bool = False
    answered: bool | None = False
    """False lists open questions, and None those in any state.

    True lists answered ones, the latest answer first. `after` is not used with it.
    """

    def words(self) -> list[str]:
        """Return the words of `text`. A run matches if each is a substring of its `RunRow.words`."""
        return words_in(self.text or "")


class Store(Protocol):
    """A store keeps runs, their journals and what they share. `Runtime` takes any object of this shape."""

    @property
    def blobs(self) -> BlobStore:
        """Return the part of the store that keeps the bytes of files."""

    async def open(self) -> None:
        """Connect, and make or upgrade the tables. A store may be opened again after `close`."""

    async def close(self) -> None:
        """Finish the writes that are under way, and disconnect."""

    async def submit(
        self,
        run: RunRow,
        *,
        if_idle: bool = False,
        if_own: bool = False,
        id_is_chosen: bool = False,
        records: Sequence[Record] = (),
        branch: NewBranch | None = None,
    ) -> RunRow:
        """Queue a run, or return the one that has its id. `if_idle` makes a busy thread a Conflict.

        With `if_own`, a thread is Forbidden if it is hidden, or exists with no run of this owner's so far.
        With `id_is_chosen`, deleting the run leaves a tombstone, and its tenant's next use of its public id
        is a Conflict.
        Its journal starts as `records`, or else as its first record alone. Its row is `run.as_submitted`.
        A run with a `wake_at` waits for that time before it is queued.
        A `branch` is stored in the same transaction. If its `latest` is out of date, that is ThreadMoved.
        """

    async def claim(
        self,
        names: Collection[str],
        *,
        now: float,
        lease: float,
        limit: int,
        only: Collection[str] | None = None,
        most_running: int | None = None,
        most_per_tenant: int | None = None,
        skip: Collection[str] = (),
    ) -> list[RunRow]:
        """Queue the runs whose timer is due, then lease the runs that head their thread, orphans too.

        `only` holds the ids of the runs to take. The first run of each one's thread is taken too.
        `most_running` caps the runs with a live lease, whoever holds them, and `most_per_tenant` caps those
        of each tenant.
        `skip` holds the ids of the runs that the worker is advancing. Their leases count as live.

        A tenant has two queues: one for the runs that a reply has woken (see `Signal.is_reply`) with those
        ahead of them on their threads, and one for all the others. Each place goes to the queue that was
        served longest ago, by any worker. Within a queue the highest priority goes first, then the oldest.
        """

    def renew(self, leases: Sequence[Lease], lease: float) -> list[Lease]:
        """Extend leases, and return those that were lost. It blocks, and may be called from any thread."""

    def commit(self, lease: Lease, batch: Batch) -> "asyncio.Future[None]":
        """Store a batch. The future resolves once it is durable, or fails with LeaseLost or StoreError.

        Releasing as done or cancelled closes the run's questions and waits, and empties its inbox of all
        but unconsumed messages, whose senders were told that they had arrived.
        A release that ends a child, with no successor, signals `ended` to its parent in the same transaction.
        A lease's latest batch may be sent again, as when the reply was lost. That succeeds and stores
        nothing, for as long as the lease holds, or for good if the batch released it.
        """

    async def signal(self, run_id: str, signal: Signal) -> bool:
        """Put a signal in the inbox and queue the run if the signal wakes it.

        A signal for a question also closes it. Return False if it was closed or the run has ended.
        """

    async def inbox(self, run_id: str, after: int = 0) -> list[Signal]:
        """Return a run's unconsumed signals with a number above `after`, in order."""

    async def signalled(self) -> dict[str, int]:
        """Return the last signal's number for each running run that has an inbox."""

    async def run(self, run_id: str) -> RunRow | None:
        """Return the row of the run with this key, if there is one."""

    async def runs(self, where: Filter) -> list[RunRow]:
        """List runs, the newest first. Every field of the filter applies, except `run_id` and `to`."""

    async def descendants(self, tenant: str, run_id: str) -> list[Descendant]:
        """List all that stem from the run with this public id, in any order."""

    async def publish(self, event: EventRow) -> EventRow | None:
        """Store an event, and signal `published` to every run of its tenant that waits for its name.

        If the tenant has an event with this id that has not expired by `event.at`, return that one instead.
        A run that has committed its wait, and then finds no event, is sure to get the signal.
        """

    async def next_event(self, tenant: str, name: str, after: int, alive_at: float) -> EventRow | None:
        """Return the first event of a name with a number above `after`, of those that outlive `alive_at`."""

    async def awaited_schemas(self, tenant: str, name: str) -> set[str]:
        """Return the schemas with which runs are waiting for the events of a name."""

    async def waiting_for(self, name: str) -> list[str]:
        """Return the keys of the runs that have committed a wait for a name, whatever their tenant."""

    async def threads(self, where: Filter, after: ThreadRow | None = None) -> list[ThreadRow]:
        """List threads by tenant and name, the latest active first. `owner` matches anyone who ran there.

        Equal times go by tenant and name. A page starts behind the time, tenant and name of `after`,
        wherever that thread stands by now.
        """

    async def set_title(self, tenant: str, thread: str, title: str | None) -> bool:
        """Set a thread's title, which is no activity. Return False if there is no such thread."""

    async def hide(self, tenant: str, thread: str) -> bool:
        """Mark a thread as hidden until it is forgotten. Return False if there is no such thread."""

    async def heads(self, run_ids: Collection[str]) -> dict[str, tuple[Status, int]]:
        """Return the status and last `seq` of each run, for following many at once."""

    async def backlog(self, tenant: str | None = None) -> Backlog:
        """Count the queued runs, running runs and open questions of a tenant, or of all."""

    async def records(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Record]:
        """Return a run's records with a `seq` above `after`, in order."""

    async def question(self, question_id: str) -> QuestionRow | None:
        """Return a question, whether it is open or closed."""

    async def questions(self, where: Filter) -> list[QuestionRow]:
        """List open questions, oldest first, or those that `answered` chooses.

        They are chosen by tenant, thread, `root_thread`, owner, run and `to`.
        """

    async def kept(
        self,
        tenant: str,
        thread_key: str,
        topic: str,
        count: int | None = None,
        after: int = 0,
        without: Collection[str] = (),
    ) -> list[LogEntry]:
        """Return `count` entries of a log, or all, in commit order and without the first `after`.

        The entries that were committed by the runs with the keys in `without` are neither given nor counted.
        """

    async def get(self, space: str, key: str) -> str | None:
        """Read a value that runs share, such as the claim on a `once` key."""

    async def scan(self, space: str) -> dict[str, str]:
        """Return all the shared values of a space, in the order of their keys."""

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        """Replace a shared value if it still equals `old`. None means absent.

        With no `tags`, the value keeps those that it has.
        """

    async def delete(self, runs: Sequence[Lease], *, if_unneeded: bool = False) -> list[str]:
        """Remove each run that is not queued or running, and still at that epoch. Return their ids.

        Its questions go too, and what it has kept if it has no thread. No copy stays behind in the store.

        `if_unneeded` spares a run that an unfinished run may read again: one on its thread, or a fork or
        replay whose first source it is, shares, or has on its thread. A run is unfinished unless it is
        done, cancelled, or removed by this same call. No run reads one on its thread that has a successor.
        """

    async def forget(self, tenant: str, thread: str) -> bool:
        """Remove a thread's row, what it has kept, and the shared values that are tagged with it.

        Return False if it still has a run.
        """

    async def forget_owner(self, tenant: str, owner: str) -> None:
        """Remove the shared values that are tagged with an owner, and the owner's name from all threads.

        Like `Filter.owner`, it covers the people behind the owner's key.
        """

    async def forget_expired(self, now: float) -> None:
        """Remove the events and shared values whose `expires_at` has come. Until then, `get` gives those."""


@runtime_checkable
class Relay(Protocol):
    """A relay is a store that also carries token deltas to other processes, for a few minutes at most."""

    def post(self, lease: Lease, text: str) -> None:
        """Send a delta. If it arrives at all, it can be read before the run's next commit can."""

    async def posts(self, run_id: str, after: int) -> list[tuple[int, list[str]]]:
        """Return what other processes have posted, in numbered bundles."""

    async def last_posts(self, run_ids: Collection[str]) -> dict[str, int | None]:
        """Return the number of each run's latest bundle, or None if it has none."""


@runtime_checkable
class Reporting(Protocol):
    """A reporting store answers for statistics and charts by a query. With any other, they read each run.

    It saves `Batch.tallies` in place of the run's earlier ones. They are current until the run's status
    changes or it is released again. For a run that nobody holds, they may come in a batch of their own.
    Forks and replays never count.
    """

    async def tallies(
        self, by: Grouping, tenant: str | None, since: float | None
    ) -> tuple[list[Tally], list[str]]:
        """Add up the current tallies of the runs that started `since`, and list the runs that have none.

        Both parts show the same moment. A name may come more than once. A run that is still at epoch 0 has
        done nothing, so it counts once for its runnable and is not listed.
        """

    async def tallies_by_start(self, tenant: str | None, since: float, width: float) -> dict[int, Tally]:
        """Add up the rows of runs by the period of `width` seconds, numbered from 0, in which they started.

        A tally has `count`, `failed`, `cost`, `unpriced_calls`, `reserved_tokens`, and the time from start
        to end of each run that is done.
        """


@runtime_checkable
class Copyable(Protocol):
    """A copyable store can write a backup of itself, as a SQLite store, for `sennit backup`."""

    async def back_up(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new file, while this store stays in use."""
