"""Gathers all that a chat window shows of a thread: its latest items, its runs' states and open questions.

It is the customer's side, whoever reads it. What staff are asked is never in it, only that they are asked.
"""

import asyncio
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from sennit.client import wire
from sennit.core.question_texts import translations_for
from sennit.journal.branches import Branches
from sennit.journal.files import REFERENCE_KEY, references_in
from sennit.journal.private import HIDDEN
from sennit.journal.run_ids import public_id, root_of, run_of_tenant
from sennit.journal.series import latest_of
from sennit.journal.store import Filter, QuestionRow, RunRow, ThreadRow
from sennit.runtime import access
from sennit.runtime.files import output_of, value_of
from sennit.runtime.runtime import is_at_work
from sennit.runtime.threads import UNFINISHED, Threads
from sennit.runtime.transcript.items import Place, TranscriptItem, as_a_user_sees, user_clearance
from sennit.runtime.transcript.pages import read_transcript
from sennit.runtime.views import question_view
from sennit.server.context import RequestContext, question
from sennit.server.markdown import Element, elements_of

_MOST_AT_ONCE = 100
"""A view has at most this many runs of each unfinished status, and of their waiting children."""


class AskedQuestion(BaseModel):
    """An asked question has what it takes to word a question and its answer in the reader's language."""

    state: str = Field(description="It is open, answered, expired or withdrawn.")
    kind: str
    prompt: str
    about: Any = Field(default=None, description="An approval's arguments, which its answer may have edited.")
    labels: dict[str, dict[str, Any]] = {}
    translations: dict[str, dict[str, str]] = {}


class ChatItem(wire.TranscriptItem):
    """A chat item is a transcript's item, with what it takes to draw it."""

    is_input: bool = Field(description="It started its run, so `replacing` can edit it.")
    elements: list[Element | str] | None = Field(description="A reply's Markdown, if it is text.")
    question: AskedQuestion | None


class ChatRun(BaseModel):
    """A chat run says how one of the thread's runs stands, or the latest of those that have continued it."""

    latest: str = Field(description="The run's own id, unless it has continued as new.")
    runnable: str
    owner: str | None
    status: wire.Status
    at_work: bool
    waits_for: Literal["user", "staff", "other"] | None
    wakes_at: datetime | None
    error: str | None = Field(description="Only an operator gets the reason for a failure.")
    files: list[dict[str, Any]] = Field(description="The references to the files in its output.")


class ChatView(BaseModel):
    """A chat view is one page of a conversation."""

    thread: wire.ThreadSummary
    version: str = Field(description="Pass it as `unless`, to get nothing while nothing has changed.")
    branch: int = Field(description="It changes with each edit, after which earlier pages are void.")
    items: list[ChatItem] = Field(description="Oldest first.")
    earlier: str | None = Field(description="Pass it as `before` for the page before this one.")
    runs: dict[str, ChatRun] = Field(description="The runs of these items, and all that have not ended.")
    questions: list[wire.Question] = Field(description="The open ones for the user, with children's.")


