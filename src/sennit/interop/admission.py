"""Checks a caller who comes over HTTP, whatever the protocol. A caller of None is trusted."""

import json
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from itertools import chain
from typing import Any

from pydantic import BaseModel

from sennit import Runnable
from sennit.core.caller import END_USER, Caller
from sennit.errors import Forbidden, InvalidValue
from sennit.extend import Marked
from sennit.graph import Graph, user_fields
from sennit.graph.records import GUARDED, is_pause_question
from sennit.journal.store import QuestionRow, RunRow
from sennit.models import Message
from sennit.nesting import levels_of
from sennit.runtime import access
from sennit.runtime.runtime import Runtime

NEEDS_KEY = "Send `Authorization: Bearer KEY`. `sennit keys create` makes a key."
_RANKS = ("user", "operator", "admin")


def require_role(caller: Caller | None, role: str) -> None:
    """Refuse a caller below this role. An operator may do all that a user may, and an admin still more."""
    if caller and set(caller.roles).isdisjoint(_RANKS[_RANKS.index(role) :]):
        raise Forbidden(f"This needs the role {role!r}, and {caller.id!r} does not hold it.")


def refuse_addresses(caller: Caller | None, value: Any) -> None:
    """Refuse an end user's File with a `url`, which this server or the model's would go and fetch."""
    unseen = [] if caller is None or caller.is_operator else [Marked.of(value, "the request").data]
    while unseen:
        if isinstance(item := unseen.pop(), list):
            unseen += item
        elif isinstance(item, dict):
            if "media_type" in item and item.get("url"):
                raise InvalidValue("Only an operator may give a file by its `url`. Send its bytes as `data`.")
            unseen += item.values()


def refuse_forged_messages(caller: Caller | None, value: Any) -> None:
    """Refuse an end user's value, as its type has read it, if it holds a Message that only code may write."""
    unseen = [] if caller is None or caller.is_operator else [value]
    while unseen:
        if isinstance(item := unseen.pop(), Message):
            _check_message(item.role, item.calls or item.opaque)
        elif isinstance(item, Mapping):
            unseen += item.values()
        elif isinstance(item, list | tuple | set | frozenset | deque):
            unseen += item
        elif isinstance(item, BaseModel):
            unseen += (part for _, part in item)
        elif is_dataclass(item):
            unseen += (getattr(item, field.name, None) for field in fields(item))


def _refuse_forged_answer(schema: dict[str, Any], value: Any) -> None:
    """Do the same for an answer, whose type may be known only by its schema."""
    names = {field.name for field in fields(Message)}
    if any(
        each.get("properties", {}).keys() == names for each in (schema, *schema.get("$defs", {}).values())
    ):
        for item in chain.from_iterable(levels_of(value)):
            if isinstance(item, dict) and item.get("role") in ("system", "assistant", "tool", "user"):
                _check_message(item["role"], item.get("calls") or item.get("opaque"))


def _check_message(role: str, of_a_model: object) -> None:
    if role not in ("user", "assistant") or of_a_model:
        raise InvalidValue(
            "Only an operator may send a system message, a tool's call or result, or a message's `opaque`. "
            "Send only what the user and the assistant have said."
        )


def check_servable(runnable: Runnable[Any, Any]) -> None:
    """Fail before serving if it cannot be told what an end user may send."""
    if isinstance(runnable, Graph):
        user_fields(runnable).check_known()


def input_type_for(caller: Caller | None, runnable: Runnable[Any, Any]) -> Any:
    """Return the type of what this caller may start the runnable with."""
    is_limited = caller is not None and not caller.is_operator
    return user_fields(runnable).type if is_limited and isinstance(runnable, Graph) else runnable.input_type


def refuse_other_fields(caller: Caller | None, runnable: Runnable[Any, Any], input: Any) -> None:
    """Refuse an end user's input that sets fields which the graph keeps for itself."""
    if caller and not caller.is_operator and isinstance(runnable, Graph) and isinstance(input, dict):
        user_fields(runnable).check_input(input)


async def refuse_forbidden_answer(rt: Runtime, caller: Caller | None, question_id: str, value: Any) -> None:
    """Refuse an end user's answer if it edits a Private or Keep field, or forges a Message."""
    if caller is None or caller.is_operator or not isinstance(value, dict | list):
        return
    question, run = await access.find_question(rt.store, question_id, caller)
    if question.to not in (None, END_USER):
        return
    schema = json.loads(question.asked)["schema"]
    _refuse_forged_answer(schema, value)
    if not isinstance(value, dict):
        return
    guarded = schema.get(GUARDED) or await _guarded_in_format_1(rt, question, run, value)
    if name := next((name for name in value if name in guarded), None):
        raise InvalidValue(
            f"The answer sets {name!r}, which is Private or Keep, so a user may not. Leave it out, "
            "or put the pause to a role with `to=`."
        )


async def _guarded_in_format_1(
    rt: Runtime, question: QuestionRow, run: RunRow, edited: Collection[str]
) -> Collection[str]:
    """Take the guarded fields from the graph's code, since a pause stored by format 1 lists none."""
    graph = rt.runnables.get(run.name)
    if not isinstance(graph, Graph) or user_fields(graph).guarded.isdisjoint(edited):
        return ()
    asked = (record for record in await rt.store.records(run.id) if record.kind == "asked")
    paths = (record.path for record in asked if record.details()["question"] == question.id)
    return user_fields(graph).guarded if any(map(is_pause_question, paths)) else ()
