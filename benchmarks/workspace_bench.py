"""The workloads of workspace.py: commands in the real sandbox, on a repository of small files and SQLite."""

import multiprocessing
import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from statistics import median

import harness as h

from sennit import Runtime, flow
from sennit.agents import Workspace
from sennit.workspace.pool import remove_idle_folders

FILES_A_FOLDER, FILE_BYTES = 50, 2000
COMMANDS, EDITS = 30, 200
BARE = [
    "bwrap",
    "--unshare-all",
    "--ro-bind",
    "/",
    "/",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "bash",
    "-c",
    "true",
]


def path_of(number: int) -> str:
    folder = number // FILES_A_FOLDER
    return f"package{folder // 10}/part{folder % 10}/file{number}.txt"


def repository(count: int) -> Path:
    top, chance = h.fresh_dir(), random.Random(0)
    for number in range(count):
        (path := top / path_of(number)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"version 0\n{chance.randbytes(FILE_BYTES // 2).hex()}"[:FILE_BYTES])
    return top


async def command() -> h.Result:
    """A command, from its call to its committed result. A bare sandbox takes turns with it."""
    files, ours, bare = Workspace(repository(h.number("n", 5000))), [], []

    @flow
    async def append() -> str:
        await files.shell("true")
        for _ in range(COMMANDS):
            with h.Timer() as timer:
                await files.shell("echo line >> log")
            ours.append(timer.ms)
            with h.Timer() as timer:
                subprocess.run(BARE, check=True)
            bare.append(timer.ms)
        return await files.read("log")

    async with Runtime(h.fresh_dir() / "runs.db", [append]) as rt:
        assert (await rt.run(append)).output == "line\n" * COMMANDS
    ratio = median(one / other for one, other in zip(ours, bare, strict=True))
    return {"value": median(ours), "unit": "ms", "bare": median(bare), "ratio": ratio}


def restore() -> h.Result:
    """The first command on a thread, in a process that has never seen its files. `cp -r` is the floor."""
    source, store = repository(count := h.number("n", 5000)), h.fresh_dir() / "runs.db"
    files = Workspace(source)

    @flow
    async def run_command(command: str) -> str | None:
        return (await files.shell(command)).output if command else await files.open()

    def store_files() -> None:
        with Runtime(store, [run_command]).blocking() as rt:
            rt.run(run_command, "", thread="one")

    (other := multiprocessing.get_context("fork").Process(target=store_files)).start()
    other.join()
    with h.Timer() as floor:
        subprocess.run(["cp", "-r", source, h.fresh_dir()], check=True)
    source.rename(source.with_suffix(".gone"))
    with Runtime(store, [run_command]).blocking() as rt:
        with h.Timer() as timer:
            rt.run(run_command, "true", thread="one")
        assert int(rt.run(run_command, "find . -type f | wc -l", thread="one").output) == count
    return {"value": timer.ms, "unit": "ms", "bare": floor.ms, "ratio": timer.wall / floor.wall}


async def growth() -> h.Result:
    """What edits of different files add to the store, with their records."""
    files, store = Workspace(repository(count := h.number("n", 5000))), h.fresh_dir() / "runs.db"

    @flow
    async def edit(numbers: list[int]) -> int:
        await files.open()
        return sum([await files.edit(path_of(number), "version 0", "version 1") for number in numbers])

    sizes = []
    for numbers in ([], random.Random(0).sample(range(count), EDITS)):
        async with Runtime(store, [edit]) as rt:
            assert (await rt.run(edit, numbers, thread="one")).output == len(numbers)
        with closing(sqlite3.connect(store)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        sizes.append(store.stat().st_size / 1e6)
    return {"value": sizes[1] - sizes[0], "unit": "MB", "first": sizes[0], "files": count * FILE_BYTES / 1e6}


if __name__ == "__main__":
    try:
        h.main(command, restore, growth)
    finally:
        remove_idle_folders()
