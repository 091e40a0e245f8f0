"""The public API is a reviewed file, api.txt. Run this file, or `make api`, to write it again.

Signatures are read from the source, because each Python prints live annotations in its own way.
"""

import ast
import functools
import importlib
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from types import UnionType
from typing import Union, get_origin

import pytest

from sennit import Runnable

SNAPSHOT = Path(__file__).resolve().parents[1] / "api.txt"
PARTS = [
    "agents",
    "audit",
    "chat",
    "client",
    "crew",
    "errors",
    "extend",
    "extend.checks",
    "extend.labels",
    "extend.trees",
    "extend.values",
    "graph",
    "graph.records",
    "interop.a2a",
    "interop.frameworks",
    "interop.mcp",
    "models",
    "ops",
    "server",
    "stores",
    "tables",
    "telemetry",
    "testing",
    "workspace",
]
MODULES = ["sennit", *(f"sennit.{part}" for part in PARTS if importlib.util.find_spec(f"sennit.{part}"))]
# Users are handed these, so their constructors are no part of the API.
MADE_BY_SENNIT = {
    "BlockingRuntime",
    "Fork",
    "MCPTool",
    "RunContext",
    "SharedValues",
    "StoreIndex",
    "Thread",
    "Trees",
    "UserFields",
}
NOT_EXPORTED = {
    "sennit.testing.contract.kit.Client",  # a fixture of the contract's own tests
    "sennit.core.functions.Decorator",  # These two only type what `@step(...)` gives on the way.
    "sennit.core.effects.decorator.Decorator",
    # These only tell type checkers which arguments fit.
    "sennit.core.effects.decorator.KeyedEffect",
    *(f"sennit.core.effects.keyed_types.Takes{count}" for count in range(3)),
    "sennit.runtime.startable.TakesOne",
    "sennit.agents.options.AgentChanges",
    "sennit.models.base.ModelBase",  # Users have a `Model`, which is one.
}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@functools.cache
def statements(module):
    return ast.parse(inspect.getsource(sys.modules[module])).body


def definitions(value):
    """The statements that define a class or function of Sennit's: several, if it has overloads."""
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", None)
    if module.split(".")[0] != "sennit":
        return []
    return [n for n in statements(module) if isinstance(n, (ast.ClassDef, *FUNCTIONS)) and n.name == name]


def is_public(name):
    if name.startswith(("__sennit_", "__get_pydantic_")):
        return False
    return not name.startswith("_") or (name.endswith("__") and name not in ("__post_init__", "__repr__"))


def decorators(node):
    return "".join(f"  @{ast.unparse(decorator)}" for decorator in node.decorator_list)


def signature(node):
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    kind = "  async" if isinstance(node, ast.AsyncFunctionDef) else ""
    return f"({ast.unparse(node.args)}){returns}{kind}{decorators(node)}"


def members(cls):
    """(name, description) for the methods, properties and fields in one class statement."""
    for node in cls.body:
        if isinstance(node, FUNCTIONS):
            yield node.name, signature(node)
        elif isinstance(node, ast.AnnAssign):
            yield node.target.id, ast.unparse(node).removeprefix(node.target.id)
        elif isinstance(node, ast.Assign):
            yield from ((target.id, "") for target in node.targets if isinstance(target, ast.Name))
    declared = {node.target.id for node in cls.body if isinstance(node, ast.AnnAssign)}
    for node in ast.walk(cls):
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and ast.unparse(node.value) == "self" and node.attr not in declared:
            yield node.attr, ""


@functools.cache
def exported():
    """The ids of all that the public modules export."""
    return {
        id(getattr(module, name))
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }


