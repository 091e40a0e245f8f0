"""Finds what is wrong with a model's reply, and counts how often the model has been sent back."""

import re

from sennit.agents.kinds import CORRECTION
from sennit.agents.options import AgentOptions
from sennit.errors import AgentError
from sennit.extend import Marked, RunContext
from sennit.extend.labels import marks_for
from sennit.models import Reply

_CALL_AS_TEXT = re.compile(
    r"<tool_calls?>|<TOOLCALL>|<function[=_]|<invoke |\[TOOL_CALLS\]|｜tool▁call|<｜DSML｜|<\|tool_call"
    r"|<\|python_tag\|>|<\|channel\|>\w+ to=|```tool_code"
)


def mistake_in(reply: Reply, agent: str, has_tools: bool) -> str:
    """Say what makes a reply unusable, or return "" if nothing does."""
    message = reply.message
    if reply.finish == "refused":
        raise AgentError(f"{reply.model} refused to answer for {agent!r}. Reword the request.")
    if reply.finish == "length":
        unrun = " None of its tool calls was run." if message.calls else ""
        return f"The reply was cut off at the model's `max_tokens`.{unrun} Write a shorter one."
    if not message.calls and not message.content.strip():
        return "The reply was empty. Give your answer, or call a tool if you need one."
    if not message.calls and has_tools and _CALL_AS_TEXT.search(message.content):
        return "The reply has a tool call written as text, which runs nothing. Use a real call."
    return ""


class Corrections:
    """This records what a model is told of its mistakes, and gives up after too many in a row."""

    __slots__ = ("_agent", "_context", "_most", "in_a_row")

    def __init__(self, agent: AgentOptions, context: RunContext, allowances: int) -> None:
        """The agent may use up its `max_corrections` as often as `allowances` says."""
        self._agent, self._context = agent, context
        self._most = (agent.max_corrections + 1) * allowances
        self.in_a_row = 0

    async def add(self, turn: int, mistake: str) -> None:
        """Record a correction, or raise AgentError if it is one too many."""
        agent = self._agent
        told = Marked(mistake, marks_for(agent.labels))
        await self._context.note(CORRECTION, agent.name, f"correction#{turn}", told)
        self.in_a_row += 1
        if self.in_a_row >= self._most:
            last = (
                "The run's journal has the last mistake." if agent.labels else f"The last mistake: {mistake}"
            )
            raise AgentError(
                f"{agent.name!r} is still wrong after {self.in_a_row - 1} corrections in a row. {last} "
                "Make its instructions clearer, or raise its `max_corrections` or its model's `max_tokens`."
            )

    def acted_on(self, turn: int) -> str:
        """Return the correction that the model has acted on already, if a resumed run is passing one.

        It stands even if a deploy has made the reply valid, or the model's second try would be a repeat.
        """
        entry = self._context.entry.find(f"correction#{turn}")
        if entry and entry.outcome and self._context.has_recorded(f"model#{turn + 1}"):
            return str(entry.result().data)
        return ""
