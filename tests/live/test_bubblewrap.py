"""The real bubblewrap confines a command and holds it to its limits. Each program here is bounded."""

import shutil
import socket
import subprocess
import sys
import uuid
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sennit.errors import UsageError, WorkspaceError
from sennit.extend.trees import EMPTY
from sennit.workspace import bubblewrap, mounts, pool
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.sandbox import Completed
from sennit.workspace.sizes import MaxSize
from tests.workspace.disk_kit import Shell, wait_until

pytestmark = [
    pytest.mark.skipif(not shutil.which("bwrap"), reason="There is no bwrap on the PATH."),
    pytest.mark.usefixtures("folders"),
]
MB = 1_000_000


@pytest.fixture
def shell():
    return Shell(Bubblewrap())


@pytest.fixture
def sleeper():
    """Give a command that sleeps under a name of its own, and a function that tells whether it is running."""
    name = uuid.uuid4().hex

    def is_running():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if path.read_bytes().startswith(name.encode()):
                    return True
        return False

    return f"setsid bash -c 'exec -a {name} sleep 100' >/dev/null 2>&1", is_running


def python(program, **limits):
    shell = Shell(Bubblewrap(python=True, **limits))
    shell.write("program.py", f"import os, time, threading\n{program}".encode())
    return shell("python program.py")


def test_a_command_gives_its_exit_code_and_both_streams_and_has_no_input(shell):
    assert shell.run("pwd; cat; echo err >&2; printf '\\377'; exit 3") == Completed(3, "/work\nerr\n\ufffd")


def test_a_command_may_be_longer_than_a_command_line(shell):
    assert shell(f"wc -c <<EOF\n{'x' * 300_000}\nEOF") == "300001\n"


