"""Gives an agent a to-do list, which its model keeps up to date with a tool.

Each version of the list is a tool's result and a `plan` record. So no earlier message ever changes, which
would void the provider's prompt cache, and a resumed or forked run has the list that its journal has.
"""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from sennit import Runnable
from sennit.agents.kinds import PLAN

PLAN_TOOL = "update_plan"
PLAN_INSTRUCTIONS = (
    f"For work of several steps, first write a plan with {PLAN_TOOL}. Update it whenever you finish a step "
    "or learn that the plan must change. Your latest plan stays in view when older messages are left out."
)


class PlanStep(TypedDict):
    """One item of the to-do list."""

    text: Annotated[str, Field(min_length=1, max_length=300)]
    status: Literal["pending", "in_progress", "done"]


class _Plan(TypedDict):
    # The list is never trimmed, so its size has a bound.
    steps: Annotated[list[PlanStep], Field(max_length=50)]


class UpdatePlan(Runnable[_Plan, list[PlanStep]]):
    """This is the tool that replaces an agent's plan. Its record's value is the list of steps."""

    kind = PLAN.name
    description = "Replace your to-do list. Give every step each time, in order, with those that are done."

    def __init__(self) -> None:
        super().__init__(PLAN_TOOL)

    async def perform(self, input: _Plan) -> list[PlanStep]:
        return input["steps"]
