"""Runs a crew: each task is a recorded call, which starts as soon as the tasks of its context are done."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sennit.crew.config import CrewConfig
from sennit.crew.inputs import CrewInput, CrewInputCodec
from sennit.crew.kinds import TASK
from sennit.crew.results import CrewResult, TaskResult, TaskResultCodec, crew_result
from sennit.crew.task_runner import TaskRunner
from sennit.extend import CallKey, RunContext
from sennit.extend.values import digest


class CrewRunner:
    """A crew runner decides when each task runs. It holds no state, so all runs of a crew share it."""

    def __init__(self, config: CrewConfig) -> None:
        self.config = config
        self.input_codec = CrewInputCodec(config.placeholders())

    async def run(self, input: Any) -> CrewResult:
        checked = self.input_codec.read(input, f"the input of {self.config.name!r}")
        return crew_result(await self.run_tasks(checked))

    async def run_tasks(self, input: CrewInput) -> list[TaskResult]:
        """Run all the tasks, and return their results in the order of the crew."""
        if not (run := RunContext.current()).is_root:  # its workers speak only if it is declared as a voice
            assigned = [task.agent.name for task in self.config.tasks.values() if task.agent]
            run.pass_voice(self.config.name, [*assigned, *self.config.workers])
        positions = await self._positions()
        results: dict[str, asyncio.Future[TaskResult]] = {
            name: asyncio.Future() for name in self.config.tasks
        }

        async def run_when_ready(name: str) -> TaskResult:
            context = [await results[needed] for needed in self.config.context[name]]
            result = await self.call_task(name, positions[name], input, context)
            if not results[name].cancelled():
                results[name].set_result(result)
            return result

        try:
            return await RunContext.current().parallel([partial(run_when_ready, name) for name in results])
        finally:
            for result in results.values():
                result.cancel()  # after a failure, this ends the tasks that wait for it

    async def call_task(
        self, name: str, position: str, input: CrewInput, context: Sequence[TaskResult]
    ) -> TaskResult:
        """Return the task's recorded result, or else do the task and record it."""
        body = partial(self.do_task, name, input, context)
        codec = TaskResultCodec(self.config.output_codecs(name))
        # It may have been recorded under another name: see `_positions`.
        return replace(await RunContext.current().call(TASK, name, position, body, codec), name=name)

    async def do_task(self, name: str, input: CrewInput, context: Sequence[TaskResult]) -> TaskResult:
        return await TaskRunner(self.config, name, input, context).run()

    async def _positions(self) -> dict[str, str]:
        """Return where each task is recorded, by its name.

        The names of unnamed tasks shift when one is added or removed under a waiting run. So such a task is
        known by its description if that is unchanged, and only otherwise by its name.
        """
        tasks = self.config.tasks
        now = {
            name: digest((task.description, task.agent and task.agent.name), name)
            for name, task in tasks.items()
            if not task.name
        }

        async def describe() -> dict[str, str]:
            return now

        before = await RunContext.current().value("tasks", "tasks", describe) if now else {}
        keys = {name: name for name in tasks if name not in now or before.get(name) == now[name]}
        for name in [name for name in now if name not in keys]:
            if same := [old for old in before if before[old] == now[name] and old not in keys.values()]:
                keys[name] = same[0]
        for name in [name for name in now if name not in keys]:
            keys[name] = f"{name}~{now[name]}" if name in keys.values() else name
        return {name: CallKey.escape(key) for name, key in keys.items()}
