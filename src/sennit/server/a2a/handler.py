"""Implements A2A's methods on runs, behind the SDK's JSON-RPC dispatcher."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.request_handler import validate_request_params
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import TaskState
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response

from sennit.client import wire
from sennit.core.deltas import Delta, LiveItem
from sennit.core.runnable import Runnable
from sennit.errors import Conflict, InvalidValue, NotFound, UsageError
from sennit.interop.a2a.parts import QUESTION, data_of
from sennit.journal import kinds
from sennit.journal.records import dumps
from sennit.journal.run_ids import public_id
from sennit.journal.series import latest_of
from sennit.journal.store import RunRow
from sennit.models.messages import File
from sennit.runtime.families import has_children
from sennit.runtime.views import Event as RunEvent
from sennit.server import conversation
from sennit.server.a2a.views import OUTPUT, context_of, state_of, task_of
from sennit.server.actions import answer, start
from sennit.server.context import RequestContext
from sennit.server.streams import event_stream, frame, is_answer

_RUNS_PER_PAGE = 1000
"""This many runs are looked at for one page of tasks, and for the total."""
_CANCEL_SECONDS = 5
_CHILDREN_POLL = 1
"""A child's question leaves no record in its parent, so a stream looks this often, in seconds."""
_SETTLED = {*TERMINAL_TASK_STATES, TaskState.TASK_STATE_INPUT_REQUIRED}


async def serve(ctx: RequestContext, runnable: Runnable[Any, Any], request: Request) -> Response:
    """Answer one JSON-RPC request to a runnable."""
    tasks = _Tasks(ctx, runnable)
    response = await JsonRpcDispatcher(tasks).handle_requests(request)
    tasks.raise_fault()
    if (events := getattr(response, "body_iterator", None)) is None:
        return response

    async def frames() -> AsyncGenerator[str, None]:
        async with aclosing(events):
            async for event in events:
                yield frame(event["data"])
        tasks.raise_fault()

    # Like the server's other streams, it has heartbeats, and ends at shutdown or when the key is revoked.
    return event_stream(ctx, frames())


