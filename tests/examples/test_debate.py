"""The debate in examples/ is built from public names, and gets all that the built-in styles have."""

import ast
import importlib
import inspect
from dataclasses import dataclass
from pathlib import Path

import pytest

from examples import debate as module
from examples.debate import Debate
from sennit import END, START, Agent, Chat, Crew, Graph, Limits, Runtime, Task, deps, effect
from sennit.chat import MaxTurns
from sennit.models import Rules, ToolCall
from sennit.testing import crash_matrix
from tests.kit import answer, events, run

MOTION = "Tea beats coffee."


def saying(name, text):
    return Agent(name, model=Rules(lambda messages: text))


@effect(approve=True)
async def cite() -> str:
    deps(list).append("cited")
    return "a study"


def citing(name="pro"):
    def reply(messages):
        return f"Says {messages[-1].content}." if messages[-1].role == "tool" else ToolCall.of("cite")

    return Agent(name, model=Rules(reply), tools=[cite])


def debate(pro=None, votes=("pro", "con", "pro"), style=Debate):
    judges = [saying(f"judge {number}", vote) for number, vote in enumerate(votes)]
    return style([pro or citing(), saying("con", "Coffee wakes.")], judges, rounds=1)


@dataclass
class Case:
    motion: str
    speech: str = ""


def graph_around(action):
    graph = Graph(Case, name="pro").add_node("speak", action, input=lambda case: case.motion, output="speech")
    return graph.add_edge(START, "speak").add_edge("speak", END)


def agent_around(action):
    def reply(messages):
        return messages[-1].content if messages[-1].role == "tool" else ToolCall.of(action.name, input=MOTION)

    return Agent("pro", model=Rules(reply), tools=[action])


def chat_around(action):
    return Chat([action], name="pro", until=MaxTurns(1))


def crew_around(action):
    return Crew([Task("Argue", action)], name="pro")


def debate_around(action):
    return Debate([action], [], name="pro", rounds=1)


STYLES = [graph_around, agent_around, chat_around, crew_around, debate_around]


async def approved(db, build, input, rebuild=None):
    """Each part of the run gets new objects, as a new process would."""
    [question] = (await run(db, build(), input)).questions
    async with Runtime(db, [(rebuild or build)()], deps=(cited := [])) as rt:
        await rt.answer(question.id, True)
        done = await rt.wait(question.run_id)
    assert cited == ["cited"]
    return done


def test_it_imports_only_public_names():
    imports = [
        node
        for node in ast.walk(ast.parse(Path(module.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
    ]
    used = [
        (node.module, name.name)
        for node in imports
        for name in node.names
        if node.module.startswith("sennit")
    ]
    assert used and [pair for pair in used if pair[1] not in importlib.import_module(pair[0]).__all__] == []


async def test_the_example_runs(capsys):
    await module.main()
    assert capsys.readouterr().out == "pro wins by {'pro': 2, 'con': 1}: And it costs less.\n"


@pytest.mark.parametrize("around", STYLES)
async def test_any_style_can_speak_in_it(db, around):
    done = await approved(db, lambda: debate(around(citing("inner"))), MOTION)
    assert "Says a study." in done.output.argument


@pytest.mark.parametrize("around", STYLES)
async def test_it_can_be_part_of_any_style(db, around):
    done = await approved(
        db, lambda: around(debate()), {"motion": MOTION} if around is graph_around else MOTION
    )
    assert "Says a study." in str(done.output)


async def test_a_tie_is_put_to_a_person(store):
    tied = debate(saying("pro", "Tea calms."), votes=("pro", "con", "nobody"))
    [question] = (await run(store, tied, MOTION)).questions
    assert question.schema["enum"] == ["pro", "con"]
    assert (await answer(store, tied, question, "con")).output.argument == "Coffee wakes."


async def test_its_members_share_one_budget():
    async with Runtime(":memory:") as rt:
        stopped = await rt.run(debate(saying("pro", "Tea calms.")), MOTION, limits=Limits(model_calls=4))
    assert (stopped.error.type, stopped.usage.model_calls) == ("LimitReached", 4)


@pytest.mark.slow
async def test_it_passes_the_crash_matrix():
    def decide(question):
        return True if question.kind == "approval" else "pro"

    result = await crash_matrix(debate(votes=("pro", "con")), MOTION, answer=decide, deps=list, observe=list)
    assert (result.run.output.winner, result.world) == ("pro", ["cited"])


async def test_a_fork_keeps_the_speeches_and_votes_again(db):
    source = await approved(db, debate, MOTION)
    last_speech = next(
        event for event in await events(db, source) if (event.kind, event.name) == ("agent", "con")
    )
    async with Runtime(db, [debate(votes=("con", "con", "pro"))], deps=(cited := [])) as rt:
        fork = await rt.fork(source.id, last_speech.seq)
    assert (fork.output.winner, fork.usage.model_calls, cited) == ("con", 3, [])


async def test_a_replay_can_replace_a_judge(db):
    source = await approved(db, debate, MOTION)
    async with Runtime(db, [debate()], deps=[]) as rt:
        assert (await rt.replay(source.id, {"judge 0": "con"})).output.winner == "con"


async def test_it_survives_a_reworded_prompt_under_a_pending_approval(db):
    source, reworded = Path(module.__file__).read_text(), {"__name__": module.__name__}
    assert source.count("Argue your side") == 1
    exec(source.replace("Argue your side", "Make your case"), reworded)
    done = await approved(db, debate, MOTION, lambda: debate(style=reworded["Debate"]))
    assert done.output.argument == "Says a study."


def test_the_manual_shows_the_same_class():
    page = (Path(module.__file__).parents[1] / "docs/extending.md").read_text()
    assert inspect.getsource(Debate) in page
