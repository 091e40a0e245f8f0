"""Defines what a record stores beside its value. The keys are part of the stored format."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from sennit.journal.private import Mark, marks_for

Amounts = dict[str, float]
"""These are some of the fields of `Usage`, by name."""


class ReusedFrom(TypedDict):
    """This names the record of another run whose result a fork or replay took, and what that saved."""

    run: str
    seq: int
    hash: str
    usage: Amounts


class OriginalRun(TypedDict):
    """This is the run at the start of a line of forks, whose thread and user they read."""

    id: str
    thread: str | None
    owner: str | None


Fold = Literal["replace", "extend", "append", "concat", "update", "union", "sum", "or", "max", "min"]
"""A fold is a way to combine a value with its changes that needs only their JSON."""


class Recipe(TypedDict):
    """A recipe tells how to add a run's output up. The stored output has the values to start from."""

    folds: dict[str, Fold]
    """These are the fields to add up. Any other is stored whole."""
    sources: list[int]
    """These number the records whose values have a list of `changes`, in the order to apply them."""
    kept: int
    """This many entries of the thread's log come before those records. Each is a list of changes."""
    thread: NotRequired[str]
    topic: NotRequired[str]
    branch: NotRequired[int]
    """The entries are those of this branch of the thread. `RunContext.derive_output` fills it in."""
    renamed: NotRequired[dict[str, str]]
    """This has the present name of each field that older changes know by another."""


class Family(TypedDict):
    """This is what a child has from the run that spawned it."""

    generation: int
    """It is 1 for the child of a run that has no parent."""
    root: str
    """This names the run that began the family: see `family_of`."""
    accounts: list[str]
    """These name the accounts of its ancestors' limits, the outermost first."""
    span: list[str]
    """These are the ids of the trace and the span of its `spawn`."""
    spawned_as: str
    """This is the digest of its input."""
    is_detached: bool
    is_in_saga: bool
    """It, or an ancestor that it is cancelled with, was spawned inside a `saga` block."""


class GivenUpChild(TypedDict):
    """This is a child that its parent has seen fail, or has cancelled."""

    id: str
    seq: int
    """This is the number of the record with which it ended."""
    spawned_as: str
    doubts_from: list[str]


class CutOffCall(TypedDict):
    """This is a call that was under way when its run was cancelled."""

    path: str
    name: str
    call: str
    """This is its kind."""
    seconds: float
    input: NotRequired[dict[str, Any] | str]


VoicePart = Literal["reply", "tool", "answer"]
"""A speaker's record ends one of its model calls, one of its tool calls, or its own call."""


class VoiceDetails(TypedDict):
    """A speaker's records have these in their details: see `journal.voice`."""

    part: VoicePart
    tools: NotRequired[list[tuple[str, str, Literal["started", "ended"]]]]
    """This has the path, tool and state of each call that starts or ends with the record."""
    labels: NotRequired[list[str]]
    """A reader needs all of these for `tools`."""


_Forked = TypedDict("_Forked", {"from": str}, total=False)


