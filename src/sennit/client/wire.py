"""Defines the bodies of the HTTP API's requests and responses, which the server and the client share."""

import json
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

T = TypeVar("T")

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]
Name = Annotated[str, Field(min_length=1, max_length=256)]
Count = Annotated[int, Field(ge=0, le=2**31)]
Amount = Annotated[float, Field(ge=0, le=1e9)]


class Body(BaseModel):
    """A request's body refuses a misspelt key, and does not ignore it."""

    model_config = ConfigDict(extra="forbid")


class Limits(Body):
    """Limits cap what one run may use."""

    steps: Count | None = None
    model_calls: Count | None = None
    retries: Count | None = None
    tokens: Count | None = None
    cost: Amount | None = None
    seconds: Amount | None = None
    deadline: Amount | None = Field(None, description="Seconds from the run's start.")


class Start(Body):
    runnable: Name
    input: Any = None
    pinned: list[int] = Field([], description='The places in `input` of facts, each as {"exact_fact": ...}.')
    thread: Name | None = None
    # No "~" or "@", which forks and schedules use in theirs.
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$")] | None = None
    replacing: str | None = Field(None, description="The thread goes back to just before this run.")
    at: AwareDatetime | None = Field(None, description="The run waits until this time, which needs a zone.")
    if_busy: Literal["queue", "reject", "cancel"] = "queue"
    limits: Limits | None = Field(None, description="For operators.")
    priority: int = Field(0, ge=-1000, le=1000, description="For operators.")
    context: dict[str, Any] | None = Field(None, description="For operators. The run's code reads it.")


class Answer(Body):
    value: Any


class Publish(Body):
    name: Name
    value: Any = None
    id: Name | None = Field(None, description="Give the webhook's own, so that its retries do no harm.")


class Published(BaseModel):
    id: str
    is_new: bool = Field(description="False if the event with this id was there already.")


class Title(Body):
    title: Name | None


class Resume(Body):
    limits: Limits | None = None
    accept_changes: bool = False


CopyId = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9._:-]{1,64}$", description="It ends the copy's id. Twice is one copy.")
]


class Fork(Body):
    at: Count
    state: dict[str, Any] | None = None
    effects: Literal["reuse", "live"] = "reuse"
    id: CopyId | None = None


class Replay(Body):
    replace: dict[str, Any] = {}
    rerun: list[str] = []
    effects: Literal["reuse", "live"] = "reuse"
    id: CopyId | None = None


class Variant(Body):
    label: Name | None = Field(default=None, description="Without one, a label is made from the value.")
    value: Any
    weight: Amount = 1


class Split(Body):
    """A split shares runs among variants of a setting. With none, the setting goes back to its default."""

    variants: list[Variant] = Field(max_length=20)


class NewKey(Body):
    roles: list[Name] = Field(min_length=1, max_length=50)
    user: Name | None = None


class Question(BaseModel):
    """A question is what a waiting run asks a person."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: str
    run_id: str
    kind: Literal["ask", "approval", "in_doubt"]
    prompt: str
    about: Any
    answer_schema: dict[str, Any] = Field(alias="schema")
    to: str | None
    expires_at: datetime | None
    problem: str | None
    tenant: str = "default"
    effect: str | None = Field(None, description="The effect that is to be approved.")
    rule: Literal["always", "conditional"] | None = Field(None, description="When that effect asks.")
    reason: str | None = Field(None, description="Why it is asked, in the effect's own words.")
    labels: dict[str, dict[str, Any]] = Field({}, description="Of the fields of `about`, by their paths.")
    translations: dict[str, dict[str, str]] = Field({}, description="Of the texts here, for each language.")
    asked_at: datetime | None = None
    caller: str | None = Field(None, description="Who started the run.")
    thread: str | None = None
    message: str | None = Field(None, description="The words that started the run, or its root.")


class Outcome(BaseModel):
    """An outcome says what became of a question."""

    state: Literal["open", "answered", "expired", "withdrawn"]
    by: str | None = None
    value: bool | dict[str, bool] | None = Field(
        None, description="Only the answer's yes or no, if it has one."
    )


class GivenAnswer(BaseModel):
    """This is the answer that a question has taken, with its time and its author's name."""

    at: datetime | None
    by_name: str | None = Field(description="What to call whoever answered, if their token said.")
    value: Any = Field(description="As far as the reader is cleared. Others get it once the run has read it.")


class QuestionWithOutcome(Question):
    outcome: Outcome
    answer: GivenAnswer | None = None


class Failure(BaseModel):
    """A failure describes the exception that ended a run."""

    type: str
    message: str
    traceback: str = ""


