import asyncio
import socket
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from typing import Annotated

import pytest

import sennit
from sennit import Agent, Private, Runtime, step
from sennit.agents import MontySandbox, Tool, code_tool
from sennit.agents.sandbox import MAX_OUTPUT_CHARS, MODULES
from sennit.errors import MissingExtra, UsageError
from sennit.models import ToolCall
from sennit.testing import Script
from tests.kit import events, run

run_code = code_tool(MontySandbox(megabytes=32))
hurried = code_tool(MontySandbox(timeout=0.15))


def runs(code):
    return ToolCall.of("run_code", code=code)


async def test_a_model_writes_runs_and_fixes(db):
    tool = Tool(code_tool(inputs={"sales": [3, 4]}), required=True)
    with Script([runs("print('start')\nprint(sum(sale))"), runs("print(sum(sales))"), "7"]) as model:
        done = await run(db, Agent("a", model=model, tools=[tool]), "Total?")
    failed, worked = (request.messages[-1].content for request in model.requests[1:])
    assert failed.startswith("start\n") and "line 2" in failed and "NameError: name 'sale'" in failed
    assert worked == "7\n"
    assert [event.kind for event in await events(db, done, "step", "effect", "intent")] == ["step", "step"]
    told = model.requests[0].tools[0].description
    assert all(fact in told for fact in ("no numpy", "5 s and 128 MB", "`sales` is set: [3, 4]"))


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def f(:", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("import numpy", "No module named 'numpy'\nThe modules are: base64"),
        ("def f():\n    yield 1", "not yet support yield"),
        ("def f(): f()\nf()", "RecursionError"),
        ("x = []\nwhile True: x.append('a' * 100_000)", "memory limit exceeded"),
        ("'a' * 10**10", "memory limit exceeded"),
        ("1 + 1", "Use print()"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", "Use print()"),
        (f"import {', '.join(MODULES)}\nprint('茶')", "茶"),
    ],
)
async def test_whatever_happens_comes_back_as_text(code, told):
    assert told in await run_code(code)


@pytest.mark.parametrize(
    "code",
    [
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        "import time\ntime.sleep(60)",
    ],
)
async def test_time_is_limited(code):
    assert "TimeoutError" in await hurried(code)


async def test_output_is_capped_and_keeps_its_start_and_its_error():
    said = await run_code("print('first')\nfor _ in range(2000): print('x' * 999)\n1 / 0")
    assert len(said) <= MAX_OUTPUT_CHARS and said.count("characters are left out") == 1
    assert said.startswith("first\n") and said.endswith("division by zero")


async def test_the_loop_runs_on_meanwhile_and_can_cancel():
    task = asyncio.create_task(MontySandbox(timeout=60).run("while True: pass", {}))
    await asyncio.sleep(0.1)
    assert task.cancel()
    await asyncio.wait([task], timeout=10)
    assert task.cancelled()


def exits_cleanly(program):
    start = "import asyncio, time\nfrom sennit.agents import MontySandbox\n"
    done = subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(program)], capture_output=True, text=True, timeout=30
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_a_thread_that_is_slow_to_leave_python_does_not_abort_the_exit():
    # As on a busy machine: whoever wakes the loop is held up until the interpreter is shutting down.
    exits_cleanly("""
        class Loop(asyncio.SelectorEventLoop):
            def call_soon_threadsafe(self, *args, **options):
                handle = super().call_soon_threadsafe(*args, **options)
                time.sleep(0.1)
                return handle

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        slow = SlowExit()
        with asyncio.Runner(loop_factory=Loop) as runner:
            assert runner.run(MontySandbox().run("print(1)", {})) == "1\\n"
    """)


@pytest.mark.slow
def test_cancelled_scripts_do_not_hold_up_the_exit():
    exits_cleanly("""
        async def main():
            for delay in (0, 0.001, 0.1):
                task = asyncio.create_task(MontySandbox(timeout=60).run("while True: pass", {}))
                await asyncio.sleep(delay)
                task.cancel()

        asyncio.run(main())
    """)


async def test_there_are_no_files_environment_or_network(tmp_path, monkeypatch):
    (tmp_path / "plan.txt").write_text("oolong")
    (tmp_path / "helper.py").write_text("print('oolong')")
    monkeypatch.setenv("TEA", "oolong")
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for code in (
            f"print(open({str(tmp_path / 'plan.txt')!r}).read())",
            f"open({str(tmp_path / 'new.txt')!r}, 'w').write('x')",
            f"from pathlib import Path\nprint(list(Path({str(tmp_path)!r}).iterdir()))",
            "import helper",
            "import os\nprint(os.getenv('TEA'))",
            f"import socket\nsocket.create_connection({server.getsockname()})",
        ):
            said = await run_code(code)
            assert "Error" in said and "oolong" not in said
    assert not (tmp_path / "new.txt").exists()


async def test_inputs_are_fresh_copies_without_private_fields():
    @dataclass
    class Sale:
        total: float
        card: Annotated[str, Private("finance")]

    @step
    def rate() -> int:
        """Yuan to the dollar."""
        return sennit.deps(int)

    tool = code_tool(inputs={"sales": [Sale(2.5, "4111")], "rate": rate})
    assert "4111" not in tool.description and "Yuan to the dollar." in tool.description
    async with Runtime(":memory:", deps=7) as rt:
        for _ in range(2):
            done = await rt.run(tool, "print(sales.pop(), rate)")
            assert done.output == "{'total': 2.5, 'card': '[private]'} 7\n"


class Remote:
    description = "Bash."

    async def run(self, code, inputs):
        return code * 9000


async def test_another_sandbox_is_an_effect_unless_it_says_otherwise():
    sandbox = Remote()
    tool = code_tool(sandbox, name="shell")
    assert (tool.kind, tool.name, tool.description.endswith("Bash.")) == ("effect", "shell", True)
    assert len(await tool("ls")) <= MAX_OUTPUT_CHARS
    sandbox.side_effects = False
    assert code_tool(sandbox).kind == "step"


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: code_tool("docker"), "needs a `description`"),
        (lambda: code_tool(inputs={"my data": 1}), "'my data'"),
        (lambda: code_tool(inputs={"x": object()}), "no JSON form"),
        (lambda: MontySandbox(timeout=0), "`timeout`"),
        (lambda: MontySandbox(timeout=None), "`timeout`"),
        (lambda: MontySandbox(megabytes=0), "`megabytes`"),
    ],
)
def test_mistakes_are_early(make, told):
    with pytest.raises(UsageError, match=told):
        make()


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(MissingExtra, match='pip install "pydantic-monty'):
        code_tool()


def test_importing_agents_loads_no_heavy_library():
    code = "import sys, sennit.agents; print(*{'pydantic_monty', 'numpy', 'fastembed'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
