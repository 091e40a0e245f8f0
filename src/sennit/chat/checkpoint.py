"""Saves a long chat between two rounds, so that a resumed run need not read its whole journal.

A checkpoint is only a shortcut. Where it might not give exactly the state that the journal would, none is
written or read.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from sennit.chat.config import ChatConfig
from sennit.chat.effects import MemberEffect, PlacedEffect
from sennit.chat.history import History
from sennit.chat.messages import ATOMS, ChatMessage, value_of
from sennit.chat.state import ChatState, Choice
from sennit.chat.stops import conditions_in
from sennit.extend import Marked
from sennit.extend.checks import Signature
from sennit.extend.values import Exact, digest

_PLACE = "a checkpoint"


def capture_state(state: ChatState, round: int) -> Callable[[], dict[str, Any] | None]:
    """Note a state whose next speakers are chosen, and return a function that writes it as JSON data.

    The function is called only if the run waits in this round, so the costly part is left to it.
    """
    config, progress = state.config, state.progress
    messages, effects, choice = tuple(state.messages), tuple(state.effects), state.choice
    counters = {
        "round": round,
        "input_index": state.input_index,
        "messages_kept": state.messages_kept,
        "uninterrupted": len(progress.uninterrupted),
        "turns": progress.turns,
        "met": [progress.met.get(condition) for condition in conditions_in(config.until)],
        "views": {name: (view.has_news, [*view.guards.verdicts]) for name, view in state.views.items()},
    }

    def as_data() -> dict[str, Any] | None:
        stored = Marked.of(messages, _PLACE).data
        if not _would_come_back(config, messages, stored):
            return None
        return counters | {
            "fingerprint": _fingerprint(config),
            "messages": stored,
            "effects": [[messages_before, asdict(effect)] for messages_before, effect in effects],
            "choice": asdict(choice),
        }

    return as_data


def read_messages(config: ChatConfig, data: dict[str, Any]) -> Sequence[ChatMessage] | None:
    """Return a checkpoint's messages, or None if the chat or the format has changed since it was written."""
    if data.get("fingerprint") != _fingerprint(config):
        return None
    messages, start = config.result_codec.read_messages(data["messages"]), data["input_index"]
    for message, stored in zip(messages[start:], data["messages"][start:], strict=True):
        if "type" in stored and message.speaker in config.members and not _is_as_stored(message, stored):
            return None
    return messages


def restore_state(config: ChatConfig, data: dict[str, Any], messages: Sequence[ChatMessage]) -> ChatState:
    """Rebuild the state that `capture_state` noted, given the messages from `read_messages`."""
    start = data["input_index"]
    effects = [PlacedEffect(before, MemberEffect.from_data(effect)) for before, effect in data["effects"]]
    state = ChatState(config, History(messages[:start], effects))
    for index, message in enumerate(messages[start:]):
        state.add(message, is_input=index == 0)
    state.show_effects()
    state.messages_kept, state.choice = data["messages_kept"], Choice(**data["choice"])
    for name, view in state.views.items():
        view.has_news, view.guards.verdicts[:] = data["views"][name]
    progress, by_members = state.progress, [m for m in messages if m.speaker in config.members]
    progress.turns = data["turns"]
    progress.uninterrupted = by_members[len(by_members) - data["uninterrupted"] :]
    reasons = zip(conditions_in(config.until), data["met"], strict=True)
    progress.met = {condition: reason for condition, reason in reasons if reason}
    return state


def _would_come_back(
    config: ChatConfig, messages: Sequence[ChatMessage], stored: list[dict[str, Any]]
) -> bool:
    typed = [(message.value, data) for message, data in zip(messages, stored, strict=True) if "type" in data]
    read = config.result_codec.read_messages(data for _, data in typed)
    return not Exact.loss([value for value, _ in typed], [message.value for message in read])


def _is_as_stored(message: ChatMessage, stored: dict[str, Any]) -> bool:
    """Tell whether one of the speaker's types took the value, and has neither gained nor lost a field."""
    is_left_as_data = message.value is stored["value"] and type(message.value) not in ATOMS
    return not is_left_as_data and value_of(message).to_data() == (stored["value"], stored["type"])


def _fingerprint(config: ChatConfig) -> str:
    """Hash the options that must be unchanged for a checkpoint to hold. Functions count by their names."""
    members = {
        name: [
            _comparable(member.options.listens),
            _comparable(member.options.tags),
            [guard.name for guard in member.agent.input_guards] if member.agent else [],
        ]
        for name, member in config.members.items()
    }
    until = [
        [type(each).__name__, *map(_comparable, vars(each).values())] for each in conditions_in(config.until)
    ]
    return digest([members, until], _PLACE)


def _comparable(option: Any) -> Any:
    if isinstance(option, list | tuple | set | frozenset):
        return sorted(item for item in option if isinstance(item, str))
    return option if type(option) in ATOMS else Signature.name_of(option)
