"""Decides which stored files a caller may pass to a run, and which they may get from one.

A caller passes only what they have uploaded, and gets only what is in a value that they may see. A hash alone
gives neither, since anyone can write a reference: a user in an input, or a model in a result.
"""

import asyncio
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sennit.core.caller import Caller
from sennit.core.clock import Clock
from sennit.core.writer import Writer
from sennit.errors import InvalidValue, NotFound
from sennit.journal.blobs import Holder
from sennit.journal.details import all_marks
from sennit.journal.exact import Notes, with_notes
from sennit.journal.file_storage import Files, holders_of, run_holder
from sennit.journal.files import (
    REFERENCE_KEY,
    File,
    ShownFile,
    current_storage,
    from_form,
    reference_to,
    references_in,
    stored_form,
)
from sennit.journal.folds import final_value
from sennit.journal.private import Mark, redact
from sennit.journal.records import Record, secret_of
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, QuestionRow, RunRow, Store
from sennit.runtime import access

References = dict[str, dict[str, Any]]
"""These are references to files, by their hashes."""


async def open_files(writer: Writer, store: Store, run: RunRow, clock: Clock) -> Files:
    """Give a run its file storage, for the current task and for all those that it starts."""
    files = Files(store, holders_of(run), clock.now)
    if not secret_of(run.first):  # it is from format 1
        files.inline_except = await store.blobs.held(run_holder(run))
    writer.use_files(files, run)
    current_storage.set(files)
    return files


def uploads_of(tenant: str, caller: Caller | None) -> Holder:
    """Return the holder of what a caller has uploaded."""
    return Holder(tenant, "upload", caller.id if caller else "")


async def upload(store: Store, file: File, holder: Holder, now: float) -> dict[str, Any]:
    """Store a file among a caller's uploads, and return the JSON by which they can pass it to a run."""
    with Files(store, [holder], lambda: now).in_use() as files:
        form = stored_form(file)
    await files.save(holder)
    await store.blobs.collect(now)  # so that uploads expire in a store that is never pruned
    return form


def with_uploads(data: Any) -> Any:
    """Turn each reference in a caller's JSON into a File of the current storage, which will check it."""
    if type(data) is list:
        parts = [with_uploads(item) for item in data]
        return data if all(new is old for new, old in zip(parts, data, strict=True)) else parts
    if type(data) is not dict:
        return data
    if REFERENCE_KEY in data:
        with suppress(InvalidValue):  # what cannot be read as a reference is the caller's own data
            return from_form(data)
    fields = {key: with_uploads(item) for key, item in data.items()}
    return data if all(fields[key] is item for key, item in data.items()) else fields


class StoredValue(NamedTuple):
    """A stored value is JSON data, with its private paths and the notes that say where it holds Files."""

    data: Any
    marks: Sequence[Mark]
    notes: Notes | None = None


def value_of(record: Record) -> StoredValue:
    """Return the value of a record."""
    details = record.details()
    marks = all_marks(details)
    return StoredValue(json.loads(record.value), marks, details.get("exact"))


async def output_of(store: Store, run: RunRow) -> StoredValue:
    """Return the output of a run that is done."""
    text, marks = await final_value(store, run)
    return StoredValue(json.loads(text), marks, run.last.details().get("exact"))


def _subject_of(question: QuestionRow) -> StoredValue:
    asked = json.loads(question.asked)
    return StoredValue(asked["about"], asked["private"])


async def visible_files(
    store: Store,
    run: RunRow,
    values: Sequence[StoredValue],
    journal: Sequence[StoredValue],
    clearance: Collection[str] | None,
) -> References:
    """Return the files in those parts of a run's `values` that `clearance` opens.

    Where no note says that a File was there, as in a question, a reference may be an imitation. So it counts
    only if the `journal` shows this reader that very File elsewhere, or hides nothing from them at all.
    """
    written = {h: its for value in values for h, its in _references(_opened(value, clearance)).items()}
    if not written:
        return {}
    noted = _noted_files([*journal, *values], clearance)
    found = await asyncio.to_thread(store.blobs.readable, holders_of(run), written.keys() & noted.keys(), 0)
    if all(_opened(value, clearance) is value.data for value in journal):
        found |= written.keys() & await store.blobs.held(run_holder(run))
    return {sha256: noted.get(sha256) or written[sha256] for sha256 in found}


def _opened(value: StoredValue, clearance: Collection[str] | None) -> Any:
    return redact(value.data, value.marks, clearance)


def _noted_files(values: Iterable[StoredValue], clearance: Collection[str] | None) -> References:
    noted: References = {}
    for value in values:
        with suppress(InvalidValue), Files(None, ()).in_use():
            files = _files_in(with_notes(_opened(value, clearance), value.notes)) if value.notes else ()
            noted |= {file.sha256: reference_to(file) for file in files}
    return noted


def _references(data: Any) -> References:
    return {reference[REFERENCE_KEY]: reference for reference in references_in(data)}


def _files_in(value: Any) -> Iterator[File]:
    if isinstance(value, File | ShownFile):
        yield value if isinstance(value, File) else value.file
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _files_in(part)


async def download(store: Store, run: RunRow, sha256: str, caller: Caller | None) -> File:
    """Return a file of a run, if it is in a value that the caller may see.

    An operator sees the records, the run's own caller its input and output, and whoever is asked a question
    what that question is about.
    """
    journal = list(map(value_of, await store.records(run.id)))
    questions = await store.questions(Filter(run_id=run.id))
    values = [_subject_of(asked) for asked in questions if access.may_answer(caller, asked, run)]
    if access.controls(caller, run):
        values += journal if caller is None or caller.is_operator else journal[:1]
        values += [await output_of(store, run)] if run.status == "done" else []
    found = await visible_files(store, run, values, journal, access.clearance(caller))
    if sha256 not in found:
        raise NotFound(
            f"Run {public_id(run.id)} has no file {sha256!r:.80} that this caller may see. "
            f"Give the {REFERENCE_KEY!r} of a file in its input, its output or a question."
        )
    with Files(store, holders_of(run)).in_use():
        return from_form(found[sha256])
