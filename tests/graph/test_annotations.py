"""Nodes and routers may declare where they lead in their annotations, which here are all deferred."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field

from sennit import END, START, Command, Graph, Send, flow, step
from sennit.errors import GraphError
from sennit.extend import codec
from tests.kit import answer, run

if TYPE_CHECKING:
    from decimal import Context


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def decide(state: State) -> Command[Literal["write", "__end__"]]:
    return Command(update={"log": ["decided"]}, goto="write")


async def decide_or_not(state: State) -> Command[Literal["write"]] | Command[Literal[END]] | None:
    return Command[Literal["write"]](update={"log": ["decided"]}, goto=[Send("write", state)])


class Decider:
    def __call__(self, state: State) -> Command[Literal["write", END]]:
        return decide(state)


def with_client(client: Context, state: State) -> Command[Literal["write", END]]:
    return decide(state)


def typed_for_checkers(state: Context) -> Command[Literal["write", END]]:
    return decide(state)


def write(state: State) -> State:
    return {"log": ["written"]}


def graph_with(node):
    graph = Graph(State).add_node("decide", node).add_node(write)
    return graph.add_edge(START, "decide").add_edge("write", END)


@pytest.mark.parametrize(
    "node",
    [
        decide,
        decide_or_not,
        Decider(),
        step(decide),
        flow(decide_or_not),
        partial(with_client, None),
        typed_for_checkers,
    ],
)
async def test_a_command_annotation_gives_the_destinations(db, node):
    graph = graph_with(node).pause_before("write")
    assert "decide -.-> write\n    decide -.-> __end__" in graph.mermaid()
    done = await answer(db, graph, (await run(db, graph, {})).questions[0], True)
    assert done.output == {"log": ["decided", "written"]}


def test_a_misspelt_name_in_an_annotation_is_found_by_the_check():
    def misspelt(state: State) -> Command[Literal["wirte"]]: ...

    with pytest.raises(GraphError, match=r"unknown node 'wirte'\. Did you mean 'write'"):
        graph_with(misspelt).check()


async def test_a_jump_that_the_annotation_lacks_is_an_error():
    def stray(state: State) -> Command[Literal["write"]]:
        return Command(goto=END)

    with pytest.raises(GraphError, match="not among its declared targets"):
        await graph_with(stray)({})


def one(state: State) -> Literal["write", "__end__"]:
    return "write"


async def several(state: State) -> Sequence[Literal["write", "__end__"]]:
    return ["write"]


@pytest.mark.parametrize("router", [one, several])
async def test_a_literal_annotation_gives_a_routers_targets(router):
    graph = Graph(State).add_node(write).add_edge("write", END).add_conditional_edges(START, router)
    assert "__start__ -.-> __end__" in graph.mermaid()
    assert await graph({}) == {"log": ["written"]}


def test_a_router_with_no_targets_is_told_both_ways_to_give_them():
    with pytest.raises(GraphError, match=r"as a list, or annotate the router with `-> Literal"):
        Graph(State).add_conditional_edges(START, lambda _: END)


async def test_a_node_may_have_annotations_that_only_type_checkers_can_read():
    def node(state: Context) -> Context:
        return {"log": ["ran"]}

    assert await Graph(State).add_node(node).add_edge(START, "node").add_edge("node", END)({}) == {
        "log": ["ran"]
    }


def test_the_schema_of_the_inputs_keeps_their_order_labels_and_translations():
    class Ticket(BaseModel):
        model_config = ConfigDict(json_schema_extra={"translations": {"de": {"Subject": "Betreff"}}})

        topic: str = Field(title="Subject", description="In a few words.", max_length=80)
        body: str
        reply: str = ""

    schema = codec(Graph(Ticket, inputs=["body", "topic"]).input_type).schema
    assert list(schema["properties"].items()) == [
        ("topic", {"title": "Subject", "description": "In a few words.", "maxLength": 80, "type": "string"}),
        ("body", {"title": "Body", "type": "string"}),
    ]
    assert schema["translations"] == {"de": {"Subject": "Betreff"}}
