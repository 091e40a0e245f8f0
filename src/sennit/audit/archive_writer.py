"""Writes an archive and its files durably, so that its runs can then be removed."""

import asyncio
import gzip
import os
import tempfile
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from sennit.audit.archives import LinePacker
from sennit.audit.attachments import chunks_of, folder_beside
from sennit.audit.exporting import Exporter
from sennit.errors import StoreError
from sennit.journal.store import Lease, Store


async def write_archive(store: Store, runs: list[Lease], folder: Path, now: float) -> Path:
    """Write the exports of these runs as a new archive in `folder`, and return its path."""
    lines, packer = [], LinePacker()
    tenants: dict[str, str] = {}  # by each file's hash, a tenant that has it
    for lease in runs:
        if row := await store.run(lease.run_id):
            data = await Exporter(store, None).export(row)
            lines.append(await asyncio.to_thread(packer.line, data))
            tenants |= dict.fromkeys(data.get("files", ()), row.tenant)
    path = folder / f"runs-{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:8]}.jsonl.gz"
    try:
        for blob, tenant in tenants.items():  # first, so that no archive lacks its files
            chunks = chunks_of(store.blobs, tenant, blob)
            await asyncio.to_thread(_write_durably, folder_beside(path) / blob, partial(_copy, chunks))
        await asyncio.to_thread(_write_durably, path, partial(_compress, lines))
    except OSError as error:
        raise StoreError(
            f"Cannot write the archive {path}: {error.strerror}. Its runs are still in the store. "
            "Check its folder and disk."
        ) from None
    return path


def _copy(chunks: Iterable[bytes], file: BinaryIO) -> None:
    file.writelines(chunks)


def _compress(lines: list[bytes], file: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", 6, file) as packed:
        packed.writelines(lines)


def _write_durably(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Write a file that only its owner may read, and give it its name only once it is whole and on disk."""
    changed = [path.parent, *(folder.parent for folder in path.absolute().parents if not folder.exists())]
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, part = tempfile.mkstemp(".part", path.name, path.parent)
    try:
        with open(descriptor, "wb") as file:
            write(file)
            file.flush()
            os.fsync(descriptor)
        os.replace(part, path)
    finally:
        Path(part).unlink(missing_ok=True)
    for folder in changed if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
