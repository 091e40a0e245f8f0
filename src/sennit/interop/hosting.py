"""Listens for HTTP, for both `sennit serve` and `sennit mcp`. It is apart because it needs an extra."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sennit.errors import UsageError


class Server(uvicorn.Server):
    """This uvicorn server leaves signals to its caller, so that the Runtime can drain first."""

    def __init__(self, app: ASGIApp, **options: Any) -> None:
        super().__init__(uvicorn.Config(app, log_config=None, access_log=False, **options))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        other = "--port" if host == "127.0.0.1" else "--host or --port"
        raise UsageError(f"Cannot listen on {host}:{port}: {error}. Choose another {other}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
