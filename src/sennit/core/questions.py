"""`ask` puts a question to a person, which the run waits for without staying in memory."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import Any, Literal, NamedTuple, cast

from typing_extensions import TypeForm, TypeVar

from sennit.core.alerts import alert_with_next_commit
from sennit.core.answers import remember_type
from sennit.core.awaiting import never_true
from sennit.core.caller import DEFAULT_TENANT, END_USER, OPERATOR, OPERATOR_ROLES
from sennit.core.calls import call, call_at
from sennit.core.clock import Duration, seconds
from sennit.core.execution import Execution
from sennit.core.fork_policy import NOT_A_FORK
from sennit.core.question_texts import (
    Labels,
    Translations,
    checked_translations,
    labels_for,
    labels_of,
    translations_for,
)
from sennit.core.scope import Scope, ambient_labels, current_scope
from sennit.core.waiting import NO_DEFAULT, refuse_inside_effect
from sennit.errors import Expired, Final, InvalidValue, UsageError, Withdrawn
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import TypeCodec, check_size, codec, shown
from sennit.journal.details import Details
from sennit.journal.digest import digest
from sennit.journal.labels import marks_on
from sennit.journal.private import HIDDEN, Mark, beneath, marks_for, redact
from sennit.journal.records import dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import QuestionRow, Signal
from sennit.journal.stored import json_and_details, unpacked

T = TypeVar("T", default=str)
Kind = Literal["ask", "approval", "in_doubt"]


@dataclass(frozen=True)
class Question:
    """A question is something that a run waits for a person to answer."""

    id: str
    run_id: str
    kind: Kind
    prompt: str
    about: Any
    """This is what is to be decided, as JSON data."""
    schema: dict[str, Any] = field(repr=False)
    to: str | None
    expires_at: datetime | None
    problem: str | None = None
    """This says why the run turned down the last answer, which had fitted the schema."""
    tenant: str = field(default=DEFAULT_TENANT, repr=False)
    effect: str | None = field(default=None, repr=False)
    """This is the name of the effect that is to be approved."""
    rule: Literal["always", "conditional"] | None = field(default=None, repr=False)
    """This says whether that effect asks at every call, or its `approve` function has picked out this one."""
    reason: str | None = field(default=None, repr=False)
    """This says why it is asked, in the words of the effect's `ApprovalRequest`."""
    labels: Labels = field(default_factory=dict, repr=False)
    """Each field of `about` has its `title`, `description` and `required`, by a path like "claim.amount"."""
    translations: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    """These are the code's translations of the texts here, by language."""
    asked_at: datetime | None = field(default=None, repr=False)
    caller: str | None = field(default=None, repr=False)
    """This caller started the run. This and the next two are None for an end user whose run it is not."""
    thread: str | None = field(default=None, repr=False)
    message: str | None = field(default=None, repr=False)
    """These words started the run, or the run that it stems from."""


def read_question(row: QuestionRow, clearance: Collection[str] | None) -> Question:
    """Return a stored question, without the private parts that `clearance` does not open."""
    asked = json.loads(row.asked)
    request = redact(asked.get("request", {}), asked.get("private_request", ()), clearance)
    about = redact(asked["about"], asked["private"], clearance)
    visible = {
        "prompt": redact(asked["prompt"], asked.get("private_prompt", ()), clearance),
        "about": about,
        "schema": asked["schema"],
        "labels": labels_for(about, asked.get("labels", {})),
        **({} if request == HIDDEN else request),
    }
    return Question(
        row.id,
        public_id(row.run_id),
        asked["kind"],
        to=row.to,
        expires_at=_moment(row.expires_at),
        problem=asked.get("problem"),
        effect=asked.get("effect"),
        rule=asked.get("rule"),
        translations=translations_for([visible, row.to], asked.get("translations", {})),
        asked_at=_moment(asked.get("at")),
        **visible,
    )


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class _Stage(NamedTuple):
    """A stage says who is asked, and until when. Only an Escalation has more than one."""

    number: int
    to: str | None
    expires_at: float | None

    @classmethod
    def of(cls, question: CallEntry) -> "_Stage":
        record = question.last_note(kinds.ASKED)
        asked = json.loads(record.value) if record else {}
        return cls(asked.get("stage", 0), asked.get("to"), asked.get("expires_at"))


