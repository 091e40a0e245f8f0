"""Makes the tools that an agent's options bring, and the words that explain them to its model."""

from collections.abc import Iterable, Sequence
from typing import Any

from sennit import Runnable
from sennit.agents.options import Folder
from sennit.agents.plan import PLAN_INSTRUCTIONS, PLAN_TOOL, UpdatePlan
from sennit.agents.plugins import Source, SourceReader
from sennit.agents.skill_files import find_skills
from sennit.agents.skills import Skills
from sennit.agents.tools import Tool
from sennit.errors import UsageError
from sennit.workspace import Bubblewrap, Workspace

_SHARED_FILES = " They work on the same files as you, so let no two tasks change the same file at once."


class BuiltIns:
    """These are the tools of an agent's sources, workspace, plan, skills and sub-agents."""

    def __init__(
        self,
        agent: SourceReader,
        sources: Sequence[Source],
        subagents: Sequence[Runnable[Any, Any]],
        workspace: Workspace | None,
        skill_folders: Sequence[Folder],
        plan: bool,
    ) -> None:
        if not isinstance(plan, bool):
            raise UsageError(
                f"`plan` of {agent.name!r} is {plan!r:.80}. Give True, and put any steps in its instructions."
            )
        self.tools: list[Tool] = []
        self.guidance = ""
        self.lasting: tuple[str, ...] = (PLAN_TOOL,) if plan else ()
        self._add(tool for source in sources for tool in source.tools(agent))
        can_mount = workspace is not None and isinstance(workspace.access().sandbox, Bubblewrap)
        skills = Skills(find_skills(skill_folders, agent.name), are_mounted=can_mount)
        if workspace:
            file_tools = workspace.tools(agent.clearance, skills.mounts)
            self._add(Tool(tool, sequential=True) for tool in file_tools)
        if plan:
            self._add([Tool(UpdatePlan())], PLAN_INSTRUCTIONS)
        if skill_folders:
            self._add([skills.tool()], skills.instructions)
        if subagents:
            tools = [Tool(subagent) for subagent in subagents]
            self._add(tools, _about_subagents(tools) + (_SHARED_FILES if workspace else ""))

    def _add(self, tools: Iterable[Tool], guidance: str = "") -> None:
        for tool in tools:
            tool.is_built_in = True
            self.tools.append(tool)
        self.guidance = f"{self.guidance}\n\n{guidance}".strip()


def _about_subagents(tools: Sequence[Tool]) -> str:
    return (
        f"These tools are sub-agents: {', '.join(tool.spec.name for tool in tools)}. Give them tasks that "
        "stand alone. A sub-agent sees nothing of this conversation or of its earlier tasks, so say all that "
        "it needs, and what it should report. The tasks of one reply run at the same time, even those for "
        "the same sub-agent."
    )
