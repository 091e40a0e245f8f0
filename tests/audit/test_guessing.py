"""Nothing that a reader without clearance gets can be used to test a guess at a private value."""

import gzip
import json
import re
import sqlite3
from contextlib import closing
from datetime import datetime
from typing import Annotated

import pytest
from pydantic import BaseModel

from sennit import Agent, Caller, Private, Runtime, ask, audit, effect, flow, step
from sennit.errors import Forbidden
from sennit.models import Rules
from sennit.testing import FakeClock
from tests.audit.test_exports import saved
from tests.proof import saved as format1

OPERATOR = Caller("li", roles=["operator"])


class Card(BaseModel):
    holder: str
    pin: Annotated[str, Private("vault")]


@step
async def check(card: Card) -> bool:
    return True


@effect(approve=True)
async def charge(card: Card, *, idempotency_key: str) -> str:
    return "charged"


@effect(once=lambda card: card.pin)
async def register(card: Card) -> str:
    return "registered"


judge = Agent("judge", model=Rules(lambda messages: "fine"), clearance=["vault"])


@flow
async def pay(card: Card) -> str:
    await check(card)
    await judge(card)
    await register(card)
    await ask("Is this the card?", bool, about=card)
    return await charge(card)


async def paid(rt, pin="1234"):
    run = await rt.run(pay, Card(holder="Li", pin=pin), id="payment")
    while run.questions:
        await rt.answer(run.questions[0].id, True, by=Caller("wu", roles=["operator", "vault"]))
        run = await rt.wait(run.id)
    assert run.output == "charged"
    return run


async def exported(rt, run):
    return await audit.export(rt, run.id, OPERATOR)


async def exported_replay(rt, run):
    replay = await rt.replay(run.id)
    return await audit.export(rt, replay.id, OPERATOR)


async def events(rt, run):
    return [vars(event) async for event in rt.events(run.id, caller=OPERATOR)]


async def streamed(rt, run):
    return [vars(event) async for event in rt.stream(run.id, caller=OPERATOR)]


async def states(rt, run):
    scopes = [await audit.state(rt, run.id, event["seq"], OPERATOR) for event in await events(rt, run)]
    return [(scope.path, list(map(vars, scope.calls))) for each in scopes for scope in each]


async def verified(rt, run):
    return await audit.verify(rt, run.id, caller=OPERATOR)


@pytest.mark.parametrize("read", [exported, exported_replay, events, streamed, states, verified])
async def test_running_the_same_code_on_a_guess_does_not_tell_whether_it_is_right(read):
    async def hashes(pin):
        async with Runtime(":memory:", [pay], clock=FakeClock()) as rt:
            return set(re.findall("[0-9a-f]{12,}", str(await read(rt, await paid(rt, pin)))))

    real = await hashes("1234")
    assert real and real & await hashes("1234") == real & await hashes("9999")


async def test_the_sources_of_a_prompt_do_not_tell_whether_a_guess_is_right():
    clerk = Agent("clerk", model=Rules(lambda messages: "fine"))

    @flow
    async def review(card: Card) -> str:
        return await clerk(card)

    async with Runtime(":memory:") as rt:
        run = await rt.run(review, Card(holder="Li", pin="1234"))
        [call] = [event async for event in rt.events(run.id, caller=OPERATOR) if event.kind == "model"]
        real, seen = [(await rt.prompt(run.id, call.seq, caller=by)).messages[-1] for by in (None, OPERATOR)]
    assert seen.source == run.id + call.path.replace("model#1", "input") != real.source


async def test_one_last_hash_vouches_for_the_store_and_for_every_export(store, tmp_path):
    async with Runtime(store, [pay]) as rt:
        run = await paid(rt)
        (kept,) = await audit.verify(rt, run.id)
        files = [await audit.export(rt, run.id), await exported(rt, run)]
        assert await audit.verify(rt, run.id, last_hash=kept.last_hash, caller=OPERATOR) == [kept]
    for data in files:
        (result,) = await audit.verify(saved(tmp_path, data), last_hash=kept.last_hash)
        assert (result.problem, result.last_hash) == (None, kept.last_hash)
    async with Runtime(await audit.load(files[0]), worker=False) as loaded:
        assert await audit.verify(loaded, run.id, last_hash=kept.last_hash) == [kept]
        assert await audit.export(loaded, run.id) == files[0]


