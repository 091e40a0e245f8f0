"""An annotation may name a type that only the type checker imports. Python 3.14 needs no quotes for that."""

import sys
from types import ModuleType

import pytest

from sennit import END, START, Agent, Graph
from sennit.journal.failure import Failure
from sennit.models import Rules, ToolCall
from sennit.testing import Script

IMPORTS = """
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypedDict
from pydantic import BaseModel, Field, field_validator
from sennit import Private
Secret = Annotated[str, Private("staff")]
"""
POSTPONED = "from __future__ import annotations"


@pytest.fixture(params=[POSTPONED, ""] if sys.version_info >= (3, 14) else [POSTPONED])
def load(request, monkeypatch):
    def load(source):
        module = ModuleType("typed_app")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(request.param + IMPORTS + source, vars(module))
        return module

    return load


@pytest.mark.parametrize(
    "head", ["@dataclass\nclass Wallet:", "class Wallet(NamedTuple):", "class Wallet(TypedDict):"]
)
@pytest.mark.parametrize("hint", ["Secret", "Secret | Missing", "Annotated[Missing, Private('staff')]"])
def test_an_error_that_prints_such_a_class_hides_only_its_private_fields(load, head, hint):
    app = load(f"{head}\n    wallet_flag: {hint}\n    wallet_db: Missing")
    message = Failure.of(ValueError(app.Wallet(wallet_flag="fraud", wallet_db="ledger"))).message
    assert "fraud" not in message and "[private]" in message and "ledger" in message


def test_such_a_class_does_not_disturb_other_errors(load):
    app = load("class Elsewhere(NamedTuple):\n    db: Missing")
    assert Failure.of(ValueError("no row with id=7")).message == "no row with id=7"
    assert app.Elsewhere(None)  # so that the class was alive while the error was read


def test_neither_does_an_alias_of_such_a_type(load):
    # An alias is evaluated lazily only with the `type` statement, which is new in Python 3.12.
    alias = "type Db = Missing" if sys.version_info >= (3, 12) else "Db = 'Missing'"
    app = load(f"{alias}\nclass Ledger(NamedTuple):\n    ledger_db: Db")
    assert Failure.of(ValueError(app.Ledger(7))).message == "Ledger(ledger_db=7)"


async def test_an_agents_instructions_may_have_such_a_parameter(load):
    app = load("def instructions(text: Missing): return f'About {text}.'")
    agent = Agent("a", instructions=app.instructions, model=Rules(lambda messages: messages[0].content))
    assert await agent("tea") == "About tea."


async def test_a_validator_of_a_graphs_state_may_have_such_a_parameter(load):
    app = load("""
class State(BaseModel):
    n: int = 0

    @field_validator("n")
    def doubled(cls, n, info: Missing):
        return 2 * n
""")
    graph = Graph(app.State)
    graph.add_node("write", lambda state: {"n": 1})
    graph.add_edge(START, "write")
    graph.add_edge("write", END)
    assert (await graph({})).n == 2


def test_an_error_hides_a_models_field_whose_type_was_defined_after_it(load):
    app = load("""
class Claim(BaseModel):
    claim_flag: Annotated[Flag, Private("staff")]

Flag = str

class Folder(BaseModel):
    claim: Claim
""")
    folder = app.Folder(claim={"claim_flag": "fraud"})
    assert Failure.of(ValueError(repr(folder))).message == "Folder(claim=Claim(claim_flag=[private]))"


async def result_shown_of(tool):
    model = Script([ToolCall(tool.__name__), "Done."])
    await Agent("a", model=model, tools=[tool])("Go.")
    return model.requests[-1].messages[-1].content


async def test_a_model_is_not_shown_an_excluded_field_whose_type_was_defined_after_it(load):
    app = load("""
class Claim(BaseModel):
    id: int
    flag: Annotated[Flag, Field(exclude=True)]

Flag = str

class Folder(BaseModel):
    claim: Claim

def look() -> Folder: return Folder(claim={"id": 7, "flag": "fraud"})
""")
    shown = await result_shown_of(app.look)
    assert "7" in shown and "fraud" not in shown


async def test_a_model_is_not_shown_a_private_key_whose_type_is_unknown(load):
    app = load("""
class Claim(TypedDict):
    flag: Annotated[Missing, Private("staff")]

def look() -> Claim: return {"flag": "fraud"}
""")
    assert await result_shown_of(app.look) == "[private]"
