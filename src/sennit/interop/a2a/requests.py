"""Makes the four requests that go to a remote agent, and gives their replies as data for the journal."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from a2a import types as a2a
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory

from sennit.agents.prompts import as_messages
from sennit.interop.a2a.link import Connection, Link, Refused, RemoteFailed, origin_of
from sennit.interop.a2a.parts import JSON, QUESTION, SAFE_REPEATS, data_of, data_part
from sennit.interop.remote import RemoteError

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_FIRST_POLL, _SLOWEST_POLL, _CANCEL_SECONDS = 0.02, 2.0, 10


@dataclass(frozen=True)
class Endpoint:
    """An endpoint says where and how an agent is called, according to its card."""

    url: str
    binding: str
    version: str
    tenant: str
    takes_data: bool
    repeats_safely: bool


@dataclass(frozen=True)
class Progress:
    """This says where a task stands. Its id is enough to attach to it."""

    task: str
    """The task's id is empty if the agent replied without making a task."""
    state: str = "working"
    context: str = ""
    text: str = ""
    data: Any = None
    message: str = ""
    """This is the id of the status's message."""
    at: str = ""

    def repeats_question(self, earlier: "Progress | None") -> bool:
        """Return whether the task still shows the question that it showed in `earlier`."""
        return earlier is not None and bool(self.message or self.at) and self == earlier


async def read_card(link: Link) -> Endpoint:
    async with link.connect() as http:
        card = await A2ACardResolver(http, link.url).get_agent_card()
    usable = [interface for interface in card.supported_interfaces if interface.protocol_binding in _BINDINGS]
    if not usable:
        raise Refused(f"{link.who} has a card that offers neither JSON-RPC nor HTTP+JSON. Have it offer one.")
    if not (allowed := [interface for interface in usable if link.allows(interface.url)]):
        other = http.quote(origin_of(usable[0].url) or usable[0].url)
        raise Refused(
            f"{link.who} has a card that points at {other}. If you trust that with your messages and "
            "your key, add it to `allow_origins`."
        )
    interface = max(allowed, key=lambda interface: interface.protocol_version.startswith("1"))
    url, version, tenant = http.hide([interface.url, interface.protocol_version, interface.tenant])
    is_safe = any(extension.uri == SAFE_REPEATS for extension in card.capabilities.extensions)
    return Endpoint(
        url, interface.protocol_binding, version, tenant, JSON in card.default_input_modes, is_safe
    )


async def send(link: Link, to: Endpoint, content: Any, asked: Progress | None, id: str) -> Progress:
    """Send a message, and return as soon as the agent has it, so that its task's id is recorded early."""
    message = a2a.Message(message_id=id, role=a2a.Role.ROLE_USER, parts=_parts(content, to.takes_data))
    if asked:
        message.task_id, message.context_id = asked.task, asked.context
        message.metadata.update({QUESTION: asked.message})
    async with link.connect() as http:
        [reply] = [
            each async for each in _client(http, to).send_message(a2a.SendMessageRequest(message=message))
        ]
        if reply.HasField("task"):
            return _progress(http, reply.task, asked)
        return Progress("", "completed", "", *_content(http, [reply.message]))


async def follow(link: Link, at: Endpoint, task: str, answered: Progress | None) -> Progress:
    """Poll a task until it ends or asks. Polling works with every agent, and needs no state to resume."""
    async with link.connect() as http:
        client, pause = _client(http, at), _FIRST_POLL
        while True:
            progress = _progress(http, await client.get_task(a2a.GetTaskRequest(id=task)), answered)
            if progress.state == "auth_required":
                raise RemoteFailed(
                    f"{link.who} needs authorisation for task {task!r}: {http.quote(progress.text)}. "
                    "Give it that, then resume."
                )
            if progress.state != "working":
                return progress
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _SLOWEST_POLL)


async def cancel(link: Link, at: Endpoint, task: str) -> str:
    """Cancel a task, and say how that went. An agent that is down or goes on must not hold our run up."""
    try:
        async with asyncio.timeout(_CANCEL_SECONDS), link.connect() as http:
            ended = await _client(http, at).cancel_task(a2a.CancelTaskRequest(id=task))
            return f"The task is {_progress(http, ended, None).state}."
    except (RemoteError, TimeoutError) as error:
        return f"The task may go on. {str(error) or f'{link.who} did not answer in time.'}"


def _client(http: Connection, at: Endpoint) -> Client:
    interface = a2a.AgentInterface(
        url=at.url, protocol_binding=at.binding, protocol_version=at.version, tenant=at.tenant
    )
    config = ClientConfig(
        streaming=False, polling=True, httpx_client=http, supported_protocol_bindings=_BINDINGS
    )
    return ClientFactory(config).create(a2a.AgentCard(supported_interfaces=[interface]))


def _parts(content: Any, as_data: bool) -> list[a2a.Part]:
    said = as_messages(content, (), "")
    files = [
        a2a.Part(url=file.url, media_type=file.media_type)
        if file.url
        else a2a.Part(raw=file.data, media_type=file.media_type)
        for message in said
        for file in message.files
    ]
    if as_data and not files and not isinstance(content, str):
        return [data_part(content)]
    return [a2a.Part(text="\n\n".join(message.content for message in said)), *files]


def _progress(http: Connection, task: a2a.Task, answered: Progress | None) -> Progress:
    status = task.status
    if not task.id or not status.state:
        raise ValueError("its task has no id, or no known state")
    state = a2a.TaskState.Name(status.state).removeprefix("TASK_STATE_").lower()
    said: list[a2a.Message | a2a.Artifact] = [status.message]
    if state == "completed":
        last = [message for message in task.history if message.role == a2a.Role.ROLE_AGENT][-1:]
        said = [*task.artifacts] or (said if status.message.parts else [*last])
    id, context, message = http.hide([task.id, task.context_id, status.message.message_id])
    at = status.timestamp.ToJsonString() if status.HasField("timestamp") else ""
    progress = Progress(id, state, context, *_content(http, said), message, at)
    # An agent may show a question for a moment after it has taken the answer.
    return (
        Progress(id) if state in ("submitted", "working") or progress.repeats_question(answered) else progress
    )


def _content(http: Connection, said: Iterable[a2a.Message | a2a.Artifact]) -> tuple[str, Any]:
    """Return the text and the data of a reply. The parts of one artifact may be the pieces of a stream."""
    texts, data = [], []
    for each in said:
        texts.append("".join(map(_text, each.parts)).strip("\n"))
        data += [data_of(part) for part in each.parts if part.HasField("data")]
    return http.hide("\n\n".join(filter(None, texts))), http.hide(data[0] if len(data) == 1 else data or None)


def _text(part: a2a.Part) -> str:
    """Return a part as text. A file's address is passed on, and never fetched."""
    if not part.HasField("raw"):
        return f"\n{part.url}\n" if part.url else part.text
    if part.media_type.startswith("text/"):
        return part.raw.decode(errors="replace")
    return f"\n[A file of {len(part.raw):,} bytes: {part.filename or part.media_type}]\n"
