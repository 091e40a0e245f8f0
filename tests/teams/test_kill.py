"""A crew inside a chat inside a graph, in real processes that are killed part of the way through."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from sennit import Happened
from tests.kit import answer
from tests.teams.nested_process import build, carry_on
from tests.teams.team_kit import COST, TOKENS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")

CALLS = [
    *("brief", "opening", "choose crew", "search call", "search", "findings"),
    *("draft", "objection", "revision", "PASS", "publish call", "publish", "receipt"),
    *("choose closer", "closing", "filed closing"),
]
MODEL_CALLS = len(CALLS) - 2


def kill_at(folder, *moments):
    """One process for each moment, each taking over from the one before."""
    for moment in moments:
        command = [sys.executable, "-m", "tests.teams.nested_process", folder, moment]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=60)
        assert done.returncode == -signal.SIGKILL, moment


def world(folder, verb):
    lines = (folder / "world").read_text().splitlines()
    return [line.removeprefix(f"{verb} ") for line in lines if line.startswith(verb)]


def check_bill(run):
    assert run.output.text == "filed closing"
    assert (run.usage.tokens, run.usage.cost) == (MODEL_CALLS * TOKENS, pytest.approx(MODEL_CALLS * COST))


@pytest.mark.slow
async def test_kills_between_calls_repeat_nothing_and_cost_nothing(tmp_path):
    kill_at(tmp_path, "recorded search call", "recorded objection", "recorded publish", "recorded closing")
    run, events = await carry_on(tmp_path)
    assert world(tmp_path, "start") == world(tmp_path, "end") == CALLS
    check_bill(run)
    assert (run.usage.model_calls, run.usage.reserved_cost) == (MODEL_CALLS, 0)
    assert [event.kind for event in events].count("model") == MODEL_CALLS


async def test_kills_inside_calls_repeat_only_those_and_put_an_effect_to_a_person(tmp_path):
    kill_at(tmp_path, "start search", "start revision", "end publish")
    waiting, _ = await carry_on(tmp_path)
    [doubt] = waiting.questions
    assert doubt.kind == "in_doubt"
    run = await answer(tmp_path / "store.db", build(tmp_path), doubt, Happened("published"))
    assert world(tmp_path, "end") == CALLS
    assert Counter(world(tmp_path, "start")) == Counter([*CALLS, "search", "revision"])
    check_bill(run)
    # The call that was cut off may have been billed, so it is counted apart from the known cost.
    assert run.usage.model_calls == MODEL_CALLS + 1 and run.usage.reserved_cost > 0
