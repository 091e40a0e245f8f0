"""A real server process, and clients for it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

SHOP = f"{Path(__file__).with_name('shop.py')}:shop"


def sennit(*arguments):
    return [sys.executable, "-m", "sennit", *map(str, arguments)]


class Site:
    def __init__(self, folder, *command, env=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")}
        self.port, self._env = 0, inherited | {"XDG_STATE_HOME": str(folder / "state")} | (env or {})
        self.store, self._log = folder / "store.db", folder / "server.log"
        self._command = command or ("serve", SHOP)
        self._clients = []

    def __enter__(self):
        command = sennit(*self._command, "--store", self.store, "--port", self.port, "--json")
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, cwd=self._log.parent, env=self._env
            )
        announced = self.process.stdout.readline()
        assert announced, self.log
        self.address, self.link = json.loads(announced).values()
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.communicate(timeout=40)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self._log.read_text()

    def logged(self, **wanted):
        """The first line of the log that has these fields, once it has been written."""
        for _ in range(400):
            for line in map(json.loads, self.log.rpartition("\n")[0].splitlines()):
                if wanted.items() <= line.items():
                    return line
            time.sleep(0.025)
        raise AssertionError(f"No line has {wanted}:\n{self.log[-2000:]}")

    def key(self, *roles, tenant="shop", user=None):
        from sennit import Runtime, ops

        with Runtime(self.store, worker=False).blocking() as rt:
            return rt.call(ops.create_key, tenant=tenant, roles=roles, user=user)[0]

    def client(self, *roles, **options):
        return self.holding(self.key(*roles, **options))

    def holding(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._clients.append(
            httpx2.Client(base_url=self.address, headers=headers, timeout=30, trust_env=False)
        )
        return self._clients[-1]


@contextmanager
def listening(answer, content_type="application/json"):
    """The address of a server on loopback. `answer` turns a request's body into a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.send_header("content-type", content_type)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def start(client, runnable, input=None, wait=20, **more):
    response = client.post(
        "/v1/runs", params={"wait": wait}, json={"runnable": runnable, "input": input, **more}
    )
    assert response.status_code == 200, response.text
    return response.json()


def frames(response):
    """(id, data) for each server-sent event."""
    id = None
    for line in response.iter_lines():
        if line.startswith("id: "):
            id = int(line[4:])
        elif line.startswith("data: "):
            yield id, json.loads(line[6:])
            id = None
