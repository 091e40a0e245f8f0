"""Turns a message into a runnable's input, and its run into a reply, for OpenAI's API, A2A and AG-UI."""

import base64
from contextlib import suppress
from hashlib import sha256
from typing import Any

from pydantic_core import from_json

from sennit.agents.kinds import AGENT
from sennit.chat.kinds import CHAT
from sennit.client import wire
from sennit.core.runnable import Runnable
from sennit.errors import InvalidValue, UsageError
from sennit.graph.records import GRAPH
from sennit.interop.admission import input_type_for
from sennit.journal.codec import codec, shown
from sennit.journal.records import dumps
from sennit.models.messages import File
from sennit.runtime.transcript.texts import REPLY_FIELDS, reply_in_state
from sennit.server.context import RequestContext
from sennit.server.errors import Refusal

GRACE = 3
"""Once the server is stopping, a reply is waited for this many more seconds."""
WAITING = "This is waiting, and will go on later."


def run_id_for(ctx: RequestContext, protocol: str, *request: Any) -> str:
    """Return a run id that is the same whenever this caller sends this request."""
    known_by = dumps([ctx.who.tenant, ctx.who.id, *request])
    return f"{protocol}-{sha256(known_by.encode()).hexdigest()[:24]}"


def file_of(media_type: str, encoded: str, name: str = "") -> File:
    try:
        return File(media_type, base64.b64decode("".join(encoded.split()), validate=True), name=name)
    except ValueError:
        raise UsageError("A file's bytes are not in base64. Encode them.") from None


def content_of(parts: list[str | File]) -> str | list[Any]:
    """Return a message's parts as one text, or as a list if there is a file among them."""
    texts = [part for part in parts if isinstance(part, str)]
    return "\n\n".join(texts) if len(texts) == len(parts) else list(shown(parts, "the message")[0])


def takes_conversation(runnable: Runnable[Any, Any]) -> bool:
    """Tell whether a runnable's input can be a list of messages, or of texts and files."""
    return runnable.kind in (AGENT, CHAT) and runnable.input_type in (str, Any)


def input_of(ctx: RequestContext, runnable: Runnable[Any, Any], said: str | list[Any]) -> Any:
    """Return a message as a runnable's input: as it is, parsed as JSON, or as the one required field."""
    if takes_conversation(runnable):
        return said
    if not isinstance(said, str):
        return _input_with_files(runnable, said)
    if runnable.input_type in (str, Any):
        return said
    schema = codec(input_type_for(ctx.who.caller, runnable)).schema
    fields = schema.get("required") or list(schema.get("properties", ()))
    data = as_json(said)
    if len(fields) == 1 and not isinstance(data, dict):
        return {fields[0]: said if schema["properties"][fields[0]].get("type") == "string" else data}
    return data


def _input_with_files(runnable: Runnable[Any, Any], parts: list[Any]) -> Any:
    """Return a lone file, or else the list of texts and files, if the input's type takes that."""
    parts = [part for part in parts if part]
    if runnable.input_type not in (str, Any):
        for input in (parts[0], parts) if len(parts) == 1 else (parts,):
            with suppress(InvalidValue):
                runnable.input_codec.decode(dumps(input), "the message")
                return input
    raise UsageError(
        f"{runnable.name!r} takes no images or files in such a message. Send text, or declare its input as a "
        "File or as list[str | File]."
    )


def as_json(text: str) -> Any:
    """Parse text as JSON, or return it unchanged if it is not JSON."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text


def reply_in(runnable: Runnable[Any, Any], output: Any) -> Any:
    """Return the part of an output that is the reply."""
    if not isinstance(output, dict) or runnable.kind == AGENT:
        return output
    if field := runnable.main_field or next((name for name in REPLY_FIELDS if name in output), None):
        return output.get(field, output)
    return (reply_in_state(output) if runnable.kind == GRAPH else None) or output


def gives_only_state(runnable: Runnable[Any, Any], output: Any) -> bool:
    """Tell whether an output is a graph's state with no reply in it."""
    return runnable.kind == GRAPH and reply_in(runnable, output) is output


def as_text(data: Any) -> str:
    return data if isinstance(data, str) else dumps(data)


def unfinished(run_id: str) -> Refusal:
    """Return the error for a request that ends before its run does."""
    why = f"The reply was cut off, but run {run_id} goes on. Read its result at /v1/runs/{run_id}."
    return Refusal(503, "Unfinished", why, {"x-should-retry": "false"})


def failure_of(run: wire.Run) -> Refusal:
    """Return the error for a run that has failed or been cancelled."""
    # The run has had its own retries, and a client's would start it again from nothing.
    why = f"Run {run.id} is {run.status}. {run.error.message if run.error else ''}".strip()
    return Refusal(424, run.error.type if run.error else "Cancelled", why, {"x-should-retry": "false"})
