"""Sees which of the user's functions really run, and checks that against what the store had taken by then.

The journal cannot show a call that it missed. So while a trial lasts, the few places where Sennit
enters the user's code are wrapped. The wrappers leave alone every run that is not part of a trial.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from random import Random
from typing import Any
from unittest.mock import patch
from uuid import UUID

from sennit.core.answers import Happened
from sennit.core.calls import RecordedCall
from sennit.core.effects.attempt import EffectAttempt
from sennit.core.new_runs import NewRun
from sennit.core.scope import Scope
from sennit.journal.blobs import Holder, copy_holds
from sennit.journal.kinds import NOTES
from sennit.journal.records import Record
from sennit.models.call import ModelCall
from sennit.testing.crashes.crashing_store import CrashingStore, WriteLog

PROMISES = {
    "P1": "what is committed survives, and never runs again",
    "P2": "a change to the world is never silently repeated",
    "P3": "an orphan is picked up, and its old worker cannot commit",
    "P5": "limits hold, and every call is counted",
    "P7": "a resumed run gets the same values in the same order",
}


@dataclass
class EffectCall:
    """This is one call of an effect's function."""

    scope: Scope
    key: str
    outcome: Happened[Any] | None = None
    has_ended: bool = False
    may_repeat: bool = False
    """This is true if it declined, or a person has said that it did not happen."""


class Monitor:
    """A monitor watches one trial, and collects the promises that it sees broken."""

    def __init__(self, write_log: WriteLog) -> None:
        self.findings: list[str] = []
        self.effect_calls: dict[str, EffectCall] = {}
        """This holds the last call under each idempotency key."""
        self._keys: dict[str, str] = {}
        """This holds the key that each effect was last called with."""
        self.model_calls: Counter[str] = Counter()
        self.tokens: Counter[str] = Counter()
        self.has_branched = False
        self._write_log = write_log
        self._effect_counts: Counter[tuple[str, str]] = Counter()
        self._handed: dict[Scope | None, int] = {}

    def report(self, promise: str, finding: str) -> None:
        self.findings.append(f"{promise} ({PROMISES[promise]}) is broken: {finding}")

    def stored(self, scope: Scope) -> list[Record]:
        records = self._write_log.records.get(scope.execution.lease.run_id, ())
        return [record for record in records if record.path == scope.entry.path]

    async def let_effects_land(self) -> None:
        """Wait for effects under way, which arrive though their process has died.

        One that waits for the dead store never ends, so it is not waited for.
        """
        for _ in range(1000):
            if all(
                effect_call.has_ended or effect_call.scope.children
                for effect_call in self.effect_calls.values()
            ):
                return
            await asyncio.sleep(0.005)

    async def work(self, real: Any, call: RecordedCall, *rest: Any) -> Any:
        scope, body = call.scope, call.body

        async def watched() -> Any:
            self.has_branched |= bool(scope.activity.branches)
            if any(record.kind not in NOTES and record.kind != "error" for record in self.stored(scope)):
                self.report("P1", f"{scope.name!r} at {scope.entry.path} ran again after it was committed.")
            if call.kind == "value" and scope.name in ("random", "uuid"):  # the same values in every trial
                assert scope.execution.original is not None
                rng = Random(f"{scope.execution.original.id}{scope.entry.path}")
                return rng.random() if scope.name == "random" else UUID(bytes=rng.randbytes(16), version=4)
            return await body()

        call.body = watched
        try:
            return await real(call, *rest)
        finally:
            call.body = body

    async def hand_back(self, real: Any, call: RecordedCall, record: Record) -> Any:
        scope = call.scope
        value = await real(call, record)
        if scope.began is not None:
            if record.seq < self._handed.get(scope.parent, 0):
                self.report("P7", f"the result of {scope.name!r} at {record.path} came back out of order.")
            self._handed[scope.parent] = record.seq
        return value

    async def fire(self, real: Any, attempt: EffectAttempt, key: str, *rest: Any) -> Any:
        if attempt.effect.changes_only_files:
            return await real(attempt, key, *rest)
        scope = attempt.scope
        assert scope.execution.original is not None
        # A fork's call is the same effect as its source's.
        effect = (
            key if attempt.effect.once else f"{scope.execution.original.id}{scope.entry.path} {scope.digest}"
        )
        which = f"{scope.name!r} at {scope.entry.path}"
        place = scope.execution.lease.run_id, scope.entry.path
        last = self.effect_calls.get(key) or self.effect_calls.get(self._keys.get(effect, ""))
        if last and not last.may_repeat and not (attempt.keyed and key == last.key):
            self.report("P2", f"{which} was called again, with neither the same key nor a person's verdict.")
        self._effect_counts[place] += 1
        if self._effect_counts[place] > sum(record.kind == "intent" for record in self.stored(scope)):
            self.report("P2", f"{which} was called before its intent was committed.")
        effect_call = self.effect_calls[key] = EffectCall(scope, key)
        self._keys[effect] = key
        try:
            effect_call.outcome = Happened(await real(attempt, key, *rest))
            return effect_call.outcome.result
        except Exception as error:
            effect_call.may_repeat = attempt.declines(error)
            raise
        finally:
            effect_call.has_ended = True

    async def prepare(self, real: Any, scope: Scope, *rest: Any) -> NewRun:
        """Give a child or successor the same id in every trial, so that its run can be compared.

        A call that has stored a run already gets another id, so that a second run is not hidden.
        """
        new: NewRun = await real(scope, *rest)
        assert scope.execution.durable is not None
        (store, row, _), log = scope.execution.durable, self._write_log
        run_id = f"{log.requested.index(row.id) if row.id in log.requested else row.id} {scope.entry.path}"
        while (run_id := f"r_{sha256(run_id.encode()).hexdigest()[:20]}") in log.records:
            pass
        old_holder, new_holder = (Holder(row.tenant, "run", each) for each in (new.id, run_id))
        await copy_holds(store.blobs, old_holder, new_holder, scope.execution.clock.now())
        return new._replace(id=run_id)

    async def complete(self, real: Any, call: ModelCall, scope: Scope, *rest: Any) -> Any:
        self.model_calls[scope.execution.lease.run_id] += 1
        reply = await real(call, scope, *rest)
        self.tokens[scope.execution.lease.run_id] += reply.input_tokens + reply.output_tokens
        return reply


