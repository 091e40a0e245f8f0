"""What a record stores beside its value. The keys are part of the stored format."""

from typing import Any, Literal, NotRequired, TypedDict

from sennit.journal.private import Mark, marks_for

Amounts = dict[str, float]
"""Some of the fields of `Usage`, by name."""


class ReusedFrom(TypedDict):
    """The record of another run whose result a fork or replay took, and what that saved."""

    run: str
    seq: int
    hash: str
    usage: Amounts


class OriginalRun(TypedDict):
    """The run at the start of a line of forks, whose thread and user they read."""

    id: str
    thread: str | None
    owner: str | None


Fold = Literal["replace", "extend", "append", "concat", "update", "union", "sum", "or", "max", "min"]
"""A fold is a way to combine a value with its changes that needs only their JSON."""


class Recipe(TypedDict):
    """A recipe tells how to add a run's output up. The stored output has the values to start from."""

    folds: dict[str, Fold]
    """The fields to add up. Any other is stored whole."""
    sources: list[int]
    """The numbers of the records whose values have a list of `changes`, in the order to apply them."""
    kept: int
    """How many entries of the thread's log come before those records. Each is a list of changes."""
    thread: NotRequired[str]
    topic: NotRequired[str]
    branch: NotRequired[int]
    """The entries are those of this branch of the thread. `RunContext.derive_output` fills it in."""
    renamed: NotRequired[dict[str, str]]
    """The present name of each field that older changes know by another."""


_Forked = TypedDict("_Forked", {"from": str}, total=False)


class Details(_Forked, total=False):
    """The details that the engine writes and reads. A style may add keys, and types those itself."""

    # Of any record.
    private: list[Mark]
    veil: list[str]
    """The labels of the private value that the call worked on. A reader of the record needs them all."""
    exact: dict[str, Any]
    """What the value's JSON leaves out: see `journal.exact`."""
    digest: str
    """Identifies the call's input, so that a replay can tell whether it has changed."""
    usage: Amounts
    by: str | None

    # Of a step's outcome.
    input: dict[str, Any] | str

    # Of a failure, or of the record with which a run goes on after one.
    call: str
    """The kind of the call that failed."""
    causes: list[int] | None
    """The numbers of the failures that led to it, whose calls are made again."""
    probe: bool
    """The attempt was a breaker's probe, and so is not counted."""
    after: float
    """For how many seconds the run had been in memory when the call was interrupted."""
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

    # Of a question.
    question: str
    digests: dict[str, str]
    state: str
    follow_up: str
    """The id of the run that gave the answer with `sennit.answer`."""

    # Of `receive`.
    senders: list[str | None]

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
    """The roles of the caller who started it."""
    context: dict[str, Any]
    replacing: str
    """The id of the run that this one was started in place of."""
    deaths: int
    deaths_alone: int
    alone: bool
    derived: Recipe | None
    """How to add the output up from earlier records: see `journal.folds`."""

    # Of a fork or replay, and of the results that it did not work out itself.
    home: OriginalRun
    at: int
    effects: Literal["reuse", "live"]
    offline: bool
    graph: str
    """The path of the call whose state the fork edits."""
    reused: ReusedFrom
    replaced: bool


def labels_of_call(details: Details) -> list[str]:
    """Return the labels of the private value that a record's call worked on."""
    return details.get("veil", [])


def all_marks(details: Details) -> list[Mark]:
    """Return all that keeps a record's value from a reader: its private paths, and its call's labels."""
    return [*details.get("private", ()), *marks_for(labels_of_call(details))]


FOR_OPERATORS: tuple[Literal["input", "context", "roles"], ...] = ("input", "context", "roles")
"""These details are the code's own business, so only trusted code and operators see them."""
