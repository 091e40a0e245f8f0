"""Starts a run for each row of a file, several at once, and reports them in order, for `run --each`."""

import asyncio
import json
import re
import sys
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from sennit.audit import reading
from sennit.cli import output, report
from sennit.cli.context import Context
from sennit.cli.output import ExitCode, tally
from sennit.core.caller import DEFAULT_TENANT
from sennit.core.functions import Function
from sennit.core.limits import Limits
from sennit.core.runnable import Runnable
from sennit.errors import Conflict, InvalidValue, UsageError
from sennit.journal.json_schema import Schema
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.series import latest_of
from sennit.journal.shared import Space
from sennit.journal.store import Filter, RunRow, Store
from sennit.ops.cells import CellReader
from sennit.ops.forms import input_schema
from sennit.runtime.views import Run
from sennit.tables import DecimalMark, Row, number, read_rows

if TYPE_CHECKING:
    from rich.progress import Progress

_COLUMN_SETS = Space("row columns", list[str])


@dataclass(frozen=True)
class Start:
    """These are the options with which one command starts its runs. Calling it starts one run."""

    runnable: Runnable[Any, Any]
    thread: str | None
    tenant: str | None
    limits: Limits | None
    priority: int = 0
    context: dict[str, Any] | None = None
    replacing: str | None = None
    at: datetime | None = None

    async def __call__(self, ctx: Context, input: Any, run_id: str | None) -> RunRow:
        # With no caller, the run and its thread belong to no user, not even one named like the login.
        run = await ctx.rt.start(
            self.runnable,
            input,
            self.thread,
            run_id,
            self.limits,
            replacing=self.replacing,
            at=self.at,
            priority=self.priority,
            tenant=self.tenant,
            context=self.context,
        )
        return await ctx.find(run.id, run.tenant)


@dataclass(frozen=True)
class Job:
    """A job is the run that a row asks for, or else the `problem` with the row."""

    row: Row
    id: str = ""
    input: Any = None
    problem: str | None = None
    columns: str = ""
    """This is a digest of the names of the columns that the row has filled in."""


def read_jobs(
    start: Start, path: str, column: str | None, encoding: str, decimal: DecimalMark | None
) -> list[Job]:
    """Turn a file's rows into inputs, each with a run id that is the same whenever the file is read."""
    form = input_schema(start.runnable)
    if form.fields and column is None:
        forms, optional = form.fields, [name for name in form.fields if name not in form.required]
        rows = read_rows(path, columns=form.required, optional=optional, encoding=encoding)
    else:
        column, rows = _one_column(start, form, path, column, encoding)
        forms = {column: form} if column else {}
    reader = CellReader(rows, forms, {column} if column else set(form.required), decimal)
    seen: Counter[str] = Counter()

    def job(row: Row) -> Job:
        if row.problem:
            return Job(row, problem=row.problem)
        cells = _cells(row.others | reader.with_iso_dates(row))
        content = json.dumps(cells)
        seen[content] += 1
        try:
            values = reader.values(row)
            input = values[column] if column else values
            start.runnable.input_codec.encode(input, "the row")
        except UsageError as error:
            return Job(row, problem=f"{row.place}: {error}")
        identity = json.dumps([start.runnable.name, start.tenant, start.thread, content, seen[content]])
        columns = json.dumps([name for name, _ in cells])
        return Job(row, f"r_{_digest(identity)}", input, columns=_digest(columns))

    return [job(row) for row in rows]


def _one_column(
    start: Start, form: Schema, path: str, column: str | None, encoding: str
) -> tuple[str | None, list[Row]]:
    """Find the column that holds an input with no fields, or None if the input is the whole row."""
    if column is not None:
        return column, read_rows(path, columns=[column], encoding=encoding)
    runnable = start.runnable
    if isinstance(runnable, Function) and runnable.signature.parameters and "object" not in form.types:
        name = runnable.signature.parameters[0].name
        with suppress(InvalidValue):
            rows = read_rows(path, columns=[name], encoding=encoding)
            if not all(row.problem for row in rows):
                return name, rows
    rows = read_rows(path, encoding=encoding)
    names = list(dict.fromkeys(name for row in rows for name in row.values))
    if len(names) == 1 and "object" not in form.types:
        output.note(f"Taking the input from the column {names[0]!r}.")
        return names[0], rows
    if names and not form.allows("object") and runnable.kind != "agent":
        raise UsageError(
            f"{runnable.name!r} takes one value, and {path} has the columns {', '.join(names[:20])}. "
            "Name one with --column."
        )
    return None, rows


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:20]


def _cells(cells: dict[str, Any]) -> list[tuple[str, str]]:
    """Return all of a row, less what changes when a spreadsheet saves it again, whatever the code reads."""
    named = ((re.sub(r"[\W_]", "", name.casefold()), _normalise(cell)) for name, cell in cells.items())
    return sorted(pair for pair in named if pair[1])


def _normalise(cell: Any) -> str:
    """Normalise a cell. Stored runs are found again by this, so a change to it makes old rows run again."""
    text = cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell, sort_keys=True)
    text = unicodedata.normalize("NFKC", text)
    # A leading zero or a currency may be what tells two rows apart.
    if re.fullmatch(r"-?(?!0\d)\d[\d .,']*([eE][+-]\d+)?", text):
        with suppress(InvalidValue):
            digits = f"{number(text):f}"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return text.lower() if text.lower() in ("true", "false") else text