@dataclass(frozen=True, init=False)
class Escalation:
    """With this as `to=` or `approve=`, a question goes to each role in turn, and expires after the last.

    Each role has `after` to answer in.
    """

    roles: tuple[str, ...]
    after: float

    def __init__(self, *roles: str, after: Duration) -> None:
        if not roles or not all(isinstance(role, str) for role in roles):
            raise UsageError(
                f"Escalation is given {roles!r}. Write Escalation('staff', 'manager', after=3600)."
            )
        object.__setattr__(self, "roles", roles)
        object.__setattr__(self, "after", seconds(after, "`after` of an Escalation"))


@dataclass(frozen=True)
class QuestionSpec:
    """This is a question that is about to be put, by `ask` or by Sennit itself."""

    kind: Kind
    prompt: str
    answer: TypeCodec
    about: tuple[Any, list[Mark]]
    to: str | Escalation | None = None
    timeout: float | None = None
    default: Any = NO_DEFAULT
    digests: dict[str, str] | None = None
    """These are the digests of what is shown, for a caller that must know later whether it still holds."""
    is_reusable: bool = True
    """A replay may take the answer that its source got."""
    is_bound: bool = False
    """An answer is void, and raises Outdated, unless `about` is still what was shown."""
    notes: dict[str, Any] = field(default_factory=dict)
    """These help a reader, as labels and translations do. They are in the question's row, not the journal."""
    adjust: Callable[[Any], Any] | None = None
    """A valid answer goes through this before it is recorded."""

    def content(self) -> tuple[dict[str, Any], list[Mark]]:
        """Return what the journal records of the question, and the private paths in it."""
        about, marks = self.about
        asked = {
            "kind": self.kind,
            "prompt": self.prompt,
            "about": about,
            "schema": self.answer.public_schema,
        }
        return asked, beneath([*marks, *marks_for(ambient_labels.get())], "about")

    def read_answer(self, text: str, place: str) -> Any:
        """Return the value of a stored answer, or raise InvalidValue to have the question put again."""
        return unpacked(self.answer, text, place)

    def stage(self, number: int, now: float) -> "_Stage | None":
        """Return who is asked once `number` deadlines have passed."""
        if isinstance(self.to, Escalation):
            return (
                _Stage(number, self.to.roles[number], now + self.to.after)
                if number < len(self.to.roles)
                else None
            )
        return None if number else _Stage(0, self.to, None if self.timeout is None else now + self.timeout)

    async def ask(self, key: str) -> Any:
        """Put the question as a call that is found again by `key` and its count."""
        return await call(kinds.ANSWER, self.kind, key, self._body(), self.answer)

    async def ask_at(self, position: str) -> Any:
        """Put the question as a call that is found again by its position."""
        return await call_at(kinds.ANSWER, self.kind, position, self._body(), self.answer)

    def _body(self) -> Callable[[], Awaitable[Any]]:
        if current_scope("A question").execution.durable is None:
            raise UsageError(
                f"Nobody can answer {self.prompt!r}, because there is no Runtime. "
                "Start the run with `Runtime(store, [runnable])` and `rt.run(runnable, input)`."
            )
        return partial(_wait, self)