async def test_no_export_holds_the_runs_secret(store):
    async with Runtime(store, [pay]) as rt:
        run = await paid(rt)
        secret = (await rt.store.run(run.id)).first.hash[16:].hex()
        assert len(secret) == 32 and secret not in json.dumps(await audit.export(rt, run.id))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("step", lambda record: {"value": "false"}),
        ("step", lambda record: {"value": "false", "redacted": True, "value_hash": record["seal"]}),
        ("step", lambda record: {"path": record["path"].replace("check", "other")}),
        ("answer", lambda record: {"meta": record["meta"].replace("wu", "li")}),
        ("intent", lambda record: {"at": record["at"] + 1}),
        ("intent", lambda record: {"name": "other"}),
    ],
)
async def test_an_edit_to_a_redacted_file_is_found_even_in_a_record_with_private_fields(
    tmp_path, kind, change
):
    async with Runtime(":memory:", [pay]) as rt:
        data = await exported(rt, await paid(rt))
    record = next(record for record in data["run"]["records"] if record["kind"] == kind)
    record |= change(record)
    assert (await audit.verify(saved(tmp_path, data)))[0].seq == record["seq"]


async def test_a_redacted_file_does_not_hide_that_its_store_was_altered(db, tmp_path):
    async with Runtime(db, [pay]) as rt:
        run = await paid(rt)
        with closing(sqlite3.connect(db)) as connection, connection:
            connection.execute("UPDATE records SET value = 'false' WHERE kind = 'step'")
        assert (await audit.verify(saved(tmp_path, await exported(rt, run))))[0].seq == 2


async def test_a_stored_hash_made_from_a_guess_is_not_confirmed_to_a_caller(store):
    async with Runtime(store, [pay]) as rt:
        run = await paid(rt)
        guess = (await rt.store.records(run.id))[0].hash[:16].hex()
        assert (await audit.verify(rt, run.id, last_hash=guess))[0].problem is None
        assert (await audit.verify(rt, run.id, last_hash=guess, caller=OPERATOR))[0].problem


async def test_an_operator_sees_an_idempotency_key_only_with_all_the_arguments(store):
    async def keys(caller):
        found = [event async for event in rt.events(run.id, caller=caller) if event.kind == "intent"]
        return [event.details["key"] for event in found]

    async with Runtime(store, [pay]) as rt:
        run = await paid(rt)
        assert await keys(Caller("wu", roles=["operator", "vault"])) == await keys(None)
        assert set(await keys(OPERATOR)) == {"[private]"}


async def test_a_run_from_format_1_keeps_its_hashes_and_a_redacted_file_leaves_them_out(db, tmp_path):
    db.write_bytes(gzip.decompress((format1.FOLDER / "format1.db.gz").read_bytes()))
    async with Runtime(db, worker=False) as rt:
        stored = [record.hash.hex() for record in await rt.store.records("graph done")]
        whole, redacted = [await audit.export(rt, "graph done", caller) for caller in (None, OPERATOR)]
        assert (await audit.verify(rt, "graph done"))[0].last_hash == stored[-1]
        assert (await audit.verify(rt, "graph done", caller=OPERATOR))[0].last_hash == ""
        with pytest.raises(Forbidden, match="format 1"):
            await audit.verify(rt, "graph done", last_hash=stored[-1], caller=OPERATOR)
    assert [record["hash"] for record in whole["run"]["records"]] == stored
    assert (await audit.verify(saved(tmp_path, whole), last_hash=stored[-1]))[0].problem is None
    assert redacted["redacted"] and not any(hash in json.dumps(redacted) for hash in stored)
    assert (await audit.verify(saved(tmp_path, redacted)))[0].problem is None


@pytest.mark.parametrize("is_redacted", [False, True])
async def test_an_audit_file_of_format_1_still_verifies(is_redacted):
    path = format1.FOLDER.parent / "audit" / "format1.jsonl.gz"
    results = await audit.verify(path, "graph done")
    assert results[is_redacted].problem is None and bool(results[is_redacted].unchecked) is is_redacted


async def test_the_notes_on_a_value_do_not_name_the_keys_of_a_private_dict(tmp_path):
    class Visits(BaseModel):
        by_clinic: Annotated[dict[str, datetime], Private("medical")]

    @step
    async def visits() -> Visits:
        return Visits(by_clinic={"SECRET": datetime(2030, 1, 1, fold=1)})

    @flow
    async def count() -> int:
        return len((await visits()).by_clinic)

    async with Runtime(":memory:", [count]) as rt:
        run = await rt.run(count)
        (kept,), data = await audit.verify(rt), await exported(rt, run)
        assert "SECRET" in (await rt.store.records(run.id))[1].meta
        assert "SECRET" not in str([data, await events(rt, run)])
    assert (await audit.verify(saved(tmp_path, data), last_hash=kept.last_hash))[0].problem is None
