"""Runs a chat. Each round hears its speakers, takes cut-ins, checks for a stop, and chooses the next."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic_core import from_json

from sennit.agents import AnyInput, EffectReport
from sennit.chat.checkpoint import capture_state
from sennit.chat.effects import MemberEffect
from sennit.chat.history import ChatLog, EffectObserver
from sennit.chat.kinds import CUT_IN, EFFECTS_TOLD, SPEAKER
from sennit.chat.members import ChatParticipant
from sennit.chat.messages import PLANNER, USER, Addressed, ChatResult, Post, addressed, is_json_of_post
from sennit.chat.planner import announcements
from sennit.chat.speakers import Selector
from sennit.chat.state import ChatState, Choice
from sennit.chat.turns import MemberView, TurnResult
from sennit.errors import Diverged
from sennit.extend import Contribution, Encoded, Marked, RunContext


class ChatRunner:
    """A chat runner makes the recorded calls of one run. Only a chat that is the run itself has a `log`."""

    def __init__(self, state: ChatState, selector: Selector, log: ChatLog | None = None) -> None:
        self._state, self._config, self._selector, self._log = state, state.config, selector, log
        self._effect_log = log if log and log.keeps_effects else None
        self._run = RunContext.current()
        # The members of any other chat talk to each other, unless the chat was itself declared as a voice.
        if self._config.selection == "handoff" or not self._run.is_root:
            self._run.pass_voice(self._config.name, self._config.members)

    async def start(self, input: Any) -> ChatResult:
        self._state.post(USER, await self._addressed(Contribution.of(input), "input", 1), is_input=True)
        await self._take_cut_ins(1)
        self._keep_messages("before#1")
        await self._choose_speakers(1)
        return await self.run_from(1)

    async def run_from(self, round: int) -> ChatResult:
        """Go on from a round whose speakers have been chosen, until the chat ends."""
        state = self._state
        while state.choice.speakers:
            if self._log and self._run.wants_checkpoint:
                self._run.checkpoint(capture_state(state, round))
            await self._hear_speakers(round)
            reason, round = self._config.until.reason(state.progress), round + 1
            if await self._take_cut_ins(round) and state.turns_left:
                reason = None  # a cut-in is answered, even if the chat was about to stop
            self._keep_messages(f"before#{round}")
            # A round that has begun goes on, even if the conditions have been changed since.
            if reason and not self._has_begun(round):
                return state.result(reason)
            await self._choose_speakers(round)
        self._keep_messages("end")
        return state.result(state.choice.why)

    def _has_begun(self, round: int) -> bool:
        return self._run.has_recorded(f"speaker#{round}")

    async def _take_cut_ins(self, round: int) -> bool:
        """Post the messages that `rt.send` has brought, and tell whether there were any."""
        position = f"cut-in#{round}"
        cut_ins = await self._run.messages(
            CUT_IN, self._config.name, position, is_past=self._has_begun(round)
        )
        for number, (data, by) in enumerate(cut_ins, 1):
            # Whoever sends it cannot pass for a member.
            speaker = by if by and by not in self._config.members else USER
            value = Post(**data) if is_json_of_post(data) else AnyInput.read_sent(data)
            self._state.post(
                speaker, await self._addressed(Contribution(value), f"{position}.{number}", round)
            )
            self._state.progress.met.clear()
        return bool(cut_ins)

    async def _choose_speakers(self, round: int) -> None:
        state, name = self._state, self._config.name
        choice = await self._run.call(SPEAKER, name, f"speaker#{round}", self._select, _CHOICE_CODEC)
        for speaker in choice.speakers:
            if speaker not in state.views:
                gone = f"is {speaker!r}, who is no longer a member of {name!r}"
                await self._run.halt(
                    Diverged(f"This run's next speaker {gone}. Put the old name back, then resume.")
                )
        for value in announcements(state.choice, choice) if choice.plan else ():
            state.post(PLANNER, Addressed(Contribution(value)))
        state.choice = choice

    async def _select(self) -> Choice:
        state = self._state
        if not (allowed := self._config.allowed_after(state.last_speakers)):
            return Choice([], f"Nobody may follow {', '.join(state.last_speakers)}")
        choice = await self._selector(state, allowed)
        return Choice(self._within_turn_limit(choice.speakers), choice.why, choice.plan)

    def _within_turn_limit(self, speakers: list[str]) -> list[str]:
        """Return those of the speakers who come before the turns run out."""
        counted = [index for index, name in enumerate(speakers) if not self._config.members[name].is_person]
        left = self._state.turns_left
        return speakers[: counted[left - 1] + 1] if 0 < left <= len(counted) else speakers

    async def _hear_speakers(self, round: int) -> None:
        """Let the speakers take their turns together, and post what they say in the order of the choice."""
        state = self._state
        views = [state.views[name] for name in state.choice.speakers]
        positions = [view.member.position(round) for view in views]
        answering = [view.latest_by_others() for view in views]
        results = await self._run.parallel([self._turn(*each) for each in zip(views, positions, strict=True)])
        state.last_speakers, state.unanswered = state.choice.speakers, []
        for view in views:
            view.has_news = False
        for view, position, answers, (said, handoff) in zip(
            views, positions, answering, results, strict=True
        ):
            member = view.member
            state.progress.turns += not member.is_person
            post = await self._addressed(said, position, round + 1)
            if self._effect_log or handoff:
                await self._post_effects(member, position, post)
            if handoff or not (said.unlabelled is None or said.unlabelled == ""):
                state.post(member.name, post, answers, handoff)
        state.progress.last_round = list(state.unanswered)

    def _turn(self, view: MemberView, position: str) -> Callable[[], Awaitable[TurnResult]]:
        observer = EffectObserver(self._effect_log, view.member) if self._effect_log else None
        return partial(view.take_turn, position, self._config.handoffs_from(view.member.name), observer)

    async def _post_effects(self, member: ChatParticipant, position: str, post: Addressed) -> None:
        """Tell the agents of the effects of a turn that has ended, ahead of what was said in it.

        With no thread, they are told only at a handoff, where no message of the member's says what was done.
        """
        # An offline replay must send the prompts of its source, which told of no effects in format 1.
        fork, log = self._run.fork, self._effect_log
        told_at = f"keep:{position}:effects" if log else f"effects:{position}"
        if fork.is_offline and (not log or fork.outcome("keep:before#1")) and not fork.outcome(told_at):
            return
        if reports := EffectReport.of_call(self._run.run_id, self._run.entry, [position]):
            value = post.said.unlabelled
            tags = post.tags if value is None else member.tags_for(value).union(post.tags)
            effects = [MemberEffect.of(report, member, post.to, tags) for report in reports]
            if log:
                log.keep_effects(f"{position}:effects", effects)
            else:
                await self._run.note(EFFECTS_TOLD, member.name, told_at, len(effects))
            self._state.add_effects(effects)

    def _keep_messages(self, position: str) -> None:
        state = self._state
        if self._log and state.messages_kept < len(state.messages):
            self._log.keep_messages(position, state.messages[state.messages_kept :])
            state.messages_kept = len(state.messages)

    async def _addressed(self, given: Contribution, position: str, next_round: int) -> Addressed:
        """Separate a value from its recipients and tags, in the way that the run first did.

        Format 1 took any dict with the keys of a Post for one. Such a dict is now recorded as plain data, so
        one that a run has passed without that record is from format 1, and must keep its recipients.
        """
        data = given.unlabelled
        if isinstance(data, dict) and "post" in data and data.keys() <= {"post", "to", "tags"}:
            is_past = self._has_begun(next_round)
            if not await self._run.observe("plain data", f"{position}:plain", _yes, is_past=is_past):
                return addressed(Contribution(Post(**data), given.marks))
        return addressed(given)


async def _yes() -> Marked:
    return Marked([True], [])


class _ChoiceCodec:
    """This codec stores a Choice. It holds only plain data, so nothing is validated in each round."""

    def encode(self, value: Choice, place: str) -> Encoded:
        data = {"speakers": value.speakers, "why": value.why, "plan": value.plan}
        return Encoded(Encoded.json_of(data, place), [], value)

    def decode(self, json: str, place: str) -> Choice:
        return Choice(**from_json(json))


_CHOICE_CODEC = _ChoiceCodec()
