"""Says what the parts that run an agent may read of it, so that none of them imports `Agent`."""

from collections.abc import Callable, Collection, Iterable
from os import PathLike
from typing import Any, Protocol, TypedDict

from sennit import Runnable
from sennit.agents.guards import Guard, GuardedAgent
from sennit.agents.output import Output
from sennit.agents.plugins import Hook, Source
from sennit.agents.tools import Tool, ToolSet
from sennit.models import Chooser, Model
from sennit.workspace import Workspace

Folder = str | PathLike[str]


class AgentOptions(GuardedAgent, Protocol):
    """These are an agent's options once they have been checked. `Agent` explains each."""

    model: Model | Chooser
    pinned: bool
    summariser: Model | None
    instructions: str | Callable[..., Any]
    role: str
    goal: str
    backstory: str
    tools: list[Tool]
    hooks: list[Hook]
    sources: list[Source]
    input_guards: list[Guard]
    output_guards: list[Guard]
    max_turns: int
    max_corrections: int
    max_result_chars: int
    max_tools: int | None
    workspace: Workspace | None
    lasting: tuple[str, ...]
    """The last result of each of these tools stays in the prompt, through summaries and trimming."""
    guidance: str
    """This follows the instructions, and explains the plan, the skills and the sub-agents."""

    @property
    def output_codec(self) -> Output: ...

    @property
    def filters_tool_results(self) -> bool: ...


class AgentChanges(TypedDict, total=False):
    """The changes to an agent are the options that `Agent.replace` takes, apart from `output`."""

    name: str
    model: Model | Chooser
    instructions: str | Callable[..., Any]
    tools: Iterable[Callable[..., Any] | Tool | ToolSet]
    more_tools: Iterable[Callable[..., Any] | Tool | ToolSet]
    input: Any
    clearance: Collection[str]
    role: str
    goal: str
    backstory: str
    description: str
    guards: Iterable[Guard]
    hooks: Iterable[Hook]
    memory: Source | Iterable[Source]
    knowledge: Source | Iterable[Source]
    workspace: Workspace | None
    skills: Folder | Iterable[Folder]
    subagents: Iterable[Runnable[Any, Any]]
    plan: bool
    summarise: bool | Model | None
    pinned: bool
    max_tools: int | None
    max_turns: int | None
    max_corrections: int
    max_result_chars: int
