"""Stores every prompt that an agent has sent, in little space, as its difference from the one before.

A prompt is JSON lines, cut into pieces. An entry lists new pieces, and ranges of the previous prompt's.
Where conversations take turns, an entry starts with a number, and then builds on the prompt so many back.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from hashlib import sha256
from itertools import chain, pairwise
from typing import NamedTuple
from zlib import crc32

from sennit.core.execution import Durable
from sennit.core.scope import current_scope
from sennit.core.snapshots import Snapshot, save_snapshot
from sennit.core.thread_logs import ThreadCache
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import codec
from sennit.journal.private import marks_for
from sennit.journal.records import dumps
from sennit.journal.warm import WarmKey, Witness
from sennit.models.messages import Message, Request, ToolSpec
from sennit.models.tokens import BYTES_PER_TOKEN, RunningTotal, running_tokens, shared_start

_BOUNDARY = re.compile(r'\\n|",|},|],')
"""A line may be cut after any of these."""
_SMALL, _LARGE = 64, 512
_MAX_JOBS = 1000
_BYTES_PER_MESSAGE = 700
"""A message, its pieces and its totals take about this much memory beside their text."""
_FIELDS = tuple(each.name for each in fields(Message))
_SEEN = tuple(name for name in _FIELDS if name not in ("pinned", "source"))
"""A model gets these fields of a message."""


def topic_of(name: str) -> str:
    """Return the topic under which a thread keeps the prompts of the agent with this name."""
    return f"prompts:{name}"


class Job(NamedTuple):
    """A job is one of the conversations that an agent may have at the same time."""

    caller: CallEntry
    first_message: str


class _Stored(NamedTuple):
    """This is a prompt that the log holds, as the next one is compared with it."""

    number: int
    pieces: list[str]
    head: str = ""
    messages: tuple[Message, ...] = ()
    cuts: Sequence[list[str]] = ()
    """These are the pieces of each of the messages."""


def _running_digest() -> RunningTotal[bytes]:
    return RunningTotal(b"", lambda before, message: sha256(before + _content(message)).digest())


@dataclass
class _Work:
    """This is the work on a prompt that the next one can reuse. Each part is compared before it is used."""

    last: _Stored | None = None
    sent_by: tuple[str, CallEntry] | None = None
    """This run and call have sent the last prompt. The call's outcome is a witness that the log has it."""
    snapshot_upto: int = 0
    digests: RunningTotal[bytes] = field(default_factory=_running_digest)
    tokens: RunningTotal[int] = field(default_factory=running_tokens)


class PromptLog(ThreadCache):
    """A prompt log holds one agent's prompts. Of each, it reads only what follows the last one's start."""

    def __init__(self, topic: str, entries: list[str], snapshot: Snapshot | None = None) -> None:
        super().__init__(topic, entries)
        skipped, pieces = snapshot or (0, [])
        # No later entry builds on one before this, so a snapshot of it is all that a reader needs.
        self._last = _Stored(skipped + len(entries), last_pieces(entries, pieces))
        self._last_of_job: dict[Job, _Stored] = {}
        execution, self._warm_key = current_scope("A prompt").execution, None
        self._warm = execution.worker.warm
        # A lone run has no next turn, unless it is of the kind that waits.
        if execution.durable and ((row := execution.durable.row).thread is not None or row.epoch > 1):
            self._warm_key = WarmKey(row.tenant, row.thread_key, topic)
        self._work: _Work = (self._warm_key and self._warm.take(self._warm_key)) or _Work()
        if self._work.last and self._work.last.pieces == self._last.pieces:
            self._last = self._work.last._replace(number=self._last.number)
        if not (self._work.last and self._work.last.pieces is pieces):  # the snapshot is the store's
            self._work.snapshot_upto = skipped
        if Snapshot.is_worthwhile(self._last.number - self._work.snapshot_upto):
            self._work.snapshot_upto = self._last.number
            save_snapshot(execution, topic, Snapshot(self._last.number, self._last.pieces))

    @classmethod
    async def _snapshot(cls, durable: Durable, topic: str) -> Snapshot | None:
        """Start from the last prompt that this worker has stored, if the log still has it."""
        store, row, worker = durable
        work: _Work | None = worker.warm.peek(WarmKey(row.tenant, row.thread_key, topic))
        if work and (last := work.last) and work.sent_by:
            run_id, call = work.sent_by
            if call.outcome and await Witness(run_id, call.outcome).is_in(store):
                return Snapshot(last.number, last.pieces)
        return await super()._snapshot(durable, topic)

    @property
    def tokens(self) -> RunningTotal[int]:
        """Return the running estimate of the prompts' tokens."""
        return self._work.tokens

    def keep_warm(self, request: Request, *, has_files: bool) -> None:
        """Leave the work on a long prompt to the thread's next turn. Files belong to their run."""
        if self._warm_key and has_files:
            self._warm.take(self._warm_key)
        elif self._warm_key and Snapshot.is_worthwhile(count := len(request.messages)):
            text = BYTES_PER_TOKEN * self.tokens.over(request.messages) + sum(map(len, self._last.pieces))
            self._warm.put(self._warm_key, self._work, 2 * text + _BYTES_PER_MESSAGE * count)

    def digest(self, request: Request) -> str:
        """Hash what a model would see of a request, so that a replay can tell whether it has changed."""
        return sha256(_head(request).encode() + self._work.digests.over(request.messages)).hexdigest()[:16]

    def add(self, request: Request, labels: frozenset[str], job: Job) -> int:
        """Store a prompt as its difference from the same job's last one, and return its number."""
        base = self._last_of_job.pop(job, None) or self._last
        head, messages, number = _head(request), request.messages, base.number
        same = shared_start(base.messages, messages) if head == base.head else 0
        known = dict(zip(base.messages[same:], base.cuts[same:], strict=True))
        start = len(base.pieces) - sum(map(len, base.cuts[same:])) if same else 0
        cuts = [(known and known.get(m)) or cut(_line(m)) for m in messages[same:]]
        pieces = [*(() if same else cut(head)), *chain.from_iterable(cuts)]
        if pieces != base.pieces[start:]:
            number = self._last.number + 1
            back = [] if base.number == self._last.number else [number - base.number]
            self.append(dumps([*back, *difference(base.pieces, pieces, start)]), marks_for(labels))
        stored = _Stored(number, base.pieces[:start] + pieces, head, messages, [*base.cuts[:same], *cuts])
        if number >= self._last.number:
            self._last = self._work.last = stored
            scope = current_scope("A prompt")
            self._work.sent_by = scope.execution.lease.run_id, scope.entry
        self._last_of_job[job] = stored
        oldest = next(iter(self._last_of_job))
        if oldest.caller.outcome or len(self._last_of_job) > _MAX_JOBS:
            del self._last_of_job[oldest]
        return number


