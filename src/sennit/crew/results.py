"""Defines the results of tasks and crews, which are stored with the classes and labels of their outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import from_json

from sennit.extend import Codec, Contribution, Encoded, Marked
from sennit.extend.labels import Mark, beneath
from sennit.extend.values import Exact


@dataclass(frozen=True)
class TaskResult:
    """A task result tells how one task of a crew ended."""

    name: str
    status: Literal["done", "skipped", "failed"]
    agent: str | None = None
    """This is the name of the worker who did the task."""
    output: Any = None
    revisions: int = 0
    reason: str = ""
    """This says why the task was skipped, failed, or went to its fallback."""
    marks: list[Mark] = field(default_factory=list, repr=False)
    """These are the private paths of `output`."""

    def __sennit_shown__(self) -> Marked:
        output, class_name = output_of(self).to_data()
        return Marked(vars(self) | {"output": output, "type": class_name}, beneath(self.marks, "output"))


@dataclass(frozen=True)
class CrewResult:
    """A crew result holds the result of each task, and the output of the last one that was done."""

    output: Any
    tasks: tuple[TaskResult, ...]

    def __sennit_shown__(self) -> Marked:
        tasks, last = Marked.of(self.tasks, "a crew's tasks"), _last_output(self.tasks)
        marks = beneath(tasks.marks, "tasks") + beneath(last.marks, "output")
        return Marked({"output": last.to_data()[0], "tasks": tasks.data}, marks)


def output_of(task: TaskResult) -> Contribution:
    return Contribution(task.output, task.marks)


def crew_result(tasks: Sequence[TaskResult]) -> CrewResult:
    return CrewResult(_last_output(tasks).unlabelled, tuple(tasks))


def _last_output(tasks: Sequence[TaskResult]) -> Contribution:
    return next((output_of(task) for task in reversed(tasks) if task.status == "done"), Contribution(None))


class _ResultCodec(ABC):
    def encode(self, value: TaskResult | CrewResult, place: str) -> Encoded:
        shown = Marked.of(value, place)
        json = Encoded.json_of(shown.data, place)
        return Encoded(json, shown.marks, Exact.with_notes(self.decode(json, place), Exact.notes(value)))

    @abstractmethod
    def decode(self, json: str, place: str) -> TaskResult | CrewResult: ...


class TaskResultCodec(_ResultCodec):
    """This codec stores one task's result, whose output comes back by a type that the task declares."""

    def __init__(self, output_codecs: Sequence[Codec]) -> None:
        self._output_codecs = output_codecs

    def decode(self, json: str, place: str) -> TaskResult:
        return _read_task(from_json(json), self._output_codecs)


class CrewResultCodec(_ResultCodec):
    """This codec stores a crew's result. It finds the types of each output by the name of its task."""

    def __init__(self, output_codecs: Callable[[str], Sequence[Codec]]) -> None:
        self._output_codecs = output_codecs

    def decode(self, json: str, place: str) -> CrewResult:
        tasks = from_json(json)["tasks"]
        return crew_result([_read_task(task, self._output_codecs(task["name"])) for task in tasks])


def _read_task(data: dict[str, Any], output_codecs: Sequence[Codec]) -> TaskResult:
    data["output"] = Contribution.read_data(data["output"], data.pop("type"), output_codecs)
    data["marks"] = [(path, labels) for path, labels in data["marks"]]
    return TaskResult(**data)