class Details(_Forked, total=False):
    """The engine writes and reads these details. A style may add keys, and types those itself."""

    # Of any record.
    private: list[Mark]
    veil: list[str]
    """These label the private value that the call worked on. A reader of the record needs them all."""
    exact: dict[str, Any]
    """This is what the value's JSON leaves out: see `journal.exact`."""
    digest: str
    """This identifies the call's input, so that a replay can tell whether it has changed."""
    usage: Amounts
    by: str | None
    voice: VoiceDetails
    shown: bool
    """The end user was streamed this text, which came before tool calls or was cut off by a cancel."""

    # Of a read of a thread's log.
    topic: str

    # Of a call on a workspace.
    files: list[str]
    """These are the workspace's versions before and after the call."""

    # Of the record that ends an attempt at a step or a flow, or an effect that has no intent.
    input: dict[str, Any] | str

    # Of a failure, or of the record with which a run goes on after one.
    call: str
    """This is the kind of the call that failed."""
    causes: list[int] | None
    """These are the numbers of the failures that led to it, whose calls are made again."""
    probe: bool
    """The attempt was a breaker's probe, and so is not counted."""
    after: float
    """The run had been in memory for this many seconds when the call was interrupted."""
    unmatched: list[str]

    # Of an effect.
    key: str
    requested: str
    subject: str
    """This is a digest of what a `partial` binds the call to, such as a customer."""
    claims: bool
    shared: str
    sagas: list[str]
    function: str
    once: str
    same_as: int
    taken_from: str
    """The call was not made, and has the result of the one at this address, in a run that was left behind."""
    pretended: bool
    """The effect never happened. A person gave its result to a fork or replay."""
    settled: bool
    """The effect was in doubt, and a person has said that it happened, with this result."""

    # Of a question.
    question: str
    digests: dict[str, str]
    state: str
    follow_up: str
    """This is the id of the run that gave the answer with `sennit.answer`."""

    # Of a record that holds messages from `rt.send`.
    senders: list[str | None]
    sent_at: list[list[int] | None]
    """This has the `Sent.place` of each."""

    # Of a `spawn`, of a wait for a child, and of a wait for an event.
    follows: dict[str, str]
    """This has the `id` and `spawned_as` of the equal child that was given up before this one."""
    child: GivenUpChild
    event: str
    number: int
    """This is the number of the event in the store."""
    cursor: list[int]
    """These are the `Cursor.numbers` of the event's name after this record."""
    problem: str

    # Of a model call, and of a setting.
    model: str
    prompt: int
    estimated: bool
    variant: str

    # Of a call that a fork's `state=` can edit: see `RunContext.declare_state`.
    fields: dict[str, Any]
    labels: dict[str, list[str]]

    # Of the run.
    limits: dict[str, float | None]
    roles: list[str]
    """These are the roles of the caller who started it."""
    context: dict[str, Any]
    replacing: str
    """This is the id of the run that this one was started in place of."""
    not_before: float
    family: Family
    doubts_from: list[str]
    """It takes over the effects that these runs have left in doubt."""
    successor: str
    carried: Amounts
    """Its predecessors have used this much of its limits."""
    has_account: bool
    adopted: list[str]
    """These children of its predecessors are cancelled with it."""
    cut_off: list[CutOffCall]
    deaths: int
    deaths_alone: int
    alone: bool
    derived: Recipe | None
    """This says how to add the output up from earlier records: see `journal.folds`."""

    # Of a fork or replay, and of the results that it did not work out itself.
    home: OriginalRun
    at: int
    effects: Literal["reuse", "live"]
    offline: bool
    graph: str
    """This is the path of the call whose state the fork edits."""
    reused: ReusedFrom
    replaced: bool
    """A replay was given this call's result."""
    rerun: bool
    """A replay was told to make this call again, or to ask another model."""


def labels_of_call(details: Details) -> list[str]:
    """Return the labels of the private value that a record's call worked on."""
    return details.get("veil", [])


def all_marks(details: Details) -> list[Mark]:
    """Return all that keeps a record's value from a reader: its private paths, and its call's labels."""
    return [*details.get("private", ()), *marks_for(labels_of_call(details))]


Origin = Literal["pretended", "replaced", "settled", "reused"]


def origin_of(details: Mapping[str, Any]) -> Origin | None:
    """Tell where a call's result came from, or return None if the call worked it out itself."""
    given: tuple[Origin, ...] = ("pretended", "replaced", "settled")
    is_reused = any(key in details for key in ("reused", "once", "same_as", "taken_from"))
    return next((origin for origin in given if details.get(origin)), "reused" if is_reused else None)


FOR_OPERATORS: tuple[Literal["input", "cut_off", "context", "roles", "problem"], ...] = (
    "input",
    "cut_off",
    "context",
    "roles",
    "problem",
)
"""These details are the code's own business, so only trusted code and operators see them."""
