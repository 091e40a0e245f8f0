"""Turns other libraries' values, such as cursors, data frames and images, into Python's own types.

Libraries are recognised by their classes' names and methods, and none of them is imported.
"""

import base64
import io
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import islice
from typing import Any

from sennit.journal.failure import Failure
from sennit.journal.files import File
from sennit.journal.labels import with_labels_of
from sennit.journal.parts import ATOMS, parts_of, with_parts

MAX_ITEMS = 100_000
"""No more items than this are taken from an iterator, which may have no end."""
MORE_ITEMS = f"[Stopped after {MAX_ITEMS:,} items.]"
MAX_ROWS = 10_000
"""A longer table keeps its first and last rows. No model reads more, and storing them takes seconds."""
MAX_DEPTH = 40
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


def collected(value: Any, depth: int = 0) -> Any:
    """Read the iterators, cursors and tables in a result into lists.

    Call it where the result was made, since a cursor may belong to its thread and an iterator is read once.
    """
    cls: Any = type(value)
    if cls in ATOMS or depth > MAX_DEPTH:
        return value
    if cls in (dict, list, tuple):
        parts = parts_of(value) or {}
        read = {key: collected(part, depth + 1) for key, part in parts.items() if type(part) not in ATOMS}
        changed = {key: part for key, part in read.items() if part is not parts[key]}
        return with_labels_of(value, with_parts(value, changed)) if changed else value
    if isinstance(value, io.IOBase):
        if value.closed or not value.readable():
            return type_placeholder(value)
        return value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else value.read()
    if hasattr(cls, "fetchall"):
        return _fetched(value, depth)
    if isinstance(value, Iterator):
        return _items(value, depth)
    if is_from(value, "sqlalchemy", "django") and hasattr(cls, "first"):
        return _items(value, depth)
    if hasattr(cls, "_sa_class_manager"):
        _load_expired(value)
    # Validated as a list, a table would give only the names of its columns.
    return _table(value) if is_from(value, "pandas", "polars", "pyarrow") else value


def _items(value: Iterable[Any], depth: int) -> list[Any]:
    items = [collected(item, depth + 1) for item in islice(value, MAX_ITEMS + 1)]
    return items if len(items) <= MAX_ITEMS else [*items[:-1], MORE_ITEMS]


def _fetched(cursor: Any, depth: int) -> Any:
    """Return a cursor's rows. One that cannot be read does not turn its statement into a failure."""
    if count := row_count(cursor):
        return count
    try:
        return _items(cursor, depth)
    except Exception as error:
        return f"[The statement was sent, but its rows cannot be read: {error}]"


def row_count(cursor: Any) -> dict[str, int] | None:
    """Return how many rows a statement has changed, if this is its cursor and it gives no rows."""
    if not hasattr(type(cursor), "fetchall"):
        return None
    with suppress(Exception):
        has_rows = cursor.returns_rows if hasattr(cursor, "returns_rows") else cursor.description is not None
        if not has_rows and cursor.rowcount >= 0:
            return {"rowcount": cursor.rowcount}
    return None


def simplified(value: Any) -> Any:
    """Return what a library's value stands for in Python's own types, or else the value itself."""
    cls: Any = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    if isinstance(value, BaseException):
        return f"{cls.__name__}: {Failure.of(value).message}"
    if is_from(value, "numpy") and hasattr(cls, "tolist"):
        # `tolist` would give a time in nanoseconds as a number, and 0.1 in 32 bits as 0.10000000149.
        if value.dtype.kind in "mM":
            return value.astype(str).tolist()
        is_narrow = value.dtype.kind == "f" and value.dtype.itemsize != 8
        return (value.astype(str).astype(float) if is_narrow else value).tolist()
    if is_from(value, "pandas") and cls.__name__ in ("NAType", "NaTType"):
        return None
    if is_from(value, "PIL") and hasattr(cls, "save"):
        value.save(png := io.BytesIO(), "PNG")
        return File("image/png", png.getvalue())
    if is_from(value, "requests", "httpx", "httpx2") and cls.__name__ == "Response":
        return {"status_code": value.status_code, "body": value.content}  # Its request has the credentials.
    if is_from(value, "sqlalchemy") and hasattr(cls, "_fields"):
        return _row(value._fields, value)
    if is_from(value, "sqlite3", "asyncpg") and hasattr(cls, "keys"):
        return _row(value.keys(), value)
    return value if isinstance(value, dict | list | tuple) else collected(value)


def _load_expired(row: Any) -> None:
    """Load the columns of an SQLAlchemy object again, since a commit clears them."""
    state = row._sa_instance_state
    with suppress(Exception):  # its session is closed
        for name in state.expired_attributes.intersection(state.mapper.column_attrs.keys()):
            getattr(row, name)


def is_from(value: Any, *packages: str) -> bool:
    """Tell whether one of these packages defines the value's class or a base of it."""
    return any(base.__module__.partition(".")[0] in packages for base in type(value).__mro__)


def _table(value: Any) -> Any:
    """Return a table as a list of rows and a series as a list or a dict, with any index of its own."""
    if len(getattr(value, "shape", ())) == 2 and (left_out := len(value) - MAX_ROWS) > 1:
        rows = getattr(value, "iloc", value)
        ends = _table(rows[: MAX_ROWS // 2]), _table(rows[-MAX_ROWS // 2 :])
        if all(isinstance(end, list) for end in ends):
            return [*ends[0], f"[{left_out:,} rows are left out.]", *ends[1]]
    for method in ("to_dicts", "to_pylist"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    if is_from(value, "pandas") and hasattr(type(value), "index") and hasattr(type(value), "iloc"):
        index = value.index
        is_numbered = type(index).__name__ == "RangeIndex" and index.name is None
        if value.ndim == 1:
            return value.tolist() if is_numbered else _row(index, value.tolist())
        labels = [] if is_numbered else [name or "index" for name in index.names]
        cells = value.itertuples(index=False, name=None)
        keys = (() if is_numbered else key if index.nlevels > 1 else (key,) for key in index)
        return [_row([*labels, *value.columns], (*key, *row)) for key, row in zip(keys, cells, strict=False)]
    return value.to_list() if hasattr(type(value), "to_list") else value


def _row(names: Any, values: Any) -> dict[Any, Any]:
    """Pair names with values. A join may give two columns one name, and both are kept."""
    row: dict[Any, Any] = {}
    for name, value in zip(names, values, strict=True):
        row[unused_name(name, row)] = value
    return row


def unused_name(name: Any, taken: Collection[Any]) -> Any:
    """Return the name, with a number after it if it is taken."""
    unused, number = name, 1
    while unused in taken:
        unused = f"{name} ({(number := number + 1)})"
    return unused


def _from_bytes(data: bytes) -> File | str:
    """Return bytes as a File if they begin as an image or a PDF does, else as text, and else in base64."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return File("image/webp", data)
    for start, media_type in _SIGNATURES.items():
        if data.startswith(start):
            return File(media_type, data)
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    return base64.b64encode(data).decode()


def type_placeholder(value: Any) -> str:
    """Return the text that stands in for a value which cannot be read, such as "<Socket>"."""
    return f"<{type(value).__name__}>"
