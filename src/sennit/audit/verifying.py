"""Checks that each record still has the hash that chains it to the one before, and each file its own."""

import asyncio
import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sennit.audit.attachments import chunks_of, files_beside, folder_beside, hash_of
from sennit.audit.chain import (
    Proof,
    PublishedChain,
    follows,
    openings_of,
    published_hashes,
    stored_hash,
    value_hash,
)
from sennit.audit.exporting import Exporter
from sennit.audit.files import Location, SavedRecord, SavedRun, checksum, parsed, stored_exports
from sennit.audit.reading import rows
from sennit.core.caller import Caller
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.journal.file_history import moves_in, trees_of
from sennit.journal.file_storage import run_holder
from sennit.journal.files import SHA256
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, RunRow
from sennit.journal.tree_blobs import TreeBlobs
from sennit.runtime import access
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Clearance

_IntactBlobs = set[tuple[str, str]]
"""These blobs, by tenant and hash, have been checked. The runs of a thread share most of their workspace."""


@dataclass(frozen=True)
class Verified:
    """This is the outcome of checking one run."""

    run_id: str
    records: int
    last_hash: str
    """Keep it where whoever can write to the store cannot, and pass it back later.

    It is empty for a run from format 1 that holds something which the caller may not see.
    """
    problem: str | None = None
    """It is None if nothing was found to be altered."""
    seq: int | None = None
    """This is the number of the first altered record, if the problem is in one."""
    unchecked: tuple[int, ...] = ()
    """The file holds the values of these records redacted. Their other fields are checked."""


async def verify(
    source: Runtime | Location,
    run_id: str | None = None,
    *,
    last_hash: str | None = None,
    caller: Caller | None = None,
    tenant: str | None = None,
) -> list[Verified]:
    """Check one run or all, of a Runtime's store, an audit file or an archive.

    `last_hash` is from an earlier check of that run. It must still be in the chain, which may have grown.
    """
    anchor = None if last_hash is None else last_hash.strip().lower()
    if anchor is not None and (len(anchor) != 32 or anchor.strip("0123456789abcdef")):
        raise UsageError(f"The last hash is {last_hash!r:.80}. Give the 32 hex digits that `verify` gave.")
    clearance = access.clearance(caller)
    if not isinstance(source, Runtime):
        found = [
            await asyncio.to_thread(_check_export, source, data, anchor)
            for data in stored_exports(source)
            if run_id in (None, data["run"]["id"]) and tenant in (None, data["run"]["tenant"])
        ]
        if run_id is not None and not found:
            raise NotFound(f"There is no run {run_id!r:.100} in {source}.")
    elif run_id is not None:
        row = await access.find_run(source.store, run_id, caller, tenant=tenant)
        found = [await _check_stored(source, row, anchor, clearance, set())]
    else:
        access.require_operator(caller, "verify a whole store")
        intact: _IntactBlobs = set()
        found = [
            await _check_stored(source, row, anchor, clearance, intact)
            async for row in rows(source.store, Filter(access.tenant_in_scope(caller, tenant)))
        ]
    if anchor and len(found) != 1:
        raise UsageError(f"A last hash belongs to one run, and there are {len(found)} here. Name the run.")
    return found


class _Chain(NamedTuple):
    """A chain is one run's records, with what was found on working out their hashes again."""

    records: list[Record]
    intact: list[bool]
    hashes: list[str]
    """These are the hashes that may be shown."""
    stored: list[str]
    """These are the stored hashes, where they differ from those. They serve as a last hash too."""
    unchecked: tuple[int, ...] = ()


async def _check_stored(
    rt: Runtime, row: RunRow, anchor: str | None, clearance: Clearance, intact: _IntactBlobs
) -> Verified:
    records = await rt.store.records(row.id)
    stored = list(map(stored_hash, records))
    if openings := await openings_of(rt.store, row, records):
        hashes = published_hashes(records, openings)
    else:
        hashes = stored
    # A stored hash can be worked out from a guess, so it is neither given to nor confirmed for such a reader.
    if (anchor or not openings) and await _hides_something(rt, row, clearance):
        hashes, stored = hashes if openings else [], []
        if anchor and not openings:
            raise Forbidden(
                f"Run {public_id(row.id)} is from format 1, so its last hash is checked only for a caller "
                "whose roles open its private fields."
            )
    result = _verdict(
        public_id(row.id), row.status, _Chain(records, _linked(records), hashes, stored), anchor
    )
    if not result.problem:
        result = await _check_stored_files(rt, row, records, result)
    if not result.problem and (record := await _first_damaged_version(rt, row, records, intact)):
        what = f"The workspace of record {record.seq} ({record.kind} {record.name!r})"
        return replace(result, problem=f"{what} has a file that is missing or altered.", seq=record.seq)
    return result


async def _first_damaged_version(
    rt: Runtime, row: RunRow, records: list[Record], intact: _IntactBlobs
) -> Record | None:
    store, blobs = rt.store, TreeBlobs(trees_of(rt.store, row.tenant))

    def is_whole(*versions: str) -> bool:
        try:
            blobs.add(versions)
        except NotFound:
            return False
        for blob in blobs.folders | blobs.files:
            if (row.tenant, blob) not in intact and hash_of(chunks_of(store.blobs, row.tenant, blob)) != blob:
                return False
            intact.add((row.tenant, blob))
        return True

    for move in moves_in(records):
        if not await asyncio.to_thread(is_whole, move.before, move.after):
            return move.record
    return None


