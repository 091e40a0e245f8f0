"""Finds what came before a chat's input: in its thread's log, or in the `history=` that it was given."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json

from sennit import Turn
from sennit.agents import EffectReport, unfinished_effects
from sennit.chat.config import ChatConfig
from sennit.chat.effects import MemberEffect, PlacedEffect, effects_in
from sennit.chat.members import ChatParticipant
from sennit.chat.messages import USER, ChatMessage, ChatResult
from sennit.errors import UsageError
from sennit.extend import Contribution, Encoded, Marked, RunContext
from sennit.extend.labels import beneath
from sennit.extend.values import dumps
from sennit.models import Message

Item = dict[str, Any]
"""An item of the log is a message, an effect, or the news that some runs need not be read again.

Its `kind` says which. That news is of a run that has ended, or of those that a run has replaced.
"""

_MESSAGE, _EFFECT, _RUN_ENDED, _REPLACED = "message", "effect", "run ended", "replaced"


class History(NamedTuple):
    """A history is the earlier messages of a conversation, and the effects that were made among them."""

    messages: Sequence[ChatMessage]
    effects: Sequence[PlacedEffect]


async def given_history(config: ChatConfig, history: Sequence[Any]) -> History:
    """Read the `history=` of a nested chat, which holds messages or earlier turns of the thread."""
    messages: list[ChatMessage] = []
    for earlier in history:
        if isinstance(earlier, ChatMessage):
            messages.append(earlier)
        elif isinstance(earlier, Turn) and isinstance(earlier.output, ChatResult):
            messages += earlier.output.messages
        elif isinstance(earlier, Turn):
            for speaker, value in ((USER, earlier.input), (earlier.name, earlier.output)):
                if value:
                    said = Contribution.of(value)
                    messages.append(ChatMessage(len(messages), speaker, said.unlabelled, marks=said.marks))
        else:
            raise UsageError(
                f"`history` holds a {type(earlier).__name__}. Give ChatMessages, or `await sennit.history()`."
            )
    reports = await unfinished_effects(history) if config.has_readers else []
    return History(messages, [PlacedEffect(len(messages), MemberEffect(report)) for report in reports])


class ChatLog:
    """A chat's log is what its thread keeps: messages and effects in one list, so that both stay in order."""

    def __init__(self, config: ChatConfig) -> None:
        self._config = config
        self._run = RunContext.current()
        self._log = self._run.thread.log(f"chat:{config.name}")
        self.keeps_effects = config.has_readers and self._run.thread.name is not None

    async def read(self) -> History:
        """Return what the thread has kept, and the effects of its runs that had no chance to keep them."""
        items = list(chain.from_iterable(from_json((await self._log.read()).as_json())))
        if self.keeps_effects and (items or await self._run.thread.replacing_runs()):
            items += await self._news_of_unfinished_runs(items)
        messages: list[Item] = []
        effects: dict[str, PlacedEffect] = {}
        for item in items:
            if (kind := _kind_of(item)) == _MESSAGE:
                messages.append(item)
            elif kind == _EFFECT:  # a later report on an effect replaces the earlier one, and its place
                effect = MemberEffect.from_data(item)
                effects.pop(effect.report.address, None)
                effects[effect.report.address] = PlacedEffect(len(messages), effect)
        return History(self._config.result_codec.read_messages(messages), list(effects.values()))

    def keep_messages(self, position: str, messages: Sequence[ChatMessage]) -> None:
        shown = Marked.of(messages, "the conversation")
        self._log.append(position, Encoded(dumps(shown.data), shown.marks, None))

    def keep_effects(self, position: str, effects: Iterable[MemberEffect]) -> None:
        if items := list(map(_as_item, effects)):
            self._append(position, items)

    async def later_effects(self) -> list[MemberEffect]:
        """Return the effects of the runs that came while this one waited."""
        runs = await self._run.thread.later_runs()
        return [effect for run in runs for effect in effects_in(run, self._config.members)]

    async def _news_of_unfinished_runs(self, items: Sequence[Item]) -> list[Item]:
        has_begun = any(key != "recall" for key in self._run.entry.children or ())
        found = await self._run.observe(
            "unfinished", "unfinished", lambda: self._look_back(items), is_past=has_begun
        )
        for number, news in enumerate(found, 1):
            if _kind_of(news[-1]) in (_RUN_ENDED, _REPLACED):  # it is final, and the journal may be pruned
                self._append(f"ended#{number}", news)
        return list(chain.from_iterable(found))

    async def _look_back(self, items: Sequence[Item]) -> Marked:
        """Return a list of items for each unfinished run whose journal tells more than `items` do."""
        ended = {item["run"] for item in items if _kind_of(item) == _RUN_ENDED}
        known = {
            item["report"]["address"]: item["report"]["state"] for item in items if _kind_of(item) == _EFFECT
        }
        thread = self._run.thread
        found = await self._news_of_replaced_runs(items)
        marks = [mark for news in found for item in news[:-1] for mark in item["report"]["marks"]]
        for run_id in await thread.unfinished_runs():
            if run_id in ended or (run := await thread.run(run_id)) is None:
                continue
            effects = effects_in(run, self._config.members)
            changed = [each for each in effects if known.get(each.report.address) != each.report.state]
            marks += [mark for effect in changed for mark in effect.report.marks]
            news = list(map(_as_item, changed))
            if run.status == "cancelled":
                news.append({"kind": _RUN_ENDED, "run": run_id})
            if news:
                found.append(news)
        return Marked(found, marks)

    async def _news_of_replaced_runs(self, items: Sequence[Item]) -> list[list[Item]]:
        """Return a list of items for each replacing run of which `items` do not tell yet."""
        thread, told = self._run.thread, {item["run"] for item in items if _kind_of(item) == _REPLACED}
        found = []
        for run_id in [run_id for run_id in await thread.replacing_runs() if run_id not in told]:
            runs, members = await thread.replaced_by(run_id), self._config.members
            effects = [each for run in runs for each in effects_in(run, members) if each.report.was_called]
            found.append([*map(_as_item, effects), {"kind": _REPLACED, "run": run_id}])
        return found

    def _append(self, position: str, items: list[Item]) -> None:
        marks = [
            mark
            for index, item in enumerate(items)
            if _kind_of(item) == _EFFECT
            for mark in beneath(item["report"]["marks"], index, "report", "values")
        ]
        self._log.append(position, Encoded(dumps(items), marks, None))


def _kind_of(item: Item) -> str:
    """Return the kind of an item. Messages leave it out, as they did in format 1."""
    return str(item.get("kind", _MESSAGE))


def _as_item(effect: MemberEffect) -> Item:
    return {"kind": _EFFECT, **asdict(effect)}


class EffectObserver:
    """This observer ties one agent's turns to the chat's log, as a `sennit.agents.TurnObserver`."""

    def __init__(self, log: ChatLog, member: ChatParticipant) -> None:
        self._log, self._member = log, member

    def keep_effects(self, position: str, reports: list[EffectReport]) -> None:
        """Keep the effects of a tool call as soon as it ends, since the agent's turn may never end."""
        self._log.keep_effects(position, (MemberEffect.of(report, self._member) for report in reports))

    async def find_news(self) -> Marked:
        effects = [effect for effect in await self._log.later_effects() if effect.reaches(self._member)]
        return Marked(
            list(map(asdict, effects)), [mark for effect in effects for mark in effect.report.marks]
        )

    def news_messages(self, found: list[Any]) -> list[Message]:
        assert self._member.reader is not None
        return [MemberEffect.from_data(data).for_prompt(self._member.reader) for data in found]
