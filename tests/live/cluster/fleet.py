"""Real `sennit` processes on one store, and ways to wait for what they do."""

import asyncio
import json
import os
import subprocess
import sys
from inspect import isawaitable
from pathlib import Path

APP = Path(__file__).with_name("app.py")


class Fleet:
    def __init__(self, folder, url, temporal):
        self.folder, self._options = folder, ["--store", url, "--json"]
        self._options += ["--temporal", temporal] if temporal else []
        self.processes = {}

    def command(self, *words):
        return [sys.executable, "-m", "sennit", *map(str, words), *self._options]

    async def start(self, name, *words, **env):
        """Returns what it prints when it is ready."""
        command = self.command(*(words or ("worker", f"{APP}:runtime", "--drain", 1)))
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = process = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | {"WORKER": name} | env, stdout=-1, stderr=log
            )
        ready = await asyncio.to_thread(process.stdout.readline)
        assert ready, self.log(name)
        return json.loads(ready)

    async def stop(self, name):
        self.processes[name].terminate()
        assert await asyncio.to_thread(self.processes[name].wait, 60) == 0, self.log(name)

    def close(self):
        for process in self.processes.values():
            with process:
                process.kill()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def noted(self, what):
        """The lines that app.py has written under this name, each as a list that starts with its worker."""
        path = self.folder / what
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def hold(self, *gates):
        for gate in gates:
            (self.folder / f"hold-{gate}").touch()

    def let_go(self, gate):
        (self.folder / f"hold-{gate}").unlink()


async def eventually(condition):
    async with asyncio.timeout(180):
        while not (found := await value if isawaitable(value := condition()) else value):
            await asyncio.sleep(0.2)
    return found


async def statuses(rt):
    return {run.id: run.status for run in await rt.runs(limit=1000)}


async def ended(rt, run_id):
    async def is_done():
        return (run := await rt.get(run_id)).status == "done" and run

    return await eventually(is_done)
