"""Lets a model lead a chat: it keeps a ledger of the work, directs each turn, and replans on a stall."""

from dataclasses import asdict
from functools import lru_cache
from typing import Any, Literal

from typing_extensions import TypedDict

from sennit.agents import Agent
from sennit.chat.messages import PLANNER, Ledger, Step
from sennit.chat.state import ChatState, Choice
from sennit.chat.stops import brought_nothing
from sennit.extend.checks import Option
from sennit.models import Model, as_model

_PLAN = "List the facts that are known, and plan the steps that remain. Give each step to one member."
_DIRECT = (
    "Say whether the request is done, and whether the last turn made progress. List the numbers of the "
    "finished steps, from 1. Choose who speaks next, and tell them what to do."
)


class Planner:
    """A planner chooses speakers by a plan, and plans again after `patience` turns with no progress."""

    def __init__(self, model: Model, *, patience: int = 2, max_replans: int = 2) -> None:
        self.model = as_model(model, "Planner")
        self.patience = Option(patience, "`patience` of a Planner").whole_number()
        self.max_replans = Option(max_replans, "`max_replans` of a Planner").whole_number(least=0)


async def by_planner(planner: Planner, state: ChatState, allowed: list[str]) -> Choice:
    """Choose one speaker and tell them what to do, after making a plan if there is none or it has stalled."""
    # A finished choice is skipped on a resume, so all that the planner remembers is in the last one.
    memory = state.choice.plan
    ledger, plans, stalls = memory.get("ledger"), memory.get("plans", 1), memory.get("stalls", 0)
    if ledger is None:
        ledger = await _plan(planner, state, "There is no plan yet.")
    direction_type = _direction_type(tuple(allowed))
    direction = await _ask(planner, state, "direct", _DIRECT, {"ledger": ledger}, direction_type)
    is_stuck = not direction["progressing"] or brought_nothing(state.progress.uninterrupted, 1)
    stalls = stalls + 1 if state.last_speakers and is_stuck and not direction["done"] else 0
    if stalls >= planner.patience:
        if plans > planner.max_replans:
            return Choice([], f"Stalled: no progress after {plans} plans", memory | {"say": ""})
        ledger = await _plan(planner, state, {"This plan has stalled, so find another way": ledger})
        plans, stalls = plans + 1, 0
        direction = await _ask(planner, state, "redirect", _DIRECT, {"ledger": ledger}, direction_type)
    steps = [step | {"done": n in direction["finished_steps"]} for n, step in enumerate(ledger["steps"], 1)]
    memory = {"ledger": ledger | {"steps": steps}, "plans": plans, "stalls": stalls}
    if direction["done"]:
        return Choice([], "The planner found the request done", memory)
    return Choice([direction["speaker"]], "planned", memory | {"say": direction["instruction"]})


def announcements(before: Choice, choice: Choice) -> list[Ledger | str]:
    """Return what the planner posts with a choice: its ledger if that has changed, and its instruction."""
    posts: list[Ledger | str] = []
    if (ledger := choice.plan.get("ledger")) and ledger != before.plan.get("ledger"):
        posts.append(Ledger(tuple(ledger["facts"]), tuple(Step(**step) for step in ledger["steps"])))
    if instruction := choice.plan.get("say"):
        posts.append(f"@{choice.speakers[0]} {instruction}")
    return posts


async def _plan(planner: Planner, state: ChatState, situation: object) -> dict[str, Any]:
    plan = await _ask(planner, state, "plan", _PLAN, situation, _plan_type(tuple(state.config.members)))
    return {"facts": plan["facts"], "steps": [asdict(Step(**step)) for step in plan["steps"]]}


async def _ask(
    planner: Planner, state: ChatState, position: str, job: str, input: object, output: Any
) -> Any:
    instructions = f"You lead a team, and do none of its work yourself.\n{state.config.roster}\n\n{job}"
    agent: Agent[Any] = Agent(PLANNER, model=planner.model, instructions=instructions, output=output)
    return await agent.respond(position, input, earlier=state.public_prompt, stream=False)


@lru_cache(maxsize=256)
def _plan_type(members: tuple[str, ...]) -> Any:
    make_type: Any = TypedDict
    step = make_type("Step", {"task": str, "member": Literal[members]})
    return make_type("Plan", {"facts": list[str], "steps": list[step]})  # type: ignore[valid-type]


@lru_cache(maxsize=256)
def _direction_type(allowed: tuple[str, ...]) -> Any:
    make_type: Any = TypedDict
    fields = {"done": bool, "progressing": bool, "finished_steps": list[int]}
    return make_type("Direction", fields | {"speaker": Literal[allowed], "instruction": str})
