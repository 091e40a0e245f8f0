"""Holds the rules for what a Caller may see and do. Code that passes no Caller is trusted."""

import json
import re
from collections.abc import Collection
from typing import Any

from sennit.core.caller import DEFAULT_TENANT, END_USER, OPERATOR, Caller, check_name
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.journal.owners import is_or_acts_for
from sennit.journal.run_ids import public_id, qualified_key, run_of_tenant
from sennit.journal.series import latest_of
from sennit.journal.store import Filter, QuestionRow, RunRow, Store

_UNFIT = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def several_tenants(kind: str, name: str, tenants: Collection[str]) -> UsageError:
    listed = ", ".join(map(repr, sorted(tenants)[:5])) + (" and more" if len(tenants) > 5 else "")
    return UsageError(
        f"Several tenants have the {kind} {name!r}: {listed}. Say which, with `tenant=` or --tenant."
    )


def clearance(caller: Caller | None) -> Collection[str] | None:
    """Return the labels of the private fields that the caller may see, or None for all of them."""
    return caller.roles if caller else None


def tenant(caller: Caller | None) -> str | None:
    return caller.tenant if caller else None


def tenant_in_scope(caller: Caller | None, named: str | None) -> str | None:
    """Return the tenant that a request is confined to. Only trusted code may name any."""
    if caller and named not in (None, caller.tenant):
        raise Forbidden(f"{caller.id!r} belongs to the tenant {caller.tenant!r}. Leave out `tenant`.")
    return caller.tenant if caller else named


def tenant_to_write(caller: Caller | None, named: str | None) -> str:
    """Return the tenant that a new run or event goes to."""
    chosen = tenant_in_scope(caller, named)
    return DEFAULT_TENANT if chosen is None else check_name(chosen, "A tenant")


def author(caller: Caller | None) -> str | None:
    """Return the name under which the caller's changes are recorded."""
    return caller.id if caller else None


def controls(caller: Caller | None, run: RunRow) -> bool:
    """Tell whether the caller started the run, or is an operator of its tenant."""
    if caller is None:
        return True
    return caller.tenant == run.tenant and (caller.is_operator or is_or_acts_for(caller.id, run.owner))


async def is_deleted_for(store: Store, caller: Caller | None, run: RunRow) -> bool:
    """Tell whether the run is a user's own, on a thread that has been deleted. Then it is gone for them."""
    thread = run.thread or run.root_thread
    if thread is None or caller is None or caller.is_operator or not controls(caller, run):
        return False
    return any(row.is_hidden for row in await store.threads(Filter(run.tenant, thread)))


def role_asked(question: QuestionRow) -> str | None:
    """Return the role that may answer, or None if the run's own caller may.

    A doubt is never an end user's to settle, even if it was stored with no role or with theirs.
    """
    if question.to in (None, END_USER) and json.loads(question.asked)["kind"] == "in_doubt":
        return OPERATOR
    return question.to


def is_for_end_user(question: QuestionRow) -> bool:
    """Tell whether a question is put to whoever the run works for, and not to staff."""
    return role_asked(question) in (None, END_USER)


def may_answer(caller: Caller | None, question: QuestionRow, run: RunRow) -> bool:
    """Tell whether the question is put to this caller."""
    if caller is None or (role := role_asked(question)) is None:
        return controls(caller, run)
    is_its_end_user = caller.id == run.owner and END_USER in caller.roles and not caller.is_operator
    if is_its_end_user and json.loads(question.asked)["kind"] == "in_doubt":
        return False
    return caller.tenant == run.tenant and (caller.is_operator if role == OPERATOR else role in caller.roles)


async def key_for(store: Store, tenant: str, run_id: str) -> str:
    """Return the key for a run whose id was chosen: that of the tenant's run with this id, or a new one."""
    rows = await runs_with_id(store, run_id)
    if own := next((row for row in rows if row.tenant == tenant), None):
        return own.id
    # A store that has one tenant never holds a key that differs from its id.
    if tenant == DEFAULT_TENANT and all(row.id != run_id for row in rows):
        return run_id
    return qualified_key(tenant, run_id)


async def runs_with_id(store: Store, run_id: str) -> list[RunRow]:
    """Return the run of each tenant that has this id."""
    if not is_name(run_id):
        return []
    return await store.runs(Filter(public_id=run_id))


