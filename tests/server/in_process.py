"""A server on loopback that shares the test's event loop, so that a test can hold a model in mid-reply."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx2
import uvicorn
from openai import AsyncOpenAI

from sennit import ops
from sennit.client import Client
from sennit.server import create_app
from tests.kit import until


@asynccontextmanager
async def served(rt, **options):
    """Yield the Runtime and three kinds of client, each made with a new key of the given roles."""
    async with rt, AsyncExitStack() as clients:
        config = uvicorn.Config(create_app(rt, **options), port=0, log_config=None, lifespan="off")
        listener, server = config.bind_socket(), uvicorn.Server(config)
        listener.listen()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)

        async def key(roles, **whose):
            return (await ops.create_key(rt, roles=roles, **whose))[0]

        async def http(*roles, **whose):
            headers = {"Authorization": f"Bearer {await key(roles, **whose)}"}
            made = httpx2.AsyncClient(base_url=address, headers=headers, timeout=30, trust_env=False)
            return await clients.enter_async_context(made)

        async def client(*roles, **whose):
            return await clients.enter_async_context(Client(address, await key(roles, **whose)))

        async def openai(*roles, **whose):
            direct = httpx2.AsyncClient(trust_env=False)
            made = AsyncOpenAI(
                base_url=f"{address}/v1", api_key=await key(roles, **whose), http_client=direct
            )
            return (await clients.enter_async_context(made)).chat.completions

        try:
            yield SimpleNamespace(rt=rt, http=http, client=client, openai=openai)
        finally:
            await clients.aclose()
            await stop(server, serving)


async def stop(server, serving):
    """Stop at once. Uvicorn's own shutdown sleeps for up to 0.2 s, which is longer than most tests take."""
    serving.cancel()
    await asyncio.wait([serving])
    for listening in server.servers:
        listening.close()
    for connection in list(server.server_state.connections):
        connection.shutdown()
    if requests := server.server_state.tasks:
        await asyncio.wait(requests, timeout=0.2)