class Usage(BaseModel):
    """Usage counts what a run and its descendants have used so far."""

    steps: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = Field(default=0, description="The part of the input that was read from a cache.")
    cache_write_tokens: int = Field(default=0, description="The part of the input that was written to one.")
    output_tokens: int = 0
    cost: float = Field(default=0, description="In US dollars, without the calls that have no price.")
    unpriced_calls: int = Field(default=0, description="The model calls whose price is not known.")
    reserved_tokens: int = Field(default=0, description="Held for requests whose bill has not come.")
    reserved_cost: float = Field(default=0, description="The most that those requests can have cost.")
    children: int = 0


class RunSummary(BaseModel):
    """A summary is a run as a list shows it, without its input and output."""

    id: str
    runnable: str
    status: Status
    thread: str | None
    tenant: str
    preview: str = Field(description="The start of its input.")
    usage: Usage
    created_at: datetime
    updated_at: datetime
    parent: str | None = Field(default=None, description="The id of the run that spawned it.")
    forked_from: str | None = Field(default=None, description="For a fork or replay, its source's id.")
    successor: str | None = Field(default=None, description="If it continued as new, the next run's id.")


class ThreadSummary(BaseModel):
    """A summary is one conversation as a list shows it."""

    id: str
    title: str | None
    updated_at: datetime
    status: Status = Field(description="That of its latest run.")
    tenant: str
    owner: str | None
    deleted: bool = Field(description="Its user has deleted it, so only operators see it.")
    preview: str = Field(description="The start of its first message.")

    def cursor(self) -> str:
        """Return its place in the list, which stays where it is if the thread has new activity."""
        return json.dumps([self.updated_at.timestamp(), self.tenant, self.id], ensure_ascii=False)


class TranscriptItem(BaseModel):
    """A transcript item is a message, a reply, a tool call, a question or an answer."""

    id: str
    role: Literal["user", "assistant", "tool", "question", "answer"]
    text: str
    run_id: str
    at: datetime
    name: str | None
    data: Any
    question_id: str | None = Field(default=None, description="A question has it, and so has its answer.")


class ToolProgress(BaseModel):
    """A tool call of whoever speaks to the user has started or ended. It has the same `path` both times."""

    path: str
    tool: str
    state: Literal["started", "ended"]


class Event(BaseModel):
    """An event is one record of a run's journal.

    For a caller who is not an operator, most events have only `seq`, `kind` and `at`. Those of whoever
    speaks to the user also have `name`, `path`, `voice` and `tools`, and an answer has its text as `value`.
    """

    seq: int
    kind: str
    at: datetime
    name: str = ""
    path: str = ""
    names: list[str] = Field(
        default=[], description="The name of each call along the path, the outermost first."
    )
    seconds: float = 0
    value: Any = None
    details: dict[str, Any] = {}
    voice: Literal["reply", "tool", "answer"] | None = Field(
        default=None, description="What has ended, if the record is of whoever speaks to the user."
    )
    tools: list[ToolProgress] = []


class Run(RunSummary):
    """A run is one use of a runnable, with its input, its outcome so far and its open questions."""

    input: Any
    output: Any = Field(description="Null unless it is done and has no successor.")
    error: Failure | None
    questions: list[Question]
    wakes_at: datetime | None
    at_work: bool = Field(
        default=False,
        description="It will go on with nobody's help. A waiting run does while its children are at work.",
    )
    in_doubt: list[Event] = Field(
        [], description="A cancelled run's effects that may have happened. A user gets only their names."
    )


class _Live(BaseModel):
    """These are the fields of whatever a stream tells of a model call that is under way."""

    name: str
    path: str
    names: list[str] = Field(
        default=[], description="The name of each call along the path, the outermost first."
    )
    seq: None = Field(default=None, description="Only an Event has a place in the journal.")
    voice: bool = Field(default=False, description="It comes from whoever speaks to the user.")


class Delta(_Live):
    """A delta is a piece of a model's reply. With `reset`, all the earlier items at this `path` are void."""

    kind: Literal["delta"] = "delta"
    text: str
    reset: bool


class ReasoningDelta(_Live):
    """A reasoning delta is a piece of a model's reasoning. Only operators and inspectors get these."""

    kind: Literal["reasoning"] = "reasoning"
    text: str


class ToolCallStarted(_Live):
    """A model has begun to write a call of a tool. The call's outcome comes later, as an Event."""

    kind: Literal["tool_call"] = "tool_call"
    tool: str
    call_id: str = ""


LiveItem = Delta | ReasoningDelta | ToolCallStarted
LIVE_ITEMS: dict[str, type[LiveItem]] = {
    "delta": Delta,
    "reasoning": ReasoningDelta,
    "tool_call": ToolCallStarted,
}


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class Runnable(BaseModel):
    name: str
    kind: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class Me(BaseModel):
    id: str
    tenant: str | None = Field(description="Null for the holder of the local link, who sees every tenant.")
    roles: list[str]


class Problem(BaseModel):
    type: str
    message: str


class Error(BaseModel):
    error: Problem
