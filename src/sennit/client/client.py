"""Lets another process start, watch and answer runs over HTTP, with the methods of a Runtime."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import aclosing
from dataclasses import MISSING, fields, is_dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal, Self
from urllib.parse import quote
from uuid import uuid4

from pydantic import BaseModel
from pydantic_core import from_json

from sennit.client import wire
from sennit.client.connection import PAUSES, Connection, ServerError, wait_to_retry
from sennit.errors import NotFound, UsageError
from sennit.journal.blobs import CHUNK_BYTES
from sennit.journal.files import REFERENCE_KEY, STORED, File, LocalContent, file_of, from_form
from sennit.journal.tree_diff import HowChanged

Effects = Literal["reuse", "live"]

_LONG_POLL_SECONDS = 25
"""One request waits this many seconds for a run, which is less than proxies commonly allow."""


class Client:
    """A client calls a Sennit server over HTTP, with the methods of a Runtime.

    `url` is the server's address, with any prefix that it is mounted under. `key` is an API key or a JWT.
    """

    def __init__(self, url: str, key: str) -> None:
        self._server = Connection(url, key)
        self._kinds: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._server.close()

    async def start(
        self,
        runnable: str,
        input: Any = None,
        thread: str | None = None,
        id: str | None = None,
        limits: wire.Limits | None = None,
        *,
        replacing: str | None = None,
        at: datetime | timedelta | None = None,
        if_busy: Literal["queue", "reject", "cancel"] = "queue",
        context: Mapping[str, Any] | None = None,
    ) -> wire.Run:
        """Start a run, and return it once it is stored. The same `id` twice gives one run.

        `replacing` takes the thread back to just before the run with that id, as for an edit.
        With `at`, the run waits until then. A datetime without a zone is in this machine's local time.
        Only an operator may give `limits` or a `context`.
        """
        parts = input if isinstance(input, list | tuple) else [input]
        pinned = [n for n, part in enumerate(parts) if getattr(part, "__sennit_tag__", "") == "exact_fact"]
        if (isinstance(input, BaseModel) or is_dataclass(input)) and await self._is_graph(runnable):
            input = await self._server.as_data(partial(_fields_given, input))
        else:
            input = await self._server.as_data(lambda: input)
        id = f"r_{uuid4().hex[:20]}" if id is None else id
        body = {"runnable": runnable, "input": input, "thread": thread, "id": id, "if_busy": if_busy}
        body |= {} if replacing is None else {"replacing": replacing}
        body |= {} if at is None else {"at": _with_zone(at)}
        body |= {"pinned": pinned} if pinned else {}
        body |= {} if context is None else {"context": dict(context)}
        body["limits"] = _limits_set(limits)
        return wire.Run(**await self._server.post_until_answered("runs", body, "The run may have started."))

    async def run(
        self,
        runnable: str,
        input: Any = None,
        thread: str | None = None,
        id: str | None = None,
        limits: wire.Limits | None = None,
        *,
        replacing: str | None = None,
        at: datetime | timedelta | None = None,
        if_busy: Literal["queue", "reject", "cancel"] = "queue",
        context: Mapping[str, Any] | None = None,
    ) -> wire.Run:
        """Start a run, and return it once it has ended or is waiting."""
        run = await self.start(
            runnable, input, thread, id, limits, replacing=replacing, at=at, if_busy=if_busy, context=context
        )
        return await self.wait(run.id)

    async def wait(self, run_id: str) -> wire.Run:
        """Return the run once it is done, failed, cancelled or waiting, even if the server restarts.

        One that waits for children counts as waiting only once they have nothing to do either.
        """
        failures = 0
        while True:
            try:
                data = await self._server.get(_run_path(run_id), wait=_LONG_POLL_SECONDS)
                run, failures = wire.Run(**data), 0
                if not _is_at_work(run):
                    return run
                await asyncio.sleep(PAUSES[0])  # a server that is stopping answers at once
            except ServerError as error:
                failures = await wait_to_retry(failures, error)

    async def get(self, run_id: str) -> wire.Run:
        """Return the run as it is now."""
        return wire.Run(**await self._server.get(_run_path(run_id)))

    async def runs(
        self,
        status: wire.Status | None = None,
        thread: str | None = None,
        *,
        parent: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[wire.RunSummary]:
        """List runs, or a `parent`'s children, newest first. To page, pass the last run's id as `after`."""
        page = await self._server.get(
            "runs", status=status, thread=thread, parent=parent, search=search, after=after, limit=limit
        )
        return [wire.RunSummary(**item) for item in page["items"]]

    async def threads(
        self, *, after: wire.ThreadSummary | str | None = None, limit: int = 100
    ) -> list[wire.ThreadSummary]:
        """List threads, the latest active first. For the next page, pass the last one as `after`."""
        cursor = after.cursor() if isinstance(after, wire.ThreadSummary) else after
        page = await self._server.get("threads", after=cursor, limit=limit)
        return [wire.ThreadSummary(**item) for item in page["items"]]

    async def transcript(
        self,
        thread: str,
        *,
        after: wire.TranscriptItem | str | None = None,
        limit: int = 100,
        newest_first: bool = False,
    ) -> list[wire.TranscriptItem]:
        """List what was said on a thread, in time order. For the next page, pass the last item as `after`."""
        cursor = after.id if isinstance(after, wire.TranscriptItem) else after
        path = f"{_thread_path(thread)}/transcript"
        page = await self._server.get(path, after=cursor, limit=limit, newest_first=newest_first)
        return [wire.TranscriptItem(**item) for item in page["items"]]

    async def set_title(self, thread: str, title: str | None) -> wire.ThreadSummary:
        """Give a thread a title of one line, or remove its title with None."""
        path = f"{_thread_path(thread)}/title"
        return wire.ThreadSummary(**await self._server.call("PUT", path, json={"title": title}))

    async def delete_thread(self, thread: str) -> None:
        """Hide a thread and its runs from its user for good. Operators still see it."""
        await self._server.call("DELETE", _thread_path(thread))

    async def questions(
        self, thread: str | None = None, to: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[wire.Question]:
        """List open questions, oldest first. For the next page, pass the last one's id as `after`."""
        page = await self._server.get("questions", thread=thread, to=to, after=after, limit=limit)
        return [wire.Question(**item) for item in page["items"]]

    async def answer(self, question_id: str, value: Any) -> None:
        """Answer a question, and return once that is stored. A second answer raises AlreadyAnswered."""
        await self._server.post(f"questions/{_segment(question_id)}/answer", value=value)

    async def cancel(self, run_id: str) -> wire.Run:
        """Cancel a run, and return it."""
        return wire.Run(**await self._server.post(f"{_run_path(run_id)}/cancel"))

    async def resume(
        self, run_id: str, limits: wire.Limits | None = None, *, accept_changes: bool = False
    ) -> wire.Run:
        """Resume a run from where it stopped, with new `limits` if they are given."""
        body = {"limits": _limits_set(limits), "accept_changes": accept_changes}
        return wire.Run(**await self._server.post(f"{_run_path(run_id)}/resume", **body))

    async def send(self, run_id: str, message: Any) -> None:
        """Send a message to the run's agent or chat, or to `sennit.receive()`."""
        await self._server.post(f"{_run_path(run_id)}/messages", value=message)

    async def publish(self, name: str, value: Any = None, id: str | None = None) -> bool:
        """Store an event for the `wait_for` of the tenant's runs. Only an operator may.

        The same `id` twice is one event, and the second call returns False. So may a call whose first answer
        was lost on the way.
        """
        body = {"name": name, "value": value, "id": f"e_{uuid4().hex[:20]}" if id is None else id}
        answer = await self._server.post_until_answered("events", body, "The event may have been published.")
        return wire.Published(**answer).is_new or id is None

    async def fork(
        self,
        run_id: str,
        at: int,
        state: Mapping[str, Any] | None = None,
        *,
        effects: Effects = "reuse",
        id: str | None = None,
    ) -> wire.Run:
        """Start a new run from the record numbered `at`, and return it once it is stored."""
        return await self._copy(f"{_run_path(run_id)}/fork", id, at=at, state=state, effects=effects)

    async def replay(
        self,
        run_id: str,
        replace: Mapping[str, Any] | None = None,
        *,
        rerun: Collection[str] = (),
        effects: Effects = "reuse",
        id: str | None = None,
    ) -> wire.Run:
        """Replay a run with some results replaced, and return the new run once it is stored."""
        body = {"replace": replace or {}, "rerun": [rerun] if isinstance(rerun, str) else list(rerun)}
        return await self._copy(f"{_run_path(run_id)}/replay", id, **body, effects=effects)

    async def _copy(self, path: str, id: str | None, **body: Any) -> wire.Run:
        body["id"] = uuid4().hex[:12] if id is None else id
        return wire.Run(**await self._server.post_until_answered(path, body, "The copy may have been made."))

    async def stream(
        self, run_id: str, after: int = 0, *, through_waits: bool = False
    ) -> AsyncIterator[wire.Event | wire.Delta | wire.ReasoningDelta | wire.ToolCallStarted]:
        """Yield the run's events, and between them what its models write, until it ends or waits.

        If the connection breaks, the stream goes on with no gap or repeat. A reply that was cut off is voided
        by a Delta with `reset`, and sent again from its start.
        """
        failures = 0
        unfinished: dict[str, wire.LiveItem] = {}
        while True:
            try:
                async with aclosing(self._read_events(run_id, after, through_waits)) as items:
                    async for item in items:
                        if not isinstance(item, wire.Event):
                            unfinished[item.path] = item
                        else:
                            after = item.seq
                            if item.kind == "model":
                                unfinished.pop(item.path, None)
                        failures = 0
                        yield item
                if await self._is_over(run_id, after, through_waits):
                    return
                failures = 0
                await asyncio.sleep(PAUSES[0])
            except ServerError as error:
                failures = await wait_to_retry(failures, error)
            while unfinished:
                _, last = unfinished.popitem()
                where = last.model_dump(include={"name", "path", "names", "voice"})
                yield wire.Delta(**where, text="", reset=True)

    async def _read_events(
        self, run_id: str, after: int, through_waits: bool
    ) -> AsyncGenerator[wire.Event | wire.LiveItem, None]:
        from httpx2 import EventSource

        request = {"params": {"through_waits": through_waits}, "headers": {"Last-Event-ID": str(after)}}
        async with self._server.request("GET", f"{_run_path(run_id)}/events", **request) as response:
            # A record may be far larger than the library's default limit on one event.
            async for event in EventSource(response, max_event_size=None):
                data = from_json(event.data)
                yield wire.LIVE_ITEMS[data["kind"]](**data) if data.get("seq") is None else wire.Event(**data)

    async def upload(self, file: File) -> dict[str, Any]:
        """Stream a file to the server, and return a reference that this key can pass to runs for a day.

        A File in an input or an answer is uploaded without this.
        """
        return await self._server.upload(file)

    async def download(self, run_id: str, reference: Mapping[str, Any]) -> File:
        """Return the File behind a reference in a run's output, input, questions or events.

        A large one is streamed to a temporary file. Keep it with `file.save(path)`.
        """
        if not isinstance(reference, Mapping) or "media_type" not in reference:
            raise UsageError(f"`reference` is {reference!r:.80}. Give a file's object from the run, whole.")
        if REFERENCE_KEY not in reference:  # it is empty, has a `url`, or is from format 1
            return from_form(dict(reference))
        content, sha256 = LocalContent(), reference[REFERENCE_KEY]
        async with self._server.request("GET", f"{_run_path(run_id)}/files/{_segment(sha256)}") as response:
            async for chunk in response.aiter_bytes(CHUNK_BYTES):
                await asyncio.to_thread(content.append, chunk)
        if content.sha256 != sha256:
            raise ServerError(f"The file {sha256[:12]} arrived changed. Download it again.")
        return file_of(content, reference["media_type"], reference.get("name", ""))

    async def files(self, run_id: str, at: int | None = None) -> list[str]:
        """List the paths in a run's workspace, just after the event `at` or now. Only an operator may."""
        return list(await self._server.get(f"{_run_path(run_id)}/workspace", at=at))

    async def file(self, run_id: str, path: str, at: int | None = None) -> bytes:
        """Return a file of a run's workspace, as it was just after the event `at` or is now."""
        return await self._server.get_bytes(f"{_run_path(run_id)}/workspace/file", path=path, at=at)

    async def changed_files(
        self, run_id: str, *, since: int | None = None, at: int | None = None, other: str | None = None
    ) -> dict[str, HowChanged]:
        """Say which files differ from those of the run's start, the event `since`, or the run `other`."""
        return dict(
            await self._server.get(f"{_run_path(run_id)}/workspace/changes", since=since, at=at, other=other)
        )

    async def diff_files(
        self, run_id: str, *, since: int | None = None, at: int | None = None, other: str | None = None
    ) -> str:
        """Return the changes that `changed_files` lists as a unified diff, which `git apply` takes."""
        path = f"{_run_path(run_id)}/workspace/diff"
        return (await self._server.get_bytes(path, since=since, at=at, other=other)).decode()

    async def _is_graph(self, runnable: str) -> bool:
        if runnable not in self._kinds:
            self._kinds = {each["name"]: each["kind"] for each in await self._server.get("runnables")}
        return self._kinds.get(runnable) == "graph"

    async def _is_over(self, run_id: str, after: int, through_waits: bool) -> bool:
        """Tell a stream that is complete from one that ended cleanly because the server stopped."""
        run = await self.get(run_id)
        if _is_at_work(run) or (through_waits and run.status == "waiting"):
            return False
        return not (await self._server.get(f"{_run_path(run_id)}/records", after=after, limit=1))["items"]