def own_members(cls):
    """(defining class, name, description) for each public member that no exported base lists already."""
    listed = {base for other in cls.__mro__[1:] if id(other) in exported() for base in other.__mro__}
    seen = {"__slots__", "__doc__", "__init_subclass__"}
    if cls.__name__ in MADE_BY_SENNIT:
        seen.add("__init__")
    # An override of a hook adds nothing for a user, but a constructor or a call has its own parameters.
    if Runnable in listed:
        seen |= {key for key, _ in members(definitions(Runnable)[0])} - {"__init__", "__call__"}
    for base in (base for base in cls.__mro__ if base not in listed):
        own = [member for statement in definitions(base) for member in members(statement)]
        yield from ((base, key, text) for key, text in own if is_public(key) and key not in seen)
        seen.update(key for key, _ in own)


def describe_class(name, cls, node):
    yield f"{name}: class({', '.join(map(ast.unparse, node.bases))}){decorators(node)}"
    yield from (f"{name}.{key}{text}" for _, key, text in own_members(cls))


def describe(name, value):
    nodes = definitions(value)
    if nodes and inspect.isclass(value):
        return list(dict.fromkeys(describe_class(name, value, nodes[0])))
    if nodes and isinstance(nodes[0], FUNCTIONS):
        return [name + signature(node) for node in nodes]
    if isinstance(value, str | int | float):
        return [f"{name} = {value!r}"]
    # Before Python 3.14, a union has one of two classes.
    is_union = get_origin(value) in (Union, UnionType)
    return [f"{name}: {'Union' if is_union else type(value).__name__}"]


def public_api():
    lines, first_names = [], {}
    for module in map(importlib.import_module, MODULES):
        for export in sorted(getattr(module, "__all__", ())):
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            first = first_names.setdefault(id(value), name) if definitions(value) else name
            lines += describe(name, value) if first == name else [f"{name} = {first}"]
    return lines


def annotations_of(node):
    if isinstance(node, FUNCTIONS):
        return [node.returns, *(arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg))]
    return [node.annotation] if isinstance(node, ast.AnnAssign) else []


def names_in(annotation):
    for node in ast.walk(annotation):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):  # a forward reference
            yield from re.findall(r"\w+", node.value)


def public_signatures():
    """(place, module, statement) for each public function, method and field."""
    for module in map(importlib.import_module, MODULES):
        for export in module.__all__:
            if not inspect.isclass(value := getattr(module, export)):
                yield from ((export, value.__module__, node) for node in definitions(value))
                continue
            for base, key, _ in own_members(value):
                for node in definitions(base)[0].body:
                    if key in (
                        getattr(node, "name", None),
                        getattr(getattr(node, "target", None), "id", None),
                    ):
                        yield f"{export}.{key}", base.__module__, node


def test_every_class_in_a_public_signature_is_exported():
    hidden = {}
    for place, module, node in public_signatures():
        for name in (name for each in annotations_of(node) if each for name in names_in(each)):
            value = getattr(sys.modules[module], name, None)
            if inspect.isclass(value) and definitions(value) and id(value) not in exported():
                hidden.setdefault(f"{value.__module__}.{name}", set()).add(place)
    assert hidden.keys() == NOT_EXPORTED, hidden


@pytest.mark.parametrize("module", MODULES)
def test_a_public_module_lists_its_names(module):
    assert getattr(importlib.import_module(module), "__all__", None), f"Give {module} an __all__."


def test_the_public_api_is_the_one_in_the_snapshot():
    saved, now = SNAPSHOT.read_text(encoding="utf-8").splitlines(), public_api()
    gone = "".join(f"- {line}\n" for line in saved if line not in now)
    new = "".join(f"+ {line}\n" for line in now if line not in saved)
    if gone:
        advice = "These are gone or changed, which may break users' code. If you mean it, run `make api`."
        pytest.fail(f"{gone}{new}{advice}", pytrace=False)
    # Order counts too: a dataclass's fields are its positional parameters.
    if now != saved:
        pytest.fail(f"{new}api.txt is out of date. Run `make api` and commit it.", pytrace=False)


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in public_api()), encoding="utf-8")