def test_the_store_and_the_home_folder_cannot_be_read(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in "runs.db", ".netrc":
        (tmp_path / name).write_text("secret")
    shell(f"ln -s {tmp_path}/runs.db link")
    output = shell.run(f"cat {tmp_path}/runs.db {tmp_path}/.netrc ~/.netrc link ../../../runs.db").output
    assert output.count("No such file") == 5
    assert shell.files["link"][0] == "link"


def test_only_the_variables_that_are_given_can_be_read(monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    output = Shell(Bubblewrap(env={"GIVEN": "a b"})).run("env; cat /proc/[0-9]*/environ").output
    assert "GIVEN=a b" in output
    assert "secret" not in output


def test_nothing_outside_the_workspace_is_changed(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("kept")
    shell = Shell(Bubblewrap(read_only=[data]))
    assert shell.run(f"echo x >{data}/a; touch {data}/b ../c").output.count("Read-only") == 3
    shell(f"touch {tmp_path}/d /tmp/e || true")
    assert shell(f"cat {data}/a; test ! -e /tmp/e") == "kept"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "pool"]


def test_a_read_only_folder_that_holds_the_folders_of_other_tenants_is_refused(tmp_path):
    with pytest.raises(UsageError, match="must not read"):
        Shell(Bubblewrap(read_only=[tmp_path]))("true")


@pytest.mark.parametrize("network", [False, True])
def test_a_server_on_loopback_is_reached_only_with_the_network(network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = Shell(Bubblewrap(network=network)).run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert (done.exit_code == 0) is network


def test_git_works_on_a_folder_that_was_restored(shell):
    shell("git init -q; echo one >a; git add a; git commit -qm first")
    pool.remove_idle_folders()
    assert shell("echo two >a; git status --short; git log --format=%s") == " M a\nfirst\n"


def test_pandas_matplotlib_and_pytest_work_and_leave_only_their_files():
    shell = Shell(Bubblewrap(python=True))
    shell.write(
        "test_a.py", b"import pandas\ndef test(): pandas.Series([1, 2]).plot().figure.savefig('a.png')"
    )
    assert "1 passed" in shell("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q -p no:cacheprovider")
    assert list(shell.files) == ["a.png", "test_a.py"]


@pytest.mark.parametrize("is_under_the_mount", [False, True])
def test_an_editable_install_shows_its_package_and_not_its_project(tmp_path, monkeypatch, is_under_the_mount):
    project = tmp_path / "project"
    venv.create(project / ".venv", symlinks=True)
    (project / "shop").mkdir()
    (project / "shop" / "__init__.py").write_text("print('imported')")
    (project / ".env").write_text("secret")
    (next(project.glob(".venv/lib/*/site-packages")) / "shop.pth").write_text(str(project))
    (project / ".venv/bin/shop").write_text(f"#!{project}/.venv/bin/python\nimport shop")
    (project / ".venv/bin/shop").chmod(0o755)
    if is_under_the_mount:
        monkeypatch.setattr(mounts, "MOUNT", str(project))
    shell = Shell(Bubblewrap(python=project / ".venv"))
    assert shell(f"shop; ls -A {'/mnt' * is_under_the_mount}{project}") == "imported\n.venv\nshop\n"


@pytest.mark.parametrize("place", ["/var/tmp", "/dev/shm"])
def test_a_write_through_mmap_is_seen(monkeypatch, place):
    with TemporaryDirectory(dir=place) as folder:
        monkeypatch.setenv(pool.POOL_VARIABLE, folder)
        shell = Shell(Bubblewrap(python=True))
        shell.write("a", b"1")
        shell("""python -c 'import mmap; f = open("a", "r+b"); mmap.mmap(f.fileno(), 0)[0] += 1'""")
        assert shell.files["a"][2] == b"2"


def test_extended_attributes_do_not_reach_the_next_command():
    shell = Shell(Bubblewrap(python=True))
    shell("""touch a; python -c 'import os; [os.setxattr(p, "user.note", b"x") for p in ".a"]' || true""")
    assert "note" not in shell("""python -c 'import os; print([os.listxattr(p) for p in ".a"])'""")


def test_a_process_in_the_background_ends_with_the_command(shell, sleeper):
    sleep, is_running = sleeper
    shell(f"{sleep} & until grep -qs '^sleep' /proc/[0-9]*/comm; do :; done")
    assert not is_running()


def test_a_timeout_shows_the_output_and_keeps_no_change(shell):
    with pytest.raises(WorkspaceError, match=r"(?s)more than 1 seconds.*started"):
        shell.run("touch a; echo started; sleep 100", timeout=1)
    assert (shell.version, shell("ls")) == (EMPTY, "")


def test_a_stop_returns_once_every_process_is_dead(shell, sleeper):
    sleep, is_running = sleeper
    with ThreadPoolExecutor() as threads:
        running = threads.submit(shell, f"trap '' TERM; {sleep} & sleep 100")
        wait_until(is_running)
        shell.stop.set()
        with pytest.raises(WorkspaceError, match="cancelled"):
            running.result()
        assert not is_running()


def test_a_kill_of_the_process_leaves_no_command_and_no_files(sleeper, folders):
    sleep, is_running = sleeper
    program = (
        "import sys; from tests.workspace.disk_kit import Shell; "
        "from sennit.workspace.bubblewrap import Bubblewrap; Shell(Bubblewrap())(sys.argv[1])"
    )
    arguments = [sys.executable, "-c", program, f"touch a; {sleep} & sleep 100"]
    with subprocess.Popen(arguments, cwd=Path(__file__).parents[2]) as process:
        wait_until(is_running)
        process.kill()
    wait_until(lambda: not is_running() and not list(folders.iterdir()))


def test_long_output_is_cut(shell):
    output = shell("seq 500000")
    assert (output[:2], output[-7:], len(output) // 1000) == ("1\n", "500000\n", 1000)


def test_too_much_output_ends_the_command(shell, monkeypatch):
    monkeypatch.setattr(bubblewrap, "MAX_OUTPUT_BYTES", 2 * MB)
    with pytest.raises(WorkspaceError, match=r"(?s)printed more than 2 MB.*:\n1\n2\n") as caught:
        shell("seq 500000; sleep 100")
    assert len(str(caught.value)) < 5000


@pytest.mark.parametrize(
    "command", ["head -c 3000000 /dev/zero >a", "touch $(seq 200)", "mkdir -p " + "d/" * 64]
)
def test_a_folder_that_grows_too_large_ends_the_command_while_it_runs(command):
    shell = Shell(Bubblewrap(), max_size=MaxSize(bytes=2 * MB, entries=100))
    with pytest.raises(WorkspaceError, match=r"would hold .*more than"):
        shell.run(f"mkdir d; cd d; {command}; sleep 100", timeout=30)


@pytest.mark.parametrize(
    "program",
    [
        "data = b'x' * 60_000_000",
        "os.fork(); os.fork(); data = b'x' * 15_000_000",
        "os.system('head -c 30000000 /dev/zero | tee /tmp/a >/dev/shm/a')",
        "file = os.memfd_create('a'); [os.write(file, bytes(1_000_000)) for _ in range(60)]",
        "file = open('a', 'wb'); os.unlink('a'); [file.write(b'x' * 1_000_000) for _ in range(60)]",
    ],
    ids=["one process", "four processes", "files in memory", "memfd", "deleted file"],
)
def test_too_much_memory_ends_the_command(program):
    with pytest.raises(WorkspaceError, match="more than 50 MB of memory"):
        python(f"{program}; time.sleep(30)", memory=50 * MB)


def test_memory_that_processes_share_counts_once():
    python("data = b'x' * 25_000_000; os.fork(); os.fork(); time.sleep(0.3)", memory=60 * MB)


@pytest.mark.parametrize(
    "start", ["os.system('sleep 30 &')", "threading.Thread(target=time.sleep, args=[30]).start()"]
)
def test_too_many_processes_or_threads_end_the_command(start):
    with pytest.raises(WorkspaceError, match="more than 8 processes"):
        python(f"for _ in range(10): {start}\ntime.sleep(30)", processes=8)
