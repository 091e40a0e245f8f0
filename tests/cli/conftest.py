import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from sennit.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty current folder with the user's file in it."""
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SENNIT_STORE", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    loaded = set(sys.modules)
    yield tmp_path
    for name in sys.modules.keys() - loaded:
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def sennit(capsys):
    """The command, in this process."""

    def invoke(*args):
        with pytest.raises(SystemExit) as ended:
            main(args)
        return Result(ended.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture
def spawn():
    """The command, in a process of its own."""
    started = []

    def start(*args, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        started.append(subprocess.Popen([sys.executable, "-m", "sennit", *args], **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def log(folder):
    """What the user's effects have done."""
    path = folder / "log.txt"
    return lambda: path.read_text(encoding="utf-8").splitlines() if path.exists() else []
