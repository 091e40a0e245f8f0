"""Serves the application until a signal comes, and then drains its requests and runs."""

import asyncio
import signal
import socket
import webbrowser
from collections.abc import Callable
from concurrent.futures import Future

from fastapi import FastAPI

from sennit.interop.hosting import Server
from sennit.runtime.warming import warm_up
from sennit.server.context import Service
from sennit.server.sessions import LocalTokens, store_scopes

REQUESTS_DRAIN = 5


async def serve(
    app: FastAPI,
    host: str,
    listener: socket.socket,
    announce: Callable[[str, str], None],
    *,
    location: str,
    command_id: str | None = None,
    until: "Future[None] | None" = None,
    browse: bool = False,
) -> bool:
    """Serve until SIGINT or SIGTERM, or until `until` is done, and tell whether a signal came.

    `announce` gets the address and the console's one-time link. Its sign-in holds for a later server with the
    same store, `location` and address. Servers with the same `command_id`, which are the restarts of one
    `--reload`, also share their links and sign-ins.
    """
    service: Service = app.state.service
    server = Server(app, lifespan="off", timeout_graceful_shutdown=REQUESTS_DRAIN)
    loop = asyncio.get_running_loop()
    port, authenticator = listener.getsockname()[1], service.authenticator
    signals: list[int] = []

    def stop(*_: object) -> None:
        server.should_exit = True
        loop.call_soon_threadsafe(service.closing.set)

    def on_signal(number: int, _: object) -> None:
        server.force_exit = bool(signals)
        signals.append(number)
        stop()

    if until:
        until.add_done_callback(lambda _: None if loop.is_closed() else stop())
    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        async with service.rt:
            scopes = await store_scopes(service.rt.store, location, f"{host}:{port}")
            if command_id:
                authenticator.links = LocalTokens([f"links of {command_id}"])
                scopes.append(f"sessions of {command_id}")
            authenticator.sessions = LocalTokens(scopes)
            name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
            address = f"http://{name}:{port}"
            # After the "#", the token is sent to no server and written to no log.
            announce(address, link := f"{address}/console/#token={authenticator.new_link()}")
            if browse:
                loop.run_in_executor(None, webbrowser.open, link)
            warming = asyncio.create_task(warm_up(service.rt))
            try:
                await server.serve([listener])
            finally:
                warming.cancel()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return bool(signals)
