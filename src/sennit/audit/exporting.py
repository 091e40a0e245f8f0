"""Exports a run as one JSON object that is enough to replay it offline."""

import asyncio
import json
import os
from typing import Any

from sennit.audit.attachments import chunks_of, inlined
from sennit.audit.chain import (
    PublishedChain,
    follows,
    make_openings,
    openings_of,
    proof_of,
    published_hashes,
    salt_of,
    stored_hash,
)
from sennit.audit.fields import marked
from sennit.audit.files import checksum
from sennit.audit.reading import Journal, home_thread, lineage, rows
from sennit.audit.workspace_exports import ExportedWorkspace
from sennit.core.caller import Caller
from sennit.journal.branches import Branches, LogView
from sennit.journal.file_storage import holders_of
from sennit.journal.files import SHA256
from sennit.journal.folds import final_value
from sennit.journal.masks import DIGEST_IN_TEXT, QUESTION_ID, Masks, without_notes
from sennit.journal.private import HIDDEN, redact
from sennit.journal.records import Record, dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import FORMAT, Filter, LogEntry, RunRow, Store, thread_key_of
from sennit.models.prompt_log import difference, each_prompt, topic_of
from sennit.runtime import access
from sennit.runtime.files import output_of, value_of, visible_files
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Clearance

_HIDDEN_PROMPT = [
    dumps({"tools": [], "output": None}) + "\n",
    dumps({"role": "user", "content": HIDDEN}) + "\n",
]


async def export(
    rt: Runtime, run_id: str, caller: Caller | None = None, *, tenant: str | None = None
) -> dict[str, Any]:
    """Return a run as plain data for `json.dump`, with its files up to 50 MB in all.

    What the caller is not cleared for is left out, and `redacted` says so.
    """
    row = await access.find_run(rt.store, run_id, caller, tenant=tenant)
    access.require_operator(caller, "export a run")
    data = await Exporter(rt.store, access.clearance(caller)).export(row)
    files = {blob: chunks_of(rt.store.blobs, row.tenant, blob) for blob in data.get("files", ())}
    return data | {"file_data": await asyncio.to_thread(inlined, files)} if files else data


class Exporter:
    """An exporter makes the export of one run for one clearance, without the bytes of its files."""

    def __init__(self, store: Store, clearance: Clearance) -> None:
        self._store, self._clearance = store, clearance
        self._has_hidden = False

    async def export(self, row: RunRow) -> dict[str, Any]:
        journals = await lineage(self._store, row)
        turns, kept = await self._turns(journals), await self._recalled(journals)
        for journal in journals:
            kept += await self._prompts(*journal)
        output = self._value(*await final_value(self._store, row)) if row.status == "done" else None
        workspace = ExportedWorkspace(self._store, journals, self._clearance)
        self._has_hidden |= await asyncio.to_thread(workspace.hides_something)
        # Only when every value has been seen is it known whether the file must do without digests.
        values = [[self._shown(record) for record in records] for _, records in journals]
        run, *sources = [await self._run(*each, shown) for each, shown in zip(journals, values, strict=True)]
        data = {
            "sennit_export": FORMAT,
            "redacted": self._has_hidden,
            # Plain JSON has no NaN or Infinity.
            "output": output and json.loads(output["value"], parse_constant=str),
            "run": run,
            "sources": sources,
            "turns": turns,
            "kept": kept,
        }
        if self._has_hidden:
            for part in ("output", "turns", "kept"):
                data[part] = json.loads(_masked_text(json.dumps(data[part]), Masks(row)))
        files = sorted(await self._files(journals, data))
        if not self._has_hidden:
            folders, contents = await asyncio.to_thread(workspace.blobs)
            files = [*folders, *files, *contents]  # what a replay needs most comes first, in case not all fit
        elif visible := await asyncio.to_thread(workspace.visible_files):
            data["workspace"] = {path: entry.sha256 for path, entry in visible.items()}
            files += [entry.sha256 for entry in visible.values() if entry.size]
        if files:
            data["files"] = list(dict.fromkeys(files))
        return data | {"checksum": checksum(data)}

    async def _files(self, journals: list[Journal], data: dict[str, Any]) -> set[str]:
        """Return the hashes of the files that the export refers to, and that its reader may have."""
        store, found = self._store, set[str]()
        if self._clearance is None:  # nothing is hidden, so any mention will do, even in a prompt's text
            holders = [holder for row, _ in journals for holder in holders_of(row)]
            mentioned = set(SHA256.findall(dumps(data)))
            return (
                await asyncio.to_thread(store.blobs.readable, holders, mentioned, 0) if mentioned else found
            )
        for row, records in journals:
            values = list(map(value_of, records))
            output = [await output_of(store, row)] if row.status == "done" else []
            found.update(await visible_files(store, row, values + output, values, self._clearance))
        return found

    def _value(self, text: str, marks: list[Any], record: Record | None = None) -> dict[str, Any]:
        """Save a value, redacted if need be. `record` holds its `exact` notes, if these are wanted."""
        notes = record.details().get("exact") if record else None
        if marks and (shown := redact(data := json.loads(text), marks, self._clearance)) is not data:
            text, notes, self._has_hidden = dumps(shown), None, True
        return {"value": text, "marks": json.loads(dumps(marks))} | ({"exact": notes} if notes else {})

    def _shown(self, record: Record) -> str:
        if self._clearance is None:
            return record.value
        return self._value(record.value, marked(record).marks)["value"]  # type: ignore[no-any-return]

    async def _run(self, row: RunRow, records: list[Record], values: list[str]) -> dict[str, Any]:
        openings = await openings_of(self._store, row, records)
        if self._has_hidden:
            # A run from format 1 gets a chain that vouches for this file alone.
            saved = _redacted(records, values, openings or make_openings(records, os.urandom(16)), Masks(row))
        else:
            saved = _whole(records, openings)
        facts = {name: getattr(row, name) for name in ("name", "tenant", "thread", "owner", "status")}
        return {"id": public_id(row.id), **facts, "usage": json.loads(row.usage), "records": saved}

    async def _turns(self, journals: list[Journal]) -> list[dict[str, Any]]:
        home = journals[-1][0]
        if home.thread is None or not _readings(journals, "history"):
            return []
        turns, branches = [], await Branches.read(self._store, home.tenant, home.thread)
        left = branches.left_behind(branches.last_with(home.id))
        async for row in rows(self._store, Filter(home.tenant, home.thread, after=home.id)):
            if row.id in left or row.successor:
                continue
            input, output = self._value(row.first.value, marked(row.first).marks, row.first), None
            if row.status == "done":
                output = self._value(*await final_value(self._store, row), row.last)
            turns.append(
                {
                    "id": public_id(row.id),
                    "name": row.name,
                    "status": row.status,
                    "input": input,
                    "output": output,
                }
            )
        return turns[::-1]

    async def _recalled(self, journals: list[Journal]) -> list[dict[str, Any]]:
        row, records = journals[0]
        if (thread := home_thread(row, records)) is None:
            return []
        found = []
        for topic, view in sorted(_logs_read(journals).items()):
            if view.length and (kept := await view.entries(self._store, row.tenant, thread, topic)):
                entries = [self._value(entry.value, json.loads(entry.marks)) for entry in kept]
                found.append({"shelf": thread, "topic": topic, "entries": entries})
        return found

    async def _prompts(self, row: RunRow, records: list[Record]) -> list[dict[str, Any]]:
        numbers: dict[str, set[int]] = {}
        for record in records:
            if record.kind == "forked":  # the prompts so far are its source's
                numbers.clear()
            elif number := record.details().get("prompt"):
                numbers.setdefault(topic_of(record.name), set()).add(number)
        found = []
        for topic, own in numbers.items():
            kept = await self._store.kept(row.tenant, row.thread_key, topic, max(own))
            thread_key = thread_key_of(public_id(row.id), row.thread)
            found.append({"shelf": thread_key, "topic": topic, "entries": self._own_prompts(kept, own)})
        return found

    def _own_prompts(self, kept: list[LogEntry], own: set[int]) -> list[dict[str, Any]]:
        """Save the run's own prompts. Each is a change to the one before, so the rest cannot just be cut."""
        entries: list[dict[str, Any]] = []
        written: list[str] = []
        prompts = each_prompt(entry.value for entry in kept)
        for number, (entry, pieces) in enumerate(zip(kept, prompts, strict=True), 1):
            marks = json.loads(entry.marks) if number in own else []
            is_hidden = bool(redact(None, marks, self._clearance))
            self._has_hidden |= is_hidden
            shown = _HIDDEN_PROMPT if is_hidden else pieces if number in own else written
            entries.append({"value": dumps(difference(written, shown)), "marks": marks})
            written = shown
        return entries


