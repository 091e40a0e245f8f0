"""Measures a real `sennit serve` on SQLite, with a client on the same machine. Linux only.

The client speaks HTTP on bare sockets, since a full one would take more of the cores than the server does.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import served

from sennit import Runtime, ops

RUNS, STREAMS, STORED, EVENTS, CLIENTS = 10_000, 1000, 100_000, 10_000, 64


class Server:
    def __init__(self, process: subprocess.Popen, port: int, key: str) -> None:
        self.process, self.port, self.key = process, port, key

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    async def connect(self) -> "Connection":
        return Connection(self.key, *await asyncio.open_connection("127.0.0.1", self.port, limit=2**26))


class Connection:
    def __init__(self, key: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.key, self.reader, self.writer = key, reader, writer

    async def send(self, path: str, body: Any = None) -> bytes:
        data = b"" if body is None else json.dumps(body).encode()
        lines = [f"{'POST' if data else 'GET'} /v1/{path} HTTP/1.1", "Host: localhost"]
        lines += [f"Authorization: Bearer {self.key}", "Content-Type: application/json"]
        self.writer.write("\r\n".join([*lines, f"Content-Length: {len(data)}", "", ""]).encode() + data)
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        return head

    async def call(self, path: str, body: Any = None) -> Any:
        length = (await self.send(path, body)).split(b"content-length: ")[1].split(b"\r")[0]
        return json.loads(await self.reader.readexactly(int(length)))


@asynccontextmanager
async def serving(store: Path, app: str = f"{served.__file__}:everything") -> AsyncIterator[Server]:
    async with Runtime(store, worker=False) as rt:
        key, _ = await ops.create_key(rt, roles=["operator"])
    command = [sys.executable, "-m", "sennit", "serve", app, "--store", store]
    options = ["--port", "0", "--rate", "100000", "--json"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Server(
                process, int(json.loads(process.stdout.readline())["address"].rpartition(":")[2]), key
            )
        finally:
            process.terminate()


def report(what: str, result: str) -> None:
    print(f"| {what} | {result} |", flush=True)


async def throughput(server: Server) -> None:
    numbers, memory = iter(range(1, RUNS + 1)), []

    async def client() -> None:
        connection = await server.connect()
        for number in numbers:
            body = {"runnable": "steps", "input": {"count": 0, "until": 5}}
            assert (await connection.call("runs?wait=60", body))["output"]["count"] == 5
            if number in (RUNS // 10, RUNS // 2, RUNS):
                memory.append(f"{server.megabytes():.0f}")

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    report(f"Five-step runs, {CLIENTS} clients", f"{RUNS / (time.perf_counter() - began):.0f} a second")
    report(f"Memory after {RUNS // 10:,}, {RUNS // 2:,} and {RUNS:,} runs", f"{', '.join(memory)} MB")


async def streams(server: Server) -> None:
    main = await server.connect()
    runs = [await main.call("runs?wait=60", {"runnable": "approval"}) for _ in range(STREAMS)]
    listeners = [await server.connect() for _ in runs]
    for run, listener in zip(runs, listeners, strict=True):
        await listener.send(f"runs/{run['id']}/events?through_waits=true")
        await listener.reader.readuntil(b'"waiting"')
    before = server.cpu_seconds()
    await asyncio.sleep(3)
    idle = f"{server.megabytes():.0f} MB, {(server.cpu_seconds() - before) / 3:.0%} of a core while idle"
    began, main = time.perf_counter(), await server.connect()
    for run in runs:
        await main.call(f"questions/{run['questions'][0]['id']}/answer", {"value": True})
    await asyncio.gather(*(listener.reader.readuntil(b'"done"') for listener in listeners))
    report(
        f"{STREAMS:,} open streams", f"{idle}; all answered and ended in {time.perf_counter() - began:.1f} s"
    )


async def fill(store: Path) -> None:
    async with Runtime(store, [served.echo]) as rt:
        for first in range(0, STORED, 1000):
            await asyncio.gather(*(rt.run(served.echo, f"ticket {n}") for n in range(first, first + 1000)))


async def reading(server: Server) -> None:
    main = await server.connect()
    run = await main.call("runs?wait=60", {"runnable": "steps", "input": {"count": 0, "until": EVENTS}})
    for what, path, count in [
        (f"The run list of {STORED:,} runs", "runs", 100),
        (f"{EVENTS:,} events of one run", f"runs/{run['id']}/records?limit={EVENTS}", EVENTS),
    ]:
        began = time.perf_counter()
        assert len((await main.call(path))["items"]) == count
        report(what, f"{(time.perf_counter() - began) * 1000:.0f} ms")


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Workload | Result |\n|---|---|")
    for workload in (throughput, streams, reading):
        if workload.__name__ in (sys.argv[1:] or [workload.__name__]):
            with TemporaryDirectory() as folder:
                store = Path(folder, "store.db")
                if workload is reading:
                    await fill(store)
                async with serving(store) as server:
                    await workload(server)


if __name__ == "__main__":
    asyncio.run(main())
