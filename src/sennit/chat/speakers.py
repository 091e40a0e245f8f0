"""Chooses who speaks next. Each selector chooses among the members that the chat's rules allow."""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from sennit import random
from sennit.chat.members import name_of_member
from sennit.chat.messages import ChatMessage
from sennit.chat.state import ChatState, Choice
from sennit.errors import UsageError
from sennit.extend.checks import suggest
from sennit.extend.labels import quotable
from sennit.models import Message, Model, ModelCall, Request

Selector = Callable[[ChatState, list[str]], Awaitable[Choice]]
"""A selector gets the state and the names that are allowed. It runs inside a recorded call."""


async def round_robin(state: ChatState, allowed: list[str]) -> Choice:
    names = list(state.config.members)
    after = names.index(state.last_speakers[-1]) + 1 if state.last_speakers else 0
    return Choice([next(name for name in names[after:] + names[:after] if name in allowed)])


async def at_random(_: ChatState, allowed: list[str]) -> Choice:
    return Choice([allowed[int(await random() * len(allowed))]])


async def by_mention(state: ChatState, allowed: list[str]) -> Choice:
    called = [
        name
        for m in state.unanswered
        for name in (*m.to, *_names_in(m.content, state.config.members, "[@＠]"))
    ]
    if speakers := [name for name in dict.fromkeys(called) if name in allowed]:
        return Choice(speakers, "mentioned")
    return Choice([], "Nobody who may speak was mentioned") if state.last_speakers else Choice(allowed[:1])


async def by_handoff(state: ChatState, allowed: list[str]) -> Choice:
    """Choose whoever was handed the conversation, who keeps it when a person writes again."""
    if handed := [name for m in state.unanswered for name in (m.handoff, *m.to) if name in allowed]:
        return Choice([handed[-1]], "handed over")
    agents = {name for name, member in state.config.members.items() if not member.is_person}
    if not state.unanswered or state.unanswered[-1].speaker in agents:
        return Choice([], f"{state.last_speakers[-1]} answered, and handed over to nobody")
    holders = (name for m in reversed(state.messages) for name in (m.handoff, m.speaker) if name in agents)
    holder = next(holders, None)
    keeps_it = holder in allowed or state.last_speakers in ([], [holder])
    return Choice([holder if holder and keeps_it else allowed[0]])


async def by_subscription(state: ChatState, allowed: list[str]) -> Choice:
    speakers = [name for name in allowed if state.views[name].has_news]
    return Choice(speakers, "subscribed" if speakers else "No member has a message left to answer")


RULES: dict[str, Selector] = {
    "round_robin": round_robin,
    "random": at_random,
    "mention": by_mention,
    "handoff": by_handoff,
    "subscribed": by_subscription,
}


def by_function(function: Callable[[Sequence[ChatMessage]], Any]) -> Selector:
    async def choose(state: ChatState, allowed: list[str]) -> Choice:
        chosen = function(state.transcript())
        chosen = await chosen if isawaitable(chosen) else chosen
        listed = chosen if isinstance(chosen, list | tuple | set) else [] if chosen is None else [chosen]
        names = [name_of_member(member) or repr(member) for member in listed]
        for name in names:
            if name not in allowed:
                why = "may not speak now" if name in state.config.members else "is not a member"
                quoted = quotable(name)
                hint = suggest(quoted, allowed)
                raise UsageError(f"In {state.config.name!r}, `speaker` chose {quoted!r}, who {why}. {hint}")
        return Choice(list(dict.fromkeys(names)), "" if names else "The `speaker` function chose nobody")

    return choose


def by_model(model: Model) -> Selector:
    """Return a selector that asks a model at most twice, and then falls back to round robin."""

    async def choose(state: ChatState, allowed: list[str]) -> Choice:
        if len(allowed) == 1:
            return Choice(allowed, "the only one allowed")
        choices = json.dumps(allowed, ensure_ascii=False)
        speaker = {"type": "string", "enum": allowed}
        schema = {"type": "object", "properties": {"speaker": speaker}, "required": ["speaker"]}
        messages = [
            Message(
                "system",
                f"You choose who speaks next in a chat.\n{state.config.roster}",
                source="instructions",
            ),
            *state.public_prompt,
            Message("user", f"Who should speak next? Choose one of {choices}.", source="instructions"),
        ]
        for attempt in (1, 2):
            request = Request(tuple(messages), output=schema | {"additionalProperties": False})
            reply = await ModelCall(f"{state.config.name} selector", model, request, streams=False).at(
                f"model#{attempt}"
            )
            if (name := _one_name(reply.message.content, list(state.config.members))) in allowed:
                return Choice([name], "chosen by the model")
            messages.append(
                Message("user", f"Give exactly one of {choices}, and nothing else.", source="correction")
            )
        fallback = await round_robin(state, allowed)
        return Choice(
            fallback.speakers, "fallback to round robin: twice the model named no one allowed member"
        )

    return choose


def _one_name(reply: str, names: list[str]) -> str:
    """Return the only name in a model's reply, which may be JSON or prose, or "" if it is unclear."""
    with suppress(ValueError, RecursionError, TypeError, LookupError):
        reply = str(json.loads(reply)["speaker"])
    found = [reply] if reply in names else _names_in(reply, names)
    return found[0] if len(found) == 1 else ""


def _names_in(text: str, names: Iterable[str], prefix: str = "") -> list[str]:
    """Return the names that occur whole, in any case. If two start alike, the longer is meant."""
    ordered = sorted(names, key=len, reverse=True)
    spellings = ("[ _]".join(map(re.escape, re.split("[ _]", name))) for name in ordered)
    pattern = rf"(?<![A-Za-z0-9_]){prefix}(?:({')|('.join(spellings)}))(?![A-Za-z0-9_])"
    return list(
        dict.fromkeys(ordered[(found.lastindex or 1) - 1] for found in re.finditer(pattern, text, re.I))
    )