async def run_named(store: Store, run_id: str, tenant: str | None) -> RunRow | None:
    """Find a run by its public id. With no tenant, only one tenant may have that id."""
    if tenant is not None:
        return await run_of_tenant(store, tenant, run_id) if is_name(run_id) and is_name(tenant) else None
    rows = await runs_with_id(store, run_id)
    if len(rows) > 1:
        raise several_tenants("run", run_id, [row.tenant for row in rows])
    return rows[0] if rows else None


async def row_at(store: Store, key: str) -> RunRow:
    """Read a run again by its key in the store, for code that has found it already."""
    if (row := await store.run(key)) is None:
        raise _no_run(public_id(key))
    return row


async def find_run(
    store: Store, run_id: str, caller: Caller | None, *, tenant: str | None = None, to_change: bool = False
) -> RunRow:
    """Find a run by its public id. Trusted code gives `tenant` if several tenants have that id.

    A run is open to its own caller, to operators, and for reading to those whom it is asking.
    """
    run = await run_named(store, run_id, tenant_in_scope(caller, tenant))
    if run and await is_deleted_for(store, caller, run):
        raise _no_run(run_id)
    if run and controls(caller, run):
        return run
    if run and any(may_answer(caller, asked, run) for asked in await store.questions(Filter(run_id=run.id))):
        if to_change:
            raise Forbidden(f"Only the caller who started run {run_id}, or an operator, may change it.")
        return run
    # The same error for another caller's run as for none, so that ids cannot be probed.
    raise _no_run(run_id)


async def find_latest(store: Store, run_id: str, caller: Caller | None, tenant: str | None) -> RunRow:
    """Find a run to change, or its latest successor. A series keeps the id of a first run that is pruned."""
    try:
        return await latest_of(store, await find_run(store, run_id, caller, tenant=tenant, to_change=True))
    except NotFound:
        tenant = tenant_in_scope(caller, tenant)
        if not is_name(run_id) or not (tenant is None or is_name(tenant)):
            raise
        latest = await store.runs(Filter(tenant, continues=run_id, is_continued=False))
        if len(latest) > 1:
            raise several_tenants("run", run_id, [row.tenant for row in latest]) from None
        if not latest or not controls(caller, latest[0]) or await is_deleted_for(store, caller, latest[0]):
            raise
        return latest[0]


def is_name(text: Any) -> bool:
    """Tell whether text could be an id. Other text may not even be fit to send to the store."""
    return isinstance(text, str) and not _UNFIT.search(text)


def _no_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id!r:.100} in this store. Give a run's `id`, or list the runs.")


async def find_question(
    store: Store, question_id: str, caller: Caller | None, *, to_read: bool = False
) -> tuple[QuestionRow, RunRow]:
    """Find a question that the caller may answer. An operator may also read what became of a closed one."""
    question = await store.question(question_id) if isinstance(question_id, str) else None
    run = await store.run(question.run_id) if question else None
    is_gone = run is not None and await is_deleted_for(store, caller, run)
    if question is None or run is None or is_gone or (caller and caller.tenant != run.tenant):
        raise NotFound(
            f"There is no question {question_id!r:.100} in this store. "
            "Give a question's `id`, or list the open ones."
        )
    looks_back = to_read and question.state != "open" and caller is not None and caller.is_operator
    if not looks_back and not may_answer(caller, question, run):
        role = role_asked(question)
        who = f"the role {role!r}" if role else "the caller who started the run, or an operator"
        raise Forbidden(f"Question {question_id} is put to {who}.")
    return question, run


def may_see(caller: Caller | None, question: QuestionRow, run: RunRow) -> bool:
    """Tell whether a run shows the caller this question. A doubt is for those who may settle it."""
    if caller is None or caller.is_operator or may_answer(caller, question, run):
        return True
    return bool(json.loads(question.asked)["kind"] != "in_doubt")


def require_operator(caller: Caller | None, action: str) -> None:
    """Raise Forbidden unless the caller is an operator or trusted code."""
    if caller and not caller.is_operator:
        raise Forbidden(f"Only an operator may {action}, and {caller.id!r} does not hold that role.")
