"""Passes what pydantic-ai reports of a reply on to a ReplyStream, and so does the shortcut past it."""

from collections.abc import Callable

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS

from sennit.models import parts
from sennit.models.base import ReplyStream
from sennit.models.messages import Request
from sennit.models.provider_errors import Progress
from sennit.models.providers import Endpoint
from sennit.models.shortcut import PieceKind, Shortcut


class Reporter:
    """A reporter serves one request."""

    def __init__(
        self,
        stream: ReplyStream,
        request: Request,
        parameters: ModelRequestParameters,
        endpoint: Endpoint,
        model: Model,
        progress: Progress,
    ) -> None:
        self.stream, self._progress = stream, progress
        self._output_tools = [tool.name for tool in parameters.output_tools]
        self._taken_ids = parts.call_ids(request)
        tags = model.profile.get("thinking_tags", DEFAULT_THINKING_TAGS)
        self.shortcut = Shortcut(endpoint.dialect, tags, self._show)
        self.listeners_error: Exception | None = None
        """A listener has raised this, so the failure is not the provider's."""

    def report(self, event: object) -> None:
        """Take one of pydantic-ai's events."""
        self._progress.has_output = True
        match event:
            case (
                ai.PartStartEvent(part=ai.TextPart(content=text))
                | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
            ) if text:
                self.shortcut.report("text", text)
            case (
                ai.PartStartEvent(part=ai.ThinkingPart(content=thought))
                | ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought))
            ) if thought:
                self.shortcut.report("reasoning", thought)
            case ai.PartDeltaEvent(delta=ai.ToolCallPartDelta(args_delta=str(arguments))) if arguments:
                self.shortcut.report("arguments", arguments)
            case ai.PartStartEvent(part=ai.ToolCallPart() as call) if (
                call.tool_name not in self._output_tools
            ):
                id = parts.unique_id(call.tool_call_id, self._taken_ids)
                self._tell(self.stream.tool_call, call.tool_name, id)
            case _:
                self.stream.keep_alive()

    def _show(self, kind: PieceKind, text: str) -> None:
        if kind == "text" and not self._output_tools:  # text beside an output tool is not the answer
            self._tell(self.stream, text)
        elif kind == "reasoning":
            self._tell(self.stream.reasoning, text)
        else:
            self.stream.keep_alive()

    def _tell(self, listeners: Callable[..., None], *news: str) -> None:
        try:
            listeners(*news)
        except Exception as error:
            self.listeners_error = error
            raise
