"""A workspace with no engine, for the tests of the disk and the sandbox."""

import os
import stat
import subprocess
import threading
import time
from pathlib import Path

from sennit.extend.trees import EMPTY, Trees, walk, with_entry
from sennit.workspace.commands import run_command
from sennit.workspace.sandbox import Completed
from sennit.workspace.sizes import MaxSize

ROOMY = MaxSize(bytes=50_000_000, entries=20_000)


def memory_trees():
    chunks = {}

    def save(blobs):
        for name, blob in blobs.items():
            chunks.update({(name, number): data for number, data in enumerate(blob.chunks())})

    return Trees(lambda wanted: [chunks.get(key) for key in wanted], save)


class Unconfined:
    """This runs the tests' own commands with no sandbox, so that the disk's tests need no bubblewrap."""

    has_network = False

    def __init__(self):
        self.folders, self.seen = [], None

    def check(self):
        pass

    def run(self, command, folder, *, timeout, stop):
        self.folders.append(folder)
        self.seen = on_disk(folder)
        done = subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, umask=0o022)
        return Completed(done.returncode, (done.stdout + done.stderr).decode(errors="replace"))


class Shell:
    """This runs commands one after another, each on the version that the last one left."""

    def __init__(self, sandbox, tenant="", max_size=ROOMY):
        self.sandbox, self.tenant, self.max_size = sandbox, tenant, max_size
        self.trees, self.version, self.stop = memory_trees(), EMPTY, threading.Event()

    def run(self, command, timeout=120):
        options = {"tenant": self.tenant, "max_size": self.max_size, "timeout": timeout, "stop": self.stop}
        done, self.version = run_command(self.trees, self.version, command, self.sandbox, **options)
        return done

    def __call__(self, command):
        done = self.run(command)
        assert done.exit_code == 0, done.output
        return done.output

    def write(self, path, data):
        self.version = with_entry(self.trees, self.version, path.split("/"), self.trees.add_bytes(data))

    @property
    def files(self):
        return stored(self.trees, self.version)


def stored(trees, version):
    return {
        path: (entry.kind, entry.mode, None if entry.kind == "folder" else trees.read(entry))
        for path, entry in walk(trees, version)
    }


def on_disk(top):
    """Describe a folder as `stored` does a version. What a version cannot hold gets a kind of its own."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            status = path.lstat()
            if path.is_symlink():
                kind, data = "link", os.fsencode(os.readlink(path))
            elif path.is_file() and status.st_nlink == 1:
                kind, data = "file", path.read_bytes()
            else:
                kind, data = "folder" if path.is_dir() else "other", None
            mode = 0o777 if kind == "link" else stat.S_IMODE(status.st_mode)
            found[str(path.relative_to(top))] = kind, mode, data
    return found


def wait_until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, "The condition never held."
        time.sleep(0.01)
