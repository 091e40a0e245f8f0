"""A run's workspace over HTTP, through the client."""

import pytest

from sennit import Runtime, flow
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.workspace import Workspace
from tests.server.in_process import served

files = Workspace()
PAGE = "d/退款 #1?.html"


@flow
async def write(text: str) -> None:
    await files.write(PAGE, text)


@pytest.fixture
async def site():
    async with served(Runtime(":memory:", [write])) as site:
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
