"""Decides when a chat ends. Conditions combine with `|` and `&`, and hold no state, so runs share them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import Any, get_origin

from sennit.agents import has_line, words_of
from sennit.chat.members import name_of_member
from sennit.chat.messages import ChatMessage
from sennit.errors import UsageError
from sennit.extend.checks import Option, Signature

_PLEASANTRIES = frozenset(
    words_of("""a absolutely again agree agreed all also always am an and any anything anytime appreciate
    appreciated are as ask be best bye can care certainly cheers course d day do else exactly feel fine for
    free glad good goodbye got great happy have help helpful here i if indeed is it kind know later let
    likewise ll lovely m me mine more much my need nice no of ok okay perfect please pleasure problem re
    really s same see so soon sounds sure take talk thank thanks that the to too very was we welcome well
    with wonderful yes you your""")
)
_CHINESE_PLEASANTRIES = re.compile(
    "谢谢|感谢|多谢|不客气|不用客气|别客气|不用谢|辛苦|再见|好的|收到|没问题|应该|愉快|顺利|随时|非常|高兴|帮助|祝|[你您我也很啦了的呀哈]"
)
_RECENT_MESSAGES = 6


@dataclass
class Progress:
    """Progress is what a stop condition gets to know of one run of a chat."""

    transcript: Callable[[], Sequence[ChatMessage]]
    turns: int = 0
    uninterrupted: list[ChatMessage] = field(default_factory=list)
    """These are the members' messages since the input or the last cut-in."""
    last_round: Sequence[ChatMessage] = ()
    """These are the members' messages of the last round."""
    met: dict["Stop", str] = field(default_factory=dict)
    """Each side of an `&` that has held so far maps to its reason."""


class Stop(ABC):
    """A stop is a condition that ends a chat. It is checked after each round."""

    most_turns: int | None = None
    """After this many turns the condition is sure to hold."""

    @abstractmethod
    def reason(self, progress: Progress) -> str | None:
        """Return why the chat should end, or None if the condition does not hold."""

    def __or__(self, other: "Stop") -> "Stop":
        return _Either(self, other) if isinstance(other, Stop) else NotImplemented

    def __and__(self, other: "Stop") -> "Stop":
        return _Both(self, other) if isinstance(other, Stop) else NotImplemented

    def __bool__(self) -> bool:
        raise UsageError("Combine stop conditions with `|` and `&`, and not with `or` and `and`.")


class _Combination(Stop):
    def __init__(self, first: Stop, second: Stop) -> None:
        self.sides = first, second


class _Either(_Combination):
    def __init__(self, first: Stop, second: Stop) -> None:
        super().__init__(first, second)
        self.most_turns = min((side.most_turns for side in self.sides if side.most_turns), default=None)

    def reason(self, progress: Progress) -> str | None:
        return "; ".join(filter(None, (side.reason(progress) for side in self.sides))) or None


class _Both(_Combination):
    """This holds once each side has held at some time."""

    def __init__(self, first: Stop, second: Stop) -> None:
        super().__init__(first, second)
        self.most_turns = first.most_turns and second.most_turns and max(first.most_turns, second.most_turns)

    def reason(self, progress: Progress) -> str | None:
        for side in self.sides:
            if side not in progress.met and (reason := side.reason(progress)):
                progress.met[side] = reason
        reasons = [progress.met[side] for side in self.sides if side in progress.met]
        return " and ".join(reasons) if len(reasons) == len(self.sides) else None


class MaxTurns(Stop):
    """This holds once members have spoken so many times. People do not count."""

    most_turns: int

    def __init__(self, turns: int) -> None:
        self.most_turns = Option(turns, "MaxTurns").whole_number()

    def reason(self, progress: Progress) -> str | None:
        return f"MaxTurns({self.most_turns}) was reached" if progress.turns >= self.most_turns else None


class _ByMember(Stop):
    def __init__(self, by: Any) -> None:
        self._by = None if by is None else name_of_member(by)

    def _first(self, progress: Progress, test: Callable[[ChatMessage], bool]) -> ChatMessage | None:
        return next((m for m in progress.last_round if self._by in (None, m.speaker) and test(m)), None)


class Says(_ByMember):
    """This holds when a member says a whole line. Emphasis and a closing full stop do not matter."""

    def __init__(self, line: str, *, by: Any = None) -> None:
        super().__init__(by)
        if not isinstance(line, str):
            raise UsageError(f"Says is given {line!r:.80}. Give one line, and combine several with `|`.")
        self._line = line

    def reason(self, progress: Progress) -> str | None:
        message = self._first(progress, lambda m: isinstance(m.value, str) and has_line(m.value, self._line))
        return f"Says({self._line!r}): {message.speaker} said it" if message else None


class Gives(_ByMember):
    """This holds when a member gives a value of a type."""

    def __init__(self, type: type, *, by: Any = None) -> None:
        super().__init__(by)
        self._type = get_origin(type) or type

    def reason(self, progress: Progress) -> str | None:
        message = self._first(progress, lambda m: isinstance(m.value, self._type))
        return f"Gives({self._type.__name__}): {message.speaker} gave one" if message else None


class When(Stop):
    """This holds when a function of the messages returns true."""

    def __init__(self, predicate: Callable[[Sequence[ChatMessage]], object]) -> None:
        if not callable(predicate) or iscoroutinefunction(predicate):
            raise UsageError(
                f"When is given {predicate!r:.80}. Give a function of the messages that is not async."
            )
        self._predicate = predicate

    def reason(self, progress: Progress) -> str | None:
        return (
            f"When({Signature.name_of(self._predicate)}) held"
            if self._predicate(progress.transcript())
            else None
        )


class Stalled(Stop):
    """This holds when so many messages in a row have no word but pleasantries and those of recent ones."""

    def __init__(self, messages: int = 3) -> None:
        self._messages = Option(messages, "Stalled").whole_number()

    def reason(self, progress: Progress) -> str | None:
        stalled = brought_nothing(progress.uninterrupted, self._messages)
        return f"Stalled: the last {self._messages} messages brought nothing new" if stalled else None


def conditions_in(stop: Stop) -> list[Stop]:
    """Return a condition and all those inside it, always in the same order."""
    sides = stop.sides if isinstance(stop, _Combination) else ()
    return [stop, *(inner for side in sides for inner in conditions_in(side))]


def members_named_in(stop: Stop) -> list[str]:
    return [each._by for each in conditions_in(stop) if isinstance(each, _ByMember) and each._by is not None]


def brought_nothing(messages: Sequence[ChatMessage], count: int) -> bool:
    """Tell whether the last `count` messages have only pleasantries and words of the few before each."""

    def words(some: Sequence[ChatMessage]) -> set[str]:
        return set(words_of(_CHINESE_PLEASANTRIES.sub(" ", " ".join(message.content for message in some))))

    return len(messages) >= count and all(
        words([messages[index]]) <= words(messages[max(index - _RECENT_MESSAGES, 0) : index]) | _PLEASANTRIES
        for index in reversed(range(len(messages) - count, len(messages)))
    )
