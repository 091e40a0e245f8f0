"""Defines the interface that each framework's module implements, and the conversions that they share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from sennit.agents.prompts import as_text
from sennit.interop.frameworks.recorder import Recorder
from sennit.models.messages import Message, ToolCall, ToolSpec

_ROLES: dict[str, Any] = {"system": "system", "developer": "system", "assistant": "assistant", "tool": "tool"}


class Adapter(ABC):
    """An adapter runs one object of another framework, and reads its input and its result."""

    name: str
    description: str = ""
    takes: Any = str
    """A model is asked for this type when the wrapped object is its tool."""
    parameters: list[Parameter] | None = None
    """These are set for an object that takes named arguments in place of one input."""
    memory: str = ""
    """This names whatever the object would carry from one run to the next."""

    def read(self, input: Any) -> Any:
        """Build the framework's input from JSON data. It raises before anything has been done."""
        return as_text(input, ())

    @abstractmethod
    async def run(self, given: Any, recorder: Recorder) -> Any:
        """Run the object, report its model requests, and return the framework's own result."""

    def main_value(self, result: Any, input: Any) -> Any:
        """Return the part of a result that is kept, unless the user says otherwise."""
        return result


def from_openai(message: Mapping[str, Any]) -> Message:
    """Convert a message in the chat completions format of LangChain and CrewAI. Only text is kept."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)
    calls = tuple(
        ToolCall(
            function.get("name") or "", as_text(function.get("arguments") or "", ()), call.get("id") or ""
        )
        for call in message.get("tool_calls") or ()
        for function in [call.get("function") or call]
    )
    role = _ROLES.get(message.get("role", ""), "user")
    return Message(role, as_text(content, ()), calls=calls, call_id=message.get("tool_call_id") or "")


def specs(tools: Any) -> tuple[ToolSpec, ...]:
    """Convert a request's tools, which count toward its size. Providers differ in where the schema is."""
    plain = (tool.get("function", tool) for tool in tools or () if isinstance(tool, Mapping))
    return tuple(
        ToolSpec(
            tool.get("name", ""),
            tool.get("description") or "",
            tool.get("parameters") or tool.get("input_schema") or {},
        )
        for tool in plain
    )
