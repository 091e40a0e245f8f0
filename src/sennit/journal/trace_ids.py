"""Derives the ids of traces and spans from a run, so that processes need not tell them to each other."""

from hashlib import sha256

from sennit.journal.records import secret_of
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow


def trace_id(run: RunRow) -> int:
    """Return the id of a run's trace. A child's spans are in its parent's."""
    return started_in(run)[0] or _hash(run, "trace", 16)


def span_id(run: RunRow, key: str) -> int:
    """Return the id of the span of the call that has this path."""
    return _hash(run, key, 8)


def started_in(run: RunRow) -> tuple[int, int]:
    """Return the trace and span of the `spawn` that started a child, or zeros for any other run."""
    ids = run.parent and run.first.details().get("family", {}).get("span")
    return (int(ids[0], 16), int(ids[1], 16)) if ids else (0, 0)


def _hash(run: RunRow, key: str, size: int) -> int:
    """Hash the run's time too, since another store or tenant may have a run of the same id.

    A path holds digests of arguments, and the run's secret keeps those from being guessed from a span's id.
    """
    text = f"{public_id(run.id)}\n{run.first.at}\n{key}"
    return int.from_bytes(sha256(secret_of(run.first) + text.encode()).digest()[:size])
