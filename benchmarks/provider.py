"""A mock of OpenAI's chat completions on loopback, and a proxy that puts it at a distance.

It speaks HTTP on bare sockets, so that it takes little of the cores from what is being measured.
The first part of a request's path chooses the reply: see `Provider._reply`.
"""

import asyncio
import json
import ssl
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from wire_workloads import CHAT_TOKENS, RESULTS, TOKEN_INTERVAL, TOKENS, TOOL_CALLS, WORD

HOST = "127.0.0.1"
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def _event(delta: dict | None, finish: str | None = None, **more: object) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    head = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    return _chunk(f"data: {json.dumps({**head, 'choices': choices, **more})}\n\n".encode())


_ROLE = _event({"role": "assistant", "content": ""})
_USAGE = _event(None, usage={"prompt_tokens": 50, "completion_tokens": TOKENS, "total_tokens": 50 + TOKENS})
_END = [_USAGE, _chunk(b"data: [DONE]\n\n"), _chunk(b"")]
_STOP = [_event({}, "stop"), *_END]
_ANSWER = [_ROLE, *[_event({"content": WORD})] * TOKENS, *_STOP]
_STAMPED = _event({"content": f"@{0:014d};"}).replace(b"0" * 14, b"%014d")


def _tool_call(number: int) -> list[bytes]:
    function = {"name": "stock", "arguments": json.dumps({"sku": f"A{number}"})}
    call = {"index": 0, "id": f"c{number}", "type": "function", "function": function}
    return [_event({"role": "assistant", "tool_calls": [call]}), _event({}, "tool_calls"), *_END]


class Provider(asyncio.Protocol):
    """This is one connection to the mock."""

    used: "set[Provider]" = set()  # noqa: RUF012
    """These connections have asked for a reply since `/connections` was last read."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._received = transport, b""

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, is_whole, body = self._received.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
        if is_whole and len(body) >= int(length or 0):
            self._received = b""
            self._reply(head.split()[1].split(b"/")[1].decode(), body)

    def _reply(self, workload: str, body: bytes) -> None:
        if workload == "connections":
            count = b"%d" % len(self.used)
            self.used.clear()
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(count), count))
        elif workload == "chats":
            self._transport.write(_HEAD + _ROLE)
            self._send_token(time.monotonic(), CHAT_TOKENS)
        else:
            self.used.add(self)
            request = json.loads(body)
            results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
            assert request["stream"] and all(result == RESULTS[workload] for result in results)
            chunks = _ANSWER if len(results) == TOOL_CALLS[workload] else _tool_call(len(results))
            for chunk in (_HEAD, *chunks):
                self._transport.write(chunk)

    def _send_token(self, due: float, left: int) -> None:
        """Send a token whose text is the microsecond at which it was due, and schedule the next."""
        if self._transport.is_closing():
            return
        self._transport.write(_STAMPED % (due * 1e6) if left else b"".join(_STOP))
        if left:
            due += TOKEN_INTERVAL
            asyncio.get_running_loop().call_at(due, self._send_token, due, left - 1)


async def start_provider(tls: ssl.SSLContext | None = None) -> int:
    """Start the mock, and return its port."""
    server = await asyncio.get_running_loop().create_server(Provider, HOST, 0, ssl=tls, backlog=4096)
    return server.sockets[0].getsockname()[1]


async def start_proxy(port: int, round_trip: float) -> int:
    """Start a proxy that delays all bytes by half a round trip each way, and return its port."""
    server = await asyncio.start_server(partial(_relay, port, round_trip), HOST, 0)
    return server.sockets[0].getsockname()[1]


async def _relay(port: int, round_trip: float, *near: asyncio.StreamReader | asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()

    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(1 << 20):
                loop.call_later(round_trip / 2, lambda data=data: writer.is_closing() or writer.write(data))
        except ConnectionError:
            pass
        loop.call_later(round_trip, writer.close)

    await asyncio.sleep(round_trip)  # for TCP's own handshake, which loopback completes at once
    far = await asyncio.open_connection(HOST, port)
    await asyncio.gather(pass_on(near[0], far[1]), pass_on(far[0], near[1]))


def make_certificate(path: Path) -> ssl.SSLContext:
    """Write a self-signed certificate for clients to trust, and return the context that serves with it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Benchmark")])
    validity = now - timedelta(hours=1), now + timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *validity)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, key_file = serialization.Encoding.PEM, path.with_suffix(".key")
    path.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key_file)
    return context