async def run_each(
    ctx: Context, start: Start, jobs: list[Job], concurrency: int, retry_failed: bool, are_new: bool
) -> ExitCode:
    jobs = await flag_possible_repeats(ctx.store, start, jobs, are_new=are_new)
    unstarted = iter(enumerate(jobs))
    unreported: dict[int, Run[Any] | str] = {}
    counts: Counter[str] = Counter()
    bar = _progress_bar()
    task = bar.add_task("", total=len(jobs))

    async def work() -> None:
        for index, job in unstarted:
            unreported[index] = job.problem or await _run(ctx, start, job, retry_failed)
            bar.advance(task)
            while (turn := counts.total()) in unreported:
                counts[_report(ctx, jobs[turn], unreported.pop(turn))] += 1

    # A thread's runs take turns anyway, and one worker keeps them in the file's order.
    workers = [asyncio.create_task(work()) for _ in range(concurrency if start.thread is None else 1)]
    try:
        with bar:
            await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    _sum_up(ctx, counts)
    return ExitCode.FAILED if counts.keys() & {"failed", "invalid"} else ExitCode.OK


async def _run(ctx: Context, start: Start, job: Job, retry_failed: bool) -> Run[Any] | str:
    """Return the row's run, or else why it has none."""
    try:
        row = await start(ctx, job.input, job.id)
    except Conflict as error:  # such as a row whose run was pruned, which must not stop the others
        return f"{job.row.place}: {error}"
    row = await latest_of(ctx.store, row)
    if row.status == "failed" and retry_failed:
        await ctx.rt.resume(job.id, start.limits, tenant=row.tenant)
    return await ctx.settled(row)


def _progress_bar() -> "Progress":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = output.console(stderr=True)
    console.soft_wrap = True
    columns = (BarColumn(), MofNCompleteColumn(), "rows", TimeElapsedColumn())
    # On a terminal the results are printed above the bar. Anywhere else they must stay on stdout.
    return Progress(
        *columns, console=console, redirect_stdout=sys.stdout is not sys.stderr and sys.stdout.isatty()
    )


def _report(ctx: Context, job: Job, run: Run[Any] | str) -> str:
    place = {"file": job.row.path, "line": job.row.line}
    if isinstance(run, str):
        output.note(run)
        if ctx.as_json:
            output.json_line(place | {"id": None, "status": "invalid", "problem": run})
        return "invalid"
    if ctx.as_json:
        output.json_line(place | report.run_data(run))
    else:
        output.line(f"line {job.row.line}  {run.id}  {run.status}  {report.outcome_line(run, None)}".rstrip())
    return run.status


def _sum_up(ctx: Context, counts: Counter[str]) -> None:
    output.note(tally(counts, "row"))
    if counts["waiting"] and ctx.is_persistent:
        output.note(f"See what they wait for: {ctx.command('questions')}, or {ctx.command('show', 'RUN')}")
    if counts["failed"] and ctx.is_persistent:
        output.note("Add --retry-failed to resume the failed ones.")


async def flag_possible_repeats(store: Store, start: Start, jobs: list[Job], *, are_new: bool) -> list[Job]:
    """Return the jobs, with a problem on each that may have run before, unless the user says they are new.

    A row's run id comes from all its cells, since an ignored cell such as a ticket number may be all that
    tells two jobs apart. Adding, filling in, renaming or removing a column therefore changes the id, so the
    store remembers which sets of columns a runnable has been given. A row with a new set, and with the input
    of an earlier run, may be the same job or another: only the user can say.
    """
    tenant = start.tenant or DEFAULT_TENANT
    key = sha256(json.dumps([start.runnable.name, tenant, start.thread]).encode()).hexdigest()
    known = set(await _COLUMN_SETS.on(store).get(key) or ())
    unknown = {job.columns for job in jobs if not job.problem} - known
    if not unknown:
        return jobs
    earlier = await _runs_of_other_rows(store, start, jobs) if known and not are_new else {}
    held: set[str] = set()

    def checked(job: Job) -> Job:
        if job.problem or job.columns in known:
            return job
        run_id = earlier.get(start.runnable.input_codec.encode(job.input, "the row").json)
        if run_id is None:
            return job
        held.add(job.columns)
        return replace(
            job,
            problem=f"{job.row.place}: this row has the same input as run {run_id}, whose row had other "
            "columns, so it was not run again. If it is new work, add --new-rows.",
        )

    jobs = [checked(job) if earlier and not await _has_run(store, tenant, job) else job for job in jobs]
    await _COLUMN_SETS.on(store).update(key, lambda stored: sorted({*(stored or ()), *(unknown - held)}))
    return jobs


async def _has_run(store: Store, tenant: str, job: Job) -> bool:
    return bool(job.id and await run_of_tenant(store, tenant, job.id))


async def _runs_of_other_rows(store: Store, start: Start, jobs: list[Job]) -> dict[str, str]:
    """Return the ids of the earlier runs that belong to no row of this file, by their input."""
    ids, found = {job.id for job in jobs}, dict[str, str]()
    where = Filter(start.tenant or DEFAULT_TENANT, start.thread, name=start.runnable.name)
    async for row in reading.rows(store, where):
        if row.thread == start.thread and public_id(row.id) not in ids:
            found.setdefault(row.first.value, public_id(row.id))
    return found
