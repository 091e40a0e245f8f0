"""Finds, lists and shows runs and questions under the access rules, for every reader of a store.

The Runtime, the command line, the server and the audit all read through this, so they cannot disagree about
who sees what.
"""

from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from typing import Any

from sennit.core.caller import END_USER, Caller
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.journal.masks import Reader
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.journal.run_search import LONGEST_SEARCH
from sennit.journal.store import Filter, QuestionRow, RunRow, Status, Store
from sennit.journal.warm import WarmValues
from sennit.models.messages import Request
from sennit.runtime import access
from sennit.runtime.families import awaits_children
from sennit.runtime.views import Event, Run, event_view, prompt_view, question_with_origin, run_view

RECORDS_AT_ONCE = 1000
MAX_PAGE = 10_000
FAMILY_QUESTIONS = 20


class RunQueries:
    """These are the reads that one caller may make. With no caller, every run is open.

    `tenant` confines trusted code to one tenant. `roles` opens private fields in the place of the caller's
    own roles, and gives no right to more runs.
    """

    def __init__(
        self,
        store: Store,
        caller: Caller | None = None,
        tenant: str | None = None,
        *,
        roles: Collection[str] | None = None,
    ) -> None:
        self._store, self._caller = store, caller
        self._is_operator = caller is None or caller.is_operator
        self._is_end_user = caller is not None and END_USER in caller.roles and not caller.is_operator
        """Like a step, a child is the code's own business, so an end user can only answer its questions."""
        self.tenant = access.tenant_in_scope(caller, tenant)
        self.clearance = access.clearance(caller) if roles is None else roles

    async def find(self, run_id: str) -> RunRow:
        """Return a run that the caller controls or is being asked by, or raise NotFound."""
        return await access.find_run(self._store, run_id, self._caller, tenant=self.tenant)

    async def own(self, run_id: str, tenant: str | None = None) -> RunRow | None:
        """Return a run only if the caller controls it. Give `tenant` if you know whose run the id means."""
        row = await access.run_named(self._store, run_id, self.tenant if tenant is None else tenant)
        if row is None or await access.is_deleted_for(self._store, self._caller, row):
            return None
        return row if access.controls(self._caller, row) and self._shows(row) else None

    async def own_latest(self, run_id: str) -> RunRow | None:
        """Return a run that the caller controls, or its latest successor, even if the run has been pruned."""
        try:
            row = await access.find_latest(self._store, run_id, self._caller, self.tenant)
        except (NotFound, Forbidden):
            return None
        return row if self._shows(row) else None

    def _shows(self, row: RunRow) -> bool:
        return row.parent is None or not self._is_end_user

    async def runs(
        self,
        status: Status | None = None,
        thread: str | None = None,
        *,
        name: str | None = None,
        text: str | None = None,
        parent: RunRow | None = None,
        after: RunRow | None = None,
        limit: int,
    ) -> list[RunRow]:
        """Return a page of the runs that the caller controls, newest first."""
        if text is not None and not (isinstance(text, str) and len(text) <= LONGEST_SEARCH):
            raise UsageError(f"The search is {text!r:.80}. Give text of up to {LONGEST_SEARCH} characters.")
        owner = None if self._is_operator else access.author(self._caller)
        where = Filter(self.tenant, thread, owner, status, name=name, text=text, limit=page_size(limit))
        where = replace(
            where, without_hidden=not self._is_operator, is_child=False if self._is_end_user else None
        )
        if parent is not None:
            where = replace(where, tenant=parent.tenant, parent=public_id(parent.id))
        return await self._store.runs(replace(where, after=after.id) if after else where)

    async def view(
        self, row: RunRow, runnable: Runnable[Any, Any] | None = None, warm: WarmValues | None = None
    ) -> Run[Any]:
        """Return a run as the caller sees it. With no `runnable`, its output is plain data."""
        return await run_view(self._store, row, runnable, self.clearance, self._caller, warm)

    def event(self, row: RunRow, record: Record) -> Event:
        """Return one of a run's records as the caller sees it."""
        masked = Reader(row, self.clearance).record(record)
        return event_view(masked, self.clearance, is_operator=self._is_operator)

    async def events(self, row: RunRow, after: int = 0) -> AsyncIterator[Event]:
        """Yield the events that are committed so far, from the one after `after`."""
        while records := await self._store.records(row.id, max(after, 0), RECORDS_AT_ONCE):
            for record in records:
                yield self.event(row, record)
            after = records[-1].seq

    async def prompt(self, row: RunRow, seq: int) -> Request:
        """Return what the model was sent for the event `seq`, which only operators may read."""
        access.require_operator(self._caller, "read prompts")
        return await prompt_view(self._store, row, seq, self.clearance)

    async def questions(
        self, thread: str | None = None, to: str | None = None, *, after: str | None = None, limit: int
    ) -> list[Question]:
        """Return a page of open questions, oldest first. A user gets only those that they may answer."""
        where = Filter(self.tenant, thread, to=to, after=after, limit=page_size(limit))
        # Paging after another tenant's question would tell that it exists.
        if after is not None and not await self.has_question(after):
            return []
        found: list[Question] = []
        while len(found) < limit and (rows := await self._store.questions(where)):
            for row in rows:
                run = await self._store.run(row.run_id)
                if run and (self._is_operator or await self._is_put_to_caller(row, run)):
                    found.append(await self.question_view(row, run))
            where = replace(where, after=rows[-1].id)
        return found[:limit]

    async def answered(self, run: RunRow | None = None, *, limit: int) -> list[tuple[QuestionRow, RunRow]]:
        """Return the questions answered last, of one run or of all. A user gets only those put to them."""
        where = Filter(self.tenant, run_id=run.id if run else None, answered=True, limit=page_size(limit))
        searches = [where]
        if self._caller and not self._is_operator:
            by_role = (replace(where, to=role) for role in self._caller.roles if role != END_USER)
            searches = [replace(where, owner=self._caller.id), *by_role]
        rows = {row.id: row for search in searches for row in await self._store.questions(search)}
        found = []
        for row in sorted(rows.values(), key=lambda row: row.answered_at, reverse=True):
            asker = run or await self._store.run(row.run_id)
            if asker and (self._is_operator or await self._is_put_to_caller(row, asker)):
                found.append((row, asker))
        return found[:limit]

    async def question_view(self, row: QuestionRow, run: RunRow) -> Question:
        """Return a run's question as the caller sees it."""
        return await question_with_origin(self._store, row, run, self.clearance, self._caller)

    async def _is_put_to_caller(self, question: QuestionRow, run: RunRow) -> bool:
        may_answer = access.may_answer(self._caller, question, run)
        return may_answer and not await access.is_deleted_for(self._store, self._caller, run)

    async def has_question(self, question_id: str) -> bool:
        """Tell whether the caller's tenant has this question, open or closed."""
        question = await self._store.question(question_id)
        run = await self._store.run(question.run_id) if question else None
        return run is not None and self.tenant in (None, run.tenant)

    async def question(self, question_id: str) -> Question:
        """Return a question that the caller may answer, or for an operator any closed one."""
        row, run = await access.find_question(self._store, question_id, self._caller, to_read=True)
        return await self.question_view(row, run)

    async def to_answer(self, row: RunRow) -> list[Question]:
        """Return the run's open questions that the caller may answer, oldest first."""
        questions = await self._store.questions(Filter(run_id=row.id))
        theirs = (asked for asked in questions if access.may_answer(self._caller, asked, row))
        return [await self.question_view(asked, row) for asked in theirs]

    async def to_answer_in_family(self, row: RunRow) -> list[Question]:
        """Add a page of its descendants' questions, if the run waits for children.

        This is for readers that know only the run, such as the client of a chat protocol.
        """
        found = await self.to_answer(row)
        for each in (
            await self._store.descendants(row.tenant, public_id(row.id)) if awaits_children(row) else ()
        ):
            if len(found) >= FAMILY_QUESTIONS:
                break
            if each.status == "waiting" and (descendant := await self._store.run(each.id)):
                found += await self.to_answer(descendant)
        return found

    async def top_of_family(self, run_id: str, tenant: str) -> RunRow | None:
        """Return the run that a child stems from, or any other run itself, if the caller controls that."""
        row = await access.run_named(self._store, run_id, tenant)
        return (
            await self.top_of_family(row.parent, tenant)
            if row and row.parent
            else await self.own(run_id, tenant)
        )


def page_size(limit: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= MAX_PAGE:
        raise UsageError(f"`limit` is {limit!r}. Ask for 1 to {MAX_PAGE:,} at a time, and page with `after`.")
    return limit
