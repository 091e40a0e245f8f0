"""Defines what listeners see of a model's reply while it arrives. None of it has a place in the journal."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from sennit.core.speakers import Speaker


@dataclass(frozen=True, slots=True)
class Delta:
    """A delta is a piece of a model's reply. With `reset`, all that was streamed at this `path` is void."""

    name: str
    path: str
    text: str
    reset: bool = False
    kind: Literal["delta"] = "delta"
    seq: None = None
    voice: bool = field(default=False, compare=False, repr=False)
    """It comes from whoever is speaking to the run's end user."""


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """This is a piece of the reasoning that a model shows before or between the parts of its reply."""

    name: str
    path: str
    text: str
    kind: Literal["reasoning"] = "reasoning"
    seq: None = None
    voice: bool = field(default=False, compare=False, repr=False)
    """It comes from whoever is speaking to the run's end user."""


@dataclass(frozen=True, slots=True)
class ToolCallStarted:
    """A model has begun to write a call of a tool. The call's outcome comes later, as an Event."""

    name: str
    path: str
    tool: str
    call_id: str = ""
    """It is empty if the model has given the call no id."""
    kind: Literal["tool_call"] = "tool_call"
    seq: None = None
    voice: bool = field(default=False, compare=False, repr=False)
    """It comes from whoever is speaking to the run's end user."""


LiveItem = Delta | ReasoningDelta | ToolCallStarted
LIVE_ITEMS: dict[str, type[LiveItem]] = {
    "delta": Delta,
    "reasoning": ReasoningDelta,
    "tool_call": ToolCallStarted,
}

Listener = Callable[[LiveItem, frozenset[str]], None]
"""It gets each item with the labels that a reader needs for it."""


class LiveReply:
    """A live reply is what one model call has streamed so far."""

    def __init__(
        self, name: str, path: str, labels: frozenset[str], listener: Listener, speaker: Speaker | None
    ) -> None:
        self._voice, self._is_text_shown = speaker is not None, speaker is not None and speaker.writes_text
        self.labels = labels
        self.calls: list[ToolCallStarted] = []
        self._name, self._path, self._listener = name, path, listener
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    def add_text(self, text: str) -> None:
        if text:
            self._text.append(text)
            self._listener(Delta(self._name, self._path, text, voice=self._is_text_shown), self.labels)

    def add_reasoning(self, text: str) -> None:
        if text:
            self._reasoning.append(text)
            self._listener(ReasoningDelta(self._name, self._path, text, voice=self._voice), self.labels)

    def add_tool_call(self, tool: str, call_id: str) -> None:
        self.calls.append(
            started := ToolCallStarted(self._name, self._path, tool, call_id, voice=self._voice)
        )
        self._listener(started, self.labels)

    def add_what_was_not_streamed(self, reasoning: str, calls: list[tuple[str, str]]) -> None:
        """Give listeners a whole reply's reasoning and calls, if its model has streamed only text."""
        if not self._reasoning:
            self.add_reasoning(reasoning)
        for tool, call_id in calls[len(self.calls) :]:
            self.add_tool_call(tool, call_id)

    def reset(self) -> None:
        """Tell the listeners that what they have been shown is void."""
        if self._text or self._reasoning or self.calls:
            self._listener(Delta(self._name, self._path, "", reset=True, voice=self._voice), self.labels)

    def so_far(self) -> list[LiveItem]:
        """Return all that has been streamed, for a late listener. An empty text says that it has begun."""
        reasoning = ReasoningDelta(self._name, self._path, "".join(self._reasoning), voice=self._voice)
        text = Delta(self._name, self._path, self.text, voice=self._is_text_shown)
        return [reasoning, text, *self.calls] if reasoning.text else [text, *self.calls]
