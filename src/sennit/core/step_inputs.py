"""Keeps a short view of a call's arguments in its outcome's record, so that a debugger can show them.

The view is for people, and nothing is ever rebuilt from it. So whatever is private, secret or long is left
out before it is stored, and the time that it takes does not grow with a long list or text.
"""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from sennit.core.scope import ambient_labels, current
from sennit.core.signature import Signature
from sennit.errors import UsageError
from sennit.journal.codec import shown
from sennit.journal.file_storage import Files
from sennit.journal.files import File, ShownFile
from sennit.journal.labels import is_labelled, marks_on
from sennit.journal.parts import ATOMS, parts_of
from sennit.journal.private import HIDDEN, redact
from sennit.journal.records import dumps
from sennit.journal.secret_names import SECRET, is_secret_name

MAX_TEXT = 200
MAX_ITEMS = 10
MAX_DEPTH = 4
MAX_PARTS = 1000
"""Finding what is private in a value takes converting all of it, so a larger one is shown by its type."""
MAX_ARGUMENT = 1000
"""An argument whose view is longer than this as JSON is kept as the start of that JSON."""
MAX_COMMAND = 10_000

_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=[?&])[^=&?\s]+=[^&\s]+")
_NUMBERS = frozenset({int, float, bool, type(None)})


def attach_input(
    signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any], key: Callable[..., Any] | None
) -> None:
    """Attach the view to the current call."""
    scope = current.get()
    if scope is None or scope.execution.durable is None or not (args or kwargs):
        return
    if scope.began is None and not scope.digest:  # it was given a whole state, which the journal has
        return
    if ambient_labels.get():
        scope.attach({"input": HIDDEN})
    else:
        views = dict(zip(signature.positional_names, args, strict=False), **kwargs)
        types = signature.private_types
        for name, value in views.items():
            # With `key=`, an object may be a client. The key is no view, since it may be built from secrets.
            if key is not None and type(value) not in ATOMS and not isinstance(value, File):
                views[name] = _type_name(value)
            elif type(value) not in _NUMBERS or types or is_secret_name(name):
                views[name] = _view(name, value, types.get(name, Any))
            elif is_labelled(value):
                views[name] = HIDDEN
        scope.attach({"input": views})


def attach_command(command: str) -> None:
    """Keep a shell command as the current call's input, at a length at which a person can follow it.

    A model's request does not tell what ran, since a hook or an approver may have changed the command.
    """
    scope = current.get()
    if scope is None or scope.execution.durable is None or not isinstance(command, str):
        return
    is_private = ambient_labels.get() or marks_on(command)
    scope.attach({"input": HIDDEN if is_private else {"command": _short_text(command, MAX_COMMAND)}})


def _view(name: str, value: Any, declared: Any) -> Any:
    if is_secret_name(name):
        return SECRET
    try:
        if declared is not Any or marks_on(value):
            value = _public(value, declared)
        elif type(value) in _NUMBERS:
            return value
        data = _shortened(value, MAX_DEPTH)
    except UsageError:
        return _type_name(value)
    if type(data) is str or len(text := dumps(data)) <= MAX_ARGUMENT:
        return data
    return f"{text[:MAX_ARGUMENT]}…"


def _type_name(value: Any) -> str:
    return f"<{type(value).__name__}>"


def _is_large(value: Any) -> bool:
    """Tell whether a value has more than `MAX_PARTS` parts at all depths, without looking at more."""
    found = [value]
    for part in found:
        if type(part) in ATOMS:
            continue
        if isinstance(part, list | tuple | dict | set | frozenset) and len(part) > MAX_PARTS:
            return True
        found += (parts_of(part) or {}).values()
        if len(found) > MAX_PARTS:
            return True
    return False


def _public(value: Any, declared: Any) -> Any:
    if _is_large(value):
        return _type_name(value)
    with Files(None, ()).in_use():  # a file is not stored for the sake of its view
        return redact(*shown(value, "an input", declared), ())


def _short_text(value: str, most: int) -> str:
    text = value[: most * 10]
    text = _SECRET_IN_URL.sub(SECRET, text) if "://" in text else text
    return text if len(value) <= most else f"{text[:most]}…"


def _shortened(value: Any, depth: int) -> Any:
    if type(value) in _NUMBERS:
        return value
    if type(value) is str:
        return _short_text(value, MAX_TEXT)
    if isinstance(value, bytes | bytearray):
        return f"<{len(value):,} bytes>"
    if isinstance(value, File | ShownFile):
        return repr(value if isinstance(value, File) else value.file)
    if type(value) not in (dict, list, tuple):  # only its class knows which of its parts are private
        return _shortened(_public(value, Any), depth)
    if value and not depth:
        return "…"
    more = f"{len(value) - MAX_ITEMS:,} more" if len(value) > MAX_ITEMS else None
    if type(value) is not dict:
        return [
            *(_shortened(item, depth - 1) for item in value[:MAX_ITEMS]),
            *([f"… {more}"] if more else ()),
        ]
    items = ((str(key)[:MAX_TEXT], item) for key, item in islice(value.items(), MAX_ITEMS))
    data = {key: SECRET if is_secret_name(key) else _shortened(item, depth - 1) for key, item in items}
    return data | {"…": more} if more else data
