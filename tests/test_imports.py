"""The shape of the source: no import cycle, and styles that a user could have written."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import sennit
from tests.test_api import MODULES

SOURCE = Path(sennit.__file__).parent
STYLES = ["graph", "workspace", "agents", "chat", "crew"]


def imports_in(file):
    nodes = ast.walk(ast.parse(file.read_text()))
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        yield from (
            (node.module, alias.name) for alias in node.names if node.module.split(".")[0] == "sennit"
        )


def test_no_modules_import_each_other_in_a_circle():
    """Imports under TYPE_CHECKING and inside functions count too."""
    graph = grimp.build_graph("sennit", cache_dir=None)
    upstream = {module: graph.find_upstream_modules(module) for module in graph.modules}
    assert len(upstream) > 200
    assert (
        sorted(module for module, others in upstream.items() if any(module in upstream[o] for o in others))
        == []
    )


@pytest.mark.parametrize("style", STYLES)
def test_a_style_imports_only_public_names_from_other_packages(style):
    public = {(module, name) for module in MODULES for name in importlib.import_module(module).__all__}
    used = {pair for file in (SOURCE / style).rglob("*.py") for pair in imports_in(file)}
    assert used and sorted(pair for pair in used - public if pair[0].split(".")[1:2] != [style]) == []


def test_type_checkers_see_the_names_that_are_loaded_on_first_use():
    stub = SOURCE / "__init__.pyi"
    loaded = {
        (f"sennit.{module}", name) for module, names in sennit._MODULES.items() for name in names.split()
    }
    assert set(imports_in(stub)) == loaded
    assert sorted(ast.literal_eval(ast.parse(stub.read_text()).body[-1].value)) == sennit.__all__


def test_a_graph_of_plain_values_runs_without_importing_what_it_does_not_use():
    program = """
import asyncio, sys, typing
from sennit import END, START, Graph
graph = Graph(typing.TypedDict("State", {"n": int})).add_node("a", lambda state: {"n": 1})
asyncio.run(graph.add_edge(START, "a").add_edge("a", END)({"n": 0}))
unused = "questions deltas breakers file_versions functions threads rates.state effects.doubts".split()
unused = {"pydantic", "sennit.runtime", "sennit.models", *(f"sennit.core.{name}" for name in unused)}
print(*unused & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
