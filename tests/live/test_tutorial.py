"""The tutorial's terminal sessions, typed in order, print what the page shows. Its kills are real."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.doc_blocks import ROOT

QUESTION = r"q_[0-9a-f]{20}"
VARIES = re.compile(rf"{QUESTION}|\d{{4}}-\d\d-\d\d [\d:]+| *\+?[\d.]+ m?s\b")


def typed(command, folder):
    env = {name: value for name, value in os.environ.items() if not name.startswith("SENNIT_")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env["PYTHONUNBUFFERED"] = "1"  # as on a terminal
    with (folder / "screen.txt").open("w+") as screen:
        shell = subprocess.Popen(
            ["bash", "-c", command], cwd=folder, env=env, stdout=screen, stderr=screen, process_group=0
        )
        try:
            shell.wait(120)
        finally:
            with suppress(ProcessLookupError):  # a worker that the command did not get to kill
                os.killpg(shell.pid, signal.SIGKILL)
        screen.seek(0)
        return screen.read()


def is_as_shown(printed, shown):
    """Ids and times may differ, and a line of three dots stands for any lines."""
    pattern = "(?:.*\n)*".join(map(re.escape, VARIES.sub("", shown).split("...\n")))
    return re.fullmatch(pattern, re.sub(r"(?m)^bash: .*Killed.*\n", "", VARIES.sub("", printed)))


def test_the_commands_print_what_the_page_shows(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    job, question = tmp_path / "claims.py", ""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page):
        if language == "python" and not job.exists():
            job.write_text(block)
        elif language == "python" and block.startswith("@effect"):
            before, _, rest = job.read_text().partition("@effect")
            job.write_text(f"{before}{block}\n\n{rest[rest.index('@flow') :]}")
        elif language == "console":
            for entry in re.split(r"(?m)^\$ ", block)[1:]:
                command, _, shown = entry.partition("\n")
                printed = typed(re.sub(QUESTION, question, command), tmp_path)
                assert is_as_shown(printed, shown), f"$ {command}\n{printed}"
                question = next(iter(re.findall(QUESTION, printed)), question)
    assert (tmp_path / "bank.txt").read_text().count("\n") == 3
