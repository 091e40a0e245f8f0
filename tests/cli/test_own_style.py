"""The commands that read a journal, on a style that has record kinds of its own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

CODE = f"{Path(__file__).parents[1] / 'own_style.py'}:app"


def command(*args):
    """Run a command in a new process, which knows no record kind of the style unless it loads the code."""
    done = subprocess.run([sys.executable, "-m", "sennit", *args], capture_output=True, text=True, check=True)
    return done.stdout


@pytest.fixture(autouse=True)
def run(folder):
    command("run", CODE, "vase", "--id", "s1")


def test_show_prints_its_calls_and_the_arguments_of_its_steps():
    lines = command("show", "s1", "--full").splitlines()[3:-2]
    assert [re.sub(r" \(.*\)$", "", line[11:]) for line in lines] == [
        "started with vase",
        "auction hall",
        "  auction-ledger opened",
        "    = vase",
        "  bid ann/bob",
        "    step appraise",
        '      called with {"lot": "vase"}',
        "      = 4",
        "    = 4",
        "  = 4",
        "done",
    ]


@pytest.mark.slow
def test_diff_leaves_out_its_bookkeeping_when_given_the_code():
    assert json.loads(command("diff", "s1", "s1", "--code", CODE, "--json"))["a"]["route"] == [
        "auction hall",
        "auction hall > bid ann/bob",
        "auction hall > bid ann/bob > step appraise",
    ]
