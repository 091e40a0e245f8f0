"""Random programs as users write them: retry loops, fallbacks, sagas, agents, chats and crews.

A program's work is a set of numbered orders, each for one effect. It repeats a call only when it has seen
that call fail, so an order that the outside world carries out twice is Sennit's fault.
"""

import asyncio
import re
from contextlib import suppress
from itertools import count
from typing import NamedTuple, TypedDict

import sennit
from sennit import END, START, Agent, Chat, Crew, Graph, Task, flow, saga, spawn, step
from sennit.chat import MaxTurns
from sennit.models import Rules, ToolCall
from tests.proof.outside import ERRORS, FINAL, MISHAPS, UNDOABLE, Outside

TRIES = 3
RETRIES = ["call", "loop", "loop", "attempts", "fallback", "cycle"]
IN_CHILDREN = ["child", "child loop", "child attempts", "child series"]
TEAMS = ["agent", "chat", "crew"]
GROUPS = ["sequence", "sequence", "gather", "task group"]
SAGAS = ["saga", "saga", "failed saga", "outrun saga"]


class Part(NamedTuple):
    kind: str
    id: int
    orders: tuple[int, ...] = ()
    parts: tuple["Part", ...] = ()

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()

    def all_orders(self):
        return [order for part in self.walk() for order in part.orders]


class Story(Outside):
    """One thread's messages, each with the program that it sets off."""

    def __init__(self, chance, *, has_children=False):
        super().__init__(chance)
        self._has_children = has_children
        self.effects, self.sagas_ended = {}, set()
        self._ids = count(1)
        self.style = chance.choice(["flow", "flow", "flow", *TEAMS])
        self.messages = [
            self._grow(chance.randint(1, 2)) if self.style == "flow" else self._team(self.style, FINAL)
            for _ in range(chance.randint(1, 3))
        ]
        self.parts = {part.id: part for message in self.messages for part in message.walk()}

    def _grow(self, depth, effects=FINAL):
        chance = self._chance
        if depth:
            kind = chance.choice(GROUPS + SAGAS if effects is FINAL else GROUPS)
            inside = UNDOABLE if kind in SAGAS else effects
            parts = [self._grow(chance.randrange(depth), inside) for _ in range(chance.randint(2, 3))]
            return Part(kind, next(self._ids), parts=tuple(parts))
        if effects is FINAL and chance.random() < 0.1:
            self.effects[order := next(self._ids)] = FINAL[1]
            return Part("twice", order, (order,))
        if effects is FINAL and chance.random() < 0.1:
            return Part("impatient loop", next(self._ids), (self._order(FINAL[1:3]),))
        if effects is FINAL and self._has_children and chance.random() < 0.5:
            return Part(chance.choice(IN_CHILDREN), next(self._ids), (self._order(effects),))
        if chance.random() < 0.3:
            return self._team(chance.choice(TEAMS), effects)
        return Part(chance.choice(RETRIES), next(self._ids), (self._order(effects),))

    def _team(self, kind, effects):
        orders = [self._order(effects) for _ in range(self._chance.randint(1, 3))]
        return Part(kind, next(self._ids), tuple(orders))

    def _order(self, effects):
        order, chance = next(self._ids), self._chance
        self.effects[order] = chance.choice(effects)
        self.mishaps[order] = chance.choices(MISHAPS, k=chance.choice([0, 0, 1, 1, 2, 3]))
        return order


def story():
    return sennit.deps(Story)


def wording(orders):
    return f"orders: {' '.join(map(str, orders))}."


def clerk(name, share=(0, 1)):
    """An agent that places the orders of its share for which its conversation shows no receipt."""

    def decide(messages):
        asked = [
            found for m in messages if m.role == "user" for found in re.findall(r"orders:([\d ]*)", m.content)
        ]
        said = "\n".join(message.content for message in messages)
        receipts = set(map(int, re.findall(r"receipt (\d+)", said)))
        since = max(index for index, message in enumerate(messages) if message.role == "user")
        tried = [call.arguments for message in messages[since:] for call in message.calls]
        calls = [
            (order, call)
            for order in map(int, asked[-1].split())
            if order % 2 in share and order not in receipts
            for call in [ToolCall.of(story().effects[order].name, order=order)]
            if tried.count(call.arguments) < 1 + order % TRIES
        ]
        if not calls:
            return "Revised." if "Once more" in said else "Finished."
        return [call for _, call in calls[: 1 if calls[0][0] % 4 < 2 else None]]

    return Agent(name, model=Rules(decide), tools=[*FINAL, *UNDOABLE])


