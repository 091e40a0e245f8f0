"""Stops a running command whose folder has grown too large, under any sandbox."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from sennit.workspace.listing import open_folder
from sennit.workspace.sizes import MaxSize, Tally, TooLarge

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
        # What a folder hides by its mode still shows in the disk's free space, along with what others write.
        if not self._count(self._folder, None, "", Tally(self._max_size)):
            grown = self._free_at_start - shutil.disk_usage(self._folder).free
            if excess := self._max_size.excess(grown, 0):
                raise TooLarge(excess)

    def _count(self, name: str | Path, outer: int | None, prefix: str, tally: Tally) -> bool:
        """Count a folder that the command is changing. Return whether all of it could be read."""
        is_whole = True
        try:
            with open_folder(name, outer) as folder, os.scandir(folder) as found:
                for item in found:
                    if self._done.is_set():
                        break
                    with suppress(FileNotFoundError):
                        tally.add(prefix, item.name, item.stat(follow_symlinks=False))
                    if item.is_dir(follow_symlinks=False):
                        is_whole &= self._count(item.name, folder, f"{prefix}{item.name}/", tally)
        except OSError as error:
            # Any other error means that the folder has been removed or replaced since it was listed.
            return is_whole and not isinstance(error, PermissionError)
        return is_whole
