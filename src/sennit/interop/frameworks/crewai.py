# mypy: disable-error-code="import-not-found"
"""Wraps CrewAI crews. A kickoff rewrites a crew's tasks, so each call runs a copy, on a thread.

CrewAI's hooks carry no usage, and its totals add up across kickoffs, so the copy's models report themselves.
"""

import asyncio
import copy
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sennit.core.effects.verdicts import note_thread
from sennit.core.parallel import start_thread
from sennit.errors import InvalidValue
from sennit.extend.values import dumps
from sennit.interop.frameworks.adapter import Adapter, from_openai, specs
from sennit.interop.frameworks.recorder import Exchange, Recorder
from sennit.journal.schemas import typed_dict
from sennit.models.messages import Message, Request

_TEMPLATES = ("description", "expected_output", "output_file", "role", "goal", "backstory")
_MODELS = ("llm", "function_calling_llm", "manager_llm", "planning_llm")

_tokens: ContextVar[Counter[str] | None] = ContextVar("sennit_crewai_tokens", default=None)
"""This counts the tokens of the request under way."""


class CrewAI(Adapter):
    def __init__(self, crew: Any) -> None:
        self._crew = _copy(crew)
        self.name = crew.name or "crew"
        self.memory = "`memory`" if any(part.memory for part in (crew, *_agents(crew))) else ""
        self._keys = sorted(key for key in self._crew.fetch_inputs() if re.fullmatch(r"[A-Za-z_][\w-]*", key))
        if len(self._keys) != 1:
            self.takes = typed_dict("Inputs", dict.fromkeys(self._keys, str), closed=True)

    def read(self, input: Any) -> Any:
        keys = self._keys
        if input is not None and not isinstance(input, dict):
            if len(keys) != 1:
                raise InvalidValue(
                    f"The crew {self.name!r} is given a {type(input).__name__}, and has {len(keys)} "
                    f"placeholders, not one. Give a dict with the keys {keys}, or give its node or Member an "
                    "`input=` function."
                )
            return {keys[0]: input}
        missing = [key for key in keys if key not in (input or ())]
        if missing and not self._crew.before_kickoff_callbacks:
            raise InvalidValue(
                f"The crew {self.name!r} has no input for {{{missing[0]}}}. Add the key {missing[0]!r}."
            )
        return input

    async def run(self, given: Any, recorder: Recorder) -> Any:
        thread = start_thread(partial(self._kick_off, given, recorder))
        # A thread cannot be stopped, and nobody is asked whether it happened while it is still at work.
        key = recorder.scope.entry.last_note("intent").details()["key"]  # type: ignore[union-attr]
        note_thread(thread, key)
        return await asyncio.wrap_future(thread)

    def main_value(self, result: Any, input: Any) -> Any:
        return result.pydantic or result.json_dict or result.raw

    def _kick_off(self, inputs: Any, recorder: Recorder) -> Any:
        crew = _copy(self._crew)
        crew.stream = False
        if crew.planning and not crew.planning_llm:
            crew.planning_llm = CrewPlanner(crew.tasks).planning_agent_llm
        guardrails = [each for task in crew.tasks for each in (task._guardrail, *task._guardrails)]
        plans = [getattr(agent, "planning_config", None) for agent in _agents(crew)]
        for owner in (crew, *_agents(crew), *guardrails, *plans):
            for field in _MODELS:
                if llm := getattr(owner, "__dict__", {}).get(field):  # reading a deprecated field would warn
                    setattr(owner, field, _Meter(copy.copy(create_llm(llm)), recorder).llm)
        return crew.kickoff(inputs=inputs)


def _agents(crew: Any) -> list[Any]:
    return [*crew.agents, *filter(None, [crew.manager_agent])]


def _copy(crew: Any) -> Any:
    """Copy a crew, and put back the placeholders that an earlier kickoff has filled with its own inputs."""
    twin = crew.copy()
    for old, new in zip([*crew.tasks, *_agents(crew)], [*twin.tasks, *_agents(twin)], strict=True):
        for field in _TEMPLATES:
            if template := getattr(old, f"_original_{field}", None):
                setattr(new, field, template)
    for task in twin.tasks:
        task._input_description = None  # the last filled-in text, which a kickoff would take for the template
    return twin


class _Meter:
    """A meter takes over three methods of one model, which belongs to a copy of the crew."""

    def __init__(self, llm: Any, recorder: Recorder) -> None:
        self.llm, self._recorder, self._lock = llm, recorder, threading.Lock()
        self._call, self._acall, self._track = llm.call, llm.acall, llm._track_token_usage_internal
        llm._token_usage = dict.fromkeys(llm._token_usage, 0)
        vars(llm).update(call=self.call, acall=self.acall, _track_token_usage_internal=self.track)

    def call(self, messages: Any, *args: Any, **options: Any) -> Any:
        if _tokens.get() is not None:  # a model that calls itself again
            return self._call(messages, *args, **options)
        exchange = self._recorder.begin(*self._about(messages, options))
        exchange.admitted.result()
        with _counting(exchange) as tokens:
            _answer(exchange, answer := self._call(messages, *args, **options), tokens)
        exchange.recorded.result()
        return answer

    async def acall(self, messages: Any, *args: Any, **options: Any) -> Any:
        if _tokens.get() is not None:
            return await self._acall(messages, *args, **options)
        async with self._recorder.recording(*self._about(messages, options)) as exchange:
            with _counting(exchange) as tokens:
                _answer(exchange, answer := await self._acall(messages, *args, **options), tokens)
        return answer

    def track(self, *args: Any, **options: Any) -> None:
        """Count one request's tokens, as the change in the model's totals, which parallel tasks share."""
        with self._lock:
            before = Counter(self.llm._token_usage)
            self._track(*args, **options)
            if (tokens := _tokens.get()) is not None:
                tokens.update(Counter(self.llm._token_usage) - before)

    def _about(self, messages: Any, options: dict[str, Any]) -> tuple[str | None, str, Request]:
        sent = [{"content": messages}] if isinstance(messages, str) else _plain(messages)
        request = Request(tuple(map(from_openai, sent)), specs(options.get("tools")))
        return getattr(options.get("from_agent"), "role", None), self.llm.model, request


@contextmanager
def _counting(exchange: Exchange) -> Iterator[Counter[str]]:
    reset = _tokens.set(tokens := Counter[str]())
    try:
        yield tokens
    except BaseException as error:
        # A reply that was paid for may still be refused, as when it does not fit its type.
        _answer(exchange, "", tokens) if tokens else exchange.fail(error)
        raise
    finally:
        _tokens.reset(reset)


def _answer(exchange: Exchange, answer: Any, tokens: Counter[str]) -> None:
    if isinstance(answer, list) and all(isinstance(call, dict | BaseModel) for call in answer):
        said = from_openai({"role": "assistant", "tool_calls": _plain(answer)})
    else:
        said = Message("assistant", answer if isinstance(answer, str) else dumps(_plain(answer)))
    exchange.answer(
        said, tokens["prompt_tokens"], tokens["completion_tokens"], tokens["cached_prompt_tokens"]
    )


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
