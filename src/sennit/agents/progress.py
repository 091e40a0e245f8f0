"""Notes in a speaking agent's records which of its tool calls start and end, for the run's end user."""

from collections.abc import Iterable, Sequence

from pydantic_core import from_json

from sennit.extend import CallKey, RunContext, Speaker, ToolProgress
from sennit.models import ToolCall, ToolSpec


class AgentSpeaker(Speaker):
    """A call starts with the reply that asks for it, and ends with its own record.

    One that gets no record, such as a handoff or a call with wrong arguments, ends with the agent's next one.
    """

    def __init__(self, context: RunContext, labels: frozenset[str], *, writes_text: bool) -> None:
        super().__init__(labels=labels, writes_text=writes_text)
        self._entry = context.entry
        self._offered: Iterable[ToolSpec] = ()
        self._open: dict[tuple[int, ...], ToolProgress] = {}
        """These are the calls of the last reply, by their turn and their place in it."""

    def offer(self, tools: Iterable[ToolSpec]) -> None:
        """Note the tools of the next request. Any other name in a reply is only the model's own text."""
        self._offered = tools

    def expect(self, turn: int, calls: Sequence[ToolCall]) -> None:
        """Note the calls of a reply, which a resumed run does not record again."""
        self._open = self._started(turn, [call.name for call in calls])

    def of_reply(self, position: str, reply: str | None) -> list[ToolProgress]:
        calls = from_json(reply)["message"].get("calls", ()) if reply and '"calls"' in reply else ()
        if not calls:
            return self.of_answer()
        started = self._started(CallKey.parse(position).numbers[0], [call["name"] for call in calls])
        return [*self.of_answer(), *started.values()]

    def of_call(self, position: str) -> list[ToolProgress]:
        started = self._open.get(CallKey.parse(position).numbers)
        return [_ended(started)] if started else []

    def of_answer(self) -> list[ToolProgress]:
        if not self._open:
            return []
        # The tools of the last reply are among the last calls, so a long run need not look at them all.
        unrecorded, (turn, _) = dict(self._open), next(iter(self._open))
        for key, entry in reversed((self._entry.children or {}).items()):
            if key == f"model#{turn}":
                break
            if entry.outcome and not key.startswith("model#"):
                unrecorded.pop(CallKey.parse(key).numbers, None)
        return [_ended(call) for call in unrecorded.values()]

    def _started(self, turn: int, names: list[str]) -> dict[tuple[int, ...], ToolProgress]:
        path = self._entry.path
        return {
            (turn, place): ToolProgress(f"{path}/{CallKey.escape(name)}#{turn}.{place}", name, "started")
            for place, name in enumerate(names, 1)
            if any(tool.name == name for tool in self._offered)
        }


def _ended(started: ToolProgress) -> ToolProgress:
    return ToolProgress(started.path, started.tool, "ended")
