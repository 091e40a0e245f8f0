"""Defines the class that models extend, whose every request inside a run is recorded and metered."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, cast

from sennit.core.caller import label_set
from sennit.core.scope import current
from sennit.core.settings import Setting
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.codec import codec, shown
from sennit.journal.labels import labelled
from sennit.journal.private import redact
from sennit.journal.records import dumps
from sennit.models.base import ModelBase, check_model
from sennit.models.call import ModelCall, private_parts
from sennit.models.messages import Message, Reply, Request, with_ids
from sennit.models.schemas import object_schema
from sennit.models.tool_binding import tool_spec

NAME = "model"
"""The calls that code makes itself are recorded under this name, whichever model answers."""


class Model(ModelBase):
    """A model answers one request at a time. A subclass needs a `name` and `complete`."""

    __sennit_model__ = True
    """It can be called, and by this it is still refused where a function is meant."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "complete" in vars(cls):
            cls.complete = _metered_inside_a_run(cls.complete)  # type: ignore[method-assign]

    async def __call__(
        self,
        messages: str | Message | Iterable[str | Message | Reply | Mapping[str, Any]],
        *,
        tools: Iterable[Any] = (),
        output: Any = None,
        clearance: Collection[str] = (),
    ) -> Reply:
        """Make one recorded request, which counts against the run's limits. It runs no tool.

        Args:
            messages: A user's text, or Messages, earlier Replies and dicts with a `role` and a `content`.
            tools: The functions, runnables or ToolSpecs that the model may ask for in `reply.calls`.
            output: A type whose JSON the reply's text is to be. It is not validated.
            clearance: The labels of the private values that the model may read. Its reply then carries them.
        """
        labels = label_set(clearance)
        given = [messages] if isinstance(messages, str | Message | Mapping) else messages
        prompt = tuple(_readable(_as_message(message), labels) for message in given)
        if not prompt:
            raise UsageError(f"{self.name} is given no messages. Give text, or a list of Messages.")
        prompt = _with_question_pinned(prompt)
        schema = None if output in (None, str) else object_schema(codec(output).schema, "value")
        request = Request(prompt, tuple(map(tool_spec, tools)), schema)
        reply = await ModelCall(NAME, self, request, labels, clearance=labels).by_prompt()
        if (calls := with_ids(reply.calls, len(prompt))) is not reply.calls:
            reply = replace(reply, message=replace(reply.message, calls=calls))
        return labelled(reply, private_parts(reply, labels)) if labels else reply


Chooser = Callable[[list[Message]], Model] | Setting[Model]
"""A chooser picks the model anew for each call: it is a function of the messages, or a Setting."""


def _metered_inside_a_run(complete: Any) -> Any:
    """Turn a run's own call of `complete` into a recorded one, so that no request escapes its limits."""

    @wraps(complete)
    async def metered(model: Model, request: Request, emit: Callable[[str], None], *more: Any) -> Reply:
        scope = current.get()
        if scope is None or scope.kind is kinds.MODEL:
            return await complete(model, request, emit, *more)  # type: ignore[no-any-return]
        prompt = tuple(_readable(message, ()) for message in request.messages)
        if request.max_tokens < min(model.max_tokens, Request(()).max_tokens):
            model = model.copy()
            model.max_tokens = request.max_tokens
        reply = await ModelCall(NAME, model, replace(request, messages=prompt)).by_prompt()
        emit(reply.text)
        return reply

    return metered


def _with_question_pinned(prompt: tuple[Message, ...]) -> tuple[Message, ...]:
    """Pin the last user message, so that trimming a long tool loop does not lose what was asked."""
    last = max((place for place, message in enumerate(prompt) if message.role == "user"), default=-1)
    if last in (-1, len(prompt) - 1):
        return prompt
    return (*prompt[:last], replace(prompt[last], pinned=True), *prompt[last + 1 :])


def _as_message(given: Any) -> Message:
    if isinstance(given, Message):
        return given
    if isinstance(given, Reply):
        return given.message
    if isinstance(given, str):
        return Message("user", given)
    is_plain = isinstance(given, Mapping) and given.keys() == {"role", "content"}
    if is_plain and given["role"] in ("system", "user", "assistant") and isinstance(given["content"], str):
        return Message(given["role"], given["content"])
    raise UsageError(
        f"A model is given a {type(given).__name__} that is no message. Give text, a Message, or a dict with "
        "only a `role` (system, user or assistant) and text as its `content`."
    )


def _readable(message: Message, clearance: Collection[str]) -> Message:
    """Return a message without the private text that `clearance` does not open."""
    content, marks = shown(message.content, "a message")
    if not marks and isinstance(content, str):
        return message
    content = redact(content, marks, clearance)
    return replace(message, content=content if isinstance(content, str) else dumps(content))


def as_model(model: object, user: str) -> Model:
    """Return the model, or raise an error that names `user` if it is something else."""
    return cast(Model, check_model(model, user))


class Fallback(Model):
    """A fallback tries each model, with all its attempts, until one answers. Every try is recorded."""

    def __init__(self, *models: Model | Sequence[Model]) -> None:
        listed = [
            model for given in models for model in (given if isinstance(given, list | tuple) else [given])
        ]
        if not listed:
            raise UsageError("Fallback is given no model. Write Fallback(first, second).")
        self._models = tuple(inner for model in listed for inner in as_model(model, "Fallback").candidates())
        self.name = " | ".join(model.name for model in self._models)

    def candidates(self) -> Sequence[ModelBase]:
        return self._models

    async def complete(self, request: Request, emit: Callable[[str], None]) -> Reply:
        raise UsageError("A Fallback makes no request itself. Give it to an Agent, which tries its models.")
