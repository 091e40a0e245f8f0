"""Lets a model search for tools, when an agent has too many to describe in every prompt.

Which tools have been found is read from the conversation. So a resume, a fork, a replay and the thread's next
turn all offer the same ones, with no state of their own.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from sennit import Function
from sennit.agents.options import AgentOptions
from sennit.agents.retrieval.ranking import best_texts
from sennit.agents.tools import Tool
from sennit.extend import RunContext
from sennit.models import Message, ToolSpec

MAX_TOOLS = 30
_NAME = "search_tools"
_POSITION = "tool search"
_RESULTS = 5
_LISTED_CHARS = 4_000
_SUMMARY_CHARS = 150
_NAME_WEIGHT = 4
_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


class ToolSearch:
    """A tool search holds some tools back until the model has found them with `tool`."""

    def __init__(self, held_back: Sequence[Tool], taken: Collection[str], most: int) -> None:
        """`taken` has the names of all the agent's tools. At most `most` found ones are offered at a time."""
        self._tools = {tool.spec.name: tool for tool in held_back}
        self._most = max(most, _RESULTS)
        self._read: list[Message] = []
        """`_last_use` has what these messages mention, so each is read only once."""
        self._last_use: dict[str, int] = {}
        self._uses = itertools.count()
        name = _NAME
        while name in taken:
            name += "_"

        def search(query: str) -> str:
            return self._search(query)

        search.__doc__ = (
            f"Find more tools, by keywords or by their names. Up to {_RESULTS} matches become available to "
            f"call. Search before you say that something cannot be done. There are {len(held_back)}: "
            f"{_listed(self._tools)}"
        )
        self.tool = Tool(Function("step", search, name))

    def offered(self, tools: Sequence[Tool], messages: list[Message]) -> list[Tool]:
        """Return the tools that are not held back, and then those that `messages` have found or called."""
        if messages[: len(self._read)] != self._read:
            self._read, self._last_use = [], {}
        new, last_use = messages[len(self._read) :], self._last_use
        self._read += new
        for name in self._mentioned(new):
            if name in self._tools:
                last_use[name] = next(self._uses)
        # They stay in the order in which they came, so that using one does not void the prompt cache.
        recent = set(sorted(last_use, key=last_use.__getitem__)[-self._most :])
        found = [self._tools[name] for name in last_use if name in recent]
        return [*(tool for tool in tools if tool.spec.name not in self._tools), *found]

    def _mentioned(self, messages: Iterable[Message]) -> Iterator[str]:
        for message in messages:
            yield from (call.name for call in message.calls)
            if message.role == "tool" and message.name == self.tool.name:
                yield from (line.partition(":")[0] for line in message.content.splitlines())

    def _search(self, query: str) -> str:
        """Rank the tools by the query's words, as notes and documents are ranked. A tool's own name wins."""
        names, words = list(self._tools), set(re.findall(r"[\w-]+", query))
        ranked = [names[at] for at in best_texts(self._texts, _CAMEL_CASE.sub(" ", query), _RESULTS)]
        best = list(dict.fromkeys([*(name for name in names if name in words), *ranked]))[:_RESULTS]
        lines = [f"{name}: {' '.join(self._tools[name].spec.description.split())}" for name in best]
        cut = [line[: len(name) + _SUMMARY_CHARS] for name, line in zip(best, lines, strict=True)]
        return "\n".join(cut) or "No tool matches. Try other words, or a tool's name."

    @cached_property
    def _texts(self) -> list[str]:
        return [_text_of(tool.spec) for tool in self._tools.values()]


async def tool_search(agent: AgentOptions, tools: Sequence[Tool]) -> ToolSearch | None:
    """Return a search if an agent has more than `max_tools` to choose from, and record that it has one.

    The tools of sets are held back first, and the agent's own only if they are too many by themselves.
    """
    context, most = RunContext.current(), agent.max_tools
    optional = [tool for tool in tools if not (tool.required or tool.is_built_in)]

    def has_reached(position: str) -> bool:
        return context.has_recorded(position) or context.fork.outcome(position) is not None

    # An answer goes on as it began, whatever a deploy has done to the tools or to `max_tools` since.
    if not has_reached(_POSITION) and (most is None or len(optional) <= most or has_reached("model#1")):
        return None

    async def limit() -> int:
        return most or MAX_TOOLS

    recorded = await context.value(agent.name, _POSITION, limit)
    in_sets = [tool for tool in optional if tool not in agent.tools]
    held_back = optional if len(optional) - len(in_sets) > recorded else in_sets
    return ToolSearch(held_back, {tool.spec.name for tool in tools}, recorded)


def _text_of(spec: ToolSpec) -> str:
    """Return the words by which a tool is found, among which those of its name count most."""
    parameters = spec.parameters.get("properties", {})
    about = [
        f"{name} {part.get('description', '') if isinstance(part, dict) else ''}"
        for name, part in parameters.items()
    ]
    return _CAMEL_CASE.sub(" ", " ".join([*[spec.name] * _NAME_WEIGHT, spec.description, *about]))


def _listed(names: Iterable[str]) -> str:
    text = ", ".join(names)
    return text if len(text) <= _LISTED_CHARS else f"{text[:_LISTED_CHARS].rpartition(', ')[0]}, and others"
