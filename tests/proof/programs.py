"""Random programs, as trees, and the code that runs one on Sennit."""

import asyncio
import json
import operator
from collections import Counter
from itertools import count
from typing import Annotated, NamedTuple, TypedDict

import sennit
from sennit import END, START, Graph, Limits, Send, ask, effect, flow, saga, spawn, step, wait_for
from sennit.errors import ChildCancelled, Rejected

EFFECTS = ["effect", "keyed", "once", "undoable", "shaky", "shaky keyed", "approved"]
LEAVES = [
    *EFFECTS,
    "undoable",
    "step",
    "twin",
    "flaky",
    "random",
    "sleep",
    "ask",
    "ask",
    "refused",
    "declined",
]
IN_TURN = ["sequence", "flow", "retry", "recover", "saga", "failed saga", "limits", "timeout"]
AT_ONCE = ["gather", "task group", "race", "wrecked saga", "graph", "sends"]
SPAWNS = ["child", "children", "failed child", "resumed child", "cancelled child", "series"]
"""What is under one of these runs in a child: all in turn in one, or with "children" each in its own."""
WAITS = ["event", "tick", "tick", "no event"]


class Node(NamedTuple):
    kind: str
    id: int
    children: tuple["Node", ...] = ()

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def sources(self, index):
        """In a graph, the earlier children with an edge to this one. With none, it follows START."""
        return [earlier for earlier in range(index) if (self.id * 5 + 3) >> (earlier + index) & 1]


def grow(chance, depth, ids, *, has_families=False, around=""):
    """`around` is "saga" inside one, and "child" inside a child of one, where an undo is refused."""
    if depth == 0 or chance.random() < 0.15:
        kind = chance.choice(LEAVES + 2 * WAITS if has_families else LEAVES)
        return Node("effect" if (kind, around) == ("undoable", "child") else kind, next(ids))
    groups = [IN_TURN, AT_ONCE, SPAWNS, SPAWNS] if has_families else [IN_TURN, AT_ONCE]
    kind, id = chance.choice(chance.choice(groups)), next(ids)
    width = chance.randint(2, 4 if kind == "graph" else 3)
    if kind.endswith("saga") or (around and kind in SPAWNS):
        around = "child" if kind in SPAWNS else around or "saga"
    children = (grow(chance, depth - 1, ids, has_families=has_families, around=around) for _ in range(width))
    return Node(kind, id, tuple(children))


class World:
    """What outlives a crash, and what the code was seen to get."""

    def __init__(self, tree, chance):
        self.nodes, self.chance = {node.id: node for node in tree.walk()}, chance
        self.log, self.keys, self.tries, self.fresh = [], set(), Counter(), count(1000)
        self.got = {}
        """By node, each value that it gave, in any process."""

    async def nap(self):
        await asyncio.sleep(self.chance.choice([0, 0, 0.001, 0.03, 0.2]))

    def fail_at_first(self, id):
        self.tries[id] += 1
        if self.tries[id] == 1:
            raise ConnectionError(id)

    async def change(self, what, key=None):
        await self.nap()
        if key is None or key not in self.keys:
            self.keys.add(key)
            self.log.append(what)
        await self.nap()
        return what


def world():
    return sennit.deps(World)


async def change(what: str) -> str:
    return await world().change(what)


async def take_back(what: str) -> None:
    await world().change(f"undo {what}")


@effect(attempts=3)
async def shaky(what: str) -> str:
    await world().change(what)
    world().fail_at_first(what)
    return what


@effect(attempts=3)
async def keyed(what: str, is_shaky: bool, *, idempotency_key: str) -> str:
    await world().change(what, idempotency_key)
    if is_shaky:
        world().fail_at_first(what)
    return what


@effect(fails=PermissionError, attempts=3)
async def declined(what: str) -> str:
    await world().nap()
    raise PermissionError(what)


plain = effect(name="plain")(change)
once = effect(name="once", once=lambda what: what)(change)
approved = effect(name="approved", approve=True)(change)
undoable = effect(name="undoable", undo=take_back)(change)


@step(attempts=3)
async def fresh(id: int, is_flaky: bool = False) -> int:
    await world().nap()
    if is_flaky:
        world().fail_at_first(id)
    return next(world().fresh)


@step
async def broken(id: int) -> None:
    await world().nap()
    raise KeyError(id)


@flow
async def program(id: int):
    return await run(world().nodes[id])


@flow
async def nested(id: int):
    return await in_turn(world().nodes[id])


@step(attempts=3)
async def retried(id: int):
    values = await in_turn(world().nodes[id])
    world().fail_at_first(id)
    return values


@flow
async def failing(id: int) -> None:
    raise ValueError(json.dumps(await in_turn(world().nodes[id])))


@flow
async def failing_at_first(id: int):
    values = await in_turn(world().nodes[id])
    world().fail_at_first(id)
    return values


@step(attempts=3)
async def resuming(id: int):
    return await (await spawn(failing_at_first, id)).result()


