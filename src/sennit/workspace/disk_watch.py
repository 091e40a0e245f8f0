"""Stops a running command whose folder has grown too large, under any sandbox."""

import os
import shutil
import threading
import time
from pathlib import Path

from sennit.workspace.listing import Listed, Lister, open_folder
from sennit.workspace.sizes import MaxSize, TooLarge

_POLL_SECONDS = 0.02
_MEASURE_SECONDS = 0.1


class DiskWatch:
    """While its block runs, this sets `stop` if the folder holds too much, or if `cancel` is set."""

    def __init__(self, folder: Path, max_size: MaxSize, cancel: threading.Event) -> None:
        self._folder, self._max_size, self._cancel = folder, max_size, cancel
        self._free_at_start = shutil.disk_usage(folder).free
        self._thread = threading.Thread(target=self._watch, name="sennit-disk-watch", daemon=True)
        self._done, self.stop = threading.Event(), threading.Event()
        self.error: Exception | None = None

    def __enter__(self) -> "DiskWatch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        due = time.monotonic() + _MEASURE_SECONDS
        try:
            while not self._cancel.is_set():
                if self._done.wait(_POLL_SECONDS):
                    return
                if (start := time.monotonic()) >= due:
                    self._measure()
                    # Measuring takes at most a fifth of the time, however many files there are.
                    due = start + max(_MEASURE_SECONDS, 5 * (time.monotonic() - start))
        except Exception as error:
            self.error = error
        self.stop.set()

    def _measure(self) -> None:
        try:
            with open_folder(self._folder) as folder:
                lister = _LiveLister(self._max_size)
                lister.list(folder)
            is_partial = lister.is_partial
        except PermissionError:
            is_partial = True
        # What a folder hides by its mode still shows in the disk's free space, along with what others write.
        grown = self._free_at_start - shutil.disk_usage(self._folder).free if is_partial else 0
        if excess := self._max_size.excess(grown, 0):
            raise TooLarge(excess)


class _LiveLister(Lister):
    """This lists a folder that a command is changing."""

    is_partial = False

    def visit(self, folder: int, item: os.DirEntry[str], prefix: str) -> Listed | None:
        try:
            super().visit(folder, item, prefix)
        except PermissionError:
            self.is_partial = True
        except OSError:
            pass  # The name has been removed or replaced since it was listed.
        return None
