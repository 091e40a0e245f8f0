"""Restarts `sennit serve --reload` when a file of the user's code is saved.

The process stops serving as it does on a signal, and then replaces itself with the same command. So there is
no child process to leave behind. The listening socket stays open, and requests wait in it for the new code.
"""

import atexit
import json
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import NoReturn, Self

from sennit.cli import output
from sennit.cli.loaded_files import LoadedFiles
from sennit.errors import UsageError
from sennit.interop.hosting import listen

_HANDOVER = "SENNIT_RELOAD_FOLDER"
"""This variable names the folder in which a process has left its state for the next."""
_STOPS = {signal.SIGINT, signal.SIGTERM}


class Reloader:
    """A reloader holds what outlasts the restarts of one command. The command ends when its block is left."""

    def __init__(self, host: str, port: int, folders: Collection[str]) -> None:
        if os.name != "posix":
            raise UsageError("--reload needs Linux or macOS. On Windows, use WSL.")
        handed = os.environ.pop(_HANDOVER, None)
        state = json.loads(Path(handed, "state.json").read_text()) if handed else {}
        self.is_first = not handed
        self.listener = socket.socket(fileno=state["socket"]) if handed else listen(host, port)
        self.listener.set_inheritable(False)
        self.folder = Path(handed or tempfile.mkdtemp(prefix="sennit-reload-"))
        self.id: str = state.get("id") or secrets.token_hex(16)
        self.store: str | None = state.get("store")
        """This is where the store was when the code last loaded."""
        # The user's code may change these, as with `load_dotenv`, and must find them fresh each time.
        self._environment, self._directory = dict(os.environ), os.getcwd()
        self._files = LoadedFiles([self._directory, *folders])
        self.saved: Future[None] = Future()
        """This is done once a file has been saved, and the server should stop for a restart."""
        self._loading = threading.Lock()

    def __enter__(self) -> Self:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        threading.Thread(target=self._watch, name="sennit-reload", daemon=True).start()
        return self

    def loaded(self, *, has_failed: bool) -> None:
        """Say that the load is over. From now on, runs may be under way, so a restart has to drain them."""
        with self._loading:
            self._files.is_loading, self._files.has_failed = False, has_failed

    def __exit__(self, *_: object) -> None:
        self.listener.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _watch(self) -> None:
        changed = self._files.wait_for_change()
        output.note(f"{os.path.relpath(changed[0], self._directory)} has changed. Restarting.")
        for path in changed:
            # Cached bytecode passes for current after an edit of the same size within the same second.
            with suppress(OSError):
                os.unlink(cache_from_source(path))
        with self._loading:
            if self._files.is_loading:  # an import may never end
                self.restart()
        self.saved.set_result(None)

    def restart(self) -> NoReturn:
        # A signal that comes from now on is kept until the next process is ready for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        state = {"socket": self.listener.fileno(), "id": self.id, "store": self.store}
        (self.folder / "state.json").write_text(json.dumps(state))
        atexit._run_exitfuncs()
        output.release_stdout()
        sys.stdout.flush()
        sys.stderr.flush()
        self.listener.set_inheritable(True)
        os.chdir(self._directory)
        environment = self._environment | {_HANDOVER: str(self.folder)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
