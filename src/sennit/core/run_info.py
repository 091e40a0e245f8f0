"""`sennit.current` tells which run the code is in, and for whom."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sennit.core.caller import DEFAULT_TENANT, Caller
from sennit.core.scope import current_scope
from sennit.errors import InvalidValue, UsageError
from sennit.journal.codec import ANY
from sennit.journal.details import Details

MAX_CONTEXT_CHARS = 64_000


@dataclass(frozen=True)
class RunInfo:
    """These facts are fixed when a run starts. A fork or replay has its source's, and its own id."""

    run_id: str
    thread: str | None
    tenant: str
    caller: Caller | None
    """This caller started the run, and had these roles then. It is None for trusted code."""
    context: dict[str, Any]
    """This is what was passed as `context=`. It reaches no model unless the code passes it on."""


def current() -> RunInfo:
    """Return the run that this tool, node, step, hook or flow is in."""
    execution = current_scope("`sennit.current()`").execution
    run_id, row = execution.run_id, execution.original
    if row is None:
        return RunInfo(run_id, None, DEFAULT_TENANT, None, {})
    details = row.first.details()
    caller = None if row.owner is None else Caller(row.owner, row.tenant, details.get("roles", ()))
    return RunInfo(run_id, row.thread, row.tenant, caller, details.get("context", {}))


def details_of_start(caller: Caller | None, context: Mapping[str, Any] | None) -> Details:
    """Return what a new run's first record must hold for `current`."""
    details: Details = {"roles": sorted(caller.roles)} if caller else {}
    if context is None:
        return details
    if not isinstance(context, Mapping):
        raise UsageError(f"`context` is {context!r:.80}. Give a dict, as in context={{'plan': 'pro'}}.")
    text, marks, value = ANY.encode(dict(context), "the run's `context`")
    if marks:
        raise InvalidValue(
            "`context` holds a private value, whose labels it cannot keep. Pass that as input."
        )
    if len(text) > MAX_CONTEXT_CHARS:
        raise InvalidValue(
            f"`context` has {len(text):,} characters of JSON, and the limit is {MAX_CONTEXT_CHARS:,}. "
            "Pass an id, and load the rest in a step."
        )
    details["context"] = value
    return details
