"""Checks a chat's options once, and answers what every run asks of them, such as who may speak next."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from sennit.chat.members import ChatParticipant, Member, name_of_member
from sennit.chat.messages import PLANNER, USER, ChatResultCodec, Ledger
from sennit.chat.stops import MaxTurns, Stalled, Stop, members_named_in
from sennit.errors import UsageError
from sennit.extend import Codec, codec
from sennit.extend.checks import suggest

DEFAULT_TURNS = 20
MOST_TURNS = 100
"""This ends a chat whose own conditions might never hold."""


class ChatConfig:
    """A chat's configuration is its members by name, the order that they must keep, and when it ends."""

    def __init__(
        self,
        name: str,
        members: Iterable[Any],
        *,
        selection: str,
        until: Stop | None,
        output_from: Any,
        transitions: Mapping[Any, Iterable[Any]] | None,
        first: Any,
        repeat: bool,
    ) -> None:
        self.name = name
        self.selection = selection
        """This says how speakers are chosen: by a rule's name, or by "function", "model" or "planner"."""
        self.members = self._members_by_name(members)
        self.has_readers = any(member.reader for member in self.members.values())
        self.until = self._bounded(until)
        self.output_from = (
            list(self.members) if output_from is None else self._names(output_from, "output_from")
        )
        self._repeat = repeat
        self._transitions = None if transitions is None else self._transitions_by_name(transitions)
        may_open = list(self.members)[: None if transitions is None else 1]
        self._first = may_open if first is None else self._names(first, "first")
        self._names(members_named_in(self.until), "until")

    @cached_property
    def result_codec(self) -> ChatResultCodec:
        codecs: dict[str, list[Codec]] = {PLANNER: [codec(Ledger)]}
        return ChatResultCodec(
            codecs | {name: member.value_codecs() for name, member in self.members.items()}
        )

    @cached_property
    def roster(self) -> str:
        """Return the members with the first line of each one's description, for a prompt."""
        lines = (f"- {name}: {m.runnable.description}".rstrip(": ") for name, m in self.members.items())
        return "The members:\n" + "\n".join(line.split("\n")[0] for line in lines)

    def introduction(self, name: str) -> str:
        """Return what is added to the instructions of an agent that is a member."""
        how = "\nTo give someone the floor, write @ and their name." if self.selection == "mention" else ""
        return f"You speak as {name} in a group chat. {self.roster}{how}"

    def allowed_after(self, speakers: Sequence[str]) -> list[str]:
        """Return who may speak after a round with these speakers, or who may open if there were none."""
        if not speakers:
            return self._first
        edges = self._transitions
        following = self.members if edges is None else {to for name in speakers for to in edges.get(name, ())}
        return [name for name in self.members if name in following and (self._repeat or name not in speakers)]

    def handoffs_from(self, name: str) -> dict[str, str]:
        """Return the description of each member to whom this one may hand the conversation."""
        targets = self.allowed_after([name]) if self.selection == "handoff" else ()
        return {target: self.members[target].runnable.description for target in targets if target != name}

    def _members_by_name(self, members: Iterable[Any]) -> dict[str, ChatParticipant]:
        reserved = (USER, PLANNER) if self.selection == "planner" else (USER,)
        named: dict[str, ChatParticipant] = {}
        for given in members if isinstance(members, Iterable) else [members]:
            member = given if isinstance(given, Member) else Member(given)
            if member.name in named or member.name in reserved:
                raise UsageError(
                    f"In {self.name!r}, the name {member.name!r} is taken. Give the member another."
                )
            named[member.name] = ChatParticipant(member)
        if not named:
            raise UsageError(
                f"The chat {self.name!r} has no members. Give a list of agents or other runnables."
            )
        return named

    def _bounded(self, until: Stop | None) -> Stop:
        """Return a condition that is sure to hold in the end."""
        if until is None:
            # A planner answers a stall with a new plan.
            return (
                MaxTurns(DEFAULT_TURNS)
                if self.selection == "planner"
                else MaxTurns(DEFAULT_TURNS) | Stalled()
            )
        if not isinstance(until, Stop):
            raise UsageError(
                f"`until` of {self.name!r} is {until!r:.80}. Write MaxTurns(n) or When(function)."
            )
        return until if until.most_turns else until | MaxTurns(MOST_TURNS)

    def _transitions_by_name(self, transitions: Mapping[Any, Iterable[Any]]) -> dict[str, list[str]]:
        if not isinstance(transitions, Mapping):
            raise UsageError(
                f"`transitions` of {self.name!r} is not a dict. Write {{member: [who may follow]}}."
            )
        return {
            name: self._names(targets, "transitions")
            for sources, targets in transitions.items()
            for name in self._names(sources, "transitions")
        }

    def _names(self, given: Any, option: str) -> list[str]:
        """Return the names of the member or members that an option gives."""
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        names = [name_of_member(member) for member in listed]
        for name in names:
            if name not in self.members:
                hint = suggest(name, self.members)
                raise UsageError(f"`{option}` of {self.name!r} names {name!r}, who is no member. {hint}")
        return names
