"""Defines `Crew`, which is called like any other runnable."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from sennit import Runnable
from sennit.agents import Agent
from sennit.crew.config import CrewConfig
from sennit.crew.kinds import CREW
from sennit.crew.results import CrewResult, CrewResultCodec
from sennit.crew.runner import CrewRunner
from sennit.crew.task import Task
from sennit.extend import Codec
from sennit.models import Model


class Crew(Runnable[Any, CrewResult]):
    """A crew is a list of tasks. Its input is a dict that fills the `{placeholders}` of its tasks and roles.

    A `manager` delegates each task that names no agent to one of `agents`, and accepts or returns all work.
    """

    kind = CREW.name
    main_field = "output"
    output_type = CrewResult

    def __init__(
        self,
        tasks: Iterable[Task],
        name: str = "crew",
        *,
        manager: Agent[Any] | Model | None = None,
        agents: Iterable[Callable[..., Any]] = (),
        description: str = "",
    ) -> None:
        super().__init__(name)
        self.description = description
        self._config = config = CrewConfig(self.name, tasks, manager, agents)
        self._runner = CrewRunner(config)
        self.tasks, self.manager, self.workers = config.tasks, config.manager, config.workers

    @classmethod
    def from_yaml(
        cls,
        agents: str | Path,
        tasks: str | Path,
        *,
        model: Model | None = None,
        assign: Mapping[str, str] | None = None,
        name: str = "crew",
        manager: Agent[Any] | Model | str | None = None,
        tools: Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]] = (),
        outputs: Mapping[str, Any] | Iterable[type] = (),
        models: Mapping[str, Model] | None = None,
        folder: str | Path = ".",
    ) -> "Crew":
        """Build a crew from CrewAI's agents.yaml and tasks.yaml.

        `model` is for agents that name no `llm`, and `assign` for tasks that name no agent. `tools`,
        `outputs` and `models` hold what the files refer to by name. Output files stay inside `folder`.
        """
        from sennit.crew.yaml.loader import Supplied, by_name, load
        from sennit.crew.yaml.runner import YamlCrewRunner

        supplied = Supplied(model, models or {}, by_name(tools), by_name(outputs), assign or {}, Path(folder))
        spec = load(Path(agents), Path(tasks), manager, supplied)
        crew = Crew(
            [each.task for each in spec.tasks.values()], name, manager=spec.manager, agents=spec.workers()
        )
        crew._runner = YamlCrewRunner(crew._config, spec)
        return crew

    @property
    def input_type(self) -> Any:
        make_type: Any = TypedDict
        names = self._runner.input_codec.placeholders
        return make_type(f"input of {self.name}", dict.fromkeys(names, str)) if names else str

    @property
    def input_codec(self) -> Codec:
        return self._runner.input_codec

    @property
    def output_codec(self) -> Codec:
        return CrewResultCodec(self._config.output_codecs)

    def main_codecs(self) -> list[Codec]:
        return [each for name in reversed(self.tasks) for each in self._config.output_codecs(name)]

    async def __call__(self, input: Any = None) -> CrewResult:
        return await super().__call__(input)

    async def perform(self, input: Any) -> CrewResult:
        return await self._runner.run(input)