_HOOKS = (
    (RecordedCall, "_work", Monitor.work),
    (RecordedCall, "_hand_back", Monitor.hand_back),
    (EffectAttempt, "_run_function", Monitor.fire),
    (ModelCall, "_complete", Monitor.complete),
    (NewRun, "prepare", Monitor.prepare),
)
_monitors: dict[Any, Monitor] = {}
_wrappers = ExitStack()


@contextmanager
def watching(process: CrashingStore, monitor: Monitor) -> Iterator[None]:
    if not _monitors:
        for owner, name, watch in _HOOKS:
            _wrappers.enter_context(patch.object(owner, name, _wrapped(getattr(owner, name), watch)))
    _monitors[process] = monitor
    try:
        yield
    finally:
        del _monitors[process]
        if not _monitors:
            _wrappers.close()


def _wrapped(real: Callable[..., Awaitable[Any]], watch: Callable[..., Awaitable[Any]]) -> Any:
    async def wrapper(*args: Any) -> Any:
        scope = next(
            a if isinstance(a, Scope) else a.scope
            for a in args
            if isinstance(a, Scope | EffectAttempt | RecordedCall)
        )
        process = scope.execution.durable and scope.execution.durable.store
        if not isinstance(process, CrashingStore) or process not in _monitors:
            return await real(*args)
        await process.stop_if_dead()
        result = await watch(_monitors[process], real, *args)
        await process.stop_if_dead()
        return result

    return wrapper
