"""A workspace's first version is read from a folder, without its secrets or its store."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from sennit import Runtime
from sennit.errors import WorkspaceError
from sennit.workspace.sizes import MaxSize
from sennit.workspace.source import read_folder
from tests.workspace.disk_kit import ROOMY, memory_trees, on_disk, stored


def read(folder, max_size=ROOMY, **options):
    trees = memory_trees()
    return stored(trees, read_folder(trees, folder, max_size, **options))


def make(folder, *paths, text="x"):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def test_files_modes_empty_folders_and_links_are_read_as_they_are(tmp_path):
    make(tmp_path, "top/src/a.py", "top/run", "outside/secret")
    top = tmp_path / "top"
    (top / "run").chmod(0o755)
    (top / "empty").mkdir()
    (top / "link").symlink_to(tmp_path / "outside")
    assert read(top) == on_disk(top)


def test_the_folder_is_not_changed(tmp_path):
    make(tmp_path, "a")
    (tmp_path / "a").chmod(0o4555)
    os.link(tmp_path / "a", tmp_path / "b")
    os.mkfifo(tmp_path / "pipe")
    before = on_disk(tmp_path)
    assert read(tmp_path) == {"a": ("file", 0o555, b"x"), "b": ("file", 0o555, b"x")}
    assert on_disk(tmp_path) == before


def test_secrets_environments_and_caches_are_left_out(tmp_path):
    make(
        tmp_path, ".env", ".env.local", "app/prod.env", ".ssh/key", "any/pyvenv.cfg", "app/__pycache__/a.pyc"
    )
    make(tmp_path, "sennit-checkout-1/files/a", ".env.example", "app/env.py", ".gitignore")
    assert set(read(tmp_path)) == {".env.example", ".gitignore", "app", "app/env.py"}


def test_credentials_are_taken_out_of_the_config_of_git(tmp_path):
    config = (
        "[remote]\n\turl = https://me:token@example.invalid/r\n[http]\n\textraheader = AUTHORIZATION: x\n"
    )
    make(tmp_path, ".git/config", text=config)
    assert read(tmp_path)[".git/config"][2] == b"[remote]\n\turl = https://example.invalid/r\n[http]\n"


def test_what_is_named_is_left_out_with_its_log(tmp_path):
    make(tmp_path, "runs.db", "runs.db-wal", "runs.db-shm", "private/a", "kept")
    assert list(read(tmp_path, leave_out=[tmp_path / "runs.db", tmp_path / "private"])) == ["kept"]


async def test_a_store_is_left_out_without_being_named_whether_open_or_closed(tmp_path):
    async with Runtime(tmp_path / "runs") as rt:
        await rt.runs()
        assert (tmp_path / "runs-wal").exists()
        assert read(tmp_path) == {}
    assert read(tmp_path) == {}


def test_another_database_is_read_and_this_process_keeps_its_lock_on_it(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t (a)")
        db.execute("BEGIN EXCLUSIVE")
        assert read(tmp_path)["shop.db"][2].startswith(b"SQLite")
        program = "import sqlite3; sqlite3.connect('shop.db', timeout=0).execute('BEGIN EXCLUSIVE')"
        other = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "locked" in other.stderr


@pytest.mark.parametrize(
    ("paths", "message"),
    [(["d/" * 64 + "f"], "64 deep"), (map(str, range(101)), "100 files"), (map(str, range(91)), "90 bytes")],
)
def test_a_folder_past_a_limit_is_refused(tmp_path, paths, message):
    make(tmp_path, *paths, text="x" if "bytes" in message else "")
    with pytest.raises(WorkspaceError, match=message):
        read(tmp_path, MaxSize(bytes=90, entries=100))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(WorkspaceError, match="nowhere' cannot be read"):
        read(tmp_path / "nowhere")
