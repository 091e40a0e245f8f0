"""Finds how many chats one `sennit serve` process streams at once before tokens are late. Linux only.

A token's text is the time at which the provider was due to send it, and a client compares that with its own
clock. So any delay of the mock and the clients, which share one process, counts against the server too.
"""

import asyncio
import json
import os
import re
import resource
import time
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import NamedTuple

from provider import HOST
from rounds import HERE
from server import Server, serving
from wire_workloads import CHAT_TOKENS, TOKEN_INTERVAL

LATE = 0.1
REPLY_SECONDS = CHAT_TOKENS * TOKEN_INTERVAL
FIRST_TRIAL, HALVINGS = 160, 3
_STAMP = re.compile(rb"@(\d{14});")


class Trial(NamedTuple):
    chats: int
    delays: list[float]
    """These are the percentiles, from 1 to 99, of the seconds from when a token was due until it came."""
    first_token: float
    tokens_a_second: float
    cpu: float
    megabytes: float

    @property
    def is_on_time(self) -> bool:
        # A server that is slow to start replies would otherwise pass by streaming fewer at once.
        return self.delays[98] < LATE and self.tokens_a_second > 0.9 * self.chats / TOKEN_INTERVAL


class Client(asyncio.Protocol):
    """A client asks for one streamed chat completion, and only notes when each piece of it arrives."""

    def __init__(self, key: str) -> None:
        self.ended = asyncio.get_running_loop().create_future()
        self.asked_at = time.monotonic()
        self._key, self._arrivals = key, []

    def connection_made(self, transport: asyncio.Transport) -> None:
        body = json.dumps({"model": "clerk", "stream": True, "messages": [{"role": "user", "content": "Hi"}]})
        lines = ["POST /v1/chat/completions HTTP/1.1", "Host: localhost", "Connection: close"]
        lines += [f"Authorization: Bearer {self._key}", "Content-Type: application/json"]
        transport.write("\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode())

    def data_received(self, data: bytes) -> None:
        self._arrivals.append((time.monotonic(), data))

    def connection_lost(self, _: Exception | None) -> None:
        self.ended.set_result(None)

    def tokens(self) -> list[tuple[float, float]]:
        """Check the reply, and return when each of its tokens was due and when it came."""
        tokens, rest = [], b""
        for at, data in self._arrivals:
            *stamps, rest = _STAMP.split(rest + data)
            tokens += [(int(stamp) / 1e6, at) for stamp in stamps[1::2]]
        assert len(set(tokens)) == CHAT_TOKENS and tokens == sorted(tokens) and b"[DONE]" in rest, rest
        return tokens


async def chat(server: Server) -> Client:
    loop = asyncio.get_running_loop()
    _, client = await loop.create_connection(lambda: Client(server.key), HOST, server.port)
    await client.ended
    return client


async def trial(server: Server, chats: int) -> Trial:
    """Start users evenly over one reply's time, and let each chat twice. Measure while all are active."""

    async def user(number: int) -> list[Client]:
        await asyncio.sleep(REPLY_SECONDS * number / chats)
        return [await chat(server), await chat(server)]

    users = asyncio.gather(*map(user, range(chats)))
    await asyncio.sleep(REPLY_SECONDS)
    began, cpu = time.monotonic(), -server.cpu_seconds()
    await asyncio.sleep(REPLY_SECONDS)
    ended, cpu, megabytes = time.monotonic(), cpu + server.cpu_seconds(), server.megabytes()
    replies = [(client.asked_at, client.tokens()) for clients in await users for client in clients]
    delays = [at - due for _, tokens in replies for due, at in tokens if began <= due < ended]
    first_token = median(tokens[0][1] - asked_at for asked_at, tokens in replies if asked_at >= began)
    seconds = ended - began
    return Trial(
        chats, quantiles(delays, n=100), first_token, len(delays) / seconds, cpu / seconds, megabytes
    )


async def most_chats(url: str) -> None:
    """Double the chats until tokens are late, narrow the gap by halves, and print each trial."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.environ["MOCK_URL"] = f"{url}/chats/v1"
    trials: list[Trial] = []
    with TemporaryDirectory() as folder:
        async with serving(Path(folder, "store.db"), f"{HERE / 'served_chat.py'}:clerk") as server:
            await chat(server)  # warms up

            async def is_on_time(chats: int) -> bool:
                trials.append(await trial(server, chats))
                return trials[-1].is_on_time

            most, too_many = 0, FIRST_TRIAL
            while await is_on_time(too_many):
                most, too_many = too_many, too_many * 2
            for _ in range(HALVINGS):
                middle = (most + too_many) // 2
                most, too_many = (middle, too_many) if await is_on_time(middle) else (most, middle)
    print(
        f"One server streams {most:,} chats at {1 / TOKEN_INTERVAL:.0f} tokens a second each, with 99% of "
        f"the tokens under {LATE * 1e3:.0f} ms late. Each reply has {CHAT_TOKENS} tokens, and is a run on "
        "SQLite. A trial also fails if slow starts leave fewer than nine in ten chats streaming.\n"
    )
    print(
        "| Chats | Tokens a second | Median delay | 99th percentile | First token | Server's CPU | Memory |"
    )
    print("|---" * 7 + "|")
    for each in sorted(trials):
        times = [
            f"{seconds * 1e3:,.0f} ms" for seconds in (each.delays[49], each.delays[98], each.first_token)
        ]
        cells = [f"{each.chats:,}", f"{each.tokens_a_second:,.0f}", *times, f"{each.cpu:.0%}"]
        print("|", " | ".join(cells), f"| {each.megabytes:.0f} MB |")
