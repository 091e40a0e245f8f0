"""A command's folder equals the version before it, and the version after it equals the folder."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sennit.errors import UsageError, WorkspaceError
from sennit.extend.trees import EMPTY
from sennit.workspace import pool
from sennit.workspace.sandbox import Completed
from sennit.workspace.sizes import MaxSize, check_size
from tests.workspace.disk_kit import Shell, Unconfined, on_disk, wait_until

pytestmark = pytest.mark.usefixtures("folders")

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shell():
    return Shell(Unconfined())


def test_modes_empty_folders_and_links_are_kept(shell):
    shell("mkdir -m 750 empty; echo a >run; chmod 755 run; echo b >fixed; chmod 444 fixed; ln -s /none link")
    assert shell.files == {
        "empty": ("folder", 0o750, None),
        "fixed": ("file", 0o444, b"b\n"),
        "link": ("link", 0o777, b"/none"),
        "run": ("file", 0o755, b"a\n"),
    }
    pool.remove_idle_folders()
    shell("true")
    assert shell.sandbox.seen == shell.files


def test_the_owner_keeps_access_and_special_bits_are_dropped(shell):
    shell("mkdir d; touch d/f s; chmod 0 d/f d; chmod 4755 s; chmod 0 .")
    shell("true")
    assert shell.sandbox.seen == shell.files
    assert {path: mode for path, (_, mode, _) in shell.files.items()} == {
        "d": 0o700,
        "d/f": 0o400,
        "s": 0o755,
    }


def test_hard_links_become_separate_files(shell):
    shell("echo one >a; ln a b")
    assert shell("echo two >>a; cat b") == "one\n"


def test_a_fifo_is_gone_by_the_next_command(shell):
    shell("mkfifo pipe")
    assert (shell.version, shell("ls")) == (EMPTY, "")


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_odd_names_are_kept(shell):
    shell("touch -- -rf 'a b' 'x\ny' 文 'back\\slash' \"$(printf '\\377')\" " + "n" * 255)
    pool.remove_idle_folders()
    shell("true")
    assert set(shell.sandbox.seen) == {"-rf", "a b", "x\ny", "文", "back\\slash", "\udcff", "n" * 255}


def test_a_quick_rewrite_with_the_same_size_and_time_is_seen(shell):
    for digit in "0123456789":
        shell(f"printf {digit} >a; touch -t 202001010000 a")
        assert shell.files["a"][2] == digit.encode()


def test_a_link_that_replaced_a_folder_is_not_written_through(shell, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    shell.write("d/f", b"x")
    before = shell.version
    shell(f"rm -r d; ln -s {outside} d")
    shell.version = before
    assert (shell("cat d/f"), list(outside.iterdir())) == ("x", [])


def test_a_file_that_was_changed_in_the_cache_is_written_anew(shell):
    shell("echo one > log")
    (shell.sandbox.folders[-1] / "log").write_text("changed\n")
    assert shell("echo two >> log; cat log") == "one\ntwo\n"


def test_a_large_file_comes_back_whole(shell):
    data = random.Random(0).randbytes(1_300_000)
    shell.write("big", data)
    shell.trees.save()
    shell("cp big copy")
    assert shell.files["copy"][2] == data


def test_a_failed_command_keeps_its_changes(shell):
    assert shell.run("echo no; touch a; exit 3") == Completed(3, "no\n")
    assert list(shell.files) == ["a"]


STEPS = [
    *("echo {n} >{a}", "echo {n} >>{a}", "mkdir -p {a}", "rm -rf {a}", "mv {a} {b}", "cp -R {a} {b}"),
    *("ln -s none{n}/x {a}", "[ -L {a} ] || chmod 7{n}{n} {a}", "mkdir -p {a}; echo {n} >{a}/a"),
]


@pytest.mark.parametrize("seed", range(4))
def test_disk_and_tree_agree_whatever_happens_between_commands(shell, folders, seed):
    rng, history = random.Random(seed), {EMPTY: {}}

    def path():
        return "/".join(rng.choices("abc", k=rng.randint(1, 3)))

    for _ in range(25):
        if rng.random() < 0.3:
            shell.version = rng.choice(list(history))
        if rng.random() < 0.3 and (present := sorted(folders.rglob("*"))):
            subprocess.run(["rm", "-rf", rng.choice([folders, *present])], check=True)
        before = shell.version
        shell.run(
            "; ".join(s.format(a=path(), b=path(), n=rng.randrange(8)) for s in rng.choices(STEPS, k=6))
        )
        assert shell.sandbox.seen == history[before]
        history[shell.version] = on_disk(shell.sandbox.folders[-1])
        assert shell.files == history[shell.version]
    assert len(history) > 10


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("head -c 2000 /dev/zero >big", "more than 1,000 bytes .*'big'"),
        ("dd if=/dev/null of=sparse bs=1 seek=1000000000", "more than 1,000 bytes"),
        ("touch $(seq 101)", "more than 100 files"),
        ("mkdir -p " + "d/" * 65, "more than 64 deep"),
    ],
)
def test_a_tree_past_a_limit_is_refused_and_its_folder_removed(folders, command, message):
    shell = Shell(Unconfined(), max_size=MaxSize(bytes=1000, entries=100))
    shell("touch kept")
    with pytest.raises(WorkspaceError, match=f"(?s){message}.*so far:\nstarted"):
        shell(f"echo started; rm kept; {command}")
    assert list(folders.iterdir()) == []
    assert shell("ls") == "kept\n"


def test_a_version_at_the_limit_is_allowed_and_one_past_it_is_not(shell):
    shell.write("d/f", b"abc")
    check_size(shell.trees, shell.version, MaxSize(bytes=3, entries=2))
    for max_size in MaxSize(bytes=2, entries=2), MaxSize(bytes=3, entries=1):
        with pytest.raises(WorkspaceError, match="more than"):
            check_size(shell.trees, shell.version, max_size)


@pytest.mark.parametrize("command", ["echo \0", "echo \ud800", None])
def test_a_command_that_is_not_text_is_refused(shell, command):
    with pytest.raises(WorkspaceError, match="The command"):
        shell(command)


def test_a_tenant_reuses_its_folder_and_no_other_gets_it():
    sandbox = Unconfined()
    for tenant in "a", "b", "a":
        Shell(sandbox, tenant)("true")
    first, second, third = sandbox.folders
    assert first == third != second


def test_a_folder_that_was_filled_from_one_store_needs_nothing_of_it_later():
    Shell(Unconfined())("mkdir d; echo same >d/f")
    other = Shell(Unconfined())
    other("mkdir d; echo same >d/f")
    assert other.files["d/f"][2] == b"same\n"


def test_commands_at_once_have_a_folder_each(tmp_path):
    def meet(name):
        wait = f"touch {tmp_path}/{name}; until [ -e {tmp_path}/a -a -e {tmp_path}/b ]; do sleep 0.01; done"
        return Shell(Unconfined())(f"touch {name}; {wait}; ls")

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(meet, "ab")) == ["a\n", "b\n"]


def test_an_idle_folder_is_removed(shell, folders, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    shell("touch a")
    wait_until(lambda: not list(folders.iterdir()))


def test_another_process_keeps_its_folder_until_it_is_killed(shell, folders):
    program = "from tests.workspace.disk_kit import *; Shell(Unconfined())('touch theirs'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], cwd=ROOT, **pipes) as other:
        other.stdout.readline()
        assert shell("ls") == ""
        [theirs] = folders.glob("*/files/theirs")
        other.kill()
    wait_until(lambda: not theirs.parents[1].exists())


def test_a_folder_that_outlived_its_machine_is_removed_and_nothing_else(shell, folders):
    for name in f"{pool.FOLDER_PREFIX}old/files", "notes":
        (folders / name).mkdir(parents=True)
    folders.chmod(0o700)
    shell("true")
    pool.remove_idle_folders()
    assert os.listdir(folders) == ["notes"]


def test_a_pool_that_others_can_change_is_refused(shell, folders):
    folders.mkdir()
    folders.chmod(0o777)
    with pytest.raises(UsageError, match=pool.POOL_VARIABLE):
        shell("true")


def test_a_folder_that_is_wiped_during_a_command_is_not_taken_for_an_empty_workspace(shell, folders):
    shell("touch a")
    shell.sandbox.run = lambda *_, **__: shutil.rmtree(folders) or Completed(0, "")
    with pytest.raises(WorkspaceError, match="as it was"):
        shell("true")
