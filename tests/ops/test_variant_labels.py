"""Different values of a setting never share a label that Sennit made, or a row of statistics."""

from typing import Annotated, Any

from sennit import Private, Runtime, Setting, flow, ops
from tests.kit import events

PROMPT = "You are the shop's assistant. Be brief and kind, and always answer in "


def reader_of(setting):
    @flow
    async def read() -> None:
        await setting()

    return read


async def rows(rt):
    return [(row.name, row.count) for row in await ops.stats(rt, "variant")]


async def test_values_that_look_alike_get_different_labels():
    texts = ["7", '"7"', "a b", "a  b", "a\nb", "a b ", "", " ", "default", "null", "a\u200b", "a"]
    values = [*texts, 7, None, True, [7], f"{PROMPT}one {PROMPT}", f"{PROMPT}two {PROMPT}"]
    setting = Setting("anything", None, type=Any)
    async with Runtime(":memory:") as rt:
        await ops.split_setting(rt, setting, [ops.Variant("", value) for value in values])
        labels = {variant.label for variant in (await ops.settings(rt))["anything"]}
    assert len(labels - {"default"}) == len(values)
    assert all(label.isprintable() and 0 < len(label) < 50 for label in labels)


async def test_long_prompts_are_told_apart_by_their_ends(store):
    read = reader_of(prompt := Setting("long prompt", ""))
    async with Runtime(store, [read]) as rt:
        for language in ("French.", "German.", "French."):
            await ops.set_setting(rt, prompt, PROMPT + language)
            await rt.run(read)
        assert [(name.partition("~")[0], count) for name, count in await rows(rt)] == [
            ("long prompt=You are the shop's…answer in French.", 2),
            ("long prompt=You are the shop's…answer in German.", 1),
        ]


async def test_a_label_that_is_used_again_has_a_row_for_each_value(store):
    read = reader_of(bar := Setting("reused", 1))
    async with Runtime(store, [read]) as rt:
        for label, value in (("canary", 2), ("canary", 3), ("other", 3)):
            await ops.split_setting(rt, bar, [ops.Variant(label, value)])
            await rt.run(read)
        assert await rows(rt) == [("reused=canary (2)", 1), ("reused=canary (3)", 1), ("reused=other", 1)]


async def test_a_default_that_a_deploy_has_changed_has_a_row_for_each_value(store):
    for default in ("kind", "curt"):
        async with Runtime(store, [read := reader_of(Setting("manner", default))]) as rt:
            await rt.run(read)
            found = await rows(rt)
    assert found == [("manner=default (curt)", 1), ("manner=default (kind)", 1)]


async def test_private_values_have_their_own_rows_and_are_not_quoted(store):
    read = reader_of(code := Setting("code word", "", type=Annotated[str, Private("hr")]))
    async with Runtime(store, [read]) as rt:
        for value in ("swordfish", "marlin"):
            await ops.set_setting(rt, code, value)
            run = await rt.run(read)
        found = await rows(rt)
    assert len(found) == 2
    assert "marlin" not in str([found, [event.details for event in await events(store, run, "setting")]])
