"""Says what a run waits for besides its own questions: its children, an event or a time."""

from collections import Counter
from typing import Any

from sennit.cli.context import Context
from sennit.cli.output import moment, one_line
from sennit.journal import kinds
from sennit.journal.call_tree import CallTree
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow
from sennit.runtime.families import awaits_children, has_children
from sennit.runtime.views import Run


async def wait_lines(ctx: Context, row: RunRow, run: Run[Any]) -> list[str]:
    """Describe each wait of a waiting run, with the command that ends it or looks into it."""
    lines = await children_lines(ctx, row) if awaits_children(row) else []
    for name in await _awaited_events(ctx, row):
        lines.append(f"It waits for the event {one_line(name, None)}.")
        if ctx.is_persistent:
            lines.append(f"  {ctx.command('publish', name, 'VALUE', tenant=row.tenant)}")
    if run.wakes_at and not run.questions:
        verb = "starts at" if row.last.seq == 1 else "waits at most until" if lines else "sleeps until"
        lines.append(f"It {verb} {moment(run.wakes_at)}. A worker will carry it on then.")
    return lines


async def children_lines(ctx: Context, row: RunRow) -> list[str]:
    """Count a run's descendants by their status, unless none is left to finish."""
    family = await ctx.store.descendants(row.tenant, public_id(row.id)) if has_children(row) else []
    counts = Counter(each.status for each in family)
    if not counts.keys() & {"queued", "running", "waiting"}:
        return []
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    lines = [f"Its children have not finished: {parts}."]
    listing = ctx.command("runs", "--parent", public_id(row.id), tenant=row.tenant)
    return [*lines, f"  {listing}"] if ctx.is_persistent else lines


async def _awaited_events(ctx: Context, row: RunRow) -> list[str]:
    calls = CallTree.of(await ctx.store.records(row.id, 0, row.last.seq)).root.beneath(finished=False)
    notes = (call.notes[-1] for call in calls if call.notes and not call.outcome)
    waits = (note for note in notes if note.kind in (kinds.AWAITING, kinds.PASSED_OVER))
    return list(dict.fromkeys(ctx.queries().event(row, note).name for note in waits))
