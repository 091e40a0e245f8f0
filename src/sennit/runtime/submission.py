"""Prepares a new run: finds the runnable that a caller means, and makes the run's row and first record."""

from collections.abc import Coroutine, Iterable, Mapping
from typing import Any

from sennit.core.runnable import Runnable
from sennit.errors import UsageError, suggest
from sennit.journal.details import Details
from sennit.journal.exact import Notes
from sennit.journal.private import Mark
from sennit.journal.records import dumps, first_record
from sennit.journal.store import RunRow, queued_row


class Catalog(dict[str, Runnable[Any, Any]]):
    """A catalog holds the runnables that a Runtime knows, by the names under which runs are stored."""

    def __init__(self, runnables: Iterable[Runnable[Any, Any]], *, is_open: bool) -> None:
        """With `is_open`, whatever is started is added. That is safe in memory, with no other process."""
        self._is_open = is_open
        if isinstance(runnables, Runnable):
            raise UsageError(f"Runtime takes a list of runnables. Write `[{runnables.name}]`.")
        for runnable in runnables:
            self._add(runnable)

    def resolve(self, wanted: Runnable[Any, Any] | str) -> Runnable[Any, Any]:
        """Return the runnable that is given or named, or raise if no worker could recover its runs."""
        if isinstance(wanted, str):
            if wanted not in self:
                raise UsageError(f"This Runtime has no runnable named {wanted!r}. {suggest(wanted, self)}")
            return self[wanted]
        if isinstance(wanted, Runnable) and wanted.name not in self and not self._is_open:
            raise UsageError(
                f"{wanted.name!r} was not given to this Runtime, so no worker could recover its runs. "
                "Add it to the list in `Runtime(store, [...])`, and give a command that Runtime as FILE:NAME."
            )
        self._add(wanted)
        return wanted

    def _add(self, runnable: Runnable[Any, Any]) -> None:
        if isinstance(runnable, Coroutine):
            raise UsageError(
                "The Runtime is given a call, and needs the runnable itself. "
                "Write `rt.run(job, input)`, and not `rt.run(job(input))`."
            )
        if not isinstance(runnable, Runnable):
            name = getattr(runnable, "__name__", f"{runnable!r:.80}")
            raise UsageError(
                f"{name} is not a runnable. Mark a function with `@flow`, or pass a Graph or an Agent."
            )
        if runnable.was:
            self.setdefault(runnable.was, runnable)
        if self.setdefault(runnable.name, runnable) is not runnable:
            raise UsageError(
                f"Two different runnables are named {runnable.name!r}. Give one another `name=`."
            )


def new_run(
    id: str,
    name: str,
    input: str,
    marks: list[Mark],
    tenant: str,
    now: float,
    thread: str | None = None,
    owner: str | None = None,
    limits: Mapping[str, float | None] | None = None,
    priority: int = 0,
    exact: Notes | None = None,
    more: Details | None = None,
) -> RunRow:
    """Return the row of a queued run. `input` is JSON, and `exact` is what that leaves out of the value."""
    details = {"limits": limits, "private": marks, "exact": exact, **(more or {})}
    meta = dumps({key: detail for key, detail in details.items() if detail})
    first = first_record(name, int(now * 1e6), input, meta)
    return queued_row(id, name, tenant, first, thread=thread, owner=owner, priority=priority)