def review(work: str) -> str:
    return "PASS" if "Revised" in work else "Once more."


even, odd = clerk("even", [0]), clerk("odd", [1])
RUNNABLES = {
    "agent": clerk("clerk"),
    "chat": Chat([even, odd], name="chat", until=MaxTurns(2)),
    "crew": Crew(
        [Task("{work}", agent=even, review=review), Task("{work}", agent=odd, context=[])], name="crew"
    ),
}


async def place(order: int) -> str:
    return await story().effects[order](order)


with_attempts = step(name="with_attempts", attempts=TRIES)(place)
with_fallback = step(name="with_fallback", fallback=place)(place)


@step
async def pause(id: int) -> None:
    await asyncio.sleep(0.055 + id % 4 / 10)


class Cycle(TypedDict):
    order: int
    failures: int


async def pay(state: Cycle):
    await place(state["order"])


cycle = Graph(Cycle, name="cycle").add_node(pay, on_error="count").add_edge(START, "pay").add_edge("pay", END)
cycle.add_node("count", lambda state: {"failures": state["failures"] + 1})
cycle.add_conditional_edges("count", lambda state: "pay" if state["failures"] < TRIES else END, ["pay", END])


@flow
async def errand(order: int) -> str:
    return await place(order)


async def delegate(order: int) -> str:
    return await (await spawn(errand, order)).result()


delegate_with_attempts = step(name="delegate_with_attempts", attempts=TRIES)(delegate)


@flow
async def persist(state: Cycle) -> None:
    """Each try is a run of its own."""
    try:
        await place(state["order"])
    except ERRORS:
        if state["failures"] + 1 < TRIES:
            await sennit.continue_as_new({"order": state["order"], "failures": state["failures"] + 1})


RUNNABLES |= {"errand": errand, "persist": persist}


class Request(TypedDict):
    message: int
    only: list[int] | None
    """The orders that a "try again" is about."""


@flow
async def program(request: Request) -> None:
    await perform(story().parts[request["message"]], request["only"])


RUNNABLES["flow"] = program


async def perform(part, only):
    if not (orders := [order for order in part.all_orders() if only is None or order in only]):
        return
    match part.kind:
        case "call":
            await place(*orders)
        case "loop":
            for _ in range(TRIES):
                with suppress(*ERRORS):
                    await place(*orders)
                    break
        case "impatient loop":
            for patience in (0.055, 0.155, 10):
                with suppress(*ERRORS):
                    async with asyncio.timeout(patience):
                        await place(*orders)
                    break
        case "child":
            await delegate(*orders)
        case "child loop":
            for _ in range(TRIES):
                with suppress(*ERRORS):
                    await delegate(*orders)
                    break
        case "child attempts":
            await delegate_with_attempts(*orders)
        case "child series":
            await (await spawn(persist, {"order": orders[0], "failures": 0})).result()
        case "attempts":
            await with_attempts(*orders)
        case "fallback":
            await with_fallback(*orders)
        case "cycle":
            await cycle({"order": orders[0], "failures": 0})
        case "twice":
            await place(*orders)
            await place(*orders)
        case "agent" | "chat" | "crew":
            await RUNNABLES[part.kind](wording(orders))
        case "sequence":
            for inner in part.parts:
                await perform(inner, only)
        case "gather":
            await asyncio.gather(*(perform(inner, only) for inner in part.parts))
        case "task group":
            async with asyncio.TaskGroup() as group:
                for inner in part.parts:
                    group.create_task(perform(inner, only))
        case "saga" | "failed saga":
            await perform_saga(part)
        case "outrun saga":
            task = asyncio.create_task(perform_saga(part))
            try:
                await pause(part.id)
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)


async def perform_saga(part):
    try:
        async with saga():
            for inner in part.parts:
                await perform(inner, None)
            if part.kind == "failed saga":
                raise PermissionError(part.id)
        story().sagas_ended.add(part.id)
    except* ERRORS:
        pass
