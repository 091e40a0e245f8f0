"""Decides which recorded failures a retry or a resume tries again.

Those that made their scope fail, and those on which nothing recorded depends. Any other was handled, and
must fail again on replay: what the code did about it, such as paying another way, is in the journal.
"""

from sennit.core.activity import Attempt
from sennit.journal.failure import Failure
from sennit.journal.paths import CallPath
from sennit.journal.records import Record

_RECORD = "__sennit_record__"


def raised(record: Record, failure: Failure, original: BaseException | None = None) -> Exception:
    """Make the exception for an `error` record."""
    error = failure.rebuild(original)
    note_origin(error, record)
    if original is not None:
        # An error that passes through many scopes keeps the one cause that has the user's traceback.
        cause = original.__cause__ if is_recorded(original) else original
        BaseException.__setattr__(error, "__cause__", cause)
    return error


def note_origin(error: BaseException, record: Record) -> None:
    vars(error)[_RECORD] = record


def is_recorded(error: BaseException) -> bool:
    """Tell whether an exception has come out of a recorded call."""
    return hasattr(error, _RECORD)


def causes_of(error: BaseException, scope: Attempt) -> list[int]:
    """Return the `error` records of the calls in `scope` to reopen, now that it has raised `error`."""
    found, chain = set(scope.loose_failures or ()), [error]
    for link in chain:
        if (record := getattr(link, _RECORD, None)) is None:
            behind = (*getattr(link, "exceptions", ()), link.__cause__, link.__context__)
            chain += [e for e in behind if isinstance(e, BaseException) and not any(e is c for c in chain)]
        elif CallPath.parse(record.path).is_inside(CallPath.parse(scope.entry.path)):
            found.add(record.seq)
    return sorted(seq for seq in found if seq > scope.settled)
