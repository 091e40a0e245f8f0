"""Defines `Chat`, which is called like any other runnable."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from sennit import Runnable, Turn
from sennit.chat.checkpoint import read_messages, restore_state
from sennit.chat.config import ChatConfig
from sennit.chat.history import ChatLog, History, given_history
from sennit.chat.kinds import CHAT
from sennit.chat.members import Member
from sennit.chat.messages import ChatInputCodec, ChatMessage, ChatResult
from sennit.chat.planner import Planner, by_planner
from sennit.chat.runner import ChatRunner
from sennit.chat.speakers import RULES, Selector, by_function, by_model
from sennit.chat.state import ChatState
from sennit.chat.stops import Stop
from sennit.errors import UsageError
from sennit.extend import Codec, Encoded
from sennit.extend.checks import suggest
from sennit.models import Model

SpeakerRule = Literal["round_robin", "random", "mention", "handoff", "subscribed"]


class Chat(Runnable[Any, ChatResult]):
    """A chat has members who speak in turn about one input, until a condition holds.

    `transitions` says who may follow whom, `first` who opens, and `repeat` whether anyone may speak twice
    running. The result's `output` is the last value from `output_from`, or from any member.
    """

    kind = CHAT.name
    main_field = "output"
    input_type = str
    output_type = ChatResult
    input_codec = ChatInputCodec()

    def __init__(
        self,
        members: Iterable[Member | Callable[..., Any]],
        name: str = "chat",
        *,
        speaker: SpeakerRule | Model | Planner | Callable[[Sequence[ChatMessage]], Any] = "round_robin",
        until: Stop | None = None,
        output_from: Any = None,
        transitions: Mapping[Any, Iterable[Any]] | None = None,
        first: Any = None,
        repeat: bool = True,
        description: str = "",
    ) -> None:
        super().__init__(name)
        self.description = description
        selection, self._selector = self._selection_by(speaker)
        self._config = ChatConfig(
            self.name,
            members,
            selection=selection,
            until=until,
            output_from=output_from,
            transitions=transitions,
            first=first,
            repeat=repeat,
        )
        self.members = {name: member.options for name, member in self._config.members.items()}

    @property
    def output_codec(self) -> Codec:
        return self._config.result_codec

    def main_codecs(self) -> list[Codec]:
        config = self._config
        return [each for name in config.output_from for each in config.members[name].value_codecs()]

    async def __call__(
        self, input: Any, *, history: Iterable[ChatMessage | Turn] | None = None
    ) -> ChatResult:
        """Run the chat after `history`, which is a result's messages or `await sennit.history()`."""
        return await self.recorded(input, partial(self.perform, input, history))

    async def perform(self, input: Any, history: Iterable[ChatMessage | Turn] | None = None) -> ChatResult:
        before = History([], []) if history is None else await given_history(self._config, list(history))
        state = ChatState(self._config, before)
        return await ChatRunner(state, self._selector).start(input)

    async def run_as_root(self, input: Any) -> Encoded:
        log = ChatLog(self._config)
        state = ChatState(self._config, await log.read())
        return self._encoded(await ChatRunner(state, self._selector, log).start(input))

    def from_checkpoint(self, data: Any) -> Callable[[], Awaitable[Encoded]] | None:
        messages = read_messages(self._config, data)
        return None if messages is None else partial(self._resume, data, messages)

    async def _resume(self, data: Any, messages: Sequence[ChatMessage]) -> Encoded:
        runner = ChatRunner(
            restore_state(self._config, data, messages), self._selector, ChatLog(self._config)
        )
        return self._encoded(await runner.run_from(data["round"]))

    def _encoded(self, result: ChatResult) -> Encoded:
        return self.output_codec.encode(result, f"the result of {self.name!r}")

    def _selection_by(self, speaker: Any) -> tuple[str, Selector]:
        """Return the name of the way in which `speaker` chooses, and its selector."""
        if isinstance(speaker, Planner):
            return "planner", partial(by_planner, speaker)
        if isinstance(speaker, Model):
            return "model", by_model(speaker)
        if callable(speaker):
            return "function", by_function(speaker)
        if not isinstance(speaker, str) or speaker not in RULES:
            raise UsageError(f"`speaker` of {self.name!r} is {speaker!r:.80}. {suggest(speaker, RULES)}")
        return speaker, RULES[speaker]
