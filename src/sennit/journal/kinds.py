"""Holds the table of record kinds, which says how the engine and the readers of a journal treat each.

The engine's own kinds are declared here. A style declares its own with `RecordKind`, and the engine goes
only by their properties.
"""

from importlib import import_module
from typing import Literal, Self

from sennit.errors import UsageError

Replacement = Literal["refused", "result", "by_style"]
MeasuredAs = Literal["", "agent", "node", "graph_start", "overhead"]

_BUILT_IN_STYLES = ("sennit.graph", "sennit.agents", "sennit.chat", "sennit.crew")
_table: dict[str, "RecordKind"] = {}
_of_runnables: set[str] = set()


class RecordKind(str):
    """This is a kind of record. It equals its name, which is what a record stores, and so must never change.

    `counts_as_step`: each attempt counts against `Limits(steps=)`.
    `does_work`: the call runs the user's code or a model, so `sennit check` does not begin it.
    `is_reused`: a replay takes its source's result for an equal input, without entering the call.
    `is_bookkeeping`: the call is no part of the route that a run took, so comparisons leave it out.
    `labels_result`: the result comes back with its stored labels. Without that, the style must pass them on.
    `is_plain`: the result is data that JSON holds whole, so no time is spent looking for what it leaves out.
    `replacement`: what a replay's `replace=` does to a call of this kind. With "by_style", the call's body
    asks `context.fork.replacement`.
    `measured_as`: how statistics count the call. A "graph_start" names the graph whose nodes are beside it,
    and the model calls inside an "overhead" are not counted as an agent of their own.
    `position_prefixes`: how the positions of these calls begin, by which statistics know one that is open.
    `may_stay_in_memory`: the call's code reads nothing that is not recorded, so after a short wait for an
    answer inside it, a long run may go on where it was and need not be replayed.
    """

    name: str
    counts_as_step: bool
    does_work: bool
    is_reused: bool
    is_bookkeeping: bool
    labels_result: bool
    is_plain: bool
    replacement: Replacement
    measured_as: MeasuredAs
    position_prefixes: tuple[str, ...]
    may_stay_in_memory: bool
    ends_call = True
    """It is false for a note, which is about the run or about a call that is still open."""
    releases_run = False
    """The run leaves its worker with this note, and can be taken up again."""
    ends_run = False
    begins_wait = False
    """With this note, a call begins to wait for a person, a timer, a breaker or its turn."""
    drops_call = False
    """With this note, a call is left for good without an outcome."""
    of_call = ""
    """This note shows a call of this kind to be under way. It is empty if several kinds have such notes."""
    is_the_engines = False

    def __new__(
        cls,
        name: str,
        *,
        counts_as_step: bool = False,
        does_work: bool = False,
        is_reused: bool = False,
        is_bookkeeping: bool = False,
        labels_result: bool = True,
        is_plain: bool = False,
        replacement: Replacement = "refused",
        measured_as: MeasuredAs = "",
        position_prefixes: tuple[str, ...] = (),
        may_stay_in_memory: bool = False,
    ) -> Self:
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= 64:
            raise UsageError(f"A record kind is named {name!r:.80}. Give text of 1 to 64 characters.")
        kind = super().__new__(cls, name)
        kind.name, kind.counts_as_step, kind.does_work = name[:], counts_as_step, does_work
        kind.is_reused, kind.is_bookkeeping = is_reused, is_bookkeeping
        kind.labels_result, kind.is_plain, kind.replacement = labels_result, is_plain, replacement
        kind.measured_as, kind.position_prefixes = measured_as, position_prefixes
        kind.may_stay_in_memory = may_stay_in_memory
        if vars(_table.setdefault(kind.name, kind)) != vars(kind):
            raise UsageError(f"There is another record kind named {name!r} already. Choose another name.")
        return kind

    def __reduce__(self) -> tuple[object, ...]:
        return kind_named, (self.name,)

    @property
    def is_runnable(self) -> bool:
        """Tell whether some runnable of this process records its calls as this kind."""
        return self.name in _of_runnables


def kind_named(name: str) -> RecordKind:
    """Return the kind of a stored record. One that no code has declared is that of a plain runnable."""
    if (kind := _table.get(name)) is not None:
        return kind
    # A process that only reads journals, or imports a style late, has not met the style's kinds yet.
    for package in _BUILT_IN_STYLES:
        import_module(package)
        if name in _table:
            return _table[name]
    return RUNNABLE


def all_kinds() -> list[RecordKind]:
    """Return the engine's kinds, the built-in styles', and those that this process's code has declared."""
    for package in _BUILT_IN_STYLES:
        import_module(package)
    return declared_kinds()


def declared_kinds() -> list[RecordKind]:
    """Return the kinds that this process has met, which include those of every run that it executes."""
    return list(_table.values())


