"""Runs a crew as CrewAI would, where that differs: the order of tasks, delegation, and the last turn."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sennit.agents import Agent, Guard, Hook
from sennit.crew.config import CrewConfig
from sennit.crew.inputs import CrewInput, CrewInputCodec, placeholders_in
from sennit.crew.results import TaskResult, output_of
from sennit.crew.runner import CrewRunner
from sennit.crew.task import Task
from sennit.crew.task_runner import Sections, TaskRunner, Worker
from sennit.crew.yaml.output_files import OutputFile
from sennit.extend import CallKey, Contribution, RunContext
from sennit.models import Message, Model, Reply, Request

_DOUBLED_BRACES = re.compile(r"\{(\{([\w-]+)\})\}")


@dataclass(frozen=True)
class AgentSpec:
    """An agent's spec is its entry in agents.yaml: the Agent, and the keys that an Agent has no place for."""

    agent: Agent[Any]
    max_iter: int
    allow_delegation: bool
    max_execution_time: int | None


@dataclass(frozen=True)
class TaskSpec:
    """A task's spec is its entry in tasks.yaml: the Task, and the keys that a Task has no place for."""

    task: Task
    stage: int
    """Tasks of one stage run together, after all those of earlier stages."""
    tools: Sequence[Callable[..., Any]]
    guardrails: Sequence[str]
    guardrail_retries: int
    output_file: OutputFile | None


@dataclass(frozen=True)
class CrewSpec:
    """A crew's spec is what its two files say, by the keys of their entries."""

    agents: Mapping[str, AgentSpec]
    tasks: Mapping[str, TaskSpec]
    manager: Agent[Any] | Model | None

    def workers(self) -> list[Agent[Any]]:
        """Return the agents that work may be delegated to. The placeholders of others need no input."""
        assigned = (spec.task.agent.name for spec in self.tasks.values() if spec.task.agent)
        if self.manager is None and not any(self.agents[name].allow_delegation for name in assigned):
            return []
        return [spec.agent for spec in self.agents.values() if spec.agent is not self.manager]


class LastTurn(Hook):
    """This hook makes the model answer with what it has after `max_iter` rounds of tool calls."""

    def __init__(self, max_iter: int) -> None:
        self._max_iter = max_iter

    async def model(self, request: Request, proceed: Callable[[Request], Awaitable[Reply]]) -> Reply:
        if sum(bool(message.calls) for message in request.messages) < self._max_iter:
            return await proceed(request)
        order = Message(
            "user", "You can call no more tools. Give your best answer now.", source="instructions"
        )
        reply = await proceed(replace(request, messages=(*request.messages, order), tools=()))
        return replace(reply, message=Message("assistant")) if reply.message.calls else reply


class YamlCrewRunner(CrewRunner):
    """This runner takes the tasks stage by stage, and writes their output files."""

    def __init__(self, config: CrewConfig, spec: CrewSpec) -> None:
        super().__init__(config)
        self._spec = spec
        in_file_names = {
            placeholder: f"the output file of {name!r}"
            for name, task in spec.tasks.items()
            for placeholder in placeholders_in(task.output_file.template if task.output_file else "")
        }
        self.input_codec = CrewInputCodec(in_file_names | config.placeholders())

    async def run_tasks(self, input: CrewInput) -> list[TaskResult]:
        stages: dict[int, list[str]] = {}
        for name, task in self._spec.tasks.items():
            stages.setdefault(task.stage, []).append(name)
            if task.output_file:
                task.output_file.name_for(input)  # a bad path is an error before any model is called
        results: dict[str, TaskResult] = {}
        for names in stages.values():
            contexts = {name: [results[needed] for needed in self.config.context[name]] for name in names}
            calls = [
                partial(self.call_task, name, CallKey.escape(name), input, contexts[name]) for name in names
            ]
            results |= zip(names, await RunContext.current().parallel(calls), strict=True)
        return list(results.values())

    async def do_task(self, name: str, input: CrewInput, context: Sequence[TaskResult]) -> TaskResult:
        result = await _YamlTaskRunner(self._spec, self.config, name, input, context).run()
        if file := self._spec.tasks[name].output_file:
            await file.save(input, output_of(result).as_text())
        return result


class _YamlTaskRunner(TaskRunner):
    def __init__(
        self, spec: CrewSpec, config: CrewConfig, name: str, input: CrewInput, context: Sequence[TaskResult]
    ) -> None:
        super().__init__(config, name, input, context)
        self._spec = spec

    async def _work(self, worker: Worker, attempt: int, sections: Sections) -> tuple[Contribution, str]:
        """Apply the task's keys to its agent, who is known only now if a manager chooses."""
        spec = self._spec.agents[worker.name]
        work = partial(super()._work, self._configured(spec), attempt, sections)
        if spec.max_execution_time is None:
            return await work()
        # This is not `sennit.timeout`, which is recorded and would stay expired when the run is resumed.
        try:
            async with asyncio.timeout(spec.max_execution_time) as limit:
                return await work()
        except TimeoutError:
            if not limit.expired():
                raise
        raise TimeoutError(f"{worker.name!r} took longer than its timeout of {spec.max_execution_time} s.")

    def _configured(self, spec: AgentSpec) -> Agent[Any]:
        task = self._spec.tasks[self._name]
        agent = spec.agent.replace(tools=task.tools) if task.tools else spec.agent
        if task.guardrails:
            assert isinstance(agent.model, Model)
            agent = agent.replace(
                guards=[*agent.output_guards, *(Guard(rule, model=agent.model) for rule in task.guardrails)],
                max_corrections=task.guardrail_retries,
                max_turns=spec.max_iter + 1 + task.guardrail_retries,
            )
        return agent.replace(more_tools=self._coworkers(agent)) if spec.allow_delegation else agent

    def _coworkers(self, agent: Agent[Any]) -> list[Agent[Any]]:
        """Return the other agents as tools. They keep their own tools, but cannot delegate in turn."""
        others = (self._spec.agents[name].agent for name in self._config.workers if name != agent.name)
        template = (
            "Give work or a question to your coworker, who knows only what you pass. {0.role}: {0.goal}"
        )
        return [
            self._with_role_filled(each, description=self._fill(template.format(each))) for each in others
        ]

    def _fill(self, text: str, clearance: Collection[str] = ()) -> str:
        """Fill `{{name}}` too, as CrewAI does. It stays text only if there is no such input."""
        inputs = self._input.by_name.data
        text = _DOUBLED_BRACES.sub(lambda found: found[1] if found[2] in inputs else found[0], text)
        return super()._fill(text, clearance)
