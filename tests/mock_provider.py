"""A scripted OpenAI-compatible server on loopback.

    with MockProvider(calls(("lookup", {"id": 7})), "It has shipped.") as server:
        model = LLM("openai-chat:mock", base_url=server.url)
        ...
    assert server.requests[1]["messages"][-1]["role"] == "tool"

Each reply answers one request, and a request past the last gets a 400. A reply is one of:
- text, or a dict that is the assistant's message, with `finish_reason` and `usage` in it if they matter;
- a Raw, for errors and other wire formats;
- a Paused, whose stream stops half way until the test lets it go on;
- a function from the request's JSON to one of those. As the last reply, it answers all further requests.

Like OpenAI, it refuses a request that is not to be stored and names a reasoning item by its id alone.
"""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class Raw:
    """A response sent as it is: text, or a dict as JSON."""

    body: str | dict = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Paused:
    """A streamed reply that sends the text `before`, and the text `after` only once `go_on` is set."""

    before: str
    after: str
    go_on: threading.Event = field(default_factory=threading.Event)


def calls(*pairs):
    """A message that calls tools, from (name, arguments) pairs. Arguments are a dict, or text as it is."""
    return {
        "tool_calls": [
            {
                "id": f"call_{number}",
                "type": "function",
                "function": {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)},
            }
            for number, (name, args) in enumerate(pairs)
        ]
    }


def events(*items):
    """A stream of server-sent events. A dict with a `type` is named after it."""
    body = ""
    for item in items:
        if isinstance(item, dict) and "type" in item:
            body += f"event: {item['type']}\n"
        body += f"data: {item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)}\n\n"
    return Raw(body, headers={"Content-Type": "text/event-stream"})


def chunk(finish_reason=None, **delta):
    """One event of a chat completions stream."""
    return _envelope("chat.completion.chunk", [{"index": 0, "delta": delta, "finish_reason": finish_reason}])


class MockProvider:
    """`requests`, `headers` (with lower-case names) and `paths` hold what was posted, in order.

    A GET is answered with the dict that `pages` has for its path.
    """

    def __init__(self, *replies):
        self.requests, self.headers, self.paths = [], [], []
        self.pages = {}
        self._replies = list(replies)
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer, self._server.pages = self._answer, self.pages
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, headers, request):
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            self.paths.append(path)
            if refusal := _needs_stored_item(request):
                return refusal
            if not self._replies:
                return Raw({"error": {"message": "The mock's script has no reply left."}}, 400)
            stays = len(self._replies) == 1 and callable(self._replies[0])
            reply = self._replies[0] if stays else self._replies.pop(0)
        if callable(reply):
            reply = reply(request)
        return reply if isinstance(reply, Raw | Paused) else _completion(reply, request.get("stream"))


def _needs_stored_item(request):
    for item in request.get("input", ()) if request.get("store") is False else ():
        if item.get("type") in ("reasoning", "item_reference") and not item.get("encrypted_content"):
            why = "Items are not persisted when `store` is set to false."
            return Raw({"error": {"message": f"Item with id {item.get('id')!r} not found. {why}"}}, 404)
    return None


def _envelope(kind, choices, **more):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "mock", "choices": choices, **more}


def _completion(reply, stream):
    message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
    usage = message.pop("usage", USAGE)
    finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
    if not stream:
        choice = {"index": 0, "message": {"content": None, **message}, "finish_reason": finish}
        return Raw(_envelope("chat.completion", [choice], usage=usage))
    words = re.findall(r"\S+\s*|\s+", message.pop("content", None) or "")
    tool_calls = message.pop("tool_calls", ())
    return events(
        chunk(**message),
        *(chunk(content=word) for word in words),
        *(chunk(tool_calls=[{"index": index, **call}]) for index, call in enumerate(tool_calls)),
        chunk(finish),
        _envelope("chat.completion.chunk", [], usage=usage),
        "[DONE]",
    )


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path)
        self._send(Raw(page) if page else Raw("404 page not found", 404))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.answer(self.path, {k.lower(): v for k, v in self.headers.items()}, request)
        (self._send_in_two if isinstance(reply, Paused) else self._send)(reply)

    def _send_in_two(self, reply):
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(events(chunk(role="assistant"), chunk(content=reply.before)).body.encode())
            if reply.go_on.wait(60):
                self.wfile.write(_completion(reply.after, stream=True).body.encode())

    def _send(self, reply):
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
        # A client that timed out or was cancelled has gone.
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        """Keep the tests' output clean."""
