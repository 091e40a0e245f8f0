import json
import os
import pkgutil
import signal
import subprocess
import sys
import time
from importlib import import_module

import pytest
import typer

from sennit.cli import commands

posix = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")


def until(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def test_help_and_version_load_nothing_heavy(sennit):
    check = (
        "import atexit, sys; from sennit.cli import main\n"
        "atexit.register(lambda: print({'asyncio', 'pydantic', 'sqlite3', 'rich'} & set(sys.modules)))\n"
        "main(['--help'])"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).endswith("set()\n")
    assert sennit("--version").out.startswith("sennit 0.")


def test_the_index_of_commands_agrees_with_their_modules():
    declared = {}
    for topic in pkgutil.iter_modules(commands.__path__):
        group = typer.main.get_group(import_module(f"{commands.__name__}.{topic.name}").app)
        declared |= {
            name: (topic.name, each.get_short_help_str(200)) for name, each in group.commands.items()
        }
    assert declared == commands.COMMANDS


def test_stdout_holds_only_json_in_any_encoding(spawn):
    process = spawn("run", "shop.py:noisy", "退款", "--json", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    out, err = process.communicate(timeout=30)
    assert json.loads(out)["output"] == "退款"
    assert "from the flow" in err and "from a child" in err


@pytest.mark.slow
def test_a_narrow_encoding_shows_escapes(spawn):
    process = spawn("run", "shop.py:echo", "退款", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert process.communicate(timeout=30)[0] == "\\u9000\\u6b3e\n"


@pytest.mark.slow
@posix
@pytest.mark.parametrize("json", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(sennit, spawn, json):
    sennit("run", "shop.py:echo", "hi")
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("runs", *json, stdout=writer)
    os.close(writer)
    assert (process.communicate(timeout=30)[1], process.returncode) == ("", 141)


@posix
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGINT"])
def test_a_worker_advances_runs_and_drains_when_stopped(sennit, spawn, folder, log, stop):
    (folder / "gate.py").write_text(
        "import sennit, shop\n@sennit.flow\nasync def job(n: int) -> int:\n"
        "    return await sennit.ask('Go?', bool) and await shop.ship(n)\n"
    )
    question = sennit("run", "gate.py:job", "3", "--id", "a", "--json").data["questions"][0]["id"]
    worker = spawn("worker", "gate.py:job", "--json", "--drain", "30")
    assert json.loads(worker.stdout.readline())["status"] == "ready"
    sennit("answer", question, "yes")
    until(log)
    worker.send_signal(getattr(signal, stop))
    assert worker.stderr.readline().startswith("Stopping")
    (folder / "mended").touch()
    assert (worker.communicate(timeout=30), worker.returncode) == (("", ""), 0)
    assert sennit("show", "a", "--json").data["output"] == 3


@pytest.mark.slow
def test_each_carries_on_after_a_kill(sennit, spawn, folder, log):
    (folder / "rows.csv").write_text("n\n0\n1\n2\n3\n4\n5\n")
    command = ("run", "shop.py:shipping", "--each", "rows.csv", "--concurrency", "2", "--json")
    process = spawn(*command)
    until(lambda: {"holding 3", "holding 4"} <= set(log()))
    process.kill()
    process.wait()
    (folder / "mended").touch()
    assert [line["output"] for line in sennit(*command).lines] == list(range(6))
    assert sorted(line for line in log() if "ship" in line) == [f"ship {n}" for n in range(6)]
