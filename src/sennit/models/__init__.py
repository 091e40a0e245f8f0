"""A model is a provider's LLM, a set of rules, a local classifier, or a fallback from one to the next.

An agent of your own asks a model with `ModelCall`, and can size its prompts with `estimate_tokens`.
"""

from sennit.models.base import Price, ReplyStream
from sennit.models.call import ModelCall
from sennit.models.classifier import Classification, Classifier
from sennit.models.context_window import lasting_results, message_groups, must_stay, prompt_room
from sennit.models.embeddings import Embedder, LocalEmbedder
from sennit.models.llm import LLM
from sennit.models.messages import (
    Citation,
    File,
    Message,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
    check_fits_prompt,
    with_ids,
)
from sennit.models.model import Chooser, Fallback, Model, as_model
from sennit.models.providers import provider_name
from sennit.models.rules import Rules
from sennit.models.schemas import decode_nested_json, object_schema, portable_name
from sennit.models.tokens import estimate_tokens, measure_files
from sennit.models.tool_binding import ToolBinding, tool_spec

__all__ = [
    "LLM",
    "Chooser",
    "Citation",
    "Classification",
    "Classifier",
    "Embedder",
    "Fallback",
    "File",
    "LocalEmbedder",
    "Message",
    "Model",
    "ModelCall",
    "Price",
    "Reply",
    "ReplyStream",
    "Request",
    "Rules",
    "ToolBinding",
    "ToolCall",
    "ToolSpec",
    "as_model",
    "check_fits_prompt",
    "decode_nested_json",
    "estimate_tokens",
    "lasting_results",
    "measure_files",
    "message_groups",
    "must_stay",
    "object_schema",
    "portable_name",
    "prompt_room",
    "provider_name",
    "tool_spec",
    "with_ids",
]
