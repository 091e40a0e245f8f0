"""Interprets CrewAI's keys. Each is honoured, changes nothing about the result, or is refused."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sennit import now
from sennit.agents import Agent, Guard, Memory
from sennit.crew.task import Task
from sennit.crew.yaml.document import Value, read_entries
from sennit.crew.yaml.output_files import OutputFile
from sennit.crew.yaml.runner import AgentSpec, CrewSpec, LastTurn, TaskSpec
from sennit.errors import UsageError
from sennit.extend.checks import Option, Signature, suggest
from sennit.models import LLM, Fallback, Model, as_model, provider_name

Fields = Mapping[str, Value]
Tools = Mapping[str, Callable[..., Any]]

# CrewAI's defaults.
MAX_ITER = 25
GUARDRAIL_RETRIES = 3

_OUTPUT_KEYS = ("output_pydantic", "output_json", "response_model")
# fmt: off
_AGENT_KEYS = (
    "role", "goal", "backstory", "llm", "tools", "max_iter", "allow_delegation", "max_rpm", "max_tokens",
    "max_retry_limit", "max_execution_time", "guardrail", "guardrail_max_retries", "memory", "inject_date",
    "date_format",
)
_TASK_KEYS = (
    "description", "expected_output", "agent", "context", "async_execution", "human_input", "markdown",
    "tools", "guardrail", "guardrails", "guardrail_max_retries", "max_retries", "output_file",
    "create_directory", *_OUTPUT_KEYS,
)
# Labels, logging, and options of what is refused below.
_IGNORED = ("name", "verbose", "cache", "code_execution_mode", "max_reasoning_attempts")
_ONLY_ON = ("respect_context_window", "use_system_prompt", "use_better_compaction")
_ONLY_OFF_FOR_AGENTS = (
    "allow_code_execution", "multimodal", "reasoning", "planning", "planning_config", "function_calling_llm",
    "step_callback", "callbacks", "cache_handler", "system_template", "prompt_template", "response_template",
    "knowledge", "knowledge_sources", "knowledge_config", "knowledge_storage", "embedder", "mcps", "apps",
    "a2a", "skills", "from_repository", "tools_requiring_approval", "tool_failure_policy", "artifacts",
    "conversational", "checkpoint", "security_config", "config",
)
_ONLY_OFF_FOR_TASKS = (
    "callback", "callbacks", "converter_cls", "input_files", "artifact", "tool_failure_policy",
    "allow_crewai_trigger_context", "security_config", "config",
)
# fmt: on
_INSTEAD = {
    "allow_code_execution": "Name the code tool under `tools` instead.",
    "knowledge_sources": "Name a tool that searches them under `tools` instead.",
    "tools_requiring_approval": "Give those tools `@effect(approve=True)` instead.",
}
_PROVIDERS = {"openai": "openai-chat", "ollama_chat": "ollama", "hosted_vllm": "vllm"}
# In CrewAI, "openai/" also names any compatible server, and those speak only chat completions. OpenAI's own
# reasoning models take tools only through the Responses API.
_NEEDS_RESPONSES = re.compile(r"gpt-[5-9]|o\d|codex")
_BARE_MODELS = {"claude-": "anthropic", "gemini-": "gemini"}
_BARE_MODELS |= dict.fromkeys(("gpt-", "chatgpt-", "o1", "o3", "o4"), "openai")


@dataclass(frozen=True)
class Supplied:
    """These are the objects that the files refer to by name, and that the caller supplies."""

    model: Model | None
    models: Mapping[str, Model]
    tools: Tools
    outputs: Mapping[str, Any]
    assign: Mapping[str, str]
    folder: Path


def by_name(given: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    return {getattr(item, "name", None) or Signature.name_of(item): item for item in given}


def load(agents: Path, tasks: Path, manager: Agent[Any] | Model | str | None, supplied: Supplied) -> CrewSpec:
    """Read and check both files. `manager` may be the key of one of the agents."""
    agent_entries = read_entries(agents, "role", (*_AGENT_KEYS, *_IGNORED, *_ONLY_ON, *_ONLY_OFF_FOR_AGENTS))
    task_entries = read_entries(tasks, "description", (*_TASK_KEYS, *_IGNORED, *_ONLY_OFF_FOR_TASKS))
    for task, agent in supplied.assign.items():
        _check_named("assign", task, task_entries, tasks)
        _check_named("assign", agent, agent_entries, agents)
    specs = {key: _agent_spec(key, entry, supplied) for key, entry in agent_entries.items()}
    if isinstance(manager, str):
        _check_named("manager", manager, specs, agents)
        manager = specs[manager].agent
    return CrewSpec(specs, _TaskLoader(task_entries, specs, supplied, manager).load(), manager)


def _check_named(option: str, name: str, known: Mapping[str, Any], path: Path) -> None:
    if not isinstance(name, str) or name not in known:
        raise UsageError(f"`{option}` names {name!r:.80}, which is not in {path}. {suggest(name, known)}")


def _fields(entry: Value) -> Fields:
    """Return the keys that have a value, and refuse any that Sennit cannot honour."""
    fields = {key: value for key, value in entry.fields().items() if value.data not in (None, "")}
    for key, value in fields.items():
        if key in (*_ONLY_OFF_FOR_AGENTS, *_ONLY_OFF_FOR_TASKS) and not value.is_off:
            fix = _INSTEAD.get(key, "Remove it, or build this crew in Python.")
            value.refuse(f"Sennit cannot honour this key. {fix}")
        if key in _ONLY_ON and not value.flag():
            value.refuse("Sennit cannot switch this off. Remove it.")
    return fields


def _text(fields: Fields, key: str, default: str = "") -> str:
    return fields[key].text() if key in fields else default


def _flag(fields: Fields, key: str, default: bool = False) -> bool:
    return fields[key].flag() if key in fields else default


def _count(fields: Fields, key: str, default: int = 0, least: int = 1) -> int:
    return fields[key].count(least) if key in fields else default


def _items(fields: Fields, key: str) -> list[Value]:
    return fields[key].items() if key in fields else []


def _tools(fields: Fields, known: Tools) -> list[Callable[..., Any]]:
    named = {item.text(): item for item in _items(fields, "tools")}
    return [item.among(known, "tool", "Pass it in `tools=`.") for item in named.values()]


def _agent_spec(name: str, entry: Value, supplied: Supplied) -> AgentSpec:
    fields = _fields(entry)
    model, max_iter = _model(entry, fields, supplied), _count(fields, "max_iter", MAX_ITER)
    retries = _count(fields, "guardrail_max_retries", GUARDRAIL_RETRIES, least=0)
    dated = partial(_date, _text(fields, "date_format", "%Y-%m-%d"))
    options: dict[str, Any] = {
        "role": entry.fields()["role"].text(),
        "goal": _text(fields, "goal"),
        "backstory": _text(fields, "backstory"),
        "instructions": dated if _flag(fields, "inject_date") else "",
        "tools": _tools(fields, supplied.tools),
        "guards": [Guard(rule.text(), model=model) for rule in _items(fields, "guardrail")],
        "memory": [Memory()] if _flag(fields, "memory") else [],
        "hooks": [LastTurn(max_iter)],
        "max_turns": max_iter + 1 + retries,
        "max_corrections": retries,
    }
    with entry.blamed():
        agent = Agent(Option(name, "An agent's name").name(), model=model, **options)
    return AgentSpec(
        agent, max_iter, _flag(fields, "allow_delegation"), _count(fields, "max_execution_time") or None
    )


async def _date(form: str) -> str:
    return f"The current date is {(await now()).astimezone().strftime(form)}."


def _model(entry: Value, fields: Fields, supplied: Supplied) -> Model:
    if "llm" in fields:
        model = _named_model(fields["llm"], supplied.models)
    elif supplied.model is None:
        entry.refuse("it has no 'llm'. Add one, or pass `model=`.")
    else:
        model = as_model(supplied.model, "`model` of Crew.from_yaml")
    if not fields.keys() & {"max_rpm", "max_tokens", "max_retry_limit"}:
        return model
    tuned = [_tuned(as_model(candidate, "A crew"), fields) for candidate in model.candidates()]
    return Fallback(tuned) if len(tuned) > 1 else tuned[0]


def _tuned(shared: Model, fields: Fields) -> Model:
    model = shared.copy(per_minute=_count(fields, "max_rpm") or None)
    if "max_tokens" in fields:
        model.max_tokens = _count(fields, "max_tokens")
    model.attempts = 1 + _count(fields, "max_retry_limit", shared.attempts - 1, least=0)
    return model


def _named_model(llm: Value, models: Mapping[str, Model]) -> Model:
    """Return the model that `llm` names, alone or as `model` beside its settings."""
    fields = llm.fields() if isinstance(llm.data, dict) else {"model": llm}
    value, settings = fields.get("model", llm), fields.keys() - {"model"}
    if (name := value.text()) in models:
        return as_model(models[name], f"`models[{name!r}]` of Crew.from_yaml")
    fix = f"Pass the model itself in `models={{{name!r:.80}: ...}}`."
    for key in sorted(settings - {"temperature", "max_tokens"}):
        fields[key].refuse(f"only 'temperature' and 'max_tokens' are read here. {fix}")
    provider, _, model = name.partition("/")
    if not model:
        provider, model = next((p for start, p in _BARE_MODELS.items() if name.startswith(start)), ""), name
    if (known := _PROVIDERS.get(provider) or provider_name(provider)) is None:
        hint = f" {suggest(name, models)}" if models else ""
        value.refuse(f"{name!r:.80} is not 'provider/model' with a provider that Sennit knows.{hint} {fix}")
    if provider == "openai" and _NEEDS_RESPONSES.match(model):
        known = "openai"
    try:
        temperature = float(fields["temperature"].text()) if "temperature" in settings else None
    except ValueError:
        fields["temperature"].refuse("this must be a number, such as 0.7.")
    max_tokens = _count(fields, "max_tokens") or None
    with value.blamed():
        return LLM(f"{known}:{model}", temperature=temperature, max_tokens=max_tokens)


class _TaskLoader:
    """This loader reads the tasks in order. Each follows the one before it, unless both are asynchronous."""

    def __init__(
        self, entries: Fields, agents: Mapping[str, AgentSpec], supplied: Supplied, manager: object
    ) -> None:
        self._entries, self._agents, self._supplied, self._manager = entries, agents, supplied, manager
        self._specs: dict[str, TaskSpec] = {}

    def load(self) -> dict[str, TaskSpec]:
        same_stage: list[Task] = []
        last_synchronous: list[Task] = []
        stage = 0
        for name, entry in self._entries.items():
            fields = _fields(entry)
            is_async = _flag(fields, "async_execution")
            task = self._task(name, entry, fields, last_synchronous if is_async else None)
            if not (is_async and same_stage) or any(needed in same_stage for needed in task.context or ()):
                stage, same_stage = stage + 1, []
            if is_async:
                same_stage.append(task)
            else:
                same_stage, last_synchronous = [], [task]
            rules = [rule.text() for rule in _items(fields, "guardrails") or _items(fields, "guardrail")]
            retries = _count(fields, "max_retries", GUARDRAIL_RETRIES, least=0)
            retries = _count(fields, "guardrail_max_retries", retries, least=0)
            tools = _tools(fields, self._supplied.tools)
            self._specs[name] = TaskSpec(task, stage, tools, rules, retries, self._file(fields))
        return self._specs

    def _task(self, name: str, entry: Value, fields: Fields, context: list[Task] | None) -> Task:
        if "context" in entry.fields():  # with no value, it means none
            context = [self._earlier(item) for item in _items(fields, "context")]
        expected = _text(fields, "expected_output")
        expected += "\nFormat the answer in Markdown." if _flag(fields, "markdown") else ""
        typed = [fields[key] for key in _OUTPUT_KEYS if key in fields and not fields[key].is_off]
        outputs = [value.among(self._supplied.outputs, "type", "Pass it in `outputs=`.") for value in typed]
        if any(output != outputs[0] for output in outputs):
            typed[-1].refuse(f"line {typed[0].line} gives the task another output type. Remove one.")
        with entry.blamed():
            Option(name, "A task's name").name()
        return Task(
            entry.fields()["description"].text(),
            self._agent(name, entry, fields),
            expected_output=expected,
            output=outputs[0] if outputs else None,
            context=context,
            name=name,
            sign_off=_flag(fields, "human_input"),
        )

    def _agent(self, task: str, entry: Value, fields: Fields) -> Agent[Any] | None:
        assigned, named = self._supplied.assign.get(task), fields.get("agent")
        if named and assigned not in (None, named.text()):
            named.refuse(f"`assign` gives this task to {assigned!r}. It is for tasks that name no agent.")
        spec = named.among(self._agents, "agent") if named else self._agents.get(assigned or "")
        if spec is None and self._manager is None:
            entry.refuse(f"it has no 'agent'. Add one, or pass `assign={{{task!r}: ...}}` or `manager=`.")
        if spec and spec.agent is self._manager:
            (named or entry).refuse("the manager does no task itself. Name another agent, or none.")
        return spec.agent if spec else None

    def _earlier(self, item: Value) -> Task:
        item.among(self._entries, "task")
        if item.text() not in self._specs:
            item.refuse(f"{item.text()!r} does not come before this task. Move it up: tasks run in order.")
        return self._specs[item.text()].task

    def _file(self, fields: Fields) -> OutputFile | None:
        if (value := fields.get("output_file")) is None:
            return None
        template = value.text().replace("\\", "/")
        if template.startswith("~") or template.endswith("/"):
            value.refuse("give a file's path inside the output folder, and that folder as `folder=`.")
        # As in CrewAI, a leading slash does not make it absolute.
        folder = self._supplied.folder.absolute()
        file = OutputFile(folder, template.lstrip("/"), _flag(fields, "create_directory", True))
        with value.blamed():
            file.path_of(file.template)
        return file
