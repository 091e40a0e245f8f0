"""Carries the bytes of a run's files along with its export, and checks them against their hashes.

An export lists its files under `files`, and holds as many as are small enough under `file_data`. An archive
keeps all of them in a folder beside it instead, so that writing it takes little memory.
"""

import base64
import os
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from sennit.journal.blobs import BlobStore
from sennit.journal.files import SHA256

MAX_INLINE_BYTES = 50_000_000
"""The files inside one export may add up to this many bytes."""


def chunks_of(blobs: BlobStore, tenant: str, blob: str) -> Iterator[bytes]:
    """Yield what the store has of a blob, up to the first chunk that is missing. It blocks."""
    for number in count():
        if (chunk := blobs.read(tenant, [(blob, number)])[0]) is None:
            return
        yield chunk


def hash_of(chunks: Iterable[bytes]) -> str:
    """Return the SHA-256 of all the chunks, in hex."""
    digest = sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def inlined(files: Mapping[str, Iterable[bytes]]) -> dict[str, str]:
    """Return in base64, by their hashes, those of the files that fit in an export."""
    data, room = {}, MAX_INLINE_BYTES
    for blob, chunks in files.items():
        content = bytearray()
        for chunk in chunks:
            content += chunk
            if len(content) > room:
                break
        else:
            data[blob], room = base64.b64encode(content).decode(), room - len(content)
    return data


def folder_beside(archive: str | os.PathLike[str]) -> Path:
    """Return the folder that holds an archive's files, whether or not the archive has been unzipped."""
    path = Path(archive).expanduser()
    return path.with_name(f"{path.name.removesuffix('.gz').removesuffix('.jsonl')}.files")


def files_beside(archive: str | os.PathLike[str], export: Mapping[str, Any]) -> dict[str, Iterator[bytes]]:
    """Return the chunks of each of an export's files that is in the folder beside its archive."""
    paths = (folder_beside(archive) / blob for blob in export.get("files", ()) if SHA256.fullmatch(blob))
    return {path.name: _read(path) for path in paths if path.is_file()}


def _read(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk
