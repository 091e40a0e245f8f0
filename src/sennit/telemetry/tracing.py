"""Turns committed records into OpenTelemetry spans, named by the GenAI conventions.

A span is made whole from the record that ends its call. Its ids are digests of the run and the call's path,
so processes that share nothing but the store add to one trace.
"""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from sennit.agents.kinds import AGENT, CORRECTION
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.details import origin_of
from sennit.journal.failure import Failure
from sennit.journal.kinds import kind_named
from sennit.journal.paths import CallPath
from sennit.journal.records import Record, dumps
from sennit.journal.store import RunRow
from sennit.journal.trace_ids import span_id, started_in, trace_id
from sennit.models.messages import Message
from sennit.runtime.notifications import PromptObserver
from sennit.telemetry.content import content_of, prompt_json

_FAILURES = (kinds.ERROR, kinds.RETRY, kinds.FAILED)
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}
_MAX_RUNS = 10_000


@dataclass
class _OpenRun:
    """This is what the tracer has seen of a run since this process took it up."""

    began: int
    is_agent: bool = False
    parents: set[str] = field(default_factory=set)
    """The open calls at these paths have a record inside them."""
    requests: dict[str, int] = field(default_factory=dict)
    """This holds the time at which each model call's latest request was sent."""
    prompts: dict[str, Sequence[Message] | None] = field(default_factory=dict)
    """This holds the messages of that request, or None if they may be private."""


