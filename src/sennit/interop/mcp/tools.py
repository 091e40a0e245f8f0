"""Makes a step or an effect of a server's tool from its recorded listing, and describes it to a model."""

from base64 import b64decode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators  # type: ignore[import-untyped]
from mcp import types
from referencing import Registry

from sennit import Function
from sennit.agents.tools import Tool
from sennit.core.answers import Approval, Happened, annotation_of
from sennit.core.arguments import Arguments
from sennit.core.breakers import Passage
from sennit.core.effects.attempt import EffectAttempt
from sennit.core.effects.claims import Claim
from sennit.core.effects.decorator import Effect
from sennit.core.question_texts import Labels, labels_in
from sennit.core.scope import current_scope
from sennit.errors import InvalidValue
from sennit.extend import codec
from sennit.journal.codec import TypeCodec
from sennit.journal.json_schema import Schema
from sennit.journal.records import dumps
from sennit.models import File, ToolBinding, portable_name
from sennit.models.messages import ToolSpec

KEY = Effect._supplied
MAX_DESCRIPTION_CHARS = 10_000


@dataclass(frozen=True)
class Listing:
    """A listing is what a run records of a tool."""

    name: str
    description: str
    parameters: dict[str, Any]
    is_step: bool

    @property
    def takes_key(self) -> bool:
        return not self.is_step and KEY in self.parameters.get("properties", {})


class _RemoteFunction(Function[..., Any]):
    """This function's parameters are the server's, and so are in no Python signature."""

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return kwargs

    def _identity(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return kwargs

    def _spread(self, arguments: Mapping[str, Any]) -> Arguments:
        return (), dict(arguments)


class RemoteStep(_RemoteFunction):
    """This is a server's tool that is safe to repeat."""


class RemoteEffect(_RemoteFunction, Effect[Any]):
    """This is a server's tool that may change the world."""

    reach: Callable[[], Awaitable[None]]
    """This raises unless the server is up and has the tool."""
    parameters: dict[str, Any]
    """This is the schema of its arguments, as the server lists it."""

    async def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return await _CheckedAttempt(self, current_scope("An effect"), args, kwargs).make()

    @cached_property
    def _edited_approval(self) -> TypeCodec:
        return codec(bool | Approval[dict[str, Any]])

    @cached_property
    def _argument_types(self) -> dict[str, Any]:
        with suppress(Exception):  # a server's schema may be anything
            return {
                name: annotation_of(part)
                for name, part in Schema(self.parameters).fields.items()
                if name != KEY
            }
        return {}

    def _labels(self, arguments: dict[str, Any]) -> Labels:
        with suppress(Exception):
            return labels_in(Schema(self.parameters), arguments)
        return {}


class _CheckedAttempt(EffectAttempt):
    effect: RemoteEffect

    async def _fire(self, claim: Claim | None, passage: Passage) -> Happened[Any] | None:
        """Reach the server before the intent is written, so one that is down leaves no doubt."""
        await self.scope.stop_if_dry()
        try:
            await self.effect.reach()
        except Exception as error:
            await passage.report(error)
            raise
        return await super()._fire(claim, passage)


class RemoteTool(Tool):
    """A remote tool is a server's tool as an agent has it."""

    runnable: Function[..., Any]

    def __init__(self, function: Function[..., Any], listing: Listing) -> None:
        super().__init__(function)
        self._binding = _RemoteBinding(function, listing)

    def checked(self, arguments: dict[str, Any]) -> Any:
        """Return the arguments, or raise InvalidValue if they do not fit the tool's schema."""
        return self._binding.validate(arguments)


class _RemoteBinding(ToolBinding):
    """This binding takes its schema from a server's listing, and not from a signature."""

    def __init__(self, function: Function[..., Any], listing: Listing) -> None:
        super().__init__(function)
        self._listing = listing

    @cached_property
    def arguments(self) -> TypeCodec:
        return codec(dict[str, Any])

    @cached_property
    def spec(self) -> ToolSpec:
        listing = self._listing
        schema = {"properties": {}, **listing.parameters}
        if listing.takes_key:
            schema["properties"] = {name: part for name, part in schema["properties"].items() if name != KEY}
            schema["required"] = [name for name in schema.get("required", ()) if name != KEY]
        return ToolSpec(portable_name(self.name), listing.description[:MAX_DESCRIPTION_CHARS], schema)

    def validate(self, data: Any) -> Any:
        arguments = self.arguments.parse(dumps(data), f"what was passed to {self.name}")
        if self._listing.takes_key and KEY in arguments:
            raise InvalidValue(f"The {KEY} of {self.name} is filled in for you. Leave it out.")
        if problem := _schema_problem(arguments, self.spec.parameters):
            takes = ", ".join(self.spec.parameters["properties"]) or "no arguments"
            raise InvalidValue(f"The arguments for {self.name} do not fit: {problem:.500}. It takes {takes}.")
        return arguments


def _schema_problem(arguments: dict[str, Any], schema: dict[str, Any]) -> str:
    """Say how the arguments miss the schema, or return "" if they fit.

    A schema that cannot be applied is left to its server. So are patterns, which could run for ever.
    """
    with suppress(Exception):
        dialect = validators.validator_for(schema, Draft202012Validator)
        validator = validators.extend(dialect, {"pattern": lambda *_: ()})
        # With an empty registry, no `$ref` is fetched.
        if error := exceptions.best_match(validator(schema, registry=Registry()).iter_errors(arguments)):
            where = ".".join(map(str, error.absolute_path))
            return f"{where}{where and ': '}{error.message}"
    return ""


def value_of(result: types.CallToolResult) -> Any:
    """Return a result's structured content, or else its text. With any files, it is a list of those parts."""
    parts = list(map(_part, result.content))
    files = [part for part in parts if isinstance(part, File)]
    data = result.structured_content
    if result.is_error or (data is None and not files):
        return "\n".join(part for part in parts if isinstance(part, str))
    if data is None:
        return parts if len(parts) > 1 else parts[0]
    # Servers wrap what is not an object.
    data = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if files and _repeats_blocks(data, result):
        return parts if len(parts) > 1 else parts[0]
    return [data, *files] if files else data


def _repeats_blocks(data: Any, result: types.CallToolResult) -> bool:
    """Tell whether structured content is only the blocks again, with a file's bytes as text."""
    blocks = data if isinstance(data, list) else [data]
    kinds = [block.get("type") if isinstance(block, dict) else None for block in blocks]
    return kinds == [block.type for block in result.content]


def _part(block: types.ContentBlock) -> str | File:
    part = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(part, types.TextContent | types.TextResourceContents):
        return part.text
    if isinstance(part, types.ResourceLink):
        return f"[{part.name}: {part.uri}]"
    media_type = part.mime_type or "application/octet-stream"
    try:
        return File(
            media_type, b64decode(part.blob if isinstance(part, types.BlobResourceContents) else part.data)
        )
    except ValueError:
        return f"[{media_type} was left out, since it is not in base64]"
