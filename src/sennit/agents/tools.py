"""Defines an agent's tools, each with the rules for when a model may call it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from sennit import Runnable
from sennit.errors import UsageError
from sennit.extend import TypeCodec
from sennit.extend.checks import Option
from sennit.models import ToolBinding, ToolSpec


class ToolSet(ABC):
    """A tool set has tools that are known only once an agent is at work, as an MCP server does."""

    name: str

    @abstractmethod
    async def tools(self) -> list["Tool"]:
        """Find the tools, and record them: this is called each time that the agent starts or resumes."""


class Tool:
    """A tool is a function or runnable that a model may call, with rules for each answer of the agent.

    It may be called `max_calls` times at most. One that is `required` must succeed before the agent answers.
    One that is `sequential` runs alone: after the calls before it in a reply, and before those after it.
    """

    def __init__(
        self,
        action: Callable[..., Any] | ToolSet,
        *,
        max_calls: int | None = None,
        required: bool = False,
        sequential: bool = False,
    ) -> None:
        self.set = action if isinstance(action, ToolSet) else None
        if isinstance(action, ToolSet):
            self.name = action.name
        else:
            self._binding = ToolBinding(action)
            self._binding.check()
            self.runnable: Runnable[Any, Any] = self._binding.runnable
            self.name = self._binding.name
        self.max_calls = (
            max_calls
            if max_calls is None
            else Option(max_calls, f"`max_calls` of {self.name!r}").whole_number()
        )
        self.required = required
        self.sequential = sequential
        self.is_built_in = False
        """One of the agent's options has brought it, so the model never has to search for it."""

    async def opened(self) -> list["Tool"]:
        """Return this tool, or else the tools of the set that it stands for, each under its rules."""
        tools = await self.set.tools() if self.set else [self]
        for tool in tools:
            tool.max_calls, tool.required = self.max_calls, self.required
            tool.sequential |= self.sequential
        return tools

    @property
    def arguments(self) -> TypeCodec:
        """Return the codec of what the model passes."""
        return self._binding.arguments

    @property
    def spec(self) -> ToolSpec:
        """Return what the model is told of the tool."""
        return self._binding.spec

    def read(self, arguments: str) -> Any:
        """Read a call's arguments, or raise InvalidValue with a message that the model can act on."""
        return self._binding.read(arguments)

    def run(self, position: str, arguments: Any) -> Coroutine[Any, Any, Any]:
        """Call the tool with what `read` gave, as a recorded call at `position`."""
        return self._binding.run(position, arguments)

    def calling(self, action: Callable[..., Any]) -> "Tool":
        """Return a tool with the same rules that calls something else."""
        return Tool(action, max_calls=self.max_calls, required=self.required, sequential=self.sequential)

    def _within(self) -> Iterator["Tool"]:
        """Yield this tool, and if it is an agent, that agent's tools at any depth."""
        if not self.set:
            yield self
            tools = vars(self.runnable).get("tools")
            for tool in tools if isinstance(tools, list) else ():
                yield from tool._within() if isinstance(tool, Tool) else ()


def namesakes(first: Tool, second: Tool) -> set[str]:
    """Return the names that stand for one function in the first tool, and for another in the second.

    Two closures from one factory are such, and so is one method of two objects.
    """
    pairs = [(a, b) for a in first._within() for b in second._within() if a.runnable.name == b.runnable.name]
    shared = {a.runnable.name for a, b in pairs if a._binding.is_same_as(b._binding)}
    return {a.runnable.name for a, _ in pairs} - shared


def check_distinct(tools: list[Tool], agent: str) -> list[Tool]:
    """Return an agent's tools, or refuse them if two have one name."""
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(
            f"The agent {agent!r} has two tools named {twice!r}. "
            "Give one another `name=`, or a partial its own `__name__`."
        )
    return tools
