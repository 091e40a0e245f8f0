"""Describes an effect as it was declared: its options, and the types of the questions about it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, NotRequired, ParamSpec, TypeVar

from sennit.core.answers import Approval, DidNotHappen, Happened
from sennit.core.effects.requests import ApprovalRequest
from sennit.core.functions import Function
from sennit.core.question_texts import Labels, labels_in, schema_if_any
from sennit.core.questions import Escalation
from sennit.core.retry import NO_RETRY, RetryPolicy
from sennit.core.scope import ambient_labels
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.codec import TypeCodec, codec
from sennit.journal.json_schema import Schema
from sennit.journal.private import MisplacedMark, marks_for
from sennit.journal.stored import details_of, packed, unpacked

P = ParamSpec("P")
R = TypeVar("R")
Approver = bool | str | Escalation | ApprovalRequest
Approve = Approver | Callable[..., Approver | Awaitable[Approver | None] | None]
Fails = type[Exception] | tuple[type[Exception], ...]


class EffectDefinition(Function[P, R]):
    """This is all of an effect but the way to call it, which `decorator.Effect` adds."""

    _supplied = "idempotency_key"
    advice = ""
    """Whoever is asked whether it happened also gets this sentence, which begins with a space."""
    changes_only_files = False
    """If so, it is an effect only for its approval. It leaves no doubt, and takes no equal call's result."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        key: Callable[..., Any] | None = None,
        policy: RetryPolicy = NO_RETRY,
        was: str | None = None,
        *,
        once: Callable[..., Any] | None = None,
        approve: Approve = False,
        fails: Fails = (),
    ) -> None:
        # The timeout, breaker and rate are for the call alone, and not for an approval or another's claim.
        around = replace(policy, timeout=None, breaker=None, rate=None)
        super().__init__(kinds.EFFECT, function, name, key, around, was)
        if once is not None and not callable(once):
            raise UsageError(
                f"`once` of {self.name!r} is {once!r}. Give a function such as `lambda o: o.id`."
            )
        own_name = getattr(function, "__qualname__", None)
        self._place = f"{function.__module__}.{own_name}" if own_name else ""
        """This says where its function is defined, which tells it from another effect of the same name."""
        self._named_after = None if name else self._place
        self.timeout = policy.timeout
        self.breaker = policy.breaker
        self.rate = policy.rate
        self.once = once
        self.approve = approve
        self.fails = fails if isinstance(fails, type) else tuple(fails)

    def _pack(self, result: Any) -> str:
        """Return a result as one text, with its labels, to be kept outside this call's record."""
        encoded = self.output_codec.encode(result, f"the result of {self.name!r}")
        # The record of a cleared agent's tool call is hidden whole, and so must this copy be.
        marks = [*encoded.marks, *marks_for(ambient_labels.get())]
        return packed(encoded.json, details_of(encoded._replace(marks=marks)))

    def _unpack(self, text: str) -> Any:
        return unpacked(self.output_codec, text, f"the recorded result of {self.name!r}")

    @cached_property
    def _argument_types(self) -> dict[str, Any]:
        """Return the types of the arguments that a person could give, which a client is not."""
        types = {p.name: self.signature.type_of(p.name) for p in self.signature.parameters}
        return {
            name: hint for name, hint in types.items() if name not in self._fixed and _has_json_form(hint)
        }

    @cached_property
    def _argument_schema(self) -> Schema:
        optional = {p.name for p in self.signature.parameters if p.default is not p.empty}
        types = {name: NotRequired[t] if name in optional else t for name, t in self._argument_types.items()}
        return Schema(schema_if_any(TypeCodec.dict_type("Arguments", types)))

    def _labels(self, arguments: dict[str, Any]) -> Labels:
        """Return the labels of a call's arguments, which are given as JSON data."""
        return labels_in(self._argument_schema, arguments)

    @cached_property
    def _edited_approval(self) -> TypeCodec:
        """Return the codec of an approval that may change any of `_argument_types`."""
        edits = TypeCodec.dict_type("Arguments", self._argument_types, total=False)
        return codec(bool | Approval[edits])  # type: ignore[valid-type]

    @cached_property
    def _approval(self) -> TypeCodec:
        """Return the codec of an approval with no ApprovalRequest. It has edits if all arguments allow it."""
        names = {p.name for p in self.signature.parameters}.difference(self._fixed)
        return self._edited_approval if names <= self._argument_types.keys() else codec(bool | Approval[None])

    @cached_property
    def _verdict(self) -> TypeCodec:
        """Return the codec of a doubt's answer. `happened` is required, so no stray value passes for one."""
        from pydantic import Field

        result = self.output_codec.annotation
        return codec(Annotated[Happened[result] | DidNotHappen, Field(discriminator="happened")])  # type: ignore[valid-type]


def _has_json_form(annotation: Any) -> bool:
    try:
        return codec(annotation).schema is not None
    except MisplacedMark:
        raise
    except UsageError:
        return False
