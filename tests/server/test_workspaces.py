"""A run's workspace over HTTP, through the client."""

from typing import Annotated

import pytest

from sennit import Private, Runtime, flow, wait_for
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.workspace import Workspace
from tests.server.in_process import served

files = Workspace()
PAGE = "d/退款 #1?.html"


@flow
async def write(text: str) -> None:
    await files.write(PAGE, text)


@flow
async def take_turns(names: list[str]) -> None:
    for name in names:
        await (wait_for("go") if name == "wait" else files.write(name, "text\n"))


@flow
async def keep_secret(secret: Annotated[str, Private("billing")]) -> None:
    await files.write("secret.txt", secret)


@pytest.fixture
async def site():
    async with served(Runtime(":memory:", [write, take_turns, keep_secret])) as site:
        yield site


async def test_an_operator_lists_reads_and_compares_files(site):
    client = await site.client("operator")
    first, run = await client.run("write", "a\n"), await client.run("write", "b\r\n")
    assert (await client.files(run.id), await client.files(run.id, at=1)) == ([PAGE], [])
    assert await client.file(run.id, PAGE) == b"b\r\n"
    assert await client.changed_files(run.id, other=first.id) == {PAGE: "changed"}
    assert await client.diff_files(run.id) == await site.rt.diff_files(run.id) != ""
    with pytest.raises(NotFound):
        await client.file(run.id, "../x")
    with pytest.raises(UsageError):
        await client.files(run.id, at=99)


@pytest.mark.parametrize("route", ["file", "diff"])
async def test_a_browser_cannot_take_a_download_for_a_page(site, route):
    run = await (await site.client("operator")).run("write", "<script>")
    response = await (await site.http("operator")).get(
        f"/v1/runs/{run.id}/workspace/{route}", params={"path": PAGE}
    )
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"].startswith("attachment;")
    assert response.headers["x-content-type-options"] == "nosniff"


async def test_an_end_user_and_another_tenant_are_refused(site):
    ann, stranger = await site.client("user", user="ann"), await site.client("operator", tenant="other")
    run, own = await ann.run("write", "a"), await stranger.run("write", "b")
    with pytest.raises(Forbidden):
        await ann.file(run.id, PAGE)
    for request in (stranger.files(run.id), stranger.diff_files(own.id, other=run.id)):
        with pytest.raises(NotFound):
            await request


async def reader_of(site, run, *roles):
    """A function that asks a route of the run's workspace, as an operator."""
    http = await site.http("operator", *roles)
    return lambda route, **params: http.get(f"/v1/runs/{run.id}/workspace/{route}", params=params)


async def test_a_folder_is_listed_without_what_lies_deeper(site):
    ask = await reader_of(site, await (await site.client("operator")).run("take_turns", ["a/b/c", "a/d"]))
    assert (await ask("folder")).json() == [{"name": "a", "kind": "folder", "size": 10}]
    assert [entry["name"] for entry in (await ask("folder", path="a")).json()] == ["b", "d"]
    assert [entry["name"] for entry in (await ask("folder", path="a", at=2)).json()] == ["b"]
    assert [(await ask("folder", path=path)).status_code for path in ("a/d", "x", "..")] == [404] * 3


async def test_a_calls_changes_leave_out_what_its_thread_did_while_it_waited(site):
    client = await site.client("operator")
    run = await client.run("take_turns", ["first", "wait", "last"], thread="t")
    await client.run("take_turns", ["between"], thread="t")
    await client.publish("go")
    await client.wait(run.id)
    seq = [event.seq async for event in client.stream(run.id) if event.kind == "files"][-1]
    ask = await reader_of(site, run)
    assert (await ask("changes", since=seq - 1, at=seq)).json().keys() == {"between", "last"}
    assert (await ask("changes", by=seq)).json() == {"last": "added"}
    assert (await ask("changes", by=1)).json() == {}
    assert [(await ask("changes", **bad)).status_code for bad in ({"by": 99}, {"by": 2, "at": 2})] == [
        422
    ] * 2


async def test_a_diff_can_be_of_one_file_and_of_a_bounded_size(site):
    ask = await reader_of(site, await (await site.client("operator")).run("take_turns", ["a", "b"]))
    patch = (await ask("diff", path="b", max_bytes=5)).text
    assert "b/b" in patch and "b/a" not in patch
    assert (await ask("diff", max_bytes=5)).status_code == 413


async def test_a_private_file_is_in_no_folder_and_no_calls_changes_without_its_label(site):
    run = await (await site.client("operator")).run("keep_secret", "4111")
    ask, cleared = await reader_of(site, run), await reader_of(site, run, "billing")
    assert ((await ask("folder")).json(), (await ask("changes", by=2)).json()) == ([], {})
    assert (await ask("diff", by=2, path="secret.txt")).text == ""
    assert (await cleared("changes", by=2)).json() == {"secret.txt": "added"}
