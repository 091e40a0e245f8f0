"""Checks a crew's tasks and workers once, and works out what every run needs to know of them."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from sennit import Runnable
from sennit.agents import Agent
from sennit.crew.inputs import placeholders_in
from sennit.crew.task import Task
from sennit.errors import UsageError
from sennit.extend import Codec, Participant, codec
from sennit.extend.checks import Option
from sennit.models import Model, as_model

_MANAGER_INSTRUCTIONS = (
    "You manage a crew. You delegate each task and judge the work, and do none of it yourself."
)


class CrewConfig:
    """A crew's configuration is its tasks by name, what each waits for, and who may do them."""

    def __init__(
        self,
        name: str,
        tasks: Iterable[Task],
        manager: Agent[Any] | Model | None,
        agents: Iterable[Callable[..., Any]],
    ) -> None:
        self.name = name
        self.manager = manager if isinstance(manager, Agent | None) else self._default_manager(manager)
        self.tasks = self._tasks_by_name([tasks] if isinstance(tasks, Task) else tasks)
        self.context = {name: self._context_of(name) for name in self.tasks}
        """Each task's name maps to the names of the tasks whose outputs it waits for."""
        self.workers = self._workers_by_name(agents)

    def placeholders(self) -> dict[str, str]:
        """Return each placeholder in the tasks and roles, with the first place where it stands."""
        texts = [
            (f"the task {name!r}", f"{task.description}\n{task.expected_output}")
            for name, task in self.tasks.items()
        ]
        helpers = (
            each for task in self.tasks.values() for each in (task.agent, task.review, task.on_failure)
        )
        for agent in (*self.workers.values(), self.manager, *helpers):
            if isinstance(agent, Agent):
                texts.append((f"the agent {agent.name!r}", f"{agent.role}\n{agent.goal}\n{agent.backstory}"))
        places: dict[str, str] = {}
        for place, text in texts:
            for name in placeholders_in(text):
                places.setdefault(name, place)
        return places

    def output_codecs(self, name: str) -> list[Codec]:
        """Return a codec for each type that a task's output may have, or none if the task is gone."""
        if (task := self.tasks.get(name)) is None:
            return []
        if task.output is not None:
            return [codec(task.output)]
        workers = (*([task.agent] if task.agent else self.workers.values()), task.on_failure)
        return [each for worker in workers if isinstance(worker, Runnable) for each in worker.main_codecs()]

    def _default_manager(self, model: Model) -> Agent[Any]:
        model = as_model(model, f"`manager` of {self.name!r}")
        return Agent("manager", model=model, instructions=_MANAGER_INSTRUCTIONS)

    def _tasks_by_name(self, tasks: Iterable[Task]) -> dict[str, Task]:
        """Name an unnamed task after its agent, so that its description can change under a waiting run."""
        named: dict[str, Task] = {}
        counts: Counter[str] = Counter()
        for task in tasks:
            if not isinstance(task, Task):
                raise UsageError(f"The crew {self.name!r} is given {task!r:.80}. Give a list of Tasks.")
            stem = task.name or (task.agent.name if task.agent else "task")
            counts[stem] += 1
            name = stem if task.name or counts[stem] == 1 else f"{stem} {counts[stem]}"
            if Option(name, "A task's name").name() in named or task in named.values():
                raise UsageError(
                    f"The crew {self.name!r} has {task!r} twice. Give each task a `name=` of its own."
                )
            named[name] = task
        if not named:
            raise UsageError(f"The crew {self.name!r} has no tasks. Give a list of Tasks.")
        return named

    def _context_of(self, name: str) -> list[str]:
        names, context = list(self.tasks), self.tasks[name].context
        earlier = {self.tasks[each]: each for each in names[: names.index(name)]}
        for task in context or ():
            if not isinstance(task, Task) or task not in earlier:
                raise UsageError(
                    f"In {self.name!r}, the context of {name!r} holds {task!r}. List that task before it."
                )
        return [earlier[task] for task in (earlier if context is None else context)]

    def _workers_by_name(self, agents: Iterable[Callable[..., Any]]) -> dict[str, Runnable[Any, Any]]:
        listed = [Participant(agent).runnable for agent in agents]
        listed += [task.agent for task in self.tasks.values() if task.agent]
        workers = {worker.name: worker for worker in listed}
        for worker in listed:
            if self.manager and (worker is not workers[worker.name] or worker is self.manager):
                raise UsageError(
                    f"In {self.name!r}, {worker.name!r} is the manager too, or names two workers."
                )
        for task in self.tasks.values():
            if task.agent is None and not (self.manager and workers):
                raise UsageError(
                    f"In {self.name!r}, {task!r} has no agent. Give it one, or the crew a manager and agents."
                )
        return workers