@never_true
async def ask(
    prompt: str,
    type: TypeForm[T] = str,  # type: ignore[assignment]
    *,
    about: Any = None,
    to: str | Escalation | None = None,
    timeout: Duration | None = None,
    default: T = NO_DEFAULT,
    key: Any = None,
    translations: Translations | None = None,
) -> T:
    """Wait for a person's answer, validated as `type`. Only holders of the role `to` may give it.

    After `timeout` it returns `default`, or raises Expired. The answer is bound to the prompt, `about` and
    `to`; give `key` to bind it to less, so that the wording can change under a waiting run.
    `translations` has, for each language, the translation of any text that is shown.
    """
    if not isinstance(prompt, str) or not (to is None or isinstance(to, str | Escalation)):
        raise UsageError(
            f"`ask` takes text as its prompt and one role as `to`, not {prompt!r:.80} and {to!r}. "
            "Pass data to show as `about=`."
        )
    refuse_inside_effect(current_scope("`ask`"), f"asks {prompt!r}")
    if isinstance(to, Escalation) and timeout is not None:
        raise UsageError(f"{prompt!r} has an Escalation, which sets its deadlines. Leave out `timeout`.")
    answer = codec(type)
    if default is not NO_DEFAULT:
        answer.encode(default, f"the default of {prompt!r}")
    limit = None if timeout is None else seconds(timeout, f"The timeout of {prompt!r}")
    subject = shown(about, f"`about` of {prompt!r}")
    notes = {
        "labels": labels_of(about, subject[0]),
        "translations": checked_translations(translations, "`ask`"),
    }
    spec = QuestionSpec("ask", prompt, answer, subject, to, limit, default, notes=notes)
    identity = digest((prompt, about, to) if key is None else key, "ask")
    while True:
        with suppress(Outdated):
            return cast(T, await replace(spec, is_bound=key is None).ask(f"ask:{identity}"))


class Outdated(Final):
    """An answer was given for other values than the code has now, as when a field's default has changed."""


def is_as_shown(shown_then: Any, now: Any) -> bool:
    """Tell whether every value that a person was shown is unchanged. Fields may be new or renamed."""
    if isinstance(shown_then, dict) and isinstance(now, dict):
        gone = [value for name, value in shown_then.items() if name not in now]
        new = [value for name, value in now.items() if name not in shown_then]
        kept = [(value, now[name]) for name, value in shown_then.items() if name in now]
        return all(is_as_shown(*pair) for pair in (*kept, *zip(gone, new, strict=False)))
    if isinstance(shown_then, list) and isinstance(now, list) and len(shown_then) == len(now):
        # A set is shown in another order by each process.
        return all(map(is_as_shown, shown_then, now)) or sorted(map(dumps, shown_then)) == sorted(
            map(dumps, now)
        )
    return dumps(shown_then) == dumps(now) or shown_then == now


async def _wait(spec: QuestionSpec) -> Any:
    """Open the question unless it is open, and then take signals until one settles it."""
    scope = current_scope("A question")
    execution, entry = scope.execution, scope.entry
    # The same call always has the same id, so an answer finds it after any restart.
    # Only a path with a digest, which follows a colon, gives anything away and so needs the secret.
    secret = execution.secret if ":" in entry.path else b""
    question_id = "q_" + sha256(secret + f"{execution.lease.run_id}\n{entry.path}".encode()).hexdigest()[:20]
    remember_type(question_id, spec.answer)
    if scope.began is None:
        scope.digest = digest((spec.prompt, spec.digests or spec.about[0]), scope.name)
    try:
        if not entry.is_open_question and question_id not in execution.inbox.answers:
            fork = execution.fork if spec.is_reusable else NOT_A_FORK
            if reused := await fork.reuse_answer(scope, spec.answer, spec.prompt):
                return reused.value
            await execution.replay.hold_until_matched(scope)
            await _open(scope, question_id, spec, spec.stage(0, execution.clock.now()))
        while True:
            stage = _Stage.of(entry)
            signal = await _next_signal(scope, question_id, stage.expires_at)
            scope.attach({"question": question_id, "by": signal.by, "state": signal.kind})
            if signal.kind == "expired" and (higher := spec.stage(stage.number + 1, execution.clock.now())):
                await _open(scope, question_id, spec, higher)
                continue
            if spec.is_bound and signal.kind == "answered":
                _refuse_if_outdated(entry, spec)
            try:
                answer = _answer(spec, signal)
            except InvalidValue as error:
                await _open(scope, question_id, spec, stage, problem=str(error))
            else:
                if follow_up := json_and_details(signal.value)[1].get("follow_up"):
                    scope.attach({"follow_up": follow_up})
                return answer
    except asyncio.CancelledError:
        # The code has lost interest, as when the question lost a race. A run that is leaving memory has not.
        if not execution.activity.unwinding and entry.is_open_question:
            scope.write(kinds.WITHDRAWN, details={"question": question_id})
            execution.journal.writer.batch.set_question(question_id, None)
            execution.journal.writer.commit()
        raise


