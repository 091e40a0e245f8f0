"""Gives a member its turn: what it has seen of the chat, in the form that it takes."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from sennit.agents import Agent, Handoff, TurnObserver, as_messages, as_text
from sennit.chat.effects import MemberEffect
from sennit.chat.members import ChatParticipant
from sennit.chat.messages import USER, ChatMessage, value_of, with_copied_values
from sennit.errors import Blocked
from sennit.extend import CallKey, Contribution, RunContext
from sennit.extend.labels import marks_for
from sennit.extend.values import digest, dumps
from sennit.models import Message

Verdict = str | bool
"""A verdict of input guards is True if a text passed, False if it was blocked, or the text to use instead."""

Rendered = dict[tuple[int, frozenset[str], bool], list[Message]]
"""A chat's views share each message as a prompt has it, by its `id`, a clearance and its pinning."""

_GO_ON = Message("user", "Go on.", source="instructions")


class TurnResult(NamedTuple):
    """A turn's result is what the member said, and to whom it handed the conversation if it did."""

    said: Contribution
    handoff: str | None = None


class MemberView:
    """A member's view is the messages and effects that have reached it in one run of a chat."""

    def __init__(self, member: ChatParticipant, introduction: str, rendered: Rendered) -> None:
        self.member = member
        self.seen: list[ChatMessage] = []
        self.has_news = False
        """This is true if someone else's message has reached the member since it last spoke."""
        self.guards = InputGuards()
        self._introduction = introduction
        self._shared = rendered
        self._input_number = 0
        # An agent's prompt grows from turn to turn, so that each message is rendered and guarded once.
        self._prompt: list[Message] = []
        self._not_in_prompt: list[ChatMessage | MemberEffect] = []
        self._request: list[Message] = []
        """This is the latest message by someone else that is no handoff, as it stands in the prompt."""
        self._has_replied = False
        """The member has spoken since that message."""

    def show(self, message: ChatMessage, *, is_input: bool = False) -> None:
        """Add a message to the view if it reaches the member."""
        is_own = message.speaker == self.member.name
        is_for_all = is_input and not message.to and not message.tags
        if is_input:
            self._input_number = message.number
        if is_own or is_for_all or self.member.hears(message.to, message.tags):
            self.seen.append(message)
            self._not_in_prompt.append(message)
            self.has_news |= not is_own

    def show_effect(self, effect: MemberEffect) -> None:
        if effect.reaches(self.member):
            self._not_in_prompt.append(effect)

    def latest_by_others(self) -> int | None:
        """Return the number of the message that the member would be answering."""
        return next((m.number for m in reversed(self.seen) if m.speaker != self.member.name), None)

    async def take_turn(
        self, position: str, handoffs: Mapping[str, str], observer: TurnObserver | None
    ) -> TurnResult:
        member = self.member
        if agent := member.reader:
            earlier, last = await self._prompt_for(agent)
            result = await agent.respond(
                position,
                last,
                earlier=earlier,
                context=self._introduction,
                observer=observer,
                handoffs=handoffs,
                remembers=True,
            )
            if isinstance(result, Handoff):
                return TurnResult(Contribution(result.said, marks_for(agent.labels)), result.to)
        else:
            input = self._input()
            result = await member.runnable.at(position, input, is_small=not isinstance(input, tuple))
        return TurnResult(member.contribution(position, result))

    def _input(self) -> Any:
        """Return the input of a member that does not read a prompt: the messages, or one value."""
        member = self.member
        make_input, wanted = member.options.input, member.runnable.input_type
        if member.is_person and not make_input:
            return tuple(self.seen)
        if make_input or wanted in (Any, list, tuple) or ChatMessage in get_args(wanted):
            copies = with_copied_values(self.seen)
            messages = tuple(replace(m, value=value_of(m).for_code()) if m.marks else m for m in copies)
            return make_input(messages) if make_input else messages
        by_others = (value_of(m) for m in reversed(self.seen) if m.speaker != member.name)
        return member.input_from(by_others, "Give its Member an `input=` function.")

    async def _prompt_for(self, agent: Agent[Any]) -> tuple[list[Message], Message]:
        """Bring the prompt up to date, and return its earlier messages and its last, which is a user's."""
        prompt = self._prompt
        effects: list[MemberEffect] = []
        for item in self._not_in_prompt:
            if isinstance(item, MemberEffect):
                effects.append(item)
            else:
                while effects:
                    prompt.append(effects.pop(0).for_prompt(agent))
                self._add_to_prompt(item, await self._rendered(item, agent))
        self._not_in_prompt = [*effects]
        prompt = prompt if prompt and prompt[-1].role == "user" else [*prompt, _GO_ON]
        # The last message is what the agent is asked, so later effects go before it.
        return prompt[:-1] + [effect.for_prompt(agent) for effect in effects], prompt[-1]

    def _add_to_prompt(self, message: ChatMessage, parts: list[Message]) -> None:
        """Add a message. After a handoff to this member, what it is asked is the customer's own words."""
        self._prompt += parts
        if message.speaker == self.member.name:
            self._has_replied = True
        elif not message.handoff:
            self._request, self._has_replied = parts, False
        elif message.handoff == self.member.name:
            if self._has_replied:
                note = f"[{message.speaker} has handed the conversation back to you.]"
                self._prompt.append(Message("user", note, source=_source(message)))
            else:
                self._prompt[:] = [m for m in self._prompt if not any(m is part for part in self._request)]
            self._request, self._has_replied = list(map(replace, self._request)), False
            self._prompt += self._request

    async def _rendered(self, message: ChatMessage, agent: Agent[Any]) -> list[Message]:
        if message.speaker == agent.name:
            return [Message("assistant", _text(message, agent.labels), source=_source(message))]
        if message.handoff and not message.value:
            return []
        pinned = message.number == self._input_number
        if (parts := self._shared.get(key := (id(message), agent.clearance, pinned))) is None:
            # Only the words beside another member's handoff are shown, and not the handoff itself.
            said = replace(message, handoff=None) if message.handoff else message
            parts = self._shared[key] = for_prompt(said, agent.clearance, pinned=pinned)
        if not agent.input_guards:
            return parts
        return await self.guards.check(
            agent, message.number, parts, is_earlier=message.number < self._input_number
        )


