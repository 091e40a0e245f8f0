"""A job whose sub-agents append lines in the real sandbox, and a worker that is killed at a given place."""

import asyncio
import json
import os
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sennit import Agent, Runtime
from sennit.agents import Workspace
from sennit.core import file_versions
from sennit.journal.file_history import TOPIC
from sennit.models import Rules, ToolCall
from sennit.workspace import view
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.checkout import Checkout

WRITERS = ("a", "b", "c")
PLACES = ("restore", "appended", "command", "scan", "blobs", "commit", "anywhere")
"""A running command is at "command" until its line is on the disk, and then at "appended"."""
LEASE = 0.25

SURVEY = "for file in *; do [ -e $file ] && echo $file $(stat -c %a $file) $(<$file); done; echo -"
"""Every command begins by printing the files that it finds, with their modes and their lines."""


def mode_after(line):
    return ("755", "600", "444")[int(line[1:]) % 3]


def appending(line):
    """Return a command that adds a line such as `a7` to the shared log, and then to its writer's own file."""
    own = line[0]
    return (
        f"{SURVEY}; echo {line} >> log; sleep 0.01; chmod -f u+w {own}; echo {line} >> {own}; "
        f"chmod {mode_after(line)} {own}; echo {line}"
    )


def job(lines):
    """Return an agent with three sub-agents, each of which goes on until it has appended so many lines."""

    def write(messages):
        name = next(message.content for message in messages if message.role == "user")
        count = sum(message.role == "tool" for message in messages)
        return ToolCall.of("shell", command=appending(f"{name}{count}")) if count < lines else "Done."

    def lead(messages):
        results = sum(message.role == "tool" for message in messages)
        if results == 0:
            return [ToolCall.of("writer", input=name) for name in WRITERS]
        return ToolCall.of("shell", command=SURVEY) if results == len(WRITERS) else messages[-1].content

    writer = Agent("writer", description="Appends lines.", model=Rules(write))
    return Agent("lead", model=Rules(lead), subagents=[writer], workspace=Workspace())


class Fate(NamedTuple):
    """A fate says when a worker is struck, and what happens to its folders until then."""

    place: str
    after_lines: int
    """The worker first commits so many lines."""
    delay: float
    """The signal comes so many seconds into the place, or at its very end if that is sooner."""
    damage: str | None = None
    """Before each of its commands but the first, its folder is "wiped" or "soiled"."""
    signal: int = signal.SIGKILL


class Saboteur:
    """This follows where its worker is, and notes that in the file `report` just before the signal."""

    def __init__(self, fate, home):
        self._fate, self._home = fate, home
        self._inside, self._lines, self._folder = Counter(), 0, None
        self._is_aimed, self._has_struck, self._lock = False, False, threading.Lock()

    def attach(self, store):
        Checkout.restore = self._watched("restore", Checkout.restore)
        Checkout.scan = self._watched("scan", Checkout.scan)
        Bubblewrap.run = self._watched_command(Bubblewrap.run)
        view.run_command = self._after_damage(view.run_command)
        file_versions.save_blobs = self._watched_saving(file_versions.save_blobs)
        store.commit = self._watched_commit(store.commit)

    def _enter(self, place):
        self._inside[place] += 1
        is_target = self._fate.place == place or (self._fate.place, place) == ("anywhere", "restore")
        if is_target and self._lines >= self._fate.after_lines and not self._is_aimed:
            self._is_aimed = True
            threading.Timer(self._fate.delay, self._strike).start()

    def _leave(self, place):
        # A worker that may be struck anywhere gets one more line at most, so the job outlasts all the kills.
        has_overrun = place == "commit" and self._lines > self._fate.after_lines
        if self._is_aimed and (place == self._fate.place or has_overrun):
            self._strike()
        self._inside[place] -= 1

    def _strike(self):
        with self._lock:
            if not self._has_struck:
                self._has_struck = True
                self._report(self._whereabouts())
                os.kill(os.getpid(), self._fate.signal)

    def _whereabouts(self):
        # Places can overlap, and then the one that was aimed at counts.
        return next((place for place in (self._fate.place, *PLACES) if self._inside[place]), "elsewhere")

    def _report(self, what):
        with open(self._home / "report", "a") as report:
            report.write(json.dumps(what) + "\n")

    @contextmanager
    def _in(self, place):
        self._enter(place)
        try:
            yield
        finally:
            self._leave(place)

    def _watched(self, place, function):
        return self._in(place)(function)

    def _watched_command(self, run):
        def watched(sandbox, command, folder, **options):
            self._folder, before = folder, _log_in(folder)
            with ThreadPoolExecutor(1) as thread:
                with self._in("command"):
                    running = thread.submit(run, sandbox, command, folder, **options)
                    while not running.done() and _log_in(folder) == before:
                        time.sleep(0.001)
                with self._in("appended"):
                    return running.result()

        return watched

    def _watched_saving(self, save):
        async def watched(*arguments):
            with self._in("blobs"):
                await save(*arguments)

        return watched

    def _watched_commit(self, commit):
        def has_ended(_):
            self._lines += 1
            self._leave("commit")

        def watched(lease, batch):
            changes = [json.loads(entry.value) for entry in batch.kept if entry.topic == TOPIC]
            if all(before == after for before, after, _ in changes):
                return commit(lease, batch)
            self._enter("commit")
            (saving := commit(lease, batch)).add_done_callback(has_ended)
            return saving

        return watched

    def _after_damage(self, run_command):
        def damaged(*arguments, **options):
            if self._fate.damage and self._folder and self._folder.exists():
                if self._fate.damage == "wiped":
                    shutil.rmtree(self._folder.parents[1])
                else:
                    (self._folder / "log").write_text("soiled\n")
                    (self._folder / "stray").touch()
                self._report(self._fate.damage)
            return run_command(*arguments, **options)

        return damaged


def _log_in(folder):
    return (folder / "log").read_text() if (folder / "log").exists() else ""


def work(store: str, home: Path, lines: int, fate: Fate | None) -> None:
    """Be a worker with folders of its own, as on another machine."""

    async def main():
        async with Runtime(store, [job(lines)], lease=LEASE) as rt:
            if fate:
                Saboteur(fate, home).attach(rt.store)
            await asyncio.Event().wait()

    os.environ["SENNIT_SANDBOX_DIR"] = str(home / "folders")
    asyncio.run(main())