def _refuse_if_outdated(question: CallEntry, spec: QuestionSpec) -> None:
    asked = question.last_note(kinds.ASKED)
    if asked and not is_as_shown(json.loads(asked.value)["about"], spec.about[0]):
        raise Outdated(f"What {spec.prompt!r} is about has changed, so it is asked again.")


def abandon(execution: Execution, entry: CallEntry) -> None:
    """Stop expecting the code to reach an effect or a question, and close the question."""
    if entry.is_open_question:
        question_id = entry.notes[-1].details()["question"]
        execution.journal.writer.batch.set_question(question_id, None)
        if signal := execution.inbox.answers.get(question_id):
            execution.inbox.consume(signal)
    execution.journal.write(entry, kinds.ABANDONED, entry.notes[-1].name if entry.notes else entry.name)
    if entry.missing:
        execution.replay.reach(entry)


async def _open(
    scope: Scope, question_id: str, spec: QuestionSpec, stage: _Stage | None, problem: str | None = None
) -> None:
    assert stage is not None
    _, to, expires_at = stage
    asked, marks = spec.content()
    if spec.kind != "ask":
        to, marks = _approver_of(marks, to)
    asked |= {"problem": problem} if problem else {}
    value = check_size(
        dumps(asked | {"to": to, "expires_at": expires_at, "stage": stage.number}), "a question"
    )
    details: Details = {"question": question_id, "private": [*marks]}
    if hidden := marks_on(spec.prompt):  # such as a cleared agent's text
        details["private"] += beneath(hidden, "prompt")
        asked["private_prompt"] = hidden
    if spec.digests is not None:
        details["digests"] = spec.digests
    record = scope.write(kinds.ASKED, value, details)
    first = next((note for note in scope.entry.notes if note.kind == kinds.ASKED), record)
    asked |= spec.notes | {"at": first.at / 1e6, "seq": record.seq}
    for part, key in (("about", "private"), ("request", "private_request")):
        asked[key] = [(path[1:], labels) for path, labels in marks if path[0] == part]
    row = QuestionRow(question_id, scope.execution.lease.run_id, to, expires_at, dumps(asked))
    scope.execution.journal.writer.batch.set_question(question_id, row)
    alert_with_next_commit(scope.execution, "question", _public_prompt(spec), question_id, to)
    await scope.commit()


def _approver_of(marks: list[Mark], to: str | None) -> tuple[str | None, list[Mark]]:
    """Send what is private to a role and open it to that role, since nobody should approve blindly."""
    if not marks:
        return to, marks
    role = OPERATOR if to in (None, END_USER) else to
    holders = OPERATOR_ROLES if role == OPERATOR else [role]
    return role, [(path, [*labels, *holders]) for path, labels in marks]


async def _next_signal(scope: Scope, question_id: str, expires_at: float | None) -> Signal:
    execution = scope.execution
    assert execution.durable is not None
    while (signal := execution.inbox.answers.get(question_id)) is None:
        if expires_at is not None and execution.clock.now() >= expires_at:
            await scope.stop_if_dry()
            # The deadline competes for the question as an answer does, so exactly one of them wins.
            await execution.stored(
                execution.durable.store.signal(execution.lease.run_id, Signal("expired", question_id))
            )
            await execution.stored(execution.inbox.refresh())
        else:
            await execution.inbox.wait(scope, question_id, expires_at)
    execution.inbox.consume(signal)
    return signal


def _public_prompt(spec: QuestionSpec) -> str:
    return str(redact(spec.prompt, marks_on(spec.prompt), ()))


def _answer(spec: QuestionSpec, signal: Signal) -> Any:
    if signal.kind == "answered":
        answer = spec.read_answer(signal.value, f"the answer to {signal.question_id}")
        return spec.adjust(answer) if spec.adjust else answer
    if signal.kind == "withdrawn":
        raise Withdrawn(f"The question {_public_prompt(spec)!r} was withdrawn.")
    if spec.default is NO_DEFAULT:
        fix = "Give it a `default`, or catch Expired."
        raise Expired(f"Nobody answered {_public_prompt(spec)!r} in time. {fix}")
    return spec.default