async def _check_stored_files(rt: Runtime, row: RunRow, records: list[Record], result: Verified) -> Verified:
    """Hash each file that a record names. One that no record names yet may still be on its way."""
    blobs = rt.store.blobs
    unchecked = await blobs.held(run_holder(row))
    for record in records if unchecked else ():
        for blob in unchecked.intersection(SHA256.findall(record.value)):
            unchecked.remove(blob)
            if await asyncio.to_thread(hash_of, chunks_of(blobs, row.tenant, blob)) != blob:
                what = f"A file in record {record.seq} ({record.kind} {record.name!r})"
                return replace(result, problem=f"{what} does not match its hash.", seq=record.seq)
    return result


async def _hides_something(rt: Runtime, row: RunRow, clearance: Clearance) -> bool:
    return clearance is not None and bool((await Exporter(rt.store, clearance).export(row))["redacted"])


def _check_export(path: Location, data: dict[str, Any], anchor: str | None) -> Verified:
    def check_run(run: SavedRun, anchor: str | None) -> Verified:
        return _verdict(run.id, run.status, _chain_in_file(run.records, saved.redacted), anchor)

    saved = parsed(data, "The export")
    if (result := check_run(saved.run, anchor)).problem:
        return result
    for source in (check_run(run, None) for run in saved.sources):
        if source.problem:
            return replace(result, problem=f"In its source {source.run_id}: {source.problem}", seq=source.seq)
    if saved.checksum != checksum(data):
        what = "its output, its prompts, what it read from its thread, or a redacted record"
        return replace(result, problem=f"The file does not match its checksum: {what} was edited.")
    files: dict[str, Iterable[bytes]] = {blob: _decoded(text) for blob, text in saved.file_data.items()}
    beside = files_beside(path, data)
    if folder_beside(path).is_dir() and (missing := set(saved.files) - files.keys() - beside.keys()):
        return replace(result, problem=f"The file {min(missing)[:12]} is not in {folder_beside(path)}.")
    for blob, chunks in (*files.items(), *beside.items()):
        if hash_of(chunks) != blob:
            return replace(result, problem=f"The bytes of the file {blob[:12]} do not match its hash.")
    return result


def _decoded(text: str) -> list[bytes]:
    try:
        return [base64.b64decode(text, validate=True)]
    except ValueError:
        return []


def _chain_in_file(saved: list[SavedRecord], is_redacted: bool) -> _Chain:
    records, hashes = [each.record() for each in saved], [each.hash for each in saved]
    # Only a record with private marks can be passed over, and its marks are under its hash.
    hidden = {each.seq for each in saved if each.redacted and is_redacted and _has_marks(each.meta)}
    unchecked = tuple(sorted(hidden))
    if is_redacted and any(each.seal for each in saved):
        chain, intact = PublishedChain(), []
        for each, record in zip(saved, records, strict=True):
            value = each.value_hash if each.seq in hidden else value_hash(each.value, each.salt)
            intact.append(chain.add(record, Proof(value, each.seal)) == each.hash)
        return _Chain(records, intact, hashes, [], unchecked)
    linked = _linked(records)
    if any(each.opening or each.stored_hash for each in saved):
        published = published_hashes(records, [each.opening for each in saved])
        intact = [
            is_linked and ours == its for is_linked, ours, its in zip(linked, published, hashes, strict=True)
        ]
        return _Chain(records, intact, hashes, list(map(stored_hash, records)))
    # The run or the file is from format 1, so it has the stored chain alone.
    intact = [is_linked or record.seq in hidden for is_linked, record in zip(linked, records, strict=True)]
    return _Chain(records, intact, hashes, [], unchecked)


def _linked(records: list[Record]) -> list[bool]:
    return list(map(follows, [None, *records], records))


def _has_marks(meta: str) -> bool:
    try:
        details = json.loads(meta)
    except (ValueError, RecursionError):  # it has no details, or has been altered
        return False
    return isinstance(details, dict) and ("private" in details or "veil" in details)


def _verdict(run_id: str, status: str, chain: _Chain, anchor: str | None) -> Verified:
    records = chain.records
    result = Verified(
        run_id, len(records), chain.hashes[-1] if chain.hashes else "", unchecked=chain.unchecked
    )
    for seq, (record, is_intact) in enumerate(zip(records, chain.intact, strict=True), 1):
        if record.seq != seq or not is_intact:
            return replace(result, problem=_what_happened(records, seq), seq=seq)
    if not records or (status in ("done", "cancelled") and records[-1].kind != status):
        seq = len(records) + 1
        return replace(
            result, problem=f"The run is {status}, but its records from {seq} on are missing.", seq=seq
        )
    if anchor and anchor not in chain.hashes and anchor not in chain.stored:
        problem = f"No record has the hash {anchor}: the journal was cut short or rewritten."
        if chain.unchecked:
            problem += (
                " If the run is from format 1, a redacted file leaves out its hashes: check a whole one."
            )
        return replace(result, problem=problem)
    return result


def _what_happened(records: list[Record], seq: int) -> str:
    record, later = records[seq - 1], records[seq:]
    what = f"({record.kind} {record.name!r})"
    if record.seq == seq:
        was_inserted = bool(later) and later[0].seq == seq
        return f"Record {seq} {what} {'was inserted' if was_inserted else 'does not match its hash'}."
    if record.seq < seq or any(other.seq == record.seq for other in later):
        return f"A record {what} was inserted at {seq}."
    if any(other.seq == seq for other in later):
        return f"Record {seq} is out of order: record {record.seq} {what} stands in its place."
    return f"Record {seq} is missing: record {record.seq} {what} stands in its place."