class InputGuards:
    """These apply an agent's input guards once to each message, though it reads them again at every turn.

    The verdicts stay with the thread, whose later runs show the agent the same messages.
    """

    def __init__(self) -> None:
        self.verdicts: list[Verdict] = []
        """These are this run's, in order. A checkpoint may fill them in before the first message comes."""
        self._checked: Counter[str] = Counter()
        """This counts the parts that have had their verdict, by role."""
        self._by_digest: dict[str, Verdict] | None = None
        """These are the thread's verdicts, by a digest of the message's number and the text."""

    async def check(
        self, agent: Agent[Any], number: int, parts: list[Message], *, is_earlier: bool
    ) -> list[Message]:
        """Return the parts of a message that pass. A blocked one raises, unless it is of an earlier run."""
        passed = []
        for part in parts:
            verdict = not _may_be_a_clients(part) or await self._next_verdict(agent, number, part, is_earlier)
            if verdict is not False:
                passed.append(part if verdict is True else replace(part, content=verdict))
        return passed

    async def _next_verdict(self, agent: Agent[Any], number: int, part: Message, is_earlier: bool) -> Verdict:
        self._checked[part.role] += 1
        if (checked := self._checked.total()) > len(self.verdicts):
            self.verdicts.append(await self._judge(agent, number, part, is_earlier))
        return self.verdicts[checked - 1]

    def _position(self, agent: Agent[Any], role: str) -> str:
        """Number each role's parts by themselves, since a run from format 1 has counted only the user's."""
        return f"{CallKey.escape(agent.name)}.{'' if role == 'user' else role}{self._checked[role]}"

    async def _judge(self, agent: Agent[Any], number: int, part: Message, is_earlier: bool) -> Verdict:
        cache = await RunContext.current().thread.cache(f"screened:{agent.name}")
        key = digest([number, text := part.content], agent.name)
        if self._by_digest is None:
            self._by_digest = dict(map(json.loads, cache.entries))
        if is_earlier and key in self._by_digest:
            return self._by_digest[key]
        verdict: Verdict | None = None
        try:
            checked = await agent.check_input(self._position(agent, part.role), text)
            verdict = checked == text or checked
        except Blocked:
            verdict = False
            if not is_earlier:
                raise
        finally:
            if verdict is not None and self._by_digest.get(key) != verdict:
                self._by_digest[key] = verdict
                cache.append(dumps([key, verdict]), marks_for(agent.clearance))
        return verdict


def _may_be_a_clients(part: Message) -> bool:
    """Tell whether a client may have written a part. One that sends its history writes both sides of it."""
    return part.role == "user" or (part.role == "assistant" and bool(part.content) and not part.calls)


def for_prompt(message: ChatMessage, clearance: frozenset[str], *, pinned: bool = False) -> list[Message]:
    """Render someone else's message for a model with this clearance."""
    if message.handoff:
        return [Message("user", _text(message, clearance), message.speaker, source=_source(message))]
    parts = as_messages(_marked_value(message), clearance, _source(message), message.speaker)
    return [replace(part, pinned=True) for part in parts] if pinned else parts


def _text(message: ChatMessage, clearance: frozenset[str]) -> str:
    text = as_text(_marked_value(message), clearance)
    return f"{text}\n(Handing over to {message.handoff}.)".strip() if message.handoff else text


def _marked_value(message: ChatMessage) -> Any:
    return value_of(message) if message.marks else message.value


def _source(message: ChatMessage) -> str:
    return f"input#{message.number}" if message.speaker == USER else f"message {message.number}"
