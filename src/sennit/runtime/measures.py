"""Works out from a run's journal how long its calls took and what they cost, as tallies for statistics."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from sennit.core.setting_labels import DEFAULT, label_for
from sennit.journal import kinds
from sennit.journal.call_tree import CallTree
from sennit.journal.digest import digest
from sennit.journal.kinds import NOTES, RecordKind, all_kinds, declared_kinds, kind_named
from sennit.journal.paths import CallKey
from sennit.journal.records import Record
from sennit.journal.store import Grouping, RunRow, Status, Tally

_IDLE_AFTER = frozenset(name for name in NOTES if kind_named(name).releases_run)
_WAITS = frozenset(name for name in NOTES if kind_named(name).begins_wait)

Span = tuple[int, int]


@dataclass(slots=True)
class _Call:
    """A call's times are microseconds on a clock that stands still while no worker has the run."""

    parent: "_Call | None"
    start: int
    end: int
    kind: str = ""
    name: str = ""
    failed: bool | None = None
    """It is None until the call has ended."""
    tokens: int = 0
    """This, `cost`, `unpriced_calls` and `reserved_tokens` include the calls inside it."""
    cost: float = 0.0
    unpriced_calls: int = 0
    reserved_tokens: int = 0
    is_leaf: bool = True
    waits: list[Span] | None = None
    """At these times it, or a call inside it, waited for a person, a timer or a breaker."""
    work: list[Span] | None = None
    """At these times the calls inside it were working. They are noted only if it has `waits`."""

    def enclosing(self) -> Iterator["_Call"]:
        """Yield this call and each one around it, up to the run."""
        call: _Call | None = self
        while call:
            yield call
            call = call.parent

    def spend(self, record_usage: Mapping[str, float]) -> None:
        self.tokens += int(record_usage.get("input_tokens", 0) + record_usage.get("output_tokens", 0))
        self.cost += record_usage.get("cost", 0)
        self.unpriced_calls += int(record_usage.get("unpriced_calls", 0))
        self.reserved_tokens += int(record_usage.get("reserved_tokens", 0))

    def duration(self) -> int:
        """Return its time without waits. A wait counts only while another branch goes on working."""
        work = self.work or []
        idle = _length([*self.waits, *work]) - _length(work) if self.waits else 0
        return max(self.end - self.start - idle, 0)


class _Roles:
    """The roles say which kinds and positions the styles have declared for each grouping."""

    def __init__(self, known: tuple[RecordKind, ...]) -> None:
        self.agents, self.nodes, self.graph_starts = (
            frozenset(kind.name for kind in known if kind.measured_as == role)
            for role in ("agent", "node", "graph_start")
        )
        self.overhead_prefixes, self.unmeasured_prefixes = (
            tuple(prefix for kind in known if kind.measured_as == role for prefix in kind.position_prefixes)
            for role in ("overhead", "")
        )


_roles_of = lru_cache(maxsize=2)(_Roles)


