"""A run that is unfinished in a restored backup may have gone on in the original, and started others."""

from typing import NamedTuple

from sennit.core.execution import Execution
from sennit.core.shared import shared_values
from sennit.journal.shared import Space

RESTORE_MARKS = Space("restored", str)
"""It has a value for each run that was unfinished when its store was restored, and for those it starts."""


class _RestoreMark(NamedTuple):
    value: str | None


async def restore_mark(execution: Execution) -> str | None:
    """Return the run's mark, if its effects may have been made after the backup."""
    if (mark := execution.locals.get(_RestoreMark)) is None:
        stored = await shared_values(execution, RESTORE_MARKS).get(execution.lease.run_id)
        mark = execution.locals.add(_RestoreMark(stored))
    return mark.value


async def pass_on_restore_mark(execution: Execution, run_id: str) -> None:
    """Mark a new child or successor with the next commit, since the original may have started its equal."""
    if (mark := await restore_mark(execution)) is not None:
        execution.journal.writer.batch.shared += ((RESTORE_MARKS.name, run_id, mark),)
