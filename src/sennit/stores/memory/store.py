"""Implements the Store protocol in memory. It is the shortest complete example of a store."""

import asyncio
import heapq
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count, islice
from operator import attrgetter

from sennit.journal.blobs import Holder
from sennit.journal.owners import is_or_acts_for
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id, qualified_key
from sennit.journal.store import (
    Backlog,
    Batch,
    Descendant,
    EventRow,
    Filter,
    Lease,
    LogEntry,
    NewBranch,
    QuestionRow,
    Release,
    RunRow,
    Signal,
    Status,
    Tags,
    ThreadRow,
)
from sennit.stores.memory.blobs import MemoryBlobs
from sennit.stores.memory.events import Events
from sennit.stores.memory.queues import Queues
from sennit.stores.memory.rows import StoredRun, StoredThread, matches, rows_after
from sennit.stores.memory.shared import MemoryValues
from sennit.stores.rules import (
    Queue,
    TenantPlaces,
    id_used,
    lease_lost,
    source_key_of,
    thread_busy,
    thread_moved,
    thread_taken,
    tombstone,
)


class MemoryStore:
    """This store lasts as long as its process."""

    def __init__(self) -> None:
        self._runs: dict[str, StoredRun] = {}
        self._by_public_id: dict[str, list[StoredRun]] = {}
        self._children: dict[tuple[str, str], dict[StoredRun, None]] = {}
        """The keys are tenants and the public ids of parents."""
        self._events = Events()
        self._threads: dict[tuple[str, str], StoredThread] = {}
        self._questions: dict[str, QuestionRow] = {}
        self.blobs = MemoryBlobs(self._has_holder, self._runs_on)
        self._shared = MemoryValues(self.blobs.drop_shared)
        self._tombstones: set[bytes] = set()
        self._due: dict[StoredRun, float] = {}
        self._running: dict[StoredRun, None] = {}
        self._queues = Queues[StoredRun]()
        self._timers: dict[str, list[tuple[float, str]]] = {}
        self._numbers = count(1)
        # This guards `_due` and epochs, which is all that the lease thread touches.
        self._lock = threading.Lock()
        self._saved: asyncio.Future[None]

    async def open(self) -> None:
        self._saved = asyncio.get_running_loop().create_future()
        self._saved.set_result(None)

    async def close(self) -> None:
        pass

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
        if run.id not in self._runs:
            thread = self._threads.get((run.tenant, run.thread_key))
            if self._tombstones and tombstone(run.tenant, run.id) in self._tombstones:
                raise id_used(run)
            if if_own and thread and (thread.is_hidden or run.owner not in thread.callers):
                raise thread_taken(run)
            if if_idle and thread and thread.pending:
                raise thread_busy(run.thread, thread.pending[0].id)
            if branch:
                self._begin_branch(run, thread, branch)
            self._insert(run, [*records] or [run.first], id_is_chosen=id_is_chosen)
        return self._row(self._runs[run.id])

    def _begin_branch(self, run: RunRow, thread: StoredThread | None, branch: NewBranch) -> None:
        if not (thread and thread.runs and thread.runs[-1].id == branch.latest):
            raise thread_moved(run)
        for key in branch.cancels:
            if key in self._runs:
                self._signal(self._runs[key], Signal("cancel", by=run.owner))
        thread.kept.setdefault(branch.entry.topic, []).append((run.id, branch.entry))

    def _insert(self, run: RunRow, journal: list[Record], *, id_is_chosen: bool) -> None:
        if run.events_after is None:
            run = run._replace(events_after=self._events.latest)
        thread = self._threads.setdefault((run.tenant, run.thread_key), StoredThread(run.owner))
        self._runs[run.id] = new = StoredRun(run.as_submitted(journal), journal, thread, id_is_chosen)
        self._by_public_id.setdefault(public_id(run.id), []).append(new)
        if run.parent is not None:
            self._children.setdefault((run.tenant, run.parent), {})[new] = None
        thread.runs.append(new)
        thread.active_at = max(thread.active_at, new.records[-1].at / 1e6)
        if run.owner is not None:
            thread.callers.add(run.owner)
        with self._lock:
            if run.wake_at is None:
                self._enqueue(new)
            else:
                new.status, new.wake_at = "waiting", run.wake_at
                heapq.heappush(self._timers.setdefault(run.name, []), (run.wake_at, run.id))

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
        with self._lock:
            for timers in (self._timers.get(name, []) for name in names):
                while timers and timers[0][0] <= now:
                    wake_at, run_id = heapq.heappop(timers)
                    if run_id in self._runs and self._runs[run_id].wake_at == wake_at:
                        self._enqueue(self._runs[run_id])
            moment = time.time()
            others = [run for run in self._running if self._due[run] <= moment and run.id not in skip]
            if most_running is not None:
                limit = min(limit, most_running - len(self._running) + len(others))
            live = self._running.keys() - others if most_per_tenant else ()
            places = TenantPlaces(most_per_tenant, Counter(run.submitted.tenant for run in live))
            if only is not None:
                wanted = (self._runs[id] for id in only if id in self._runs)
                heads = {run.thread.pending[0]: None for run in wanted if run.status in ("queued", "running")}
                others = [head for head in heads if head.status == "queued" or head in others]
            taken = self._queues.take(
                names, max(limit, 0), places, others=others, only_others=only is not None
            )
            for run in taken:
                run.status, run.epoch = "running", run.epoch + 1
                self._due[run], self._running[run] = moment + lease, None
        return [self._row(run) for run in taken]

    def renew(self, leases: Sequence[Lease], lease: float) -> list[Lease]:
        with self._lock:
            lost = [
                held for held in leases if getattr(self._runs.get(held.run_id), "epoch", None) != held.epoch
            ]
            for held in set(leases).difference(lost):
                self._due[self._runs[held.run_id]] = time.time() + lease
        return lost

    def commit(self, lease: Lease, batch: Batch) -> "asyncio.Future[None]":
        run = self._runs.get(lease.run_id)
        is_repeat = run is not None and run.batches.get(lease.epoch) == batch.id
        if run and is_repeat and (batch.release or run.epoch == lease.epoch):
            return self._saved
        if run is None or run.epoch != lease.epoch:
            refused = asyncio.get_running_loop().create_future()
            refused.set_exception(lease_lost(lease))
            return refused
        run.batches[lease.epoch] = batch.id
        run.records += batch.records
        if batch.usage:
            run.usage, (run.cost, run.tokens) = batch.usage, batch.cost_and_tokens()
        if batch.consumed:
            consumed = set(batch.consumed)
            run.inbox = [signal for signal in run.inbox if signal.number not in consumed]
        if batch.questions:
            self._set_questions(run, batch.questions)
        for topic in batch.cleared:
            run.thread.kept.pop(topic, None)
        for kept in batch.kept:
            run.thread.kept.setdefault(kept.topic, []).append((run.id, kept))
        for shared in batch.shared:
            self._shared.set(*shared)
        for new in batch.submitted:
            self._insert(new, [new.first], id_is_chosen=False)
        if batch.waits:
            self._events.set_waits(run.submitted.tenant, run.id, batch.waits)
        if batch.release:
            run.thread.active_at = max(
                run.thread.active_at, batch.records[-1].at / 1e6 if batch.records else 0
            )
            with self._lock:
                self._release(run, batch.release)
            if batch.release.ends_run and not run.is_continued:
                self._tell_parent(run.submitted)
        return self._saved

    def _tell_parent(self, child: RunRow) -> None:
        for key in () if child.parent is None else (child.parent, qualified_key(child.tenant, child.parent)):
            if (parent := self._runs.get(key)) and parent.submitted.tenant == child.tenant:
                self._signal(parent, Signal("ended", value=child.continues or child.id))

    def _set_questions(self, run: StoredRun, questions: dict[str, QuestionRow | None]) -> None:
        answered = {signal.question_id for signal in run.inbox}
        for question_id, row in questions.items():
            if row is None:
                self._close(Signal("withdrawn", question_id))
            elif question_id not in answered:
                self._questions[question_id] = row
                run.questions[question_id] = None

    def _close(self, signal: Signal) -> bool:
        row = self._questions.get(signal.question_id)
        if row is None or row.state != "open":
            return False
        self._questions[row.id] = row._replace(
            state=signal.kind, answered_at=signal.at, answered_by=signal.by, answered_by_name=signal.by_name
        )
        self._runs[row.run_id].questions.pop(row.id, None)
        return True

    def _release(self, run: StoredRun, release: Release) -> None:
        run.epoch += 1
        run.status, run.wake_at, pending = release.status, release.wake_at, run.thread.pending
        run.ended_at = run.records[-1].at / 1e6 if release.ends_run else None
        run.error_type = release.error_type
        self._due.pop(run, None)
        self._running.pop(run, None)
        self._queues.remove(run)
        if release.status != "queued" and run in pending:
            pending.remove(run)
            run.replied = False
        if pending and pending[0] not in self._due:
            self._make_due(pending[0])
        if release.successor:
            run.is_continued = True
            self._runs[release.successor].inbox += (
                signal for signal in run.inbox if not signal.is_notice and not signal.question_id
            )
        if release.status in ("done", "cancelled"):
            run.inbox = [each for each in run.inbox if each.kind == "message" and not release.successor]
            self._events.end_waits(run.submitted.tenant, run.id)
            for question_id in list(run.questions):
                self._close(Signal("withdrawn", question_id))
        elif release.status != "queued" and any(map(release.is_requeued_by, run.inbox)):
            self._enqueue(run)
            if any(signal.is_reply and release.is_requeued_by(signal) for signal in run.inbox):
                self._mark_replied(run)
        elif release.wake_at is not None:
            timers = self._timers.setdefault(run.submitted.name, [])
            heapq.heappush(timers, (release.wake_at, run.id))

    def _enqueue(self, run: StoredRun) -> None:
        run.status, run.wake_at, run.ended_at, run.error_type = "queued", None, None, None
        run.thread.pending.append(run)
        if len(run.thread.pending) == 1:
            self._make_due(run)

    def _make_due(self, run: StoredRun) -> None:
        row, self._due[run] = run.submitted, time.time()
        self._queues.add(run, Queue(row.tenant, run.replied), row.name, row.priority)

    def _mark_replied(self, run: StoredRun) -> None:
        """Move a queued run out of its tenant's backlog, with the runs ahead of it on its thread."""
        pending = run.thread.pending
        for other in pending[: pending.index(run) + 1]:
            if other.status == "queued" and not other.replied:
                other.replied = True
                if other is pending[0]:
                    self._make_due(other)

    async def signal(self, run_id: str, signal: Signal) -> bool:
        return run_id in self._runs and self._signal(self._runs[run_id], signal)

    def _signal(self, run: StoredRun, signal: Signal) -> bool:
        if run.status in ("done", "cancelled"):
            return False
        if signal.question_id and not self._close(signal):
            return False
        run.inbox.append(Signal(*signal[:4], next(self._numbers)))
        with self._lock:
            if wakes := signal.wakes(run.status):
                self._enqueue(run)
            if signal.is_reply and (wakes or (run.status == "queued" and signal.question_id)):
                self._mark_replied(run)
        return True

    async def inbox(self, run_id: str, after: int = 0) -> list[Signal]:
        inbox = self._runs[run_id].inbox if run_id in self._runs else []
        return [signal for signal in inbox if signal.number > after]

    async def signalled(self) -> dict[str, int]:
        return {run.id: run.inbox[-1].number for run in self._running if run.inbox}

    async def run(self, run_id: str) -> RunRow | None:
        return self._row(self._runs[run_id]) if run_id in self._runs else None

    async def runs(self, where: Filter) -> list[RunRow]:
        candidates = self._candidates(where)
        ordered = candidates if where.oldest_first else reversed(candidates)
        found = (run for run in rows_after(ordered, where) if matches(run, where))
        if words := where.words():
            found = (run for run in found if run.has_words(words))
        if where.without_hidden:
            found = (run for run in found if not self._is_hidden(run.submitted))
        return [self._row(run) for run in islice(found, where.limit)]

    async def descendants(self, tenant: str, run_id: str) -> list[Descendant]:
        family = list(self._children.get((tenant, run_id), ()))
        for run in family:
            family += self._children.get((tenant, run.id), ())
        return [
            Descendant(run.id, run.status, run.wake_at, run.usage, run.submitted.parent) for run in family
        ]

    async def publish(self, event: EventRow) -> EventRow | None:
        if earlier := self._events.add(event):
            return earlier
        for run_id in self._events.waits_for(event.tenant, event.name):
            self._signal(self._runs[run_id], Signal("published", value=event.name))
        return None

    async def next_event(self, tenant: str, name: str, after: int, alive_at: float) -> EventRow | None:
        return self._events.next(tenant, name, after, alive_at)

    async def awaited_schemas(self, tenant: str, name: str) -> set[str]:
        return set(self._events.waits_for(tenant, name).values())

    async def waiting_for(self, name: str) -> list[str]:
        return self._events.waiting_for(name)

    async def threads(self, where: Filter, after: ThreadRow | None = None) -> list[ThreadRow]:
        threads = self._threads
        if where.tenant is not None and where.thread is not None:
            threads = {key: threads[key]} if (key := (where.tenant, where.thread)) in threads else {}
        rows = [
            ThreadRow(tenant, name, thread.owner, thread.active_at, thread.title, is_hidden=thread.is_hidden)
            for (tenant, name), thread in threads.items()
            if where.tenant in (None, tenant) and where.thread in (None, name) and not name.startswith("\n")
            if where.owner is None or any(is_or_acts_for(where.owner, caller) for caller in thread.callers)
            if not (where.without_hidden and thread.is_hidden)
        ]
        place = attrgetter("active_at", "tenant", "name")
        later = (row for row in rows if after is None or place(row) < place(after))
        return sorted(later, key=place, reverse=True)[: where.limit]

    async def set_title(self, tenant: str, thread: str, title: str | None) -> bool:
        if found := self._threads.get((tenant, thread)):
            found.title = title
        return found is not None

    async def hide(self, tenant: str, thread: str) -> bool:
        if found := self._threads.get((tenant, thread)):
            found.is_hidden = True
        return found is not None

    async def heads(self, run_ids: Collection[str]) -> dict[str, tuple[Status, int]]:
        return {id: (run.status, len(run.records)) for id in run_ids if (run := self._runs.get(id))}

    async def backlog(self, tenant: str | None = None) -> Backlog:
        pending_runs = {
            id(run.thread): run.thread.pending
            for run in list(self._due)
            if tenant in (None, run.submitted.tenant)
        }
        statuses = [run.status for pending in pending_runs.values() for run in pending]
        questions = await self.questions(Filter(tenant))
        return Backlog(statuses.count("queued"), statuses.count("running"), len(questions))

    async def records(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Record]:
        records = self._runs[run_id].records if run_id in self._runs else []
        return records[after : None if limit is None else after + limit]

    async def question(self, question_id: str) -> QuestionRow | None:
        return self._questions.get(question_id)

    async def questions(self, where: Filter) -> list[QuestionRow]:
        rows: Iterable[QuestionRow] = self._questions.values()
        state = {True: "answered", False: "open", None: None}[where.answered]
        if where.answered:
            rows = sorted(rows, key=lambda row: row.answered_at)[::-1]
        elif state == "open" and where.run_id is not None and where.after is None:
            asker = self._runs.get(where.run_id)
            rows = [self._questions[id] for id in asker.questions] if asker else []
        found = (
            row
            for row in rows_after(rows, where)
            if state in (None, row.state) and where.run_id in (None, row.run_id)
            if where.to in (None, row.to)
            if matches(self._runs[row.run_id], replace(where, status=None))
        )
        return list(islice(found, where.limit))

    async def kept(
        self,
        tenant: str,
        thread_key: str,
        topic: str,
        count: int | None = None,
        after: int = 0,
        without: Collection[str] = (),
    ) -> list[LogEntry]:
        log = self._threads.get((tenant, thread_key), StoredThread()).kept.get(topic, [])
        if without:
            log = [(writer, entry) for writer, entry in log if writer not in without]
        return [entry for _, entry in log[after:][:count]]

    async def get(self, space: str, key: str) -> str | None:
        return self._shared.get(space, key)

    async def scan(self, space: str) -> dict[str, str]:
        return self._shared.scan(space)

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        if self._shared.get(space, key) != old:
            return False
        self._shared.set(space, key, new, tags)
        return True

    async def delete(self, runs: Sequence[Lease], *, if_unneeded: bool = False) -> list[str]:
        found = ((self._runs.get(run_id), epoch) for run_id, epoch in dict.fromkeys(runs))
        idle = [run for run, epoch in found if run and run.epoch == epoch and run not in run.thread.pending]
        if if_unneeded:
            idle = self._unneeded(idle)
        for run in idle:
            row = run.submitted
            del self._runs[row.id]
            self.blobs.drop(Holder(row.tenant, "run", row.id))
            namesakes = self._by_public_id.pop(public_id(row.id))
            if others := [other for other in namesakes if other is not run]:
                self._by_public_id[public_id(row.id)] = others
            run.thread.runs.remove(run)
            self._events.end_waits(row.tenant, row.id)
            if row.parent is not None:
                del (siblings := self._children[row.tenant, row.parent])[run]
                if not siblings:
                    del self._children[row.tenant, row.parent]
            if row.thread is None:
                del self._threads[row.tenant, row.thread_key]
            if run.id_is_chosen:
                self._tombstones.add(tombstone(row.tenant, row.id))
        self._questions = {id: row for id, row in self._questions.items() if row.run_id in self._runs}
        return [run.id for run in idle]

    def _unneeded(self, idle: list[StoredRun]) -> list[StoredRun]:
        unfinished = {run for run in self._runs.values() if run.status not in ("done", "cancelled")} - {*idle}
        threads = {(run.submitted.tenant, run.submitted.thread_key) for run in unfinished}
        sources = {(run.submitted.tenant, run.submitted.source_thread_key) for run in unfinished}
        return [
            run
            for run, row in ((run, run.submitted) for run in idle)
            if (run.is_continued or (row.tenant, row.thread_key) not in threads)
            and (row.tenant, source_key_of(row.id, row.thread, row.source_thread_key)) not in sources
        ]

    async def forget(self, tenant: str, thread: str) -> bool:
        if self._threads.get((tenant, thread), StoredThread()).runs:
            return False
        self._threads.pop((tenant, thread), None)
        self.blobs.drop(Holder(tenant, "thread", thread))
        self._shared.remove_tagged(lambda tags: (tags.tenant, tags.thread) == (tenant, thread))
        return True

    async def forget_owner(self, tenant: str, owner: str) -> None:
        for (its_tenant, _), thread in self._threads.items():
            if its_tenant == tenant:
                thread.callers = {caller for caller in thread.callers if not is_or_acts_for(owner, caller)}
                thread.owner = None if is_or_acts_for(owner, thread.owner) else thread.owner
        self._shared.remove_tagged(lambda tags: tags.tenant == tenant and is_or_acts_for(owner, tags.owner))

    async def forget_expired(self, now: float) -> None:
        self._events.forget_expired(now)
        self._shared.remove_tagged(lambda tags: tags.expires_at is not None and tags.expires_at <= now)

    def _has_holder(self, holder: Holder) -> bool:
        if holder.kind == "shared":
            return self._shared.get(holder.space, holder.name) is not None
        if holder.kind == "thread":
            return (holder.tenant, holder.name) in self._threads
        return holder.kind == "run" and holder.name in self._runs

    def _runs_on(self, thread: Holder) -> list[Holder]:
        runs = self._threads.get((thread.tenant, thread.name), StoredThread()).runs
        return [Holder(thread.tenant, "run", run.id) for run in runs]

    def _candidates(self, where: Filter) -> list[StoredRun]:
        if where.public_id is not None:
            return self._by_public_id.get(where.public_id, [])
        if where.tenant is not None and where.parent is not None:
            return list(self._children.get((where.tenant, where.parent), ()))
        if where.tenant is None or where.thread is None or where.forks:
            return list(self._runs.values())
        return self._threads.get((where.tenant, where.thread), StoredThread()).runs

    def _is_hidden(self, row: RunRow) -> bool:
        thread = self._threads.get((row.tenant, row.root_thread or row.thread_key))
        return thread is not None and thread.is_hidden

    def _row(self, run: StoredRun) -> RunRow:
        state = (run.status, run.epoch, self._due.get(run), run.wake_at, run.usage)
        row, outcome = run.submitted, (run.ended_at, run.cost, run.tokens, run.error_type)
        return RunRow._make(
            (*row[:5], *state, row.first, run.records[-1], row.priority, row.started_at, *outcome, *row[18:])
        )