class _Ids(IdGenerator, threading.local):
    """This hands the SDK the ids chosen for its next span, which it takes from nowhere else."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Tracing(PromptObserver):
    """Tracing is an observer that sends one trace for each run, with its children, to `exporter`.

    With `content`, spans also carry prompts and results, without what is private.
    """

    def __init__(self, exporter: SpanExporter, *, content: bool = False) -> None:
        self._content, self._ids = content, _Ids()
        self._provider = TracerProvider(id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("sennit")
        self._open_runs: dict[tuple[str, str], _OpenRun] = {}

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return a tracer that exports over OTLP, or None if the standard `OTEL_` variables ask for none."""

        def setting(name: str) -> str:
            return os.environ.get(f"OTEL_{name}", "").strip().lower()

        has_endpoint = setting("EXPORTER_OTLP_TRACES_ENDPOINT") or setting("EXPORTER_OTLP_ENDPOINT")
        exporters = setting("TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
        if setting("SDK_DISABLED") == "true" or "otlp" not in map(str.strip, exporters.split(",")):
            return None
        protocol = setting("EXPORTER_OTLP_TRACES_PROTOCOL") or setting("EXPORTER_OTLP_PROTOCOL")
        if protocol not in ("", "http/protobuf"):
            raise UsageError(
                f"The OTLP protocol is {protocol!r}. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf."
            )
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        capture = setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        return cls(OTLPSpanExporter(), content=capture in ("true", "span_only", "span_and_event"))

    def close(self) -> None:
        """Send what is still queued. It blocks, and is also done when the interpreter exits."""
        self._provider.shutdown()

    def __call__(self, row: RunRow, records: Sequence[Record]) -> None:
        """Send a span for each call that a committed batch of records has ended."""
        open_run = self._open_runs.pop((row.tenant, row.id), None) or _OpenRun(row.first.at)
        for record in records:
            path = CallPath.parse(record.path)
            open_run.parents.add(str(path.parent))
            if len(path.keys) == 1 and record.name == row.name and record.call_kind() == kinds.MODEL:
                open_run.is_agent = True
            if record.kind == kinds.FORKED:
                open_run.began = record.at
            elif record.kind == kinds.RESERVED:
                open_run.requests[record.path] = record.at
            elif _has_span(record, open_run):
                self._emit(row, record, open_run)
        last = kind_named(records[-1].kind)
        if not (last.ends_run or last.releases_run):
            self._open_runs[row.tenant, row.id] = open_run
            if len(self._open_runs) > _MAX_RUNS:  # a run whose lease is lost has no last record here
                del self._open_runs[next(iter(self._open_runs))]

    def _see_prompt(self, row: RunRow, path: str, messages: Sequence[Message] | None) -> None:
        if self._content:
            self._open_runs.setdefault((row.tenant, row.id), _OpenRun(row.first.at)).prompts[path] = messages

    def _emit(self, row: RunRow, record: Record, open_run: _OpenRun) -> None:
        path, details = record.path, record.details()
        kind = record.call_kind() or (kinds.MODEL if "model" in details else record.kind)
        if not path:
            kind = AGENT if open_run.is_agent else kinds.FLOW
        name, attributes = _described(kind, record, details)
        attributes |= {"sennit.run.id": row.id, "sennit.tenant": row.tenant, "sennit.seq": record.seq}
        if row.thread is not None:
            attributes["gen_ai.conversation.id"] = row.thread
        if not path:
            attributes["sennit.run.status"] = record.kind
        if origin := origin_of(details):
            attributes["sennit.result.origin"] = origin
        if record.kind in _FAILURES:
            attributes["error.type"] = Failure.decode(record.value).type
        if self._content:
            attributes |= content_of(row, record, attributes.get("gen_ai.operation.name"))
            if path in open_run.prompts:
                attributes["gen_ai.input.messages"] = prompt_json(open_run.prompts[path])
        # A call that failed may be made again, so it keeps its path's id only if children point to that.
        is_repeatable = record.kind == kinds.RETRY or (
            record.kind == kinds.ERROR and path not in open_run.parents
        )
        if record.kind != kinds.RETRY:
            open_run.parents.discard(path)
            open_run.prompts.pop(path, None)
        self._ids.trace_id = trace_id(row)
        self._ids.span_id = span_id(row, f"{path}\n{record.seq}" if is_repeatable else path)
        began = open_run.requests.pop(path, record.at - record.took) if path else open_run.began
        outer = span_id(row, str(CallPath.parse(path).parent)) if path else started_in(row)[1]
        span = self._tracer.start_span(
            name,
            self._inside(row, outer) if outer else Context(),
            trace.SpanKind.CLIENT if kind == kinds.MODEL else trace.SpanKind.INTERNAL,
            attributes,
            start_time=began * 1000,
        )
        if record.kind in _FAILURES:
            span.set_status(trace.StatusCode.ERROR)
        span.end(record.at * 1000)

    def _inside(self, row: RunRow, outer: int) -> Context:
        """Return the enclosing call's context. It has no span yet, so the sampler decides by the trace."""
        decision = self._provider.sampler.should_sample(Context(), self._ids.trace_id, row.name).decision
        parent = trace.SpanContext(
            self._ids.trace_id, outer, False, trace.TraceFlags(decision is Decision.RECORD_AND_SAMPLE)
        )
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _has_span(record: Record, open_run: _OpenRun) -> bool:
    """Tell whether a record ends a run, a failed attempt, or a call that is more than bookkeeping."""
    kind = kind_named(record.kind)
    if not kind.ends_call:
        return kind.ends_run or kind is kinds.RETRY
    return not kind.is_bookkeeping or kind.does_work or record.path in open_run.parents


def _is_tool_call(kind: str, path: str) -> bool:
    """Tell whether an agent made the call, as it numbers a tool's call by the turn and the place in it."""
    found = kind_named(kind)
    can_be_a_tool = found.is_runnable or found.is_the_engines or found is CORRECTION
    return can_be_a_tool and len(CallPath.parse(path).last.numbers) > 1


def _is_workflow(kind: str) -> bool:
    """Tell whether calls of this kind direct other calls, as a flow or any style does."""
    found = kind_named(kind)
    return found is kinds.FLOW or (found.is_runnable and not found.counts_as_step)


def _described(kind: str, record: Record, details: Any) -> tuple[str, dict[str, Any]]:
    """Return a span's name and its GenAI attributes."""
    name, more = record.name, {}
    if kind == kinds.MODEL:
        operation, key, name = "chat", "gen_ai.request.model", details.get("model", "")
        usage = details.get("usage", {})
        more = {attribute: usage[amount] for amount, attribute in _USAGE.items() if amount in usage}
        more["gen_ai.agent.name"] = record.name
        if "cost" in usage or ("input_tokens" in usage and "unpriced_calls" not in usage):
            cost = usage.get("cost", 0.0)  # a record leaves out amounts of 0
            # The conventions have no name for cost. Langfuse takes a `gen_ai.usage.cost` of 0 for unknown.
            more["sennit.cost"] = more["gen_ai.usage.cost"] = cost
            more["langfuse.observation.cost_details"] = dumps({"total": cost})
        if ":" in name:
            provider, name = name.split(":", 1)
            more["gen_ai.provider.name"] = provider.removesuffix("-chat")
    elif kind == AGENT:
        operation, key = "invoke_agent", "gen_ai.agent.name"
    elif _is_tool_call(kind, record.path):
        operation, key = "execute_tool", "gen_ai.tool.name"
    elif _is_workflow(kind):
        operation, key = "invoke_workflow", "gen_ai.workflow.name"
    else:
        return f"{kind} {name}", {}
    return f"{operation} {name}".strip(), {"gen_ai.operation.name": operation, key: name, **more}