class _Tasks(RequestHandler):
    """This handles one request about the tasks of one runnable, each of which is a run."""

    def __init__(self, ctx: RequestContext, runnable: Runnable[Any, Any]) -> None:
        self._ctx, self._runnable = ctx, runnable
        self._fault: Exception | None = None

    def raise_fault(self) -> None:
        """Raise a failure that A2A has no error for, such as a full queue, to give it its HTTP status."""
        if self._fault:
            raise self._fault

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except errors.A2AError:
            raise
        except NotFound as error:
            raise errors.TaskNotFoundError(str(error)) from None
        except UsageError as error:
            raise errors.InvalidParamsError(str(error)) from None
        except Conflict as error:
            raise errors.UnsupportedOperationError(str(error)) from None
        except Exception as error:  # the dispatcher would show its message to the caller
            self._fault = error
            raise errors.InternalError from None

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with self._translated():
            row = await self._start_or_answer(params)
            if not params.configuration.return_immediately:
                row = await self._ctx.settle_series(row, grace=conversation.GRACE)
            return apply_history_length(await self._task(row), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with self._translated():
            task = await self._task(row := await self._start_or_answer(params))
            yield apply_history_length(task, params.configuration)
            async for update in self._updates(row, task):
                yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with self._translated():
            task = await self._task(row := await self._find(params.id))
            if task.status.state in TERMINAL_TASK_STATES:
                raise Conflict(f"Task {public_id(row.id)} has ended. Read it with GetTask.")
            yield task
            async for update in self._updates(row, task):
                yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._translated():
            validate_history_length(params)
            return apply_history_length(await self._task(await self._find(params.id)), params)

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._translated():
            ctx, row = self._ctx, await self._find(params.id)
            if row.status in ("done", "failed", "cancelled"):
                raise errors.TaskNotCancelableError(f"Task {public_id(row.id)} has ended already.")
            await ctx.cancel(row)
            return await self._task(await ctx.settle_series(row, _CANCEL_SECONDS))

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        with self._translated():
            size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            validate_page_size(size)
            validate_history_length(params)
            newest, more = await self._matching(params, None)
            rows = newest
            if params.page_token:
                rows, more = await self._matching(params, await self._ctx.find_cursor(params.page_token))
            return a2a.ListTasksResponse(
                tasks=[apply_history_length(await self._task(row), params) for row in rows[:size]],
                next_page_token=self._ctx.cursor(rows[size - 1]) if len(rows) > size else more,
                page_size=size,
                total_size=len(newest),
            )

    async def _push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError("This server calls nobody back. Use SubscribeToTask.")

    on_create_task_push_notification_config = on_get_task_push_notification_config = _push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has only one card.")

    async def _find(self, task_id: str) -> RunRow:
        with suppress(NotFound):
            row = await self._ctx.find_latest(task_id)
            if row.name in (self._runnable.name, self._runnable.was):
                return row
        raise NotFound(
            f"{self._runnable.name!r} has no task {task_id!r:.100}. List the tasks to find its id."
        )

    async def _task(self, row: RunRow) -> a2a.Task:
        return await task_of(self._ctx, self._runnable, row)

    async def _matching(self, params: a2a.ListTasksRequest, last: RunRow | None) -> tuple[list[RunRow], str]:
        """Return the matching runs after `last`, and a cursor if there may be more."""
        ctx, since = self._ctx, params.status_timestamp_after.ToMicroseconds()
        thread, name = params.context_id or None, self._runnable.name
        rows = await ctx.queries.runs(thread=thread, name=name, after=last, limit=_RUNS_PER_PAGE)
        recent = [row for row in rows if row.last.at >= since and row.successor is None]
        found = [row for row in recent if not params.status or (await state_of(ctx, row))[0] == params.status]
        return found, ctx.cursor(rows[-1]) if len(rows) == _RUNS_PER_PAGE else ""

    async def _start_or_answer(self, params: a2a.SendMessageRequest) -> RunRow:
        ctx, runnable, message = self._ctx, self._runnable, params.message
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            await self._push(params, ServerCallContext())
        if message.task_id:
            await self._answer(await self._find(message.task_id), message)
            return await ctx.find_latest(message.task_id)
        data = [data_of(part) for part in message.parts if part.HasField("data")]
        is_typed = len(data) == 1 and runnable.input_type is not str
        input = data[0] if is_typed else conversation.input_of(ctx, runnable, _content(message))
        # With its content, since not every client makes a new id for each message.
        id = conversation.run_id_for(
            ctx, "a2a", runnable.name, json.dumps(MessageToDict(message), sort_keys=True)
        )
        body = wire.Start.model_construct(
            runnable=runnable.name, input=input, thread=message.context_id or id, id=id
        )
        return await latest_of(ctx.rt.store, await start(ctx, body))

    async def _answer(self, row: RunRow, message: a2a.Message) -> None:
        if message.context_id not in ("", context_of(row)):
            raise UsageError(
                f"Task {public_id(row.id)} is in the context {context_of(row)!r}. Give that, or none."
            )
        named = MessageToDict(message.metadata).get(QUESTION)
        asked = next(
            (each for each in await self._ctx.queries.to_answer_in_family(row) if named in (None, each.id)),
            None,
        )
        if asked is None:
            raise Conflict(
                f"Task {public_id(row.id)} is not asking this now. Read it, or send a message with no task."
            )
        if data := [data_of(part) for part in message.parts if part.HasField("data")]:
            return await answer(self._ctx, asked.id, data[0])
        said = _content(message)
        try:
            await answer(self._ctx, asked.id, said)
        except InvalidValue:
            if not isinstance(said, str):
                raise
            # A client that has only text must be able to give any answer.
            plain = {"yes": True, "no": False}.get(said.strip(" .!\n").lower(), conversation.as_json(said))
            await answer(self._ctx, asked.id, plain)

    async def _updates(self, row: RunRow, task: a2a.Task) -> AsyncGenerator[Event, None]:
        """Yield the updates that follow `task`, until it ends or asks its caller."""
        if task.status.state in _SETTLED:
            return
        ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
        ctx, path, status = self._ctx, "", task.status
        async with aclosing(self._follow(row)) as items:
            async for item in items:
                if isinstance(item, Delta):
                    if is_answer(row, item) and self._runnable.output_type is str:
                        piece = a2a.Artifact(artifact_id=OUTPUT, parts=[a2a.Part(text=item.text)])
                        goes_on, path = item.path == path and not item.reset, item.path
                        yield a2a.TaskArtifactUpdateEvent(artifact=piece, append=goes_on, **ids)
                elif item is None or (
                    item.seq is not None and (not item.path or status.state == TaskState.TASK_STATE_SUBMITTED)
                ):
                    now = await self._task(await ctx.latest(row))
                    for whole in now.artifacts:
                        yield a2a.TaskArtifactUpdateEvent(artifact=whole, last_chunk=True, **ids)
                    if now.status != status:
                        yield a2a.TaskStatusUpdateEvent(status=(status := now.status), **ids)
                    if status.state in _SETTLED:
                        return

    async def _follow(self, row: RunRow) -> AsyncGenerator[RunEvent | LiveItem | None, None]:
        """Stream a run and its successors. None means that a child may have asked a question."""
        ctx, after = self._ctx, row.last.seq
        while True:
            items = ctx.stream(row, after, through_waits=not has_children(row))
            async with aclosing(items):  # type: ignore[type-var]
                async for item in items:
                    yield item
                    after = item.seq or after
                    if item.kind == kinds.SPAWN and not has_children(row):
                        break
            before, row = row, await ctx.latest(row)
            yield None
            if row.id != before.id:
                after = 0
            elif row.status == "waiting":
                await asyncio.sleep(_CHILDREN_POLL)


def _content(message: a2a.Message) -> str | list[Any]:
    parts: list[str | File] = []
    for part in message.parts:
        if part.HasField("url"):  # the model's server would fetch whatever a caller names
            raise errors.ContentTypeNotSupportedError(
                "A file is given by its `url`. Send its bytes as `raw`."
            )
        if part.HasField("raw"):
            parts.append(File(part.media_type or "application/octet-stream", part.raw))
        else:
            parts.append(dumps(data_of(part)) if part.HasField("data") else part.text)
    return conversation.content_of(parts)