@dataclass
class ThreadState:
    """The state is the part of a view that is quick to read, and changes whenever the rest does."""

    ctx: RequestContext
    thread: ThreadRow
    unfinished: list[RunRow]
    questions: list[tuple[QuestionRow, RunRow]]
    """Each open question comes with the run that asks it, which may be a child."""
    unread: int
    """This counts the messages and answers that the unfinished runs have yet to take."""

    @classmethod
    async def read(cls, ctx: RequestContext, name: str) -> Self:
        store = ctx.rt.store
        thread = await Threads(store, ctx.who.caller, ctx.tenant).find(name)
        user = None if ctx.who.is_operator else ctx.who.id
        where = Filter(thread.tenant, name, user, limit=_MOST_AT_ONCE)
        unfinished = [row for status in UNFINISHED for row in await store.runs(replace(where, status=status))]
        unfinished = sorted({row.id: row for row in unfinished}.values(), key=lambda row: row.first.at)
        children = await store.runs(replace(where, thread=None, root_thread=name, status="waiting"))
        questions = [
            (asked, row)
            for row in (*unfinished, *children)
            for asked in await store.questions(Filter(run_id=row.id))
        ]
        unread = sum([len(await store.inbox(row.id)) for row in unfinished])
        return cls(ctx, thread, unfinished, questions, unread)

    @property
    def version(self) -> str:
        runs = [(row.id, row.status, row.last.seq) for row in self.unfinished]
        parts = (self.thread, runs, [asked.id for asked, _ in self.questions], self.unread)
        return sha256(ascii(parts).encode()).hexdigest()[:24]

    async def view(self, before: str | None, limit: int) -> ChatView:
        store, caller, (tenant, name, *_) = self.ctx.rt.store, self.ctx.who.caller, self.thread
        branches = await Branches.read(store, tenant, name)
        items = await read_transcript(
            store, name, before, limit + 1, caller, tenant, newest_first=True, as_chat=True
        )
        shown = items[:limit][::-1]
        # These rows are older than the items, so a run that is shown as ended has all of its items shown.
        rows = {public_id(row.id): row for row in self.unfinished if row.id not in branches.left_behind()}
        for run_id in {item.run_id for item in shown} - rows.keys():
            if row := await run_of_tenant(store, tenant, run_id):
                rows[run_id] = row
        latest = {run_id: await latest_of(store, row) for run_id, row in rows.items()}
        latest |= {public_id(row.id): row for row in latest.values()}
        summary = await Threads(store, caller, tenant).summary(self.thread)
        return ChatView(
            thread=wire.ThreadSummary(**vars(summary)),
            version=self.version,
            branch=branches.current,
            items=[await self._item(item) for item in shown],
            earlier=shown[0].id if len(items) > limit else None,
            runs={run_id: await self._run(row) for run_id, row in latest.items()},
            questions=[
                self._question(asked)
                for asked, row in self.questions
                if access.is_for_end_user(asked) and access.may_answer(caller, asked, row)
            ],
        )

    async def _item(self, item: TranscriptItem) -> ChatItem:
        place = Place.parse(item.id)
        is_input = item.role == "user" and place is not None and (place.seq, place.number) == (1, 0)
        fields = vars(item) | {"is_input": is_input, "elements": None, "question": None}
        if item.role == "question":
            fields |= {"data": None, "question": await self._asked(item)}
        elif item.role == "assistant" and isinstance(item.data, str):
            fields["elements"] = await asyncio.to_thread(elements_of, item.text)
        return ChatItem.model_validate(fields)

    async def _asked(self, item: TranscriptItem) -> AskedQuestion:
        """Return the question of an item. Its labels and translations are in its row, not in the journal."""
        row = await self.ctx.rt.store.question(item.data["id"])
        if row is None:
            return AskedQuestion(state="withdrawn", kind=item.data["kind"], prompt=item.text)
        asked = self._question(row)
        return AskedQuestion(
            state=row.state,
            kind=asked.kind,
            prompt=item.text,
            about=asked.about if asked.kind == "approval" else None,
            labels=asked.labels,
            translations=asked.translations,
        )

    def _question(self, row: QuestionRow) -> wire.Question:
        """Show a question without the notes for staff in its subject, even to a reader who may see those."""
        clearance = self.ctx.queries.clearance
        asked = question_view(row, self.thread.tenant, clearance)
        for_user = question_view(row, self.thread.tenant, user_clearance(clearance))
        # Nobody is asked to approve a call, or to decide on a subject, that they cannot see.
        if asked.kind != "ask" or for_user.about == HIDDEN:
            return question(asked)
        translations = translations_for(
            [asked.prompt, for_user.about, for_user.labels, asked.schema], asked.translations
        )
        return question(
            replace(asked, about=for_user.about, labels=for_user.labels, translations=translations)
        )

    async def _files_of(self, row: RunRow) -> list[dict[str, Any]]:
        """Return the files in a run's output, but not those that it was given."""
        store = self.ctx.rt.store
        # Adding a graph's state up reads all that its thread has kept, so it is done only for a reason.
        records = await store.records(row.id) if "derived" in row.last.details() else [row.last]
        if not any(REFERENCE_KEY in record.value for record in records):
            return []
        data, marks, _ = await output_of(store, row)
        output = as_a_user_sees(data, marks, self.ctx.queries.clearance)
        given = {file[REFERENCE_KEY] for file in references_in(value_of(row.first).data)}
        return [file for file in references_in(output) if file[REFERENCE_KEY] not in given][::-1]

    async def _run(self, row: RunRow) -> ChatRun:
        error = None
        if row.status == "failed" and self.ctx.who.is_operator:
            failure = (await self.ctx.queries.view(row)).error
            error = f"{failure.type}: {failure.message}" if failure else None
        return ChatRun(
            latest=public_id(row.id),
            runnable=row.name,
            owner=row.owner,
            status=row.status,
            at_work=await is_at_work(self.ctx.rt, row),
            waits_for=await self._waits_for(row) if row.status == "waiting" else None,
            wakes_at=None if row.wake_at is None else datetime.fromtimestamp(row.wake_at, UTC),
            error=error,
            files=await self._files_of(row) if row.status == "done" else [],
        )

    async def _waits_for(self, row: RunRow) -> Literal["user", "staff", "other"]:
        store = self.ctx.rt.store
        asked = [each for each, run in self.questions if (await root_of(store, run)).id == row.id]
        return "user" if any(map(access.is_for_end_user, asked)) else "staff" if asked else "other"
