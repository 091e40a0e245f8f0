"""A restored backup does not know which children and successors its original went on to start."""

import pytest

from sennit import Runtime, ask, audit, continue_as_new, deps, effect, flow, spawn


@effect
async def pay() -> None:
    deps(list).append("paid")


@flow
async def job(way: str) -> None:
    if way == "pay":
        await pay()
    elif await ask("Go?", bool):
        await (continue_as_new("pay") if way == "successor" else spawn(job, "pay"))


async def go_on(store, world):
    async with Runtime(store, [job], world) as rt:
        [question] = await rt.questions()
        await rt.answer(question.id, True)
        await rt.wait(question.run_id)
        return await rt.wait((await rt.runs())[0])


@pytest.mark.parametrize("way", ["child", "successor"])
async def test_what_a_restored_run_starts_asks_before_an_effect_too(way, db, tmp_path):
    async with Runtime(db, [job]) as rt:
        await rt.run(job, way)
        await audit.backup(rt, backup := tmp_path / "backup.db")
    await go_on(db, world := [])
    restored = await go_on(backup, world)
    assert ([question.kind for question in restored.questions], world) == (["in_doubt"], ["paid"])
