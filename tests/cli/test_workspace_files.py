"""`sennit files` lists, saves and compares a run's files, and writes nothing that it should not."""

import os
from pathlib import Path

import pytest

from sennit import Runtime, flow
from sennit.workspace import Workspace
from tests.workspace.plain_shell import PlainShell

files = Workspace(sandbox=PlainShell())


@flow
async def job(command: str) -> None:
    await files.shell(command)


@pytest.fixture
def after(sennit):
    """Run a command in a workspace, and then `sennit files` with these options."""

    def run(command, *options):
        with Runtime("runs.db", [job]).blocking() as rt:
            return sennit("files", rt.run(job, command).id, *options, "--store", "runs.db")

    return run


def test_it_lists_the_files_at_an_event(after):
    assert after("mkdir d; touch d/a b").out == "b\nd/a\n"
    assert after("touch a", "--at", "1").out == ""


def test_the_diff_keeps_every_byte(after):
    assert after(r"printf 'a\033\r\n' > f", "--diff").out.endswith("@@ -0,0 +1 @@\n+a\033\r\n")


def test_saving_keeps_modes_and_can_be_repeated(after):
    command = "mkdir -p d/empty; echo hi > d/run; chmod 4750 d/run; ln -s ../d/run d/l; chmod 710 d"
    assert [after(command, "--to", "out/new").out for _ in "12"] == [
        "Wrote 2 files to out/new.\n",
        "Wrote 0 files to out/new.\n",
    ]
    assert [os.stat(f"out/new/{path}").st_mode & 0o7777 for path in ("d", "d/run")] == [0o710, 0o750]
    assert (Path("out/new/d/l").read_text(), Path("out/new/d/empty").is_dir()) == ("hi\n", True)


def test_a_link_that_may_lead_out_is_left_out_and_named(after):
    result = after("ln -s /etc abs; ln -s .. up; ln -s . here; ln -s here/.. chain", "--to", "out")
    assert (os.listdir("out"), result.err.count("may lead out")) == (["here"], 3)


def test_a_cache_is_left_out_and_named(after):
    result = after("mkdir __pycache__; touch __pycache__/a.pyc a.py", "--to", "out")
    assert (os.listdir("out"), "'__pycache__': it is a cache" in result.err) == (["a.py"], True)


def test_a_file_that_differs_stops_it_before_anything_is_written(after):
    Path("out").mkdir()
    Path("out/z").write_text("mine")
    result = after("touch a; echo new > z", "--to", "out")
    assert (result.code != 0, os.listdir("out"), Path("out/z").read_text()) == (True, ["z"], "mine")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_force_replaces_a_link_and_not_what_it_leads_to(after, folder, link):
    Path("out").mkdir()
    Path("outside").write_text("mine")
    link(folder / "outside", "out/z")
    after("echo new > z", "--to", "out", "--force")
    assert (Path("out/z").read_text(), Path("outside").read_text()) == ("new\n", "mine")


def test_even_force_does_not_go_through_a_link_to_a_folder(after, folder):
    Path("out").mkdir()
    Path("outside").mkdir()
    Path("out/d").symlink_to(folder / "outside")
    result = after("mkdir d; touch a d/x", "--to", "out", "--force")
    assert ("is a link" in result.err, os.listdir("out"), os.listdir("outside")) == (True, ["d"], [])


def test_the_folders_own_repository_is_never_written(after):
    Path("out/.git").mkdir(parents=True)
    after("mkdir -p .git/hooks; touch .git/hooks/pre-commit a", "--to", "out", "--force")
    assert (sorted(os.listdir("out")), os.listdir("out/.git")) == ([".git", "a"], [])


def test_the_timeline_says_which_calls_changed_files(sennit):
    with Runtime("runs.db", [job]).blocking() as rt:
        shown = sennit("show", rt.run(job, "touch a; echo no; exit 3").id, "--store", "runs.db").out
    assert "changed files at event 2" in shown
    assert "exit code 3: no" in shown
