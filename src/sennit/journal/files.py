"""Defines the File type, which lets bytes of any size pass through values whose JSON stays small.

A File has two forms in JSON. A reference names a blob by its hash, and is what Sennit stores:

    {"$file": "9f86d0...", "media_type": "image/png", "size": 1048576, "name": "chart.png"}

The inline form holds the bytes in base64, or an address. Format 1 stored it, and clients may send it:

    {"media_type": "image/png", "data": "iVBORw...", "url": ""}

Neither form is taken for a File because of its keys. It becomes one only where a type declares a File, or
where the notes of a stored value say that one was there (see `exact`). Even then a reference is only a name:
the current `FileStorage` decides whether its bytes can be read.
"""

import base64
import hashlib
import io
import os
import re
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Protocol, Self

from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, core_schema

from sennit.errors import InvalidValue, NotFound, UsageError
from sennit.journal.blobs import CHUNK_BYTES

REFERENCE_KEY = "$file"
SHA256 = re.compile(r"[0-9a-f]{64}")
STORED = object()
"""Stored JSON is written and read in this pydantic context. No other gives or takes a reference."""

_MAX_IN_MEMORY = 4 * 1024 * 1024
_INLINE_KEYS = frozenset({"media_type", "data", "url"})


class Content(Protocol):
    """The content of a File is its bytes, wherever they are. They never change."""

    size: int

    @property
    def sha256(self) -> str: ...

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes in pieces of `CHUNK_BYTES`. It may block."""


class FileStorage(Protocol):
    """A file storage stands between Files and a store, for one run or one request."""

    def add(self, content: Content) -> bool:
        """Note that a value which is being encoded has this content. False means that it stays inline."""

    def find(self, sha256: str, size: int) -> Content:
        """Return the content that a reference names. If it is not ours to read, reading it will fail."""


current_storage: ContextVar[FileStorage | None] = ContextVar("sennit_file_storage", default=None)


class LocalContent:
    """Local content is a private copy of some bytes: in memory, or in a temporary file if they are many."""

    def __init__(self, data: bytes = b"") -> None:
        self._data, self._digest = data, hashlib.sha256(data)
        self._disk: BinaryIO | None = None
        self._seeking = threading.Lock()
        self.size = len(data)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def append(self, data: bytes) -> None:
        """Add bytes at the end. This is only for building the content, before any File has it."""
        import tempfile  # It is slow to import, and most programs have no files.

        if self._disk is None:
            self._disk = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY)  # type: ignore[assignment]  # noqa: SIM115
            weakref.finalize(self, self._disk.close)  # type: ignore[union-attr]
        self._disk.write(data)  # type: ignore[union-attr]
        self._digest.update(data)
        self.size += len(data)

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK_BYTES):
            if self._disk is None:
                yield self._data[start : start + CHUNK_BYTES]
                continue
            with self._seeking:
                self._disk.seek(start)
                chunk = self._disk.read(CHUNK_BYTES)
            yield chunk


class _Unreachable:
    """This stands for the content of a reference that was decoded where there is no store to read it from."""

    def __init__(self, sha256: str, size: int) -> None:
        self.sha256, self.size = sha256, size

    def chunks(self) -> Iterator[bytes]:
        raise NotFound(
            f"The file {self.sha256[:12]} was read without its run, so its bytes are out of reach. "
            "Get it with `rt.download(run_id, file.sha256)`."
        )


class File:
    """A file is bytes with a media type, which can be an input, a result or part of a prompt.

    A store keeps the bytes once, apart from the journal, and they are read only when code asks for them.
    Instead of bytes, a File for a model may have a `url` that the model's provider fetches.
    """

    __slots__ = ("_content", "media_type", "name", "url")
    __pydantic_serializer__: ClassVar[SchemaSerializer]

    media_type: str
    url: str
    name: str
    """It is downloaded under this name. Files that differ only in their names are equal."""
    _content: Content

    def __init__(self, media_type: str, data: bytes = b"", url: str = "", *, name: str = "") -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(
                f"The `data` of a File is a {type(data).__name__}. Give bytes, or use `File.read(path)`."
            )
        _fill(self, media_type, LocalContent(bytes(data)), url, name)

    @classmethod
    def read(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Return a copy of the file at `path`, which may then change or go. Its name gives the media type."""
        import mimetypes

        if (media_type := media_type or mimetypes.guess_type(path)[0]) is None:
            raise UsageError(
                f"The type of {path} is not known from its name. Write File.read(path, media_type)."
            )
        with Path(path).open("rb") as source:
            chunks = iter(partial(source.read, CHUNK_BYTES), b"")
            return cls.from_chunks(media_type, chunks, name=Path(path).name)

    @classmethod
    def from_chunks(cls, media_type: str, chunks: Iterable[bytes], *, name: str = "") -> Self:
        """Return a File of all the chunks, which may be of any size, without holding them in memory."""
        content = LocalContent()
        for chunk in chunks:
            content.append(chunk)
        _fill(file := cls.__new__(cls), media_type, content, "", name)
        return file

    @property
    def size(self) -> int:
        """Return the number of bytes."""
        return self._content.size

    @property
    def sha256(self) -> str:
        """Return the hash of the bytes, in hex."""
        return self._content.sha256

    @property
    def data(self) -> bytes:
        """Return all the bytes at once. For a large file, use `open`, `chunks` or `save`."""
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes a piece at a time. Like reading from a disk, it blocks."""
        return self._content.chunks()

    def open(self) -> BinaryIO:
        """Return a binary stream that reads the bytes from the start. It cannot seek."""
        return io.BufferedReader(_ChunkReader(self.chunks()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bytes to `path`. If that fails, what was at `path` is left as it was."""
        target = Path(path)
        unfinished = target.with_name(f".{os.urandom(8).hex()}.part")
        try:
            with unfinished.open("xb") as output:
                output.writelines(self.chunks())
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, File):
            return NotImplemented
        return (self.media_type, self.sha256, self.url) == (other.media_type, other.sha256, other.url)

    def __hash__(self) -> int:
        return hash((self.media_type, self.sha256, self.url))

    def __repr__(self) -> str:
        # An address may be signed, and this ends up in records and logs.
        where = "url=..." if self.url else f"size={self.size}"
        return f"File({self.media_type!r}, {where}{f', name={self.name!r}' if self.name else ''})"

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A File cannot be changed, so {name!r} was not set. Make a new File.")

    def __copy__(self) -> "File":
        return file_of(self._content, self.media_type, self.name, self.url)

    def __deepcopy__(self, memo: Any) -> "File":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(File, name=self.name), (self.media_type, self.data, self.url)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return _schema()

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        text = {"type": "string"}
        properties = {
            "media_type": text,
            "data": text | {"format": "base64url"},
            "url": text,
            "name": text,
            REFERENCE_KEY: text | {"description": "The hash of a file that has been uploaded."},
            "size": {"type": "integer"},
        }
        return {"title": "File", "type": "object", "properties": properties, "required": ["media_type"]}