def last_prompt(entries: Iterable[str]) -> Request:
    """Rebuild the prompt that the last of these entries stands for."""
    head, *lines = "".join(last_pieces(entries)).split("\n")[:-1]
    options = json.loads(head)
    messages = tuple(codec(Message).decode(line, "a stored prompt") for line in lines)
    return Request(messages, tuple(ToolSpec(**tool) for tool in options["tools"]), options["output"])


def _head(request: Request) -> str:
    tools = [
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools
    ]
    return dumps({"tools": tools, "output": request.output})


def _content(message: Message) -> bytes:
    return _line(message, _SEEN).encode()


def _line(message: Message, names: tuple[str, ...] = _FIELDS) -> str:
    given = {name: value for name in names if (value := getattr(message, name))}
    if message.files:  # only the codec knows how their bytes are stored
        given["files"] = json.loads(codec(Message).storable.dump(message)[0])["files"]
    return dumps(given)


def cut(line: str) -> list[str]:
    """Cut a line at places chosen by content, so that a text which has grown keeps most of its pieces."""
    if len(line) <= _LARGE:
        return [f"{line}\n"]
    pieces, piece = [], ""
    for start, end in pairwise([0, *(found.end() for found in _BOUNDARY.finditer(line)), len(line)]):
        piece += (part := line[start:end])
        if len(part) > _LARGE or (len(piece) > _SMALL and not crc32(part.encode()) % 3) or len(piece) > 8192:
            pieces.append(piece)
            piece = ""
    return [*pieces, f"{piece}\n"]


def difference(old: list[str], new: list[str], start: int = 0) -> list[str | list[int]]:
    """Return the entry for a prompt that has the first `start` old pieces, and then the `new` ones."""
    where = {old[index]: index for index in reversed(range(start, len(old)))}
    steps: list[str | list[int]] = [[0, start]] if start else []
    for piece in new:
        span = steps[-1] if steps else ""
        if isinstance(span, list) and span[1] < len(old) and old[span[1]] == piece:
            span[1] += 1
        else:
            steps.append([where[piece], where[piece] + 1] if piece in where else piece)
    return steps


def each_prompt(entries: Iterable[str], before: Iterable[str] = ()) -> Iterator[list[str]]:
    """Apply entries to the pieces `before` them, and yield the pieces of each prompt."""
    parsed = [json.loads(entry) for entry in entries]
    bases = [n - (steps.pop(0) if steps and type(steps[0]) is int else 1) for n, steps in enumerate(parsed)]
    last_use = {base: number for number, base in enumerate(bases)}
    needed = {-1: list(before)}
    for number, (base, steps) in enumerate(zip(bases, parsed, strict=True)):
        old = needed.pop(base) if last_use[base] == number else needed[base]
        pieces: list[str] = []
        for step in steps:
            pieces += [step] if isinstance(step, str) else old[step[0] : step[1]]
        if number in last_use:
            needed[number] = pieces
        yield pieces


def last_pieces(entries: Iterable[str], before: Iterable[str] = ()) -> list[str]:
    """Return the pieces of the last prompt."""
    last = list(before)
    for pieces in each_prompt(entries, last):
        last = pieces
    return last
