"""Shows a runnable as an A2A agent's card, and a run as the task that its caller may see."""

from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from a2a import types as a2a
from a2a.types import TaskState
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request

from sennit.client import wire
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.interop.a2a.parts import JSON, SAFE_REPEATS, data_part
from sennit.interop.admission import input_type_for
from sennit.journal.store import RunRow
from sennit.server import conversation
from sennit.server.actions import schema_of
from sennit.server.context import RequestContext, question

OUTPUT = "output"
"""This is the id of a task's one artifact."""
_ENDINGS = {
    "done": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}


def card(ctx: RequestContext, runnable: Runnable[Any, Any], request: Request) -> dict[str, Any]:
    """Return the runnable's agent card, which names the address by which it was asked for."""
    name, description = runnable.name, runnable.description or f"The {runnable.kind} {runnable.name}."
    url = str(request.url_for("call_a2a", runnable=quote(name, safe="")))
    takes, told = ["text/plain"], description
    if runnable.input_type is not str:
        takes.append(JSON)
        schema = schema_of(input_type_for(ctx.who.caller, runnable))
        told += f"\n\nIts input has this JSON Schema: {conversation.as_text(schema)}"
    repeats = "A message that is sent again starts no second task, and answers no second question."
    made = a2a.AgentCard(
        name=name,
        description=description,
        version=version("sennit"),
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=a2a.AgentCapabilities(
            streaming=True, extensions=[a2a.AgentExtension(uri=SAFE_REPEATS, description=repeats)]
        ),
        security_schemes={
            "key": a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="Bearer"))
        },
        security_requirements=[a2a.SecurityRequirement(schemes={"key": a2a.StringList()})],
        default_input_modes=takes
        + ["image/*", "application/pdf"] * conversation.takes_conversation(runnable),
        default_output_modes=["text/plain", JSON],
        skills=[a2a.AgentSkill(id=name, name=name, description=told, tags=[runnable.kind])],
    )
    described: dict[str, Any] = MessageToDict(made)
    return described


def context_of(row: RunRow) -> str:
    return row.thread or row.series


async def state_of(ctx: RequestContext, row: RunRow) -> tuple[TaskState, Question | None]:
    """Return a task's state, and the caller's next question. Waiting for anyone else counts as working."""
    if row.status == "waiting" and (asked := await ctx.queries.to_answer_in_family(row)):
        return TaskState.TASK_STATE_INPUT_REQUIRED, asked[0]
    if row.status == "queued" and row.last.seq == 1:
        return TaskState.TASK_STATE_SUBMITTED, None
    return _ENDINGS.get(row.status, TaskState.TASK_STATE_WORKING), None


async def task_of(ctx: RequestContext, runnable: Runnable[Any, Any], row: RunRow) -> a2a.Task:
    """Return a run as a task, with its input as the history and its output as the artifact.

    Runs that continue as new are one task, with the id of the first. Give the latest as `row`.
    """
    run, (state, asked) = await ctx.view(row), await state_of(ctx, row)
    ids: dict[str, Any] = {"task_id": row.series, "context_id": context_of(row)}
    given = a2a.Message(message_id=f"{run.id}:input", role=a2a.Role.ROLE_USER, parts=_parts(run.input), **ids)
    task = a2a.Task(
        id=row.series, context_id=context_of(row), status=a2a.TaskStatus(state=state), history=[given]
    )
    task.status.timestamp.FromDatetime(run.updated_at)
    if said := _said(run, asked):
        id = asked.id if asked else f"{run.id}:{row.last.seq}"
        task.status.message.CopyFrom(a2a.Message(message_id=id, role=a2a.Role.ROLE_AGENT, parts=said, **ids))
    if row.status == "done":
        reply = conversation.reply_in(runnable, run.output)
        beside = [a2a.Part(text=reply)] if isinstance(reply, str) and reply is not run.output else []
        task.artifacts.append(a2a.Artifact(artifact_id=OUTPUT, parts=[*beside, *_parts(run.output)]))
    return task


def _said(run: wire.Run, asked: Question | None) -> list[a2a.Part]:
    if asked:
        return [a2a.Part(text=asked.prompt), data_part(question(asked).model_dump(mode="json"))]
    if run.error:
        return [a2a.Part(text=f"{run.error.type}: {run.error.message}")]
    return [a2a.Part(text=conversation.WAITING)] if run.status == "waiting" else []


def _parts(value: Any) -> list[a2a.Part]:
    return [a2a.Part(text=value) if isinstance(value, str) else data_part(value)]
