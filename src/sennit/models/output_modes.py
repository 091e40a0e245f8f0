"""Chooses how to ask for a typed answer, so that the model loses neither its tools nor part of the type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from sennit.models.messages import Request
from sennit.models.providers import Endpoint

Schema = dict[str, Any]

_OUTPUT_TOOL = "final_result"
_SAYS_WHAT_IT_IS = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
# llama.cpp cannot force a call, and told to it writes on until the cap. Qwen refuses to while it thinks.
# Ollama and GLM take no such choice.
_CANNOT_FORCE_A_CALL = ("compatible", "ollama", "qwen", "glm")


@dataclass(frozen=True)
class OutputModes:
    """These are the ways in which one model can be given tools and asked for a typed answer."""

    model: Model
    endpoint: Endpoint
    mode: str
    """This is the mode that the user chose, or "auto"."""
    native_tools: Sequence[AbstractNativeTool]

    def parameters(self, request: Request) -> ModelRequestParameters:
        """Return a request's tools and output type as pydantic-ai takes them."""
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=_kept_open(tool.parameters),
            )
            for tool in request.tools
        ]
        native_tools = list(self.native_tools)
        if request.output is None:
            return ModelRequestParameters(function_tools=tools, native_tools=native_tools)
        schema = _kept_open(request.output)
        mode = self._best_mode(schema, bool(tools)) if self.mode == "auto" else self.mode
        if mode != "tool":
            return ModelRequestParameters(
                function_tools=tools,
                native_tools=native_tools,
                output_mode="native" if mode == "native" else "prompted",
                output_object=OutputObjectDefinition(schema, name="answer"),
            )
        name = _OUTPUT_TOOL
        while any(tool.name == name for tool in tools):
            name += "_"
        answer = ToolDefinition(
            name=name,
            description="Give the final answer. Always finish by calling this, once you have what you need.",
            parameters_json_schema=schema,
            kind="output",
        )
        return ModelRequestParameters(
            function_tools=tools,
            native_tools=native_tools,
            output_mode="tool",
            output_tools=[answer],
            allow_text_output=bool(native_tools) or not self._can_force_a_call(),
        )

    def is_native_without_tools(self, schema: Schema) -> bool:
        """Tell whether the server would hold the model to the schema, if the request had no tools."""
        return self.mode == "auto" and self._best_mode(_kept_open(schema), has_tools=False) == "native"

    def _best_mode(self, schema: Schema, has_tools: bool) -> str:
        profile, dialect = self.model.profile, self.endpoint.dialect
        native = profile.get("supports_json_schema_output", False) and self._takes_whole(schema)
        if dialect == "gemini" and self.native_tools and not self._mixes_tools_with_a_schema():
            return "prompted"
        if has_tools or self.native_tools:
            return "native" if native and self._mixes_tools_with_a_schema() else "tool"
        if native:
            return "native"
        has_json_mode = profile.get("supports_json_object_output")
        return "prompted" if has_json_mode or not self._can_force_a_call() else "tool"

    def _can_force_a_call(self) -> bool:
        return self.endpoint.dialect not in _CANNOT_FORCE_A_CALL or self.endpoint.is_openai

    def _mixes_tools_with_a_schema(self) -> bool:
        """Tell whether the model can still call a tool. Most servers hold every token to the schema."""
        if self.endpoint.dialect == "gemini":
            return bool(self.model.profile.get("google_supports_tool_combination"))
        if self.endpoint.dialect == "anthropic":
            return not self.native_tools  # Claude cannot cite its sources inside a schema
        return self.endpoint.is_openai

    def _takes_whole(self, schema: Schema) -> bool:
        """Tell whether a native schema allows every value of the type. Claude's and Bedrock's are strict."""
        if self.endpoint.dialect != "anthropic" and self.model.system != "bedrock":
            return True
        if any(map(_is_open, _subschemas(schema))):
            return False
        output = OutputObjectDefinition(schema, name="answer")
        try:
            self.model.prepare_request(
                None, ModelRequestParameters(output_mode="native", output_object=output)
            )
        except Exception:  # The type is recursive or too complex, which the library and the SDK each check.
            return False
        return True


def _subschemas(schema: Any) -> Iterator[Schema]:
    """Yield a schema and all the schemas inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inside = [schema.get("additionalProperties"), schema.get("items")]
    for keyword in ("properties", "patternProperties", "$defs", "definitions"):
        inside += (schema.get(keyword) or {}).values()
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        inside += schema.get(keyword) or ()
    for each in inside:
        yield from _subschemas(each)


def _is_open(schema: Schema) -> bool:
    """Tell whether a schema is of a dict, a tuple or a value of any type, which strict ones cannot be."""
    has_free_keys = schema.get("additionalProperties", False) is not False
    return has_free_keys or "prefixItems" in schema or not schema.keys() & _SAYS_WHAT_IT_IS


def _kept_open(schema: Schema) -> Schema:
    """Say outright that an object with no listed fields takes any. OpenAI's strict mode would close it."""
    copy: Schema = _copied(schema)
    for inner in list(_subschemas(copy))[1:]:
        if inner.get("type") == "object" and "properties" not in inner:
            inner.setdefault("additionalProperties", True)
    return copy


def _copied(data: Any) -> Any:
    """Copy JSON data, in a fraction of the time that `deepcopy` takes."""
    if isinstance(data, dict):
        return {key: _copied(value) for key, value in data.items()}
    return [_copied(item) for item in data] if isinstance(data, list | tuple) else data
