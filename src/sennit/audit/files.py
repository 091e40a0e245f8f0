"""Defines the layout of an audit file, and reads one file or an archive of them."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from sennit.audit.archives import LineUnpacker
from sennit.audit.attachments import files_beside, inlined
from sennit.errors import InvalidValue, NotFound
from sennit.journal.records import Record
from sennit.journal.store import FORMAT, Status

Location = str | os.PathLike[str]

_FIX = "Give a file that `sennit export` or `sennit prune` wrote."

_NOT_SPACE = re.compile(r"\S")

Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]


class SavedRecord(BaseModel):
    """A saved record is one record of a journal. `value` and `meta` stay the JSON text that was hashed."""

    seq: int
    kind: str
    name: str
    path: str
    at: int
    took: int
    began: int | None
    value: str
    meta: str
    hash: Hex
    """It is from the published chain (see `chain.py`), or the stored hash if no later field is set."""
    redacted: bool = False
    stored_hash: Hex = ""
    opening: Hex = ""
    """A whole file has this and `stored_hash`."""
    seal: Hex = ""
    """A redacted file has this, with `salt` if it shows the value and `value_hash` if it hides it."""
    salt: Hex = ""
    value_hash: Hex = ""

    def record(self) -> Record:
        fields = self.model_dump(include=set(Record._fields) - {"hash"})
        return Record(**fields, hash=bytes.fromhex(self.stored_hash or self.hash))


class SavedRun(BaseModel):
    """A saved run is a run's row with its whole journal."""

    id: str
    name: str
    tenant: str
    thread: str | None
    owner: str | None
    status: Status
    usage: dict[str, Any]
    records: list[SavedRecord]


class SavedValue(BaseModel):
    """A saved value is JSON text from outside the journal, with its private paths."""

    value: str
    marks: list[Any]
    exact: dict[str, Any] = {}
    """For a turn's input or output, these notes say what its JSON leaves out."""


class SavedTurn(BaseModel):
    """A saved turn is an earlier run of the thread, as `history()` gave it."""

    id: str
    name: str
    status: Status
    input: SavedValue
    output: SavedValue | None


class SavedTopic(BaseModel):
    """A saved topic is one of the logs that a thread keeps, such as an agent's prompts."""

    thread_key: str = Field(alias="shelf")
    """The file has it under the key that format 1 used."""
    topic: str
    entries: list[SavedValue]


class Export(BaseModel):
    """An export is one run, with all that is needed to read it and to replay it offline."""

    sennit_export: int
    redacted: bool
    output: Any
    run: SavedRun
    sources: list[SavedRun]
    """These are the runs that a fork or replay came from, nearest first."""
    turns: list[SavedTurn]
    """These are the thread's earlier runs, oldest first, if the run read its `history()`."""
    kept: list[SavedTopic]
    files: list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = []
    """These are the hashes of the files that the values refer to, and of the workspace's blobs."""
    workspace: dict[str, str] = {}
    """A redacted export hides the versions. This has the hashes of the last one's visible files, by path."""
    file_data: dict[str, str] = {}
    """This has those that fit, in base64. The checksum leaves them out, since each has its hash."""
    checksum: str


def checksum(data: dict[str, Any]) -> str:
    """Hash an export in a way that survives a tool which indents it, sorts its keys or writes 1.0 as 1."""
    rest = json.dumps({name: part for name, part in data.items() if name not in ("checksum", "file_data")})
    plain = json.loads(
        rest, parse_int=lambda text: int(text) if len(text) < 17 else float(text), parse_float=_number
    )
    return sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e16 else number


def exports(path: Location) -> Iterator[dict[str, Any]]:
    """Yield the export of each run in an archive, or the one in an audit file."""
    for data in stored_exports(path):
        beside = files_beside(path, data)
        yield data | {"file_data": inlined(beside)} if beside else data


def stored_exports(path: Location) -> Iterator[dict[str, Any]]:
    """Yield the exports that a file has, without the bytes that are in the folder beside an archive."""
    try:
        with Path(path).expanduser().open("rb") as file:
            is_archive = file.peek(2).startswith(b"\x1f\x8b")
            lines = map(json.loads, gzip.GzipFile(fileobj=file)) if is_archive else _values(file.read())
            for data in map(LineUnpacker(os.fspath(path)).export, lines):
                parsed(data, os.fspath(path))
                yield data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidValue(f"The archive {path} is damaged: {error}. Restore it from a backup.") from None
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except InvalidValue:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"{path} is not valid JSON: {error}. {_FIX}") from None


def _values(content: bytes) -> Iterator[Any]:
    """Yield the one JSON value of an audit file, or each value of an archive that has been unzipped."""
    text, decoder = content.decode(json.detect_encoding(content)).strip(), json.JSONDecoder()
    position = 0
    while True:
        value, position = decoder.raw_decode(text, position)
        yield value
        if (following := _NOT_SPACE.search(text, position)) is None:
            return
        position = following.start()


def parsed(data: Any, place: str) -> Export:
    """Check that data is an export, and return it typed. `place` names it in an error."""
    version = data.get("sennit_export") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InvalidValue(f"{place} is not an audit file. {_FIX}")
    if version > FORMAT:
        raise InvalidValue(f"{place} has format {version}, from a newer version of Sennit. Upgrade Sennit.")
    try:
        return Export.model_validate(data, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InvalidValue(f"{place} is damaged at {where}: {first['msg']}. Export the run again.") from None