def _fill(file: File, media_type: str, content: Content, url: str, name: str) -> None:
    for field, value in (("media_type", media_type), ("url", url), ("name", name)):
        if not isinstance(value, str):
            raise UsageError(f"The `{field}` of a File is {value!r:.80}. Give text.")
        # A name on a disk may hold bytes that are not text, which JSON could not.
        object.__setattr__(file, field, value if value.isascii() else value.encode(errors="replace").decode())
    object.__setattr__(file, "_content", content)


def file_of(content: Content, media_type: str, name: str = "", url: str = "") -> File:
    """Return a File that has this content."""
    _fill(file := File.__new__(File), media_type, content, url, name)
    return file


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._unread = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(unread))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count


class ShownFile(dict[str, Any]):
    """A shown file is the JSON form of a File among plain data, which its class tells from any other dict."""

    __sennit_plain__ = dict

    def __init__(self, form: dict[str, Any], file: File) -> None:
        super().__init__(form)
        self.file = file

    @staticmethod
    def resembles(data: Any) -> bool:
        """Tell whether `read` would take this data for a file."""
        return has_file_form(data)

    @classmethod
    def read(cls, data: Any, *, only_inline: bool = False) -> Any:
        """Return a shown file if the data is written as one, where that may stand, and else the data."""
        is_file = has_file_form(data) and not (only_inline and REFERENCE_KEY in data)
        return cls(data, from_form(data)) if is_file else data