def _whole(records: list[Record], openings: list[str] | None) -> list[dict[str, Any]]:
    if openings is None:
        return [record._asdict() | {"hash": stored_hash(record)} for record in records]
    return [
        record._asdict() | {"hash": hash, "stored_hash": stored_hash(record), "opening": opening}
        for record, opening, hash in zip(records, openings, published_hashes(records, openings), strict=True)
    ]


def _redacted(
    records: list[Record], values: list[str], openings: list[str], masks: Masks
) -> list[dict[str, Any]]:
    """Give the records with the values that may be shown, and with no stored hash or digest."""
    chain, saved = PublishedChain(), []
    for last, record, value, opening in zip([None, *records], records, values, openings, strict=False):
        proof = proof_of(record, opening)
        hash = chain.add(record, proof)
        shown = {
            "path": masks.apply(masks.apply(record.path), QUESTION_ID),
            "meta": masks.apply(masks.apply(without_notes(record.meta)), QUESTION_ID),
            "value": _masked_text(value, masks),
            # The file cannot show the stored chain, so a record that breaks it must break the published one.
            "hash": hash if follows(last, record) else "",
            "seal": proof.seal,
        }
        hidden = {"redacted": True, "value_hash": proof.value_hash}
        saved.append(
            record._asdict() | shown | ({"salt": salt_of(opening)} if value == record.value else hidden)
        )
    return saved


def _masked_text(text: str, masks: Masks) -> str:
    return masks.apply(masks.apply(text, DIGEST_IN_TEXT), QUESTION_ID)


def _logs_read(journals: list[Journal]) -> dict[str, LogView]:
    """Return the most that these runs have seen of each of their thread's logs, by its topic."""
    # Format 1 did not record the topic of a read. Only the runnable that was the run had a log then.
    starts = (r.details_as(dict[str, Any]) for _, records in journals for r in records if r.kind == "input")
    name = journals[0][0].name
    own = {start["kept"]["topic"] for start in starts if start.get("kept")} or {
        f"agent:{name}",
        f"chat:{name}",
    }
    views: dict[str, LogView] = {}
    for record in _readings(journals, "recall"):
        details, view = record.details_as(dict[str, Any]), LogView.from_data(json.loads(record.value))
        if "reused" not in details:  # or else its source has the same read
            for topic in [details["topic"]] if "topic" in details else own:
                views[topic] = max(view, views.get(topic, view))
    return views


def _readings(journals: list[Journal], name: str) -> list[Record]:
    return [r for _, records in journals for r in records if (r.kind, r.name) == ("value", name)]
