"""Counts runs, nodes and model calls for Prometheus. No label holds a run, a tenant, a caller or a value."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from sennit import ops
from sennit.graph.records import INPUT, NODE
from sennit.graph.shape import START
from sennit.journal import kinds
from sennit.journal.records import Record
from sennit.journal.store import RunRow
from sennit.runtime.runtime import Runtime

Metric = TypeVar("Metric", Counter, Gauge, Histogram)

MAX_SERIES = 500
"""A metric has at most this many series. Further names are counted under the label "other"."""
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """Metrics is an observer that counts what this process commits, in a registry of its own."""

    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self._series: defaultdict[object, set[tuple[str, ...]]] = defaultdict(set)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "sennit", registry=own)

        def seconds(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, "sennit", registry=own, buckets=_SECONDS)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, "sennit", registry=own)

        self._runs = counter("runs", "Runs that ended.", "runnable", "status")
        self._nodes = seconds("node_seconds", "Attempts at graph nodes.", "runnable", "node", "outcome")
        self._routes = counter("routes", "Edges taken.", "runnable", "source", "target")
        self._models = seconds("model_seconds", "Model calls.", "model", "outcome")
        self._tokens = counter("tokens", "Input includes cache reads and writes.", "model", "type")
        self._cost = counter("cost_dollars", "Of models with a known price.", "model")
        self._queued = gauge("runs_queued", "In the whole store.")
        self._running = gauge("runs_running", "In the whole store.")
        self._questions = gauge("questions_waiting", "In the whole store.")
        self._breakers = gauge("breaker_open", "1 while a breaker is open.", "breaker")

    def __call__(self, row: RunRow, records: Sequence[Record]) -> None:
        """Count a batch of records that has been committed."""
        for record in records:
            if kinds.kind_named(record.kind).ends_run:
                self._labelled(self._runs, row.name, record.kind).inc()
            elif record.kind in (NODE, INPUT):
                self._count_node(row, record)
            elif record.kind in (kinds.MODEL, kinds.ERROR, kinds.RETRY):
                self._count_call(row, record)

    async def read(self, rt: Runtime) -> str:
        """Return the metrics in Prometheus's text format, with the store's queue and breakers as they are."""
        backlog, breakers = await rt.store.backlog(), await ops.breakers(rt)
        self._queued.set(backlog.queued)
        self._running.set(backlog.running)
        self._questions.set(backlog.questions)
        self._breakers.clear()
        for name, next_probe in breakers.items():
            self._labelled(self._breakers, name).inc(next_probe is not None)
        return generate_latest(self._registry).decode()

    def _count_node(self, row: RunRow, record: Record) -> None:
        source = record.name if record.kind == NODE else START
        if record.kind == NODE:
            self._labelled(self._nodes, row.name, source, "ok").observe(max(record.took, 0) / 1e6)
        for route in json.loads(record.value).get("next", ()):
            self._labelled(
                self._routes, row.name, source, route if isinstance(route, str) else route["node"]
            ).inc()

    def _count_call(self, row: RunRow, record: Record) -> None:
        details, seconds = record.details(), max(record.took, 0) / 1e6
        if record.call_kind() == NODE:
            self._labelled(self._nodes, row.name, record.name, "error").observe(seconds)
        elif (model := details.get("model")) and (usage := details.get("usage")) is not None:
            if record.kind != kinds.RETRY:  # its time is part of the call's
                self._labelled(self._models, model, "ok" if record.kind == kinds.MODEL else "error").observe(
                    seconds
                )
            for type in ("input", "output", "cached", "cache_write"):
                self._labelled(self._tokens, model, type).inc(usage.get(f"{type}_tokens", 0))
            if "cost" in usage or ("input_tokens" in usage and "unpriced_calls" not in usage):
                self._labelled(self._cost, model).inc(usage.get("cost", 0))

    def _labelled(self, metric: Metric, *labels: str) -> Metric:
        if len(known := self._series[metric]) < MAX_SERIES:
            known.add(labels)
        return metric.labels(*(labels if labels in known else ["other"] * len(labels)))
