"""What a program must give and do, from its tree alone. It knows nothing of journals or crashes."""

from itertools import combinations, product
from unittest.mock import ANY

from tests.proof.programs import EFFECTS, IN_TURN, SPAWNS, name_of

DOOMED = ("failed saga", "wrecked saga")
CUTTING = ("race", "wrecked saga", "cancelled child")
ORDERED = {*IN_TURN, *SPAWNS} - {"children"}


def check(tree, world, output, *, is_cancelled):
    log = world.log
    assert len(set(log)) == len(log), "something happened twice"
    for id, values in world.got.items():
        assert all(value == values[0] for value in values), f"node {id} gave {values}"
    numbers = [values[0] for id, values in world.got.items() if world.nodes[id].kind == "twin"]
    assert len(set(numbers)) == len(numbers), "equal calls shared a result"
    check_ticks(tree, world)
    assert set(log) <= set(possible(tree, may_undo=False, is_cut=is_cancelled)), "it did what it must not"
    if not is_cancelled:
        assert output == value_of(tree, output)
        assert set(log) >= set(certain(tree, output)), "it left something out"
    for node in tree.walk():
        check_order(node, log)
        if node.kind in DOOMED or (node.kind == "saga" and node.id not in world.got):
            for member in (n for n in in_same_run(node) if n.kind == "undoable" and n.id in world.got):
                assert f"undo {name_of(member)}" in log, f"{name_of(member)} was not undone"


def in_same_run(node):
    """A saga does not reach into a child."""
    yield node
    for child in () if node.kind in SPAWNS else node.children:
        yield from in_same_run(child)


def awaited(node, *, is_cut=False):
    """The nodes that have ended when this one has. A child goes on when the wait for it is cut short."""
    if not (is_cut and node.kind in SPAWNS):
        yield node
        for child in node.children:
            yield from awaited(child, is_cut=is_cut or node.kind in CUTTING)


def check_ticks(tree, world):
    """A run and its successors get each tick once, and the earlier first."""

    def ticks(nodes):
        below = (inner for node in nodes for inner in in_same_run(node))
        return [world.got[node.id][0] for node in below if node.kind == "tick" and node.id in world.got]

    for node in tree.walk():
        by_child = [ticks([child]) for child in node.children]
        for earlier, later in combinations(by_child, 2) if node.kind != "children" else ():
            assert not set(earlier) & set(later), f"a tick came twice under node {node.id}"
            if node.kind in ORDERED and earlier and later:
                assert max(earlier) < min(later), f"ticks came out of order under node {node.id}"


def value_of(node, given):
    """Only who wins a race is taken from what the run gave."""
    if node.kind == "race":
        return [given[0], value_of(node.children[given[0]], given[1])]
    if node.kind in ("wrecked saga", "cancelled child"):
        return None
    if node.children:
        return [value_of(child, value) for child, value in zip(node.children, given, strict=True)]
    fixed = {"ask": node.id, "sleep": None, "refused": "no", "declined": "no"}
    fixed |= {"event": node.id, "no event": None}
    return name_of(node) if node.kind in EFFECTS else fixed.get(node.kind, ANY)


def certain(node, given):
    if node.kind in EFFECTS:
        yield name_of(node)
    elif node.kind == "race":
        yield from certain(node.children[given[0]], given[1])
    elif node.children and node.kind not in CUTTING:
        for child, value in zip(node.children, given, strict=True):
            yield from certain(child, value)


def possible(node, *, may_undo, is_cut):
    """A saga is undone only if it fails, or is cut short by a cancel or a lost race."""
    if node.kind in EFFECTS:
        yield name_of(node)
    if node.kind == "undoable" and may_undo:
        yield f"undo {name_of(node)}"
    may_undo &= node.kind not in SPAWNS
    is_cut |= node.kind in ("race", "cancelled child")
    may_undo |= node.kind in DOOMED or (node.kind == "saga" and is_cut)
    for child in node.children:
        yield from possible(child, may_undo=may_undo, is_cut=is_cut)


def check_order(node, log):
    def done(child):
        return [name_of(n) for n in awaited(child) if n.kind != "once" and name_of(n) in log]

    if node.kind == "undoable" and (undo := f"undo {name_of(node)}") in log:
        assert name_of(node) in log[: log.index(undo)], f"{undo} came first"
    for (i, earlier), (j, later) in combinations(enumerate(node.children), 2):
        if node.kind in ORDERED or (node.kind == "graph" and i in node.sources(j)):
            for a, b in product(done(earlier), done(later)):
                assert log.index(a) < log.index(b), f"{b} came before {a}"
        if node.kind in ("saga", "failed saga") and earlier.kind == later.kind == "undoable":
            a, b = f"undo {name_of(earlier)}", f"undo {name_of(later)}"
            assert b not in log or a not in log or log.index(b) < log.index(a), f"{a} came before {b}"