def kind_of_runnable(name: str) -> RecordKind:
    """Return the kind that a runnable's calls are recorded as, and declare it if it is new."""
    kind = (
        name if isinstance(name, RecordKind) else _table.get(name) or RecordKind(name, replacement="result")
    )
    if kind.is_the_engines and kind not in (FLOW, STEP, EFFECT, RUNNABLE):
        raise UsageError(f"The kind {name!r} is one of Sennit's own. Give the class another `kind`.")
    _of_runnables.add(kind.name)
    return kind


def _own(kind: RecordKind) -> RecordKind:
    kind.is_the_engines = True
    return kind


def _note(
    name: str,
    *,
    releases_run: bool = False,
    ends_run: bool = False,
    waits: bool = False,
    drops_call: bool = False,
    of_call: str = "",
) -> RecordKind:
    kind = _own(RecordKind(name))
    kind.ends_call, kind.releases_run, kind.ends_run, kind.begins_wait = False, releases_run, ends_run, waits
    kind.drops_call, kind.of_call = drops_call, of_call
    return kind


# Notes about the run, which have the empty path.
STARTED = _note("started")
RESUMED = _note("resumed")
FORKED = _note("forked")
WAITING = _note("waiting", releases_run=True)
RELEASED = _note("released", releases_run=True)
CANCELLING = _note("cancelling", releases_run=True)
FAILED = _note("failed", releases_run=True, ends_run=True)
DONE = _note("done", ends_run=True)
CANCELLED = _note("cancelled", ends_run=True)
UNMATCHED = _note("unmatched")
UNREAD = _note("unread")

# Notes about a call that has not ended.
INTENT = _note("intent", of_call="effect")
DECLINED = _note("declined")
ASKED = _note("asked", waits=True, of_call="answer")
TIMER = _note("timer", waits=True, of_call="sleep")
HELD = _note("held", waits=True)
THROTTLED = _note("throttled", waits=True)
WITHDRAWN = _note("withdrawn", drops_call=True)
ABANDONED = _note("abandoned", drops_call=True)
RETRY = _note("retry")
RESERVED = _note("reserved", of_call="model")
PARTIAL = _note("partial")
UNDOING = _note("undoing")
DETAIL = _note("detail")
AWAITING = _note("awaiting", waits=True, of_call="event")
PASSED_OVER = _note("passed_over", of_call="event")
PUT_BACK = _note("put_back", of_call="event", drops_call=True)
INTERRUPTED = _note("interrupted", drops_call=True)

# Outcomes. `error` ends a call of any kind with a failure, and the others end theirs with a result.
ERROR = _own(RecordKind("error"))
STEP = _own(RecordKind("step", counts_as_step=True, does_work=True, is_reused=True, replacement="result"))
EFFECT = _own(RecordKind("effect", counts_as_step=True, replacement="result"))
FLOW = _own(RecordKind("flow", replacement="result", may_stay_in_memory=True))
RUNNABLE = _own(RecordKind("runnable", replacement="result"))
ANSWER = _own(RecordKind("answer", replacement="by_style"))
MODEL = _own(RecordKind("model", does_work=True, labels_result=False, is_plain=True))
SETTING = _own(RecordKind("setting", is_bookkeeping=True, replacement="result"))
VALUE = _own(RecordKind("value", is_reused=True, is_bookkeeping=True, replacement="result"))
RECORD = _own(RecordKind("record", is_bookkeeping=True, replacement="result"))
KEPT = _own(RecordKind("kept", is_bookkeeping=True, position_prefixes=("keep:",)))
SLEEP = _own(RecordKind("sleep", is_reused=True))
TIMEOUT = _own(RecordKind("timeout", is_reused=True))
SAGA = _own(RecordKind("saga"))
SPAWN = _own(RecordKind("spawn", counts_as_step=True, does_work=True))
CHILD = _own(RecordKind("child", replacement="result"))
CANCEL = _own(RecordKind("cancel"))
EVENT = _own(RecordKind("event", replacement="result"))
FILES = RecordKind("files", counts_as_step=True, does_work=True)
"""This is a call on a workspace. The engine keeps the versions, and a style gives the work."""

OWN_AGENT_PREFIX = "request#"
"""A model call at such a position is an agent by itself, as one that another framework makes is."""

NOTES = frozenset(name for name, kind in _table.items() if not kind.ends_call)
"""Only the engine writes notes, so any other name is that of an outcome, declared or not."""

IDLE_AFTER = frozenset(
    {STARTED, FORKED} | {kind for kind in _table.values() if kind.releases_run or kind.ends_run}
)
"""No worker has the run just after these records."""
IDLE_BEFORE = frozenset({RESUMED, FORKED})
"""No worker had the run just before these records."""
