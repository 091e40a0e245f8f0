"""Summarises the start of a conversation that has outgrown the model's context window."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import partial
from hashlib import sha256

from sennit.agents.kinds import SUMMARY
from sennit.agents.options import AgentOptions
from sennit.errors import AgentError
from sennit.extend import RunContext, codec
from sennit.extend.labels import marks_for
from sennit.extend.values import dumps
from sennit.models import (
    Message,
    Model,
    ModelCall,
    Request,
    estimate_tokens,
    lasting_results,
    measure_files,
    message_groups,
    must_stay,
    prompt_room,
)

_INSTRUCTIONS = (
    "Summarise this conversation briefly. Keep decisions, open questions, names, numbers and units exact."
)


@dataclass(frozen=True)
class Summary:
    """A summary stands in for the first messages of a conversation, which its `digest` identifies."""

    text: str = ""
    covers: int = 0
    """It stands for this many messages."""
    digest: str = ""

    def applied(self, messages: list[Message], lasting: Collection[str]) -> list[Message]:
        """Put the summary in place of the messages that it covers, but for those which must stay.

        `lasting` is as in a Request.
        """
        if not self.covers:
            return messages
        pinned = [
            message
            for group in message_groups(messages[: self.covers])
            if must_stay(group)
            for message in group
        ]
        said = Message("user", f"A summary of the conversation so far: {self.text}", source="summary")
        return [said, *pinned, *lasting_results(messages[: self.covers], lasting), *messages[self.covers :]]


NO_SUMMARY = Summary()


class PromptSize:
    """This estimates the tokens of a prompt that grows from call to call, and counts each message once."""

    def __init__(self) -> None:
        self._counted: list[Message] = []
        self._tokens = 0

    async def of(self, messages: list[Message]) -> int:
        if messages[: len(self._counted)] != self._counted:
            self._counted, self._tokens = [], 0
        new = messages[len(self._counted) :]
        await measure_files(new)
        self._counted += new
        self._tokens += estimate_tokens(new)
        return self._tokens


async def summarise(agent: AgentOptions, position: str, messages: list[Message], room: float) -> Summary:
    """Return a summary with which `messages` take at most `room` tokens, if there can be one."""
    body = partial(_summary, agent, messages, room)
    summary: Summary = await RunContext.current().call(
        SUMMARY, agent.name, position, body, codec(Summary), digest=_digest(messages)
    )
    return summary


async def _summary(agent: AgentOptions, messages: list[Message], room: float) -> Summary:
    RunContext.current().mark_private(agent.labels)
    # An earlier turn of the thread or chat may have summarised the same start already.
    log = await RunContext.current().thread.cache(f"summaries:{agent.name}")
    recent = (Summary(**json.loads(entry)) for entry in reversed(log.entries[-8:]))
    summary = next((s for s in recent if s.digest == _digest(messages[: s.covers])), NO_SUMMARY)
    if summary.covers < len(messages) and estimate_tokens(summary.applied(messages, agent.lasting)) <= room:
        return summary
    assert agent.summariser is not None
    uncovered = messages[summary.covers :]
    # The last group is never summarised. The others are reversed, so that `pop` gives the oldest.
    pending, left = message_groups(uncovered)[-2::-1], estimate_tokens(uncovered)
    most = max(min(await prompt_room(agent.summariser.candidates()[0]), 100_000) / 2, 1)
    # Down to half the room, so that the next few turns need no summary.
    while pending and left > room / 2:
        batch = [pending.pop()]
        while (
            pending
            and left - sum(map(estimate_tokens, batch)) > room / 2
            and sum(map(estimate_tokens, (*batch, pending[-1]))) < most
        ):
            batch.append(pending.pop())
        covers, left = summary.covers + sum(map(len, batch)), left - sum(map(estimate_tokens, batch))
        lines = [_line(message) for group in batch if not must_stay(group) for message in group]
        said = "\n".join(lines).encode()[: int(most * 3)].decode(errors="ignore")
        text = (
            await _ask(agent, agent.summariser, f"{summary.text}\n{said}", covers) if lines else summary.text
        )
        summary = Summary(text, covers, _digest(messages[:covers]))
    log.append(dumps(asdict(summary)), marks_for(agent.labels))
    return summary


async def _ask(agent: AgentOptions, model: Model, text: str, covers: int) -> str:
    request = Request(
        (
            Message("system", _INSTRUCTIONS, source="instructions"),
            Message("user", text.strip(), source="input"),
        )
    )
    call = ModelCall(
        f"{agent.name} summary",
        model,
        request,
        agent.labels,
        streams=False,
        is_pinned=agent.pinned,
        clearance=agent.clearance,
    )
    reply = await call.at(f"model#{covers}")
    if not reply.message.content.strip():
        raise AgentError(
            f"{reply.model} gave an empty summary for {agent.name!r}. Give `summarise=` another model."
        )
    return reply.message.content


def _line(message: Message) -> str:
    calls = "".join(f" [calls {call.name} with {call.arguments}]" for call in message.calls)
    return f"{message.name or message.role}: {message.content}{calls}"


def _digest(messages: list[Message]) -> str:
    return sha256("\0".join(map(_line, messages)).encode()).hexdigest()[:16]
