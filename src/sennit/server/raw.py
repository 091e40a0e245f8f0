"""Gives values as JSON text, for readers whose own JSON parser would change them.

JavaScript reads 1.0 as 1, and puts the keys of an object that look like numbers first.
"""

import json
from dataclasses import dataclass

from sennit.errors import NotFound
from sennit.journal import kinds
from sennit.journal.details import all_marks
from sennit.journal.folds import final_value
from sennit.journal.masks import Reader
from sennit.journal.private import redact
from sennit.journal.records import dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow
from sennit.server.context import RequestContext


@dataclass
class RawEvent:
    """These are the parts of an event, each as JSON text."""

    value: str
    """It is the stored text itself, unless a part of it is hidden from the caller."""
    details: str
    inputs: dict[str, str]
    """These are the arguments that the details hold, by the path of their call."""


async def raw_event(ctx: RequestContext, row: RunRow, seq: int) -> RawEvent:
    """Return one event of a run, without the private parts that are closed to the caller."""
    records = await ctx.rt.store.records(row.id, seq - 1, 1) if seq > 0 else []
    if not records:
        raise NotFound(f"Run {public_id(row.id)} has events 1 to {row.last.seq}, and none numbered {seq}.")
    record, clearance = records[0], ctx.queries.clearance
    event = ctx.queries.event(row, record)
    if record.kind == kinds.DONE and record.seq == row.last.seq:  # it may hold only a recipe for the output
        text, _ = await final_value(ctx.rt.store, row)
    else:
        text = Reader(row, clearance).record(record).value
    value = json.loads(text)
    shown = redact(value, all_marks(record.details()), clearance)
    calls = [{**event.details, "path": event.path}, *event.details.get("cut_off", ())]
    inputs = {call["path"]: dumps(call["input"]) for call in calls if "input" in call}
    return RawEvent(text if shown is value else dumps(shown), dumps(event.details), inputs)
