"""`RunContext` is a style's handle on the call that it is running in.

What only some runs use, such as questions and files, is imported on first use, so that a process starts fast.
"""

import json
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, TypeVar, cast

from sennit.core.calls import call_at
from sennit.core.clock import Duration, seconds
from sennit.core.parallel import in_thread, together
from sennit.core.retry import NO_RETRY, RetryPolicy
from sennit.core.scope import Scope, ambient_labels, current_scope, earlier_attempts, private_to
from sennit.core.speakers import Speaker
from sennit.core.voice import has_voice, pass_voice
from sennit.core.waiting import NO_DEFAULT
from sennit.errors import UsageError
from sennit.extend.fork import Fork
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import ANY, Codec, Marked, TypeCodec, codec, shown
from sennit.journal.details import Details, Recipe
from sennit.journal.digest import digest
from sennit.journal.failure import Failure, without_reason
from sennit.journal.kinds import RecordKind
from sennit.journal.private import marks_for

if TYPE_CHECKING:
    from sennit.core.file_versions import FileSource, Work
    from sennit.core.questions import Escalation
    from sennit.extend.thread import Thread
    from sennit.journal.shared import SharedValues, Space

T = TypeVar("T")


class SentMessage(NamedTuple):
    """A sent message is what `rt.send` has brought, with the id of the caller who sent it."""

    value: Any
    by: str | None


