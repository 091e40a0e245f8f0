"""`sennit serve --reload`, as a real process whose files are edited."""

import json
import signal
import time

import pytest

from tests.server.site import Site, start

APP = """
import asyncio, time
from pathlib import Path
from sennit import Runtime, flow, step
from words import WORD

MARK = Path("mark.txt").read_text()
COUNT = Path("count.txt").read_text()

@flow
async def say(name: str) -> str:
    return f"{WORD} {name}{MARK}"

@step
async def write() -> None:
    Path("count.txt").write_text("more")
    Path("generated.py").write_text("made = 1")

@flow
async def writes() -> None:
    await write()

@step
def stall() -> str:
    Path("began").touch()
    time.sleep(600 if WORD == "Hello" else 0)
    return WORD

@flow
async def stalls() -> str:
    return await stall()

app = Runtime(":memory:", [say, writes, stalls])
"""


class Project(Site):
    """A folder of code, served with `--reload` and with the store that the code names."""

    def __init__(self, folder, **files):
        super().__init__(folder, "serve", "app.py:app", "--reload", "--drain", 0, env={"TMPDIR": str(folder)})
        self.folder, self.store = folder, ":memory:"
        given = {"app.py": APP, "words.py": 'WORD = "Hello"', "mark.txt": "!", "count.txt": ""}
        for name, text in (given | {f"{name}.py": text for name, text in files.items()}).items():
            (folder / name).write_text(text)

    def local(self):
        link = self.link.partition("#token=")[2]
        return self.holding(self.holding(None).post("/v1/session", json={"token": link}).json()["token"])

    def save(self, name, text):
        """Save a file as an editor does, by renaming, and wait for the restart."""
        (draft := self.folder / "draft.tmp").write_text(text)
        draft.replace(self.folder / name)
        assert json.loads(self.process.stdout.readline())["address"] == self.address


def until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.025)
    raise AssertionError("It did not happen.")


def test_a_saved_module_or_prompt_is_picked_up_and_the_port_link_and_runs_are_kept(tmp_path):
    with Project(tmp_path) as site:
        site.save("words.py", 'WORD = "Howdy"')
        local = site.local()  # by the first link
        first = start(local, "say", "Ann")
        site.save("mark.txt", "?")
        assert start(local, "say", "Ann")["output"] == "Howdy Ann?"
        assert local.get(f"/v1/runs/{first['id']}").json()["output"] == "Howdy Ann!"


@pytest.mark.slow
def test_what_a_run_writes_restarts_nothing(tmp_path):
    with Project(tmp_path) as site:
        assert start(site.local(), "writes")["status"] == "done"
        site.save("words.py", 'WORD = "Howdy"')
        assert [line for line in site.log.splitlines() if "Restarting" in line] == [
            "words.py has changed. Restarting."
        ]


@pytest.mark.slow
def test_a_run_in_a_blocked_step_goes_on_with_the_new_code(tmp_path):
    with Project(tmp_path) as site:
        run = start(local := site.local(), "stalls", wait=0)
        until((tmp_path / "began").exists)
        site.save("words.py", 'WORD = "Howdy"')
        assert local.get(f"/v1/runs/{run['id']}?wait=20").json()["output"] == "Howdy"


@pytest.mark.slow
def test_an_error_is_told_to_an_admin_and_the_terminal_and_to_no_user(tmp_path):
    with Project(tmp_path) as site:
        local = site.local()
        keys = [local.post("/v1/keys", json={"roles": [role]}).json() for role in ("admin", "operator")]
        admin, operator = (site.holding(key["secret"]) for key in keys)
        site.save("words.py", "\nWORD = (")
        cause = "SyntaxError: '(' was never closed"
        told = {"file": "words.py", "line": 2, "source": "WORD = (", "message": cause}
        assert admin.get("/v1/reload").json()["error"] == told
        assert f"words.py, line 2: {cause}" in site.log
        assert operator.get("/v1/reload").json()["error"] == dict.fromkeys(told)
        refused = operator.post("/v1/runs", json={"runnable": "say", "input": "Ann"})
        assert refused.status_code == 503 and "words" not in refused.text


@pytest.mark.slow
def test_a_first_load_that_fails_is_mended_by_adding_the_missing_module(tmp_path):
    with Project(tmp_path, words="from extra import WORD") as site:
        local = site.local()
        assert "No module named 'extra'" in local.get("/v1/reload").json()["error"]["message"]
        # The store is not known yet, so a key is not called revoked.
        assert site.holding("snt_any").get("/v1/me").status_code == 503
        site.save("extra.py", 'WORD = "Hi"')
        assert local.get("/v1/reload").json()["error"] is None
        assert start(local, "say", "Ann")["output"] == "Hi Ann!"


@pytest.mark.slow
def test_an_import_that_never_ends_is_left_on_the_next_save(tmp_path):
    with Project(tmp_path) as site:
        (tmp_path / "words.py").write_text("open('stuck', 'w')\nimport time\ntime.sleep(600)")
        until((tmp_path / "stuck").exists)
        site.save("words.py", 'WORD = "Hi"')
        assert start(site.local(), "say", "Ann")["output"] == "Hi Ann!"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_restart_ends_it_and_leaves_nothing(tmp_path, number):
    with Project(tmp_path) as site:
        (tmp_path / "words.py").write_text('WORD = "Hi"')
        until(lambda: "Restarting" in site.log)
        site.process.send_signal(number)
        site.process.stdout.read()  # this ends only when no process holds the pipe
        assert site.process.wait() in (0, 130)
    assert "Traceback" not in site.log and list(tmp_path.glob("sennit-reload-*")) == []
