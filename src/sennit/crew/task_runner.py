"""Runs one task: it is assigned, done, reviewed and revised until it may be passed on."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from inspect import isawaitable
from itertools import count
from typing import Any, Literal

from typing_extensions import TypedDict

from sennit import Approval, Function, Runnable
from sennit.agents import Agent, Judgement, as_data, has_line
from sennit.crew.config import CrewConfig
from sennit.crew.inputs import CrewInput, CrewInputCodec
from sennit.crew.results import TaskResult, output_of
from sennit.errors import Expired, InvalidValue, LimitReached, TaskFailed, UsageError
from sennit.extend import Contribution, Marked, Participant, RunContext, codec
from sennit.extend.labels import marks_for

Worker = Runnable[Any, Any]
Sections = dict[str, Contribution]
"""These are the parts of a prompt that follow the task and its context, by heading."""

_ASK_FOR_REVIEW = (
    "Review the work above. If it does the task as expected, reply PASS on a line of its own. "
    "If not, say what must change."
)
_PASSING_WORDS = ("pass", "passed", "approve", "approved", "accept", "accepted", "ok", "lgtm", "通过")
_INPUT_FIX = "Give its Task an `input=` function."


class TaskRunner:
    """A task runner takes one task of one run to its result. It is made inside the task's recorded call."""

    def __init__(
        self, config: CrewConfig, name: str, input: CrewInput, context: Sequence[TaskResult]
    ) -> None:
        self._config, self._name, self._input = config, name, input
        self._task = config.tasks[name]
        self._context = [result for result in context if result.status == "done"]
        self._run = RunContext.current()
        self._attempts = count(1)
        self._tried_positions: list[str] = []

    async def run(self) -> TaskResult:
        task = self._task
        if reason := await self._reason_to_skip():
            return TaskResult(self._name, "skipped", reason=reason)
        try:
            return await self._revise_until_accepted(None)
        except (UsageError, LimitReached):
            raise
        except Exception as error:
            if task.on_failure == "stop":
                raise
            reason = f"{type(error).__name__}: {error}"
        if not isinstance(task.on_failure, Runnable):
            return TaskResult(self._name, "failed", reason=reason)
        return replace(await self._revise_until_accepted(task.on_failure), reason=reason)

    async def _reason_to_skip(self) -> str:
        if self._task.context and not self._context:
            return "No task of its context gave an output."
        holds = self._task.when(self._context_outputs()) if self._task.when else True
        return "" if (await holds if isawaitable(holds) else holds) else "Its `when` did not hold."

    async def _revise_until_accepted(self, fallback: Worker | None) -> TaskResult:
        """Have the task done until no reviewer objects, or raise TaskFailed."""
        task, feedback, revisions, sent_back = self._task, Sections(), 0, 0
        failures_left = self._failures_allowed(fallback)
        while True:
            attempt = next(self._attempts)
            worker, instructions = (fallback, {}) if fallback else await self._assign(attempt, feedback)
            output, failure = await self._work(worker, attempt, feedback | instructions)
            objection = None if failure else await self._review(attempt, output)
            if objection and (sent_back := sent_back + 1) > task.max_revisions:
                failure, sent_back = f"It did not pass its review in max_revisions={task.max_revisions}.", 0
            if not failure and not objection and task.sign_off:
                objection, failure = await self._sign_off(attempt, output)
            if not failure and not objection:
                return TaskResult(
                    self._name, "done", worker.name, output.unlabelled, revisions, "", output.marks
                )
            if failure and not (failures_left := failures_left - 1):
                raise TaskFailed(
                    f"The task {self._name!r} of {self._config.name!r} has nothing to pass on. {failure} "
                    "Resume the run to try again, or give the task `on_failure=`."
                )
            feedback = {"The last attempt": output, "What must change": objection or Contribution(failure)}
            revisions += 1

    def _failures_allowed(self, fallback: Worker | None) -> int:
        """Allow one more failure for each resume, which first gets all the recorded failures again."""
        # A failure that was handled is settled, so a resume must not change how many tries it had.
        is_last_resort = fallback is not None or self._task.on_failure == "stop"
        return 1 + self._run.failures(TaskFailed) if is_last_resort else 1

    # Doing the work.

    async def _assign(self, attempt: int, feedback: Sections) -> tuple[Worker, Sections]:
        """Return the worker for this attempt, with the manager's instructions if there is a manager."""
        task, manager = self._task, self._config.manager
        if manager is None:
            assert task.agent is not None
            return task.agent, {}
        workers = {task.agent.name: task.agent} if task.agent else self._config.workers
        roster = "\n".join(
            f"- {name}: {self._fill(worker.description)}".rstrip(": ") for name, worker in workers.items()
        )
        # Its only possible answer is a delegation, so it cannot do the work itself.
        manager = self._with_role_filled(
            manager, output=_delegation_type(tuple(workers)), tools=(), guards=()
        )
        request = {"Delegate this task to one of these workers, with instructions": Contribution(roster)}
        with self._run.private(manager.clearance):
            prompt = self._prompt(manager.clearance, feedback | request)
            choice = await manager.respond(f"delegate#{attempt}", prompt, stream=False)
        instructions = Contribution(choice["instructions"], marks_for(manager.clearance))
        return workers[choice["worker"]], {"Your manager's instructions": instructions}

    async def _work(self, worker: Worker, attempt: int, sections: Sections) -> tuple[Contribution, str]:
        """Return the worker's output, and the reason why it may not be passed on if there is one."""
        if isinstance(worker, Agent):
            typed = {} if self._task.output is None else {"output": self._task.output}
            worker = self._with_role_filled(worker, more_tools=self._colleagues(worker), **typed)
        participant = Participant(worker)
        position = participant.position(attempt)
        with self._run.revising(self._tried_positions):
            self._tried_positions.append(position)
            result = await worker.at(position, self._input_for(participant, sections))
        return self._checked(worker, participant.contribution(position, result))

    def _checked(self, worker: Worker, output: Contribution) -> tuple[Contribution, str]:
        value = output.unlabelled
        if (value.strip() if isinstance(value, str) else value) in (None, "", [], {}):
            return output, f"The output of {worker.name!r} is empty."
        if self._task.output is None or isinstance(worker, Agent):
            return output, ""
        try:
            encoded = codec(self._task.output).encode(value, f"the output of {worker.name!r}")
        except InvalidValue as error:
            # The error quotes the value, which must not show if part of it is private.
            vague = f"The output of {worker.name!r} is not of its type."
            return output, vague if output.marks else str(error)
        return Contribution(encoded.value, output.marks + encoded.marks), ""

    def _input_for(self, participant: Participant, sections: Sections) -> Any:
        worker, inputs = participant.runnable, self._input.by_name
        if self._task.input:
            return self._task.input(as_data(inputs, ()), self._context_outputs())
        prompt = self._prompt(getattr(worker, "clearance", ()), sections)
        if isinstance(worker, Agent) and worker.input_type is str:
            return prompt
        if isinstance(worker.input_codec, CrewInputCodec):
            return Marked(inputs.data | {"task": prompt}, inputs.marks)
        offered = [Contribution(prompt), *map(output_of, reversed(self._context)), self._input.whole]
        return participant.input_from(offered, _INPUT_FIX)

    def _colleagues(self, asker: Agent[Any]) -> list[Agent[Any]]:
        """Return the agents of the context as tools. They have no tools, so asking them repeats no work."""
        colleagues = []
        for result in self._context if self._task.may_ask else ():
            agent = self._config.workers.get(result.agent or "")
            # A question is free text, so it may hold whatever the asker has been shown.
            if isinstance(agent, Agent) and asker.clearance <= agent.clearance:
                colleagues.append(self._as_colleague(agent, result))
        return colleagues

    def _as_colleague(self, agent: Agent[Any], result: TaskResult) -> Agent[Any]:
        task = self._config.tasks[result.name]
        description = self._fill(task.description, agent.clearance)
        output = output_of(result).as_text(agent.clearance)
        return self._with_role_filled(
            agent,
            name=f"ask_{result.name}",
            description=f"Put a question to the agent who did the task {result.name!r}.",
            instructions=(
                f"You did this task:\n{description}\n\nYour output:\n{output}\n\nAnswer a colleague about it."
            ),
            tools=(),
            input=None,
            output=str,
            guards=agent.output_guards if agent.output_type is str and not task.output else (),
        )

    # Reviewing it.

    async def _review(self, attempt: int, output: Contribution) -> Contribution | None:
        """Ask the manager and then the task's reviewer, and return the first objection."""
        manager = self._config.manager and self._config.manager.replace(output=Judgement, tools=(), guards=())
        for position, reviewer in ((f"accept#{attempt}", manager), (f"review#{attempt}", self._task.review)):
            if reviewer is None:
                continue
            # Its objection may quote what it has seen, in a form that has no marks of its own.
            if isinstance(reviewer, Agent):
                labels = set(reviewer.clearance if reviewer is manager else ())
            else:
                labels = {label for _, its in output.marks for label in its or [""]}
            with self._run.private(labels):
                result = await self._ask_reviewer(reviewer, position, output)
            if objection := _objection_in(Participant(reviewer).contribution(position, result)):
                return Contribution(objection.unlabelled, objection.marks + marks_for(labels))
        return None

    async def _ask_reviewer(self, reviewer: Worker, position: str, output: Contribution) -> Any:
        if isinstance(reviewer, Agent):
            reviewer = self._with_role_filled(reviewer)
            request = _ASK_FOR_REVIEW if reviewer.output_type is str else "Review the work above."
            prompt = self._prompt(reviewer.clearance, {"The work": output})
            return await reviewer.respond(position, f"{prompt}\n\n{request}", stream=False)
        # A check must not pass on text that it never saw, so a function gets the work whole.
        work = Contribution(
            deepcopy(output.unlabelled), [] if isinstance(reviewer, Function) else output.marks
        )
        if reviewer.input_type is Any and not work.marks:
            return await reviewer.at(position, work.unlabelled)
        return await reviewer.at(position, Participant(reviewer).input_from([work], _INPUT_FIX))

    async def _sign_off(self, attempt: int, output: Contribution) -> tuple[Contribution | None, str]:
        """Ask a person. A refusal with a reason is an objection, and one without is a failure."""
        prompt = f"Sign off the task {self._name!r}?"
        chinese = {prompt: f"是否验收任务“{self._name}”？", "task": "任务", "output": "输出"}
        try:
            answer = await self._run.ask(
                f"sign-off#{attempt}",
                prompt,
                bool | Approval[None],
                about={"task": self._fill(self._task.description), "output": output},
                to=None if isinstance(self._task.sign_off, bool) else self._task.sign_off,
                kind="approval",
                translations={"zh": chinese},
            )
        except Expired:
            return None, "Nobody signed it off in time."
        approval = Approval(answer) if isinstance(answer, bool) else answer
        if approval.approved:
            return None, ""
        if approval.reason:
            return Contribution(approval.reason), ""
        return None, "A person refused to sign it off."

    # Writing prompts.

    def _prompt(self, clearance: Collection[str], more: Sections) -> str:
        """Write the task, its context and any more sections for a reader with this clearance."""
        sections = {"Expected output": Contribution(self._fill(self._task.expected_output, clearance))}
        if not self._input.fills_placeholders:
            sections["The request"] = self._input.whole
        sections |= {f"The output of the task {each.name!r}": output_of(each) for each in self._context}
        texts = (
            f"{heading}:\n{section.as_text(clearance)}"
            for heading, section in (sections | more).items()
            if section.unlabelled not in (None, "", {})
        )
        return "\n\n".join((self._fill(self._task.description, clearance), *texts))

    def _with_role_filled(self, agent: Agent[Any], **options: Any) -> Agent[Any]:
        """Copy an agent with other options, and with the placeholders of its role filled."""
        for part in ("role", "goal", "backstory"):
            options[part] = self._fill(getattr(agent, part), agent.clearance)
        return agent.replace(**options)

    def _fill(self, text: str, clearance: Collection[str] = ()) -> str:
        return self._input.fill(text, clearance)

    def _context_outputs(self) -> Mapping[str, Any]:
        return {result.name: deepcopy(output_of(result).for_code()) for result in self._context}


def _objection_in(verdict: Contribution) -> Contribution | None:
    """Return what must change, or None if the work has passed. Anything unclear is an objection."""
    data: Any = Marked.of(verdict, "a review").data
    if isinstance(data, str):
        lines = data.strip().casefold().splitlines()
        if any(has_line("\n".join(lines[:1] + lines[-1:]), word) for word in _PASSING_WORDS):
            return None
        with suppress(ValueError, RecursionError):
            data = json.loads(data)
    if isinstance(data, dict):
        has_passed = next((data[key] for key in _PASSING_WORDS if isinstance(data.get(key), bool)), False)
        return None if has_passed else verdict
    if data is None or data is True:
        return None
    return Contribution("It did not pass its review.") if data is False else verdict


@lru_cache(maxsize=256)
def _delegation_type(workers: tuple[str, ...]) -> Any:
    make_type: Any = TypedDict
    return make_type("Delegation", {"worker": Literal[workers], "instructions": str})