class RunContext:
    """A run context is one open call of a run, as its own code sees it.

    Each call inside it has a position, which is any text that is unique in this call and holds no slash
    (see `CallKey.escape`). A resumed run enters the code again, and gets each position's recorded result.
    A context is only for the code of its own call. The body of an inner call gets another from `current`.
    """

    __slots__ = ("_scope",)

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @classmethod
    def current(cls) -> "RunContext":
        """Return the context of the innermost open call."""
        return cls(current_scope("`RunContext.current`"))

    # Where the call is.

    @property
    def run_id(self) -> str:
        return self._scope.execution.run_id

    @property
    def is_root(self) -> bool:
        """Tell whether this call is the run itself."""
        return self._scope.parent is None

    @property
    def is_stored(self) -> bool:
        """Tell whether the run has a Runtime, and so a journal that people can read."""
        return self._scope.execution.durable is not None

    @property
    def thread(self) -> "Thread":
        from sennit.extend.thread import Thread

        return Thread(self._scope.execution)

    @property
    def fork(self) -> Fork:
        return Fork(self._scope)

    def address(self, position: str) -> str:
        """Return a name for a call inside this one that is unique among all the runs of a tenant."""
        return f"{self._scope.execution.run_id}{self._scope.entry.path}/{position}"

    def time(self) -> float:
        """Return the seconds since the epoch. Unlike `sennit.now`, this is not recorded."""
        return self._scope.execution.clock.now()

    # Making calls.

    def call(
        self,
        kind: RecordKind,
        name: str,
        position: str,
        body: Callable[[], Awaitable[T]],
        codec: Codec = ANY,
        *,
        retry: RetryPolicy = NO_RETRY,
        was: str | None = None,
        digest: str = "",
    ) -> Coroutine[Any, Any, T]:
        """Return the result that is recorded at `position`, or else run `body` and commit its result first.

        `was` is the call's old name. A `digest` of the input lets a replay tell whether that has changed.
        To call a Runnable in this way, use its `at`.
        """
        return call_at(kind, name, position, body, codec, retry, was, digest)

    def value(
        self, name: str, position: str, body: Callable[[], Awaitable[T]], codec: Codec = ANY
    ) -> Coroutine[Any, Any, T]:
        """Record something that may differ next time, such as a reading, at no cost against the limits."""
        return call_at(kinds.VALUE, name, position, body, codec)

    async def note(self, kind: RecordKind, name: str, position: str, value: Any) -> None:
        """Record a value for whoever reads the run later."""
        from sennit.core.recorded_values import WriteOnly

        async def body() -> Any:
            return value

        await call_at(kind, name, position, body, WriteOnly())

    def parallel(
        self, jobs: Sequence[Callable[[], Awaitable[T]]], limit: int | None = None
    ) -> Coroutine[Any, Any, list[T]]:
        """Run jobs at once, at most `limit` at a time, and return their results in order.

        The first failure is raised at once. Jobs under way are left to finish, so no effect is cut off.
        """
        return together(jobs, limit)

    @staticmethod
    def in_thread(work: Callable[[], Any]) -> Coroutine[Any, Any, Any]:
        """Run a function that may block in a thread, and await its result too if that is awaitable."""
        return in_thread(work)

    async def ask(
        self,
        position: str,
        prompt: str,
        type: Any = str,
        *,
        about: Any = None,
        to: "str | Escalation | None" = None,
        kind: Literal["ask", "approval"] = "ask",
        timeout: Duration | None = None,
        default: Any = NO_DEFAULT,
        translations: Mapping[str, Mapping[str, str]] | None = None,
        adjust: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Wait for a person's answer, as `sennit.ask` does. The wording may change while the run waits.

        `type` may be a codec from `codec`. The private parts of an approval's `about` are opened to its role.
        An answer goes through `adjust` before it is recorded, as to give an edit its labels with `edit_of`.
        """
        from sennit.core.question_texts import checked_translations, labels_of
        from sennit.core.questions import QuestionSpec

        answer = type if isinstance(type, TypeCodec) else codec(type)
        limit = None if timeout is None else seconds(timeout, f"The timeout of {prompt!r}")
        subject = shown(about, f"`about` of {prompt!r}")
        notes = {
            "labels": labels_of(about, subject[0]),
            "translations": checked_translations(translations, "`ask`"),
        }
        spec = QuestionSpec(kind, prompt, answer, subject, to, limit, default, notes=notes, adjust=adjust)
        return await spec.ask_at(position)

    async def messages(
        self, kind: RecordKind, name: str, position: str, *, is_past: bool = False
    ) -> list[SentMessage]:
        """Take the messages that `rt.send` has brought. Nothing is recorded if there are none.

        Pass `is_past` if a later call is recorded, so that a new message waits until the run has caught up.
        """
        execution = self._scope.execution
        if not (self.has_recorded(position) or self.fork.outcome(position)):
            if is_past or not self.is_stored:
                return []
            await execution.stored(execution.inbox.refresh())
            if not execution.inbox.messages:
                return []

        async def take() -> list[Any]:
            from sennit.core.threads import take_messages

            taken = take_messages(current_scope("`messages`"))
            return [{"by": sent.by, "value": json.loads(sent.json)} for sent in taken]

        return [SentMessage(**sent) for sent in await call_at(kind, name, position, take, ANY)]

    async def observe(
        self, name: str, position: str, look: Callable[[], Awaitable[Marked]], *, is_past: bool = False
    ) -> list[Any]:
        """Return the list that `look` finds, which is recorded only if it is not empty.

        `is_past` is as for `messages`. A replay finds what its source found.
        """
        found = None
        is_new = not (self.has_recorded(position) or self.fork.outcome(position))
        if is_new and (is_past or self.fork.is_replay or not (found := await look()).data):
            return []

        async def record() -> Any:
            seen = found or await look()
            self.current().mark_private({label for _, labels in seen.marks for label in labels})
            return seen.data

        return list(await call_at(kinds.VALUE, name, position, record, ANY))

    @contextmanager
    def revising(self, positions: Iterable[str], *, but: Collection[str] = ()) -> Iterator[None]:
        """Do work again that was tried at these positions. An equal effect gets its earlier result.

        `but` has the names of effects that are other functions this time.
        """
        earlier = [(self._scope.entry.child(position), but) for position in positions]
        token = earlier_attempts.set((*earlier_attempts.get(), *earlier))
        try:
            yield
        finally:
            earlier_attempts.reset(token)

    async def with_files(
        self, source: "FileSource", work: "Work[T]", *, input: Any = None, codec: Codec | None = None
    ) -> T:
        """Do this call's work, in a thread, on the current version of the run's workspace.

        The version that `work` gives becomes the current one when this call's result is recorded. Until then
        the workspace is locked, so make no other call before returning. Give the call's `input` and the
        `codec` of its result if a replay may reuse that result for the same files.
        """
        from sennit.core.file_versions import RunFiles

        scope = self._scope
        if codec is not None:
            scope.digest = digest(input, scope.name)
        return await RunFiles.of(scope.execution).work_on(scope, source, work, codec)

    async def halt(self, error: Exception) -> NoReturn:
        """Fail the whole run once its calls in flight have ended. No user code can catch this."""
        await self._scope.halt(error)

    # The journal.

    @property
    def entry(self) -> CallEntry:
        """Return what is recorded of this call, with the calls inside it."""
        return self._scope.entry

    def has_recorded(self, position: str) -> bool:
        """Tell whether the run has come to this position, now or before it was resumed."""
        return position in (self._scope.entry.children or ())

    def failures(self, error: type[Exception]) -> int:
        """Count how often this call has failed with such an error before, and then been retried or resumed.

        A loop that has given up is handed the same results again, so it needs a larger bound each time.
        """
        if not (notes := self._scope.entry.notes):
            return 0
        failed = (note for note in notes if note.kind in (kinds.ERROR, kinds.RETRY, kinds.FAILED))
        return sum(Failure.decode(note.value).type == error.__name__ for note in failed)

    def attach(self, details: Mapping[str, Any]) -> None:
        """Store JSON data with this call's outcome, where readers find it in the event's `details`."""
        if taken := Details.__optional_keys__.intersection(details):
            raise UsageError(f"The detail {min(taken)!r} is one of Sennit's own. Choose another key.")
        self._scope.attach(cast(Details, dict(details)))

    def declare_state(self, fields: Mapping[str, Any], labels: Mapping[str, Sequence[str]]) -> None:
        """Say that the call around this one has a state, which a fork may edit: see `Fork.state_edit`.

        `fields` describes each field for readers, and `labels` has those of the private ones.
        """
        self._scope.attach({"fields": dict(fields), "labels": {name: [*its] for name, its in labels.items()}})

    def derive_output(self, recipe: Recipe) -> None:
        """Have readers add the run's output up from its records, so that it need not be stored whole."""
        from sennit.core.thread_logs import branch_read

        if branch := branch_read(self._scope.execution, recipe.get("topic", "")):
            recipe = {**recipe, "branch": branch}
        self._scope.attach({"derived": recipe})

    @property
    def wants_checkpoint(self) -> bool:
        """Tell whether this call is a run whose journal is long enough for `checkpoint` to pay."""
        return self.is_root and self._scope.execution.on_checkpoint is not None

    def checkpoint(self, describe: Callable[[], Any]) -> None:
        """Offer a point at which no call is open, so that a resumed run need not read what came before.

        If the run then waits, `describe` is called for JSON data, which `Runnable.from_checkpoint` gets
        back. It must describe the state as it is now, and may return None to decline.
        """
        if self.is_root and (note := self._scope.execution.on_checkpoint):
            note(describe)

    def encode_successors_input(self, codec: Codec) -> None:
        """Have `continue_as_new` encode its input with this codec, if this call is the whole run."""
        from sennit.core.succession import SuccessorInput

        if self.is_root:
            self._scope.execution.locals.add(SuccessorInput(codec))

    def shared(
        self,
        space: "Space[T]",
        *,
        unstored: dict[str, Any] | None = None,
        personal: bool = False,
        expires_at: float | None = None,
    ) -> "SharedValues[T]":
        """Open values that all runs on the store share. Reads are not recorded, so make them inside a call.

        With no Runtime they live in `unstored`. What is written as `personal` is erased with the run's thread
        or user, and only that can expire. A fork's or replay's writes are seen by nobody else.
        """
        from sennit.core.shared import Unstored, shared_values

        own = cast(Unstored | None, unstored)
        return shared_values(
            self._scope.execution, space, unstored=own, personal=personal, expires_at=expires_at
        )

    # Listeners and privacy.

    def emit(
        self, name: str, position: str, text: str, *, labels: Collection[str] = (), reset: bool = False
    ) -> None:
        """Stream text to listeners as that of the call at `position`. `reset` voids its earlier text."""
        from sennit.core.deltas import Delta

        speaker = self._scope.speaker
        voice = speaker is not None and (speaker.writes_text or not text)
        delta = Delta(name, f"{self._scope.entry.path}/{position}", text, reset, voice=voice)
        self._scope.execution.streams.listener(delta, ambient_labels.get().union(labels))

    def pass_voice(self, name: str, to: Collection[str]) -> None:
        """Let the runnables named in `to` speak to the end user, anywhere inside this call.

        It has an effect only if this runnable, `name`, has the voice: it is the run, or was passed it.
        """
        pass_voice(self._scope, name, to)

    def speak(self, name: str, speaker: Speaker | None) -> None:
        """Speak to the end user as `speaker`, if this runnable, `name`, has the voice.

        Whether it speaks or not, no runnable inside this call does. Pass None for only that.
        """
        scope = self._scope
        scope.voices = frozenset()
        if self.is_stored and has_voice(scope, name):
            scope.speaker = speaker

    @property
    def labels(self) -> frozenset[str]:
        """Return the labels of all the `private` blocks that the code is in."""
        return ambient_labels.get()

    def private(self, labels: Collection[str]) -> AbstractContextManager[None]:
        """Hide all that is recorded or streamed inside the block from readers who lack one of the labels."""
        return private_to(labels)

    def mark_private(self, labels: Collection[str]) -> None:
        """Hide this call's own result from readers who lack one of the labels."""
        if labels:
            self._scope.attach({"private": marks_for(labels)})

    @staticmethod
    def without_reason(error: Exception, name: str) -> Exception:
        """Return the error of the call `name` without its message, for code that may not read that."""
        return without_reason(error, name)
