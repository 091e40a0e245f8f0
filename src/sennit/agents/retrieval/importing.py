"""Writes a folder's documents to a stored copy, and the copy's passages to a keyword index."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

from sennit.agents.retrieval.documents import Passage
from sennit.agents.retrieval.folder import Folder, Listed
from sennit.agents.retrieval.local import LocalIndex
from sennit.agents.retrieval.ranking import entry_of
from sennit.agents.retrieval.stored import Document, Manifest, StoredCopy, as_parts, batches, passages_in
from sennit.extend import RunContext, StoreIndex

Index = StoreIndex | LocalIndex

PASSAGES_AT_ONCE = 500
"""About this many passages are written in one go, which holds up the store's other writes."""


async def import_files(
    folder: Folder, files: Mapping[str, Listed], stored: Manifest, copy: StoredCopy
) -> Manifest:
    """Store the parts of the files that `stored` does not have as they are, and return the new manifest."""
    manifest = {name: Document("", {}, file.problem) for name, file in files.items() if file.problem}
    manifest |= {
        name: document
        for name, document in stored.items()
        if name in files and document.digest and document.digest == files[name].digest
    }
    changed = iter([name for name in files if name not in manifest])
    while values := await RunContext.in_thread(partial(_read_some, folder, changed, manifest)):
        await copy.write(values)
    return {name: manifest[name] for name in files}


def _read_some(folder: Folder, names: Iterator[str], manifest: Manifest) -> dict[str, str]:
    """Add the next few files to the manifest, and return their parts."""
    values: dict[str, str] = {}
    passages = 0
    for name in names:
        digest, found = folder.read(name)
        sizes, parts = as_parts(found.passages)
        manifest[name] = Document(digest, sizes, found.problem)
        values |= parts
        if (passages := passages + len(found.passages)) >= PASSAGES_AT_ONCE:
            break
    return values


async def import_format1(passages: str, copy: StoredCopy) -> Manifest:
    """Store the passages that format 1 kept in one value as parts, and return their manifest."""
    manifest = {}
    for name, rows in groupby(json.loads(passages), key=lambda row: row[0]):
        sizes, values = as_parts([Passage(*row) for row in rows])
        manifest[name] = Document("", sizes, "")
        await copy.write(values)
    return manifest


async def update_index(
    index: Index, collection: str, parts: Mapping[str, int], copy: StoredCopy, language: str
) -> None:
    """Make an index hold exactly these parts. Each is named "KEY/ANALYSER", and comes with its size."""
    indexed = await index.indexed_parts(collection)
    for names in _groups({name: size for name, size in parts.items() if name not in indexed}):
        values = await copy.read([name.partition("/")[0] for name in names])
        entries = await RunContext.in_thread(partial(_entries, values, language))
        await index.add_to_index(collection, dict(zip(names, entries, strict=True)))
    for some in batches(list(indexed - parts.keys()), 16):
        await index.remove_from_index(collection, some)


def _groups(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    names, passages = [], 0
    for name, size in sizes.items():
        names.append(name)
        if (passages := passages + size) >= PASSAGES_AT_ONCE:
            yield names
            names, passages = [], 0
    if names:
        yield names


def _entries(parts: Sequence[str], language: str) -> list[list[str]]:
    return [
        [entry_of(f"{p.file.rpartition('.')[0]} {p.heading} {p.text}", language) for p in passages_in(part)]
        for part in parts
    ]
