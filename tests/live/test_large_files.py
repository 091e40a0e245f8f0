"""A 200 MB file goes through a server that is killed half way, and no process holds it in memory.

Run it with `-s` to see the peaks.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sennit import Runtime, audit, ops
from sennit.models import File
from tests.files.kit import IMAGE, mirror_later
from tests.server.site import Site
from tests.workspace.test_retention import put

MEGABYTES, ALLOWED_GROWTH = 200, 60
CODE = """
from sennit import ask, effect, flow, step
from sennit.models import File

@step
def upper(file: File) -> File:
    return File.from_chunks(file.media_type, (chunk.upper() for chunk in file.chunks()))

@effect
def swap(file: File) -> File:
    return File.from_chunks(file.media_type, (chunk.swapcase() for chunk in file.chunks()))

@flow
async def convert(file: File) -> File:
    made = await upper(file)
    await ask("Go on?", bool)
    return await swap(made)
"""
CLIENT = """
import asyncio, re, sys
from pathlib import Path
from sennit.client import Client
from sennit.models import File

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) // 1024

async def main(address, key, path):
    async with Client(address, key) as client:
        questions, before = await client.questions(), peak()
        if not questions:
            await client.run("convert", File.read(path, "application/octet-stream"), id="large")
        else:
            await client.answer(questions[0].id, True)
            (await client.download("large", (await client.wait("large")).output)).save(path)
    print(peak() - before)

asyncio.run(main(*sys.argv[1:]))
"""


def peak_of(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc.")
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_large_file_is_streamed_through_a_kill(tmp_path, database, request):
    (tmp_path / "large.py").write_text(CODE)
    path, expected = tmp_path / "large.bin", hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(MEGABYTES):
            file.write(chunk := os.urandom(10**6))
            expected.update(chunk.lower())
    site = Site(tmp_path, "serve", "large.py:convert")
    if database == "postgres":
        site.store = request.getfixturevalue("url")
    for is_first in (True, False):
        with site:
            before, key = peak_of(site.process), site.key("user", user="ann")
            in_client = int(subprocess.check_output([sys.executable, "-c", CLIENT, site.address, key, path]))
            in_server = peak_of(site.process) - before
            site.process.kill()
        print(f"{database}: the server grew by {in_server} MB from {before}, the client by {in_client} MB")
        assert max(in_server, in_client) < ALLOWED_GROWTH
        if is_first:
            path.unlink()
    assert File.read(path, "application/octet-stream").sha256 == expected.hexdigest()


async def test_files_move_to_postgres_with_their_runs(db, url):
    async with Runtime(db, [mirror_later]) as rt:
        waiting = await rt.run(mirror_later, IMAGE)
    await ops.migrate(db, url)
    async with Runtime(url, [mirror_later]) as rt:
        await rt.answer(waiting.questions[0].id, True)
        assert (await rt.wait(waiting.id)).output.data == IMAGE.data


async def test_a_workspace_moves_to_postgres_after_its_runs_were_pruned(db, url):
    async with Runtime(db, [put]) as rt:
        await rt.run(put, ["d/a=1"], "t")
        await audit.prune(rt, 0)
    await ops.migrate(db, url)
    async with Runtime(url, [put]) as rt:
        await rt.store.blobs.collect(rt.clock.now() + 10**6)
        assert (await rt.run(put, [], "t")).output == {"d/a": "1"}