def stored_form(file: File) -> dict[str, Any]:
    """Return the JSON form in which a File is stored, and tell the current storage of its content."""
    storage, content = current_storage.get(), file._content
    if file.url or not file.size:
        return _inline_form(file)
    if not (storage.add(content) if storage else not isinstance(content, LocalContent)):
        # As in format 1, which had no names.
        return {key: value for key, value in _inline_form(file).items() if key in _INLINE_KEYS}
    return reference_to(file)


def reference_to(file: File) -> dict[str, Any]:
    """Return the reference that names a File's bytes."""
    return {REFERENCE_KEY: file.sha256, "media_type": file.media_type, "size": file.size, "name": file.name}


def _inline_form(file: File) -> dict[str, Any]:
    form = {"media_type": file.media_type, "data": base64.urlsafe_b64encode(file.data).decode()}
    return form | {"url": file.url} | ({"name": file.name} if file.name else {})


def has_file_form(data: Any) -> bool:
    """Tell whether JSON data could be read as a File. That alone never makes it one."""
    if not isinstance(data, dict) or not isinstance(data.get("media_type"), str):
        return False
    is_inline = data.keys() - {"name"} == _INLINE_KEYS and all(isinstance(v, str) for v in data.values())
    return is_inline or REFERENCE_KEY in data


def references_in(data: Any) -> Iterator[dict[str, Any]]:
    """Yield each part of JSON data that is written as a reference, whether or not a File was there."""
    unseen = [data]
    while unseen:
        if isinstance(item := unseen.pop(), list):
            unseen += item
        elif isinstance(item, dict):
            if isinstance(item.get(REFERENCE_KEY), str):
                yield item
            unseen += item.values()


def from_form(form: Any) -> File:
    """Return the File of either JSON form. Call it only for data that is known to stand for a File."""
    if not isinstance(form, dict) or not isinstance(form.get("media_type"), str):
        raise InvalidValue("it is not a file. Give a File, or an object with `media_type` and `data`")
    name, url, data = form.get("name", ""), form.get("url", ""), form.get("data", b"")
    if not (isinstance(name, str) and isinstance(url, str) and isinstance(data, str | bytes)):
        raise InvalidValue("a file's `name`, `url` and `data` must be text")
    if REFERENCE_KEY not in form:
        return File(form["media_type"], data if isinstance(data, bytes) else _decoded(data), url, name=name)
    sha256, size = form[REFERENCE_KEY], form.get("size")
    if not (isinstance(sha256, str) and SHA256.fullmatch(sha256) and type(size) is int and size > 0):
        raise InvalidValue("it is not a reference to a file. Pass on what the upload returned, unchanged")
    storage = current_storage.get()
    content = storage.find(sha256, size) if storage else _Unreachable(sha256, size)
    return file_of(content, form["media_type"], name)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InvalidValue("a file's `data` is not in base64") from None


def _validate(value: Any, info: core_schema.ValidationInfo) -> File:
    if isinstance(value, File | ShownFile):
        return value if isinstance(value, File) else value.file
    if isinstance(value, dict) and REFERENCE_KEY in value and info.context is not STORED:
        raise ValueError("a file cannot be given by its hash here. Give the File itself")
    try:
        return from_form(value)
    except InvalidValue as error:
        raise ValueError(str(error)) from None


def _serialize(file: Any, info: core_schema.SerializationInfo) -> Any:
    if not isinstance(file, File):  # a union is trying each of its types
        raise PydanticSerializationUnexpectedValue(f"Expected a File, but got a {type(file).__name__}")
    if info.context is STORED:
        return stored_form(file)
    return _inline_form(file) | ({} if info.mode_is_json() else {"data": file.data})


def _schema() -> core_schema.CoreSchema:
    serialization = core_schema.plain_serializer_function_ser_schema(_serialize, info_arg=True)
    return core_schema.with_info_plain_validator_function(_validate, serialization=serialization)


# Pydantic uses this wherever it meets a File that no type has declared.
File.__pydantic_serializer__ = SchemaSerializer(_schema())
