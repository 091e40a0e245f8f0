"""Builds the queries that the SQLite and PostgreSQL stores have in common, and reads their rows."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import from_json

from sennit.journal.owners import BEHIND_KEY
from sennit.journal.store import EventRow, Filter, Grouping, RunRow, Tally, ThreadRow

LATER_COLUMNS = ", ".join(RunRow._fields[RunRow._fields.index("last") + 1 :])
"""These columns of `runs` follow the two records in a RunRow."""
EVENT_COLUMNS = ", ".join(EventRow._fields)
QUESTIONS = """SELECT q.id, r.id, role, expires_at, asked, state, answered_at, answered_by, answered_by_name
    FROM questions q JOIN runs r ON r.number = q.run"""
TALLY_COLUMNS = "grouped_by, name, total, failed, tokens, cost, unpriced_calls, reserved_tokens, durations"


def where_clause(where: Filter, more: dict[str, Any], placeholder: str) -> tuple[str, list[Any]]:
    """Build the WHERE for a filter's tenant, threads and owner, and return it with its values.

    `more` holds further tests, each with its value or a tuple of them. One with None is left out.
    """
    thread, owner = ("source_thread_key", "source_owner") if where.forks else ("thread", "owner")
    tests = {
        f"tenant = {placeholder}": where.tenant,
        f"{thread} = {placeholder}": where.thread,
        f"root_thread = {placeholder}": where.root_thread,
        owner_test(owner, placeholder): None if where.owner is None else owner_values(where.owner),
    }
    given = {test: value for test, value in (tests | more).items() if value is not None}
    values = [item for value in given.values() for item in (value if isinstance(value, tuple) else [value])]
    return "WHERE " + " AND ".join(
        ["source_thread_key IS NOT NULL" if where.forks else "true", *given]
    ), values


def owner_test(column: str, placeholder: str) -> str:
    """Match a user and the people behind the user's key, as `is_or_acts_for` does, by an index."""
    return f"({column} = {placeholder} OR ({column} >= {placeholder} AND {column} < {placeholder}))"


def owner_values(user: str) -> tuple[str, str, str]:
    """Give the values for `owner_test`: the user, and the range of the names that start with its prefix."""
    return user, user + BEHIND_KEY, user + BEHIND_KEY[:-1] + chr(ord(BEHIND_KEY[-1]) + 1)


def threads_query(where: Filter, after: ThreadRow | None, placeholder: str) -> tuple[str, list[Any]]:
    """Build the query behind `Store.threads`, up to its LIMIT."""
    scope = Filter(where.tenant, where.thread)
    place = after and (after.active_at, after.tenant, after.name)
    tests: dict[str, Any] = {
        f"is_hidden = {placeholder}": False if where.without_hidden else None,
        f"(active_at, tenant, thread) < ({placeholder}, {placeholder}, {placeholder})": place,
    }
    if where.owner is not None:
        # Only the inner query names the tenant, or SQLite would walk through all of that tenant's threads.
        is_caller = {owner_test("caller", placeholder): owner_values(where.owner)}
        theirs, values = where_clause(scope, is_caller, placeholder)
        tests[f"(thread, tenant) IN (SELECT thread, tenant FROM thread_callers {theirs})"] = tuple(values)
    clause, values = where_clause(scope if where.owner is None else Filter(), tests, placeholder)
    columns = "tenant, thread, owner, active_at, title, is_hidden"
    return f"SELECT {columns} FROM threads {clause} ORDER BY active_at DESC, tenant DESC, thread DESC", values


def run_tests(where: Filter, placeholder: str) -> dict[str, Any]:
    """Return the tests of `Store.runs` that are the same in both databases, for `where_clause`."""
    columns = ("status", "name", "error_type", "parent", "forked_from", "continues", "is_continued")
    tests = {f"r.{column} = {placeholder}": getattr(where, column) for column in columns}
    after = (
        f"r.number {'>' if where.oldest_first else '<'} (SELECT number FROM runs WHERE id = {placeholder})"
    )
    active = f"(ended_at IS NULL OR ended_at >= {placeholder} OR started_at >= {placeholder})"
    not_hidden = f"""NOT EXISTS (SELECT 1 FROM threads t WHERE is_hidden = {placeholder}
        AND t.thread = coalesce(r.thread, r.root_thread) AND t.tenant = r.tenant)"""
    return tests | {
        f"started_at >= {placeholder}": where.since,
        after: where.after,
        active: None if where.active_since is None else (where.active_since,) * 2,
        not_hidden: where.without_hidden or None,
        f"(parent IS NOT NULL) = {placeholder}": where.is_child,
    }


def search_test(where: Filter, placeholder: str, find: str) -> dict[str, Any]:
    """Return the test for a filter's words. `find` is the function that gives a substring's position."""
    if not (words := where.words()):
        return {}
    has_all = " AND ".join([f"{find}(words, {placeholder}) > 0"] * len(words))
    return {f"EXISTS (SELECT 1 FROM run_words WHERE run = r.number AND {has_all})": tuple(words)}


def run_order(where: Filter) -> str:
    return "ORDER BY r.number" if where.oldest_first else "ORDER BY r.number DESC"