@flow
async def lingering(id: int) -> str:
    await in_turn(world().nodes[id])
    return await wait_for("never", timeout=10**6, default="not cancelled")


class Progress(TypedDict):
    id: int
    values: list


@flow
async def series(progress: Progress):
    """Each of a node's children has a run of its own, which hands the values so far to the next."""
    children, values = world().nodes[progress["id"]].children, progress["values"]
    values = [*values, await run(children[len(values)])]
    if len(values) < len(children):
        await sennit.continue_as_new({"id": progress["id"], "values": values})
    return values


RUNNABLES = [program, nested, failing, failing_at_first, lingering, series]


def event_of(node):
    """The name that it waits for. All ticks share one, so each takes the next that its run has not had."""
    return "tick" if node.kind == "tick" else f"event {node.id}"


def name_of(node):
    """Of its change to the world. `once` effects share two keys among them."""
    return f"once {node.id % 2}" if node.kind == "once" else f"{node.kind} {node.id}"


async def run(node):
    value = await (family if node.kind in SPAWNS else branch if node.children else leaf)(node)
    world().got.setdefault(node.id, []).append(value)
    return value


async def in_turn(node):
    return [await run(child) for child in node.children]


async def leaf(node):
    what = name_of(node)
    calls = {
        "step": lambda: fresh(node.id),
        "twin": lambda: fresh(-1),
        "flaky": lambda: fresh(node.id, True),
        "random": sennit.random,
        "sleep": lambda: sennit.sleep(60),
        "ask": lambda: ask("Which?", int, about=node.id),
        "event": lambda: wait_for(event_of(node), int),
        "tick": lambda: wait_for(event_of(node), int),
        "no event": lambda: wait_for(event_of(node), int, timeout=30, default=None),
        "effect": lambda: plain(what),
        "keyed": lambda: keyed(what, False),
        "shaky keyed": lambda: keyed(what, True),
        "refused": lambda: approved(what),
    }
    by_name = {effect.name: effect for effect in (once, undoable, shaky, approved, declined)}
    try:
        return await (calls[node.kind]() if node.kind in calls else by_name[node.kind](what))
    except (Rejected, PermissionError):
        return "no"


async def branch(node):
    match node.kind:
        case "sequence":
            return await in_turn(node)
        case "flow":
            return await nested(node.id)
        case "retry":
            return await retried(node.id)
        case "recover":
            try:
                return await broken(node.id)
            except KeyError:
                return await in_turn(node)
        case "saga":
            async with saga():
                return await in_turn(node)
        case "failed saga":
            try:
                async with saga():
                    values = await in_turn(node)
                    await broken(node.id)
            except KeyError:
                return values
        case "limits":
            with Limits(steps=1000):
                return await in_turn(node)
        case "timeout":
            async with sennit.timeout(10**7):
                return await in_turn(node)
        case "gather":
            return await asyncio.gather(*map(run, node.children))
        case "task group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(run(child)) for child in node.children]
            return [task.result() for task in tasks]
        case "race":
            return await race(node)
        case "wrecked saga":
            return await wreck(node)
    values = (await graph_of(node)({}))["values"]
    return [value for _, value in sorted(values)]


async def family(node):
    match node.kind:
        case "child":
            return await (await spawn(nested, node.id)).result()
        case "children":
            children = await asyncio.gather(*(spawn(program, child.id) for child in node.children))
            return await asyncio.gather(*(child.result() for child in children))
        case "failed child":
            try:
                return await (await spawn(failing, node.id)).result()
            except ValueError as error:
                return json.loads(str(error))
        case "resumed child":
            return await resuming(node.id)
        case "series":
            return await (await spawn(series, {"id": node.id, "values": []})).result()
    child = await spawn(lingering, node.id)
    await (sennit.sleep(90) if node.id % 2 else fresh(node.id))
    await child.cancel()
    try:
        return await child.result()
    except ChildCancelled:
        return None


async def race(node):
    tasks = [asyncio.create_task(run(child)) for child in node.children]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    winner = min(map(tasks.index, done))
    return [winner, tasks[winner].result()]


async def wreck(node):
    """A saga in which one branch fails while the others are under way."""
    try:
        async with saga(), asyncio.TaskGroup() as group:
            for child in node.children:
                group.create_task(run(child))
            await fresh(node.id)
            await broken(node.id)
    except* KeyError:
        pass


class State(TypedDict):
    values: Annotated[list, operator.add]


def graph_of(node):
    async def visit(index: int):
        return {"values": [[index, await run(node.children[index])]]}

    graph, indices = Graph(State, name=f"graph {node.id}"), range(len(node.children))
    if node.kind == "sends":
        graph.add_node(visit, concurrency=2).add_edge("visit", END)
        return graph.add_conditional_edges(START, lambda _: [Send("visit", i) for i in indices], ["visit"])
    for index in indices:
        graph.add_node(f"n{index}", visit, input=lambda _, index=index: index).add_edge(f"n{index}", END)
        graph.add_edge([f"n{source}" for source in node.sources(index)] or START, f"n{index}")
    return graph