class Measures:
    """The measures of one run are built from its records, in their order, and then summed up once."""

    def __init__(self, known: Iterable[RecordKind] | None = None) -> None:
        """Go by the `known` kinds. Without them, import the built-in styles to learn theirs."""
        self._roles = _roles_of(tuple(all_kinds() if known is None else known))
        self._calls: dict[str, _Call] = {}
        """The run itself has the empty path. It starts with its first call, so the queue does not count."""
        self._requests: list[_Call] = []
        """There is one for each request to a model, under the model's name."""
        self._open_requests: dict[str, _Call] = {}
        self._variants: set[str] = set()
        self._graphs: dict[str, str] = {}
        self._agents: dict[str, str] = {}
        self._waiting_since: dict[str, int] = {}
        self._last: Record | None = None
        self._now = 0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            last, self._last = self._last, record
            if last is None:
                continue
            if record.kind != kinds.RESUMED and last.kind not in _IDLE_AFTER and record.at > last.at:
                self._now += record.at - last.at
            self._add(record)

    def tallies(self, name: str, status: Status) -> dict[Grouping, list[Tally]]:
        """Sum up the run, which has this name and status."""
        for path in list(self._waiting_since):
            self._end_wait(path)
        if (run := self._call_at("")).waits:
            self._note_work()
        run.failed = {"done": False, "failed": True}.get(status)
        return {
            "runnable": _summed([(name, run)]),
            "node": _summed(self._nodes()) if self._graphs else [],
            "agent": _summed(self._agent_calls()),
            "model": _summed((call.name, call) for call in self._requests),
            "variant": _summed((variant, run) for variant in self._variants),
        }

    def _nodes(self) -> Iterator[tuple[str, _Call]]:
        """Yield each node under its graph's name and its own. One that is open is known only by its path."""
        roles = self._roles
        for path, call in self._calls.items():
            parent, _, key = path.rpartition("/")
            is_open_node = not call.kind and "#" in key and not key.startswith(roles.unmeasured_prefixes)
            if path and parent in self._graphs and (call.kind in roles.nodes or is_open_node):
                yield f"{self._graphs[parent]}.{call.name or CallKey.parse(key).name}", call

    def _agent_calls(self) -> Iterator[tuple[str, _Call]]:
        """Yield each agent. One that is open, or is the whole run, is known only by its model calls."""
        for path, call in self._calls.items():
            if call.kind in self._roles.agents:
                yield call.name, call
            elif path in self._agents:
                yield self._agents[path], call

    def _call_at(self, path: str) -> _Call:
        if (call := self._calls.get(path)) is None:
            parent = self._call_at(path.rpartition("/")[0]) if path else None
            call = self._calls[path] = _Call(parent, self._now, self._now)
            if parent:
                parent.is_leaf = False
        return call

    def _add(self, record: Record) -> None:
        kind, now, details = record.kind, self._now, record.details()
        if record.path in self._waiting_since:
            self._end_wait(record.path)
        call, usage, start = self._call_at(record.path), details.get("usage"), now - record.took
        outer: _Call | None = call
        while outer:  # not `enclosing`, since every step of every run comes through here
            if usage:
                outer.spend(usage)
            if outer.failed is not False:  # a saga undoes an effect inside calls that are done
                outer.end, outer.failed = now, None
                if start < outer.start:
                    outer.start = start
            outer = outer.parent
        if kind == kinds.RETRY:
            call.kind, call.name, call.failed = details.get("call", ""), record.name, None
        elif kind not in NOTES:
            call.kind, call.name, call.failed = details.get("call", kind), record.name, kind == kinds.ERROR
        if kind in _WAITS:
            self._waiting_since[record.path] = now if kind in (kinds.HELD, kinds.THROTTLED) else start
        elif kind in self._roles.graph_starts:
            self._graphs[record.path.rpartition("/")[0]] = record.name
        elif kind == kinds.SETTING:
            self._variants.add(_variant_name(record))
        elif kind == kinds.RESERVED:
            self._begin_request(record, details["model"]).spend(usage or {})
        elif "model" in details and (request := self._open_requests.pop(record.path, None)):
            request.end, request.failed = now, kind != kinds.MODEL
            request.spend(usage or {})

    def _begin_request(self, record: Record, model: str) -> _Call:
        self._open_requests[record.path] = request = _Call(None, self._now, self._now, kinds.MODEL, model)
        self._requests.append(request)
        parent, _, key = record.path.rpartition("/")
        if key.startswith(kinds.OWN_AGENT_PREFIX):
            self._agents[record.path] = record.name
        elif not parent.rpartition("/")[2].startswith(self._roles.overhead_prefixes):
            self._agents[parent] = record.name
        return request

    def _end_wait(self, path: str) -> None:
        span = self._waiting_since.pop(path), self._now
        for outer in self._calls[path].enclosing():
            if outer.waits is None:
                outer.waits, outer.work = [], []
            outer.waits.append(span)

    def _note_work(self) -> None:
        for call in self._calls.values():
            if not call.is_leaf or call.parent is None:
                continue
            start = max([call.start, *(end for _, end in call.waits or ())])
            for outer in call.enclosing() if start < call.end else ():
                if outer.work is not None:
                    outer.work.append((start, call.end))


def tallies_of(
    row: RunRow, calls: CallTree, last: Record, status: Status
) -> dict[Grouping, list[Tally]] | None:
    """Sum up a run that is in memory, or return None if a snapshot stands for a part of its journal."""
    records = sorted(calls.root.records())
    if len(records) != last.seq:
        return None
    (measures := Measures(declared_kinds())).add(records)
    return measures.tallies(row.name, status)


def _summed(calls: Iterable[tuple[str, _Call]]) -> list[Tally]:
    tallies: dict[str, Tally] = {}
    for name, call in calls:
        tally = tallies.get(name) or tallies.setdefault(name, Tally(name))
        tally.count += 1
        tally.tokens += call.tokens
        tally.cost += call.cost
        tally.unpriced_calls += call.unpriced_calls
        tally.reserved_tokens += call.reserved_tokens
        if call.failed is not None:
            tally.failed += call.failed
            tally.durations.append(call.duration())
    return list(tallies.values())


def _length(spans: Iterable[Span]) -> int:
    """Return the length of the union of the spans."""
    total, reached = 0, None
    for start, end in sorted(spans):
        start = start if reached is None else max(start, reached)
        total, reached = total + max(end - start, 0), max(start, end)
    return total


def _variant_name(setting: Record) -> str:
    """Name a variant's tally by its label and, on a second line, its value.

    A label alone would not do: people use one again, and a deploy can change what `default` stands for.
    """
    data, details = json.loads(setting.value), setting.details()
    value = digest(data, "a label")[:8] if details.get("private") else label_for(data)
    return f"{setting.name}={details.get('variant', DEFAULT)}\n{value}"