def question_order(where: Filter) -> str:
    """Return what follows the WHERE of `Store.questions`, up to its LIMIT."""
    if where.answered:
        return "AND state = 'answered' ORDER BY answered_at DESC, q.number DESC"
    return "ORDER BY q.number" if where.answered is None else "AND state = 'open' ORDER BY q.number"


def read_thread(row: Sequence[Any]) -> ThreadRow:
    return ThreadRow._make((*row[:-1], bool(row[-1])))


def descendants_query(placeholder: str) -> str:
    """Build the query behind `Store.descendants`, which takes the run's id and then its tenant twice."""
    columns = "r.id, r.status, r.wake_at, r.usage, r.parent"
    return f"""WITH RECURSIVE family AS (
        SELECT {columns} FROM runs r WHERE parent = {placeholder} AND tenant = {placeholder}
        UNION ALL SELECT {columns} FROM family f CROSS JOIN runs r
        WHERE r.parent = f.id AND r.tenant = {placeholder}) SELECT * FROM family"""


def next_event_query(placeholder: str) -> str:
    """Build the query behind `Store.next_event`, which takes its arguments in their order."""
    return f"""SELECT {EVENT_COLUMNS} FROM events WHERE tenant = {placeholder} AND name = {placeholder}
        AND number > {placeholder} AND expires_at > {placeholder} ORDER BY number LIMIT 1"""


def waiting_query(placeholder: str) -> str:
    """Build the query behind `Store.waiting_for`."""
    return f"SELECT r.id FROM waits w CROSS JOIN runs r WHERE w.name = {placeholder} AND r.number = w.run"


def tally_rows(tallies: dict[Grouping, list[Tally]]) -> list[tuple[Any, ...]]:
    """Return a run's rows of the table `tallies`, with the values of `TALLY_COLUMNS`."""
    return [
        (
            by,
            t.name,
            t.count,
            t.failed,
            t.tokens,
            t.cost,
            t.unpriced_calls,
            t.reserved_tokens,
            ",".join(map(str, t.durations)) or None,
        )
        for by, group in tallies.items()
        for t in group
    ]


def tallies_query(
    by: Grouping, tenant: str | None, since: float | None, placeholder: str, concatenate: str
) -> tuple[str, list[Any]]:
    """Build the query behind `Reporting.tallies`. It is one statement, so that no run counts twice."""
    period, values = _period(tenant, since, placeholder)
    untallied = f"FROM runs {period} AND status <> coalesce(tallied_as, '')"
    parts = [
        f"""SELECT NULL, t.name, sum(total), sum(failed), sum(t.tokens), sum(t.cost), sum(t.unpriced_calls),
            sum(t.reserved_tokens), {concatenate}(durations, ',')
        FROM runs r CROSS JOIN tallies t {period} AND status = tallied_as
            AND t.run = r.number AND grouped_by = {placeholder} GROUP BY t.name""",
        f"SELECT id, name, 0, 0, 0, 0, 0, 0, NULL {untallied} AND epoch > 0",
    ]
    if by == "runnable":
        parts.append(
            f"SELECT NULL, name, count(*), 0, 0, 0, 0, 0, NULL {untallied} AND epoch = 0 GROUP BY name"
        )
    return " UNION ALL ".join(parts), [*values, by, *values * (len(parts) - 1)]


def read_tallies(rows: Sequence[Sequence[Any]]) -> tuple[list[Tally], list[str]]:
    """Make the result of `Reporting.tallies` from the rows of `tallies_query`."""
    tallies = [
        Tally(name, int(total), int(failed), int(tokens), cost, int(unpriced), _numbers(times), int(reserved))
        for run_id, name, total, failed, tokens, cost, unpriced, reserved, times in rows
        if run_id is None
    ]
    return tallies, [row[0] for row in rows if row[0] is not None]


def by_start_query(
    tenant: str | None, since: float, width: float, placeholder: str, concatenate: str, floor: str
) -> tuple[str, list[Any]]:
    """Build the query behind `Reporting.tallies_by_start`. `floor` is what makes a cast round down."""
    period, values = _period(tenant, since, placeholder)
    duration = "CAST(CAST(round((ended_at - started_at) * 1e6) AS bigint) AS text)"
    query = f"""SELECT CAST({floor}((started_at - {placeholder}) / {placeholder}) AS bigint), count(*),
        count(*) FILTER (WHERE status = 'failed'), sum(cost), sum(unpriced_calls), sum(reserved_tokens),
        {concatenate}({duration}, ',') FILTER (WHERE status = 'done') FROM runs {period} GROUP BY 1"""
    return query, [since, width, *values]


def read_by_start(rows: Iterable[Sequence[Any]]) -> dict[int, Tally]:
    """Make the result of `Reporting.tallies_by_start` from the rows of `by_start_query`."""
    return {
        period: Tally("", total, failed, 0, cost, int(unpriced), _numbers(durations), int(reserved))
        for period, total, failed, cost, unpriced, reserved, durations in rows
    }


def _period(tenant: str | None, since: float | None, placeholder: str) -> tuple[str, list[Any]]:
    clause, values = where_clause(Filter(tenant), {f"started_at >= {placeholder}": since}, placeholder)
    return f"{clause} AND forked_from IS NULL", values


def _numbers(text: str | None) -> list[int]:
    return from_json(f"[{text}]") if text else []
