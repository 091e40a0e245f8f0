"""Tells a chat's agents of the effects that its members have made, so that none is made twice.

Effects are no part of the transcript, since a chat's result goes to its caller.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sennit.agents import Agent, EffectReport
from sennit.chat.members import ChatParticipant
from sennit.extend import CallKey, OtherRun
from sennit.models import Message


@dataclass(frozen=True)
class MemberEffect:
    """A member's effect is one made in its turn. It reaches those who would hear that turn's message."""

    report: EffectReport
    speaker: str = ""
    """This is empty if no member of this chat made the effect."""
    to: Sequence[str] = ()
    tags: Sequence[str] = ()

    @classmethod
    def of(
        cls, report: EffectReport, member: ChatParticipant, to: Iterable[str] = (), tags: Iterable[str] = ()
    ) -> Self:
        is_filtered = member.agent is not None and member.agent.filters_tool_results
        return cls(report.without_values() if is_filtered else report, member.name, [*to], sorted(tags))

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(EffectReport(**data["report"]), data["speaker"], data["to"], data["tags"])

    def reaches(self, member: ChatParticipant) -> bool:
        return self.speaker == member.name or member.hears(self.to, self.tags)

    def for_prompt(self, reader: Agent[Any]) -> Message:
        # Another member's arguments and results have not passed the reader's input guards.
        is_unguarded = reader.input_guards and self.speaker != reader.name
        line = reader.describe_effects([self.report.without_values() if is_unguarded else self.report])
        whose = f"{self.speaker}'s turn" if self.speaker else "an earlier request"
        return Message(
            "user", f"[An effect of {whose}:] {line.removeprefix('- ')}", source=self.report.address
        )


class PlacedEffect(NamedTuple):
    """A placed effect knows how many of the conversation's messages came before it."""

    messages_before: int
    effect: MemberEffect


def effects_in(run: OtherRun, members: Mapping[str, ChatParticipant]) -> Iterator[MemberEffect]:
    """Yield the effects in the journal of another run of the chat, each with the member who made it."""
    for key in run.root.children or ():
        member = members.get(CallKey.parse(key).name)
        for report in EffectReport.of_run(run, [key]):
            yield MemberEffect.of(report, member) if member else MemberEffect(report)
