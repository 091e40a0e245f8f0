"""Holds the transcript of one run of a chat, and shows each new message to those whom it reaches."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from sennit.chat.config import ChatConfig
from sennit.chat.effects import MemberEffect, PlacedEffect
from sennit.chat.history import History
from sennit.chat.messages import PLANNER, Addressed, ChatMessage, ChatResult, with_copied_values
from sennit.chat.stops import Progress
from sennit.chat.turns import MemberView, Rendered, for_prompt
from sennit.errors import UsageError
from sennit.extend.checks import suggest
from sennit.extend.labels import labelled
from sennit.models import Message


@dataclass(frozen=True)
class Choice:
    """A choice names the speakers of one round. It is what a `speaker` event records."""

    speakers: list[str]
    why: str = ""
    """With no speakers, this is the reason why the chat stops."""
    plan: dict[str, Any] = field(default_factory=dict)
    """This is what a Planner has to say and to remember."""


class ChatState:
    """A chat's state is all that has been said so far. It records nothing, and a resumed run rebuilds it."""

    def __init__(self, config: ChatConfig, history: History) -> None:
        self.config = config
        self.messages: list[ChatMessage] = []
        self.effects = list(history.effects)
        rendered: Rendered = {}
        self.views = {
            name: MemberView(each, config.introduction(name), rendered)
            for name, each in config.members.items()
        }
        self.public_prompt: list[Message] = []
        """This is what a model that chooses speakers gets to see. It has no clearance."""
        self.choice = Choice([])
        self.last_speakers: list[str] = []
        self.unanswered: list[ChatMessage] = []
        """These are the messages of the last round, and any that have come since."""
        self.progress = Progress(self.transcript)
        self._has_public_prompt = config.selection in ("model", "planner")
        self._next_number = 0
        self._effects_shown = 0
        for message in history.messages:
            self.add(message)
        for view in self.views.values():
            view.has_news = False
        self.input_index = len(self.messages)
        """This is where this run's input is among the messages."""
        self.messages_kept = len(self.messages)
        """The thread's log has this many of the messages."""

    def transcript(self) -> tuple[ChatMessage, ...]:
        """Return the messages for a `speaker` or `When` function, with their real values and labels."""
        copies = with_copied_values(self.messages)
        return tuple(replace(m, value=labelled(m.value, m.marks)) if m.marks else m for m in copies)

    @property
    def turns_left(self) -> int:
        return max((self.config.until.most_turns or 0) - self.progress.turns, 0)

    def post(
        self,
        speaker: str,
        post: Addressed,
        answers: int | None = None,
        handoff: str | None = None,
        *,
        is_input: bool = False,
    ) -> None:
        """Add a new message."""
        said, tags, member = post.said, tuple(post.tags), self.config.members.get(speaker)
        if member:
            tags = tuple(sorted(member.tags_for(said.unlabelled).union(tags)))
        if member or is_input:  # a cut-in is recorded already, so a mistake in it could never be corrected
            self._check_recipients(speaker, post.to)
        message = ChatMessage(
            self._next_number, speaker, said.unlabelled, answers, tuple(post.to), tags, handoff, said.marks
        )
        self.add(message, is_input=is_input)
        self.unanswered.append(message)
        if member:
            self.progress.uninterrupted.append(message)
        elif speaker != PLANNER:
            self.progress.uninterrupted = []

    def add(self, message: ChatMessage, *, is_input: bool = False) -> None:
        """Put a new or a stored message at the end of the transcript."""
        self.show_effects()
        self.messages.append(message)
        self._next_number = max(self._next_number, message.number + 1)
        if self._has_public_prompt and not message.to:
            self.public_prompt += for_prompt(message, frozenset(), pinned=is_input)
        for view in self.views.values():
            view.show(message, is_input=is_input)

    def add_effects(self, effects: Iterable[MemberEffect]) -> None:
        self.effects += [PlacedEffect(len(self.messages), effect) for effect in effects]
        self.show_effects()

    def show_effects(self) -> None:
        """Show the members the effects that come before the next message."""
        while self._effects_shown < len(self.effects):
            messages_before, effect = self.effects[self._effects_shown]
            if messages_before > len(self.messages):
                return
            self._effects_shown += 1
            for view in self.views.values():
                view.show_effect(effect)

    def result(self, reason: str) -> ChatResult:
        messages, wanted = tuple(self.messages[self.input_index :]), self.config.output_from
        last = next((m for m in reversed(messages) if m.speaker in wanted and not m.handoff), None)
        return ChatResult(messages, last.value if last else None, reason, last.number if last else None)

    def _check_recipients(self, speaker: str, to: Iterable[str]) -> None:
        for name in to:
            if name not in self.views:
                hint = suggest(name, self.views)
                raise UsageError(
                    f"In {self.config.name!r}, {speaker!r} addresses {name!r}, who is no member. {hint}"
                )