def _is_at_work(run: wire.Run) -> bool:
    return run.at_work or run.status in ("queued", "running")


def _with_zone(at: datetime | timedelta) -> datetime:
    """Fix the time here, so that neither a resend nor the server's zone can move it."""
    if isinstance(at, timedelta):
        return datetime.now(UTC) + at
    if not isinstance(at, datetime):
        raise UsageError(f"`at` is {at!r:.80}. Give a datetime, or a timedelta from now.")
    return at.astimezone(UTC)


def _fields_given(state: Any) -> dict[str, Any]:
    """Leave out a state's defaults, which a user may not set and which would replace what a thread kept.

    A dataclass does not remember which fields were given, so there it goes by value.
    """
    if isinstance(state, BaseModel):
        return state.model_dump(mode="json", by_alias=False, include=state.model_fields_set, context=STORED)
    defaults = {
        f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(state)
    }
    return {name: value for name, default in defaults.items() if (value := getattr(state, name)) != default}


def _limits_set(limits: wire.Limits | None) -> dict[str, Any] | None:
    """Return only the limits that were set: one that is None is lifted, and one that is left out stays."""
    return limits.model_dump(exclude_unset=True) if limits else None


def _run_path(run_id: str) -> str:
    return f"runs/{_segment(run_id)}"


def _thread_path(thread: str) -> str:
    return "threads/" + quote(thread, safe="").replace(".", "%2E")


def _segment(id: str) -> str:
    if not id or "/" in id:
        raise NotFound(f"The id {id!r:.100} cannot be put in an address. List the runs to find the id.")
    return quote(id, safe="").replace(".", "%2E")
