"""Finds the files that the user's code is made of, and waits until one of them is saved.

Watching a whole folder would restart the server for its own store, and for each file that a run writes.
So Python's audit events tell which files count: the imported modules, and what they read as they load.
"""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.util import source_from_cache
from typing import Any

import watchfiles

from sennit.cli.user_code import is_users

_WRITES = os.O_WRONLY | os.O_RDWR
_Stamp = tuple[int, int] | None


class LoadedFiles:
    """These are the user's files that this process has loaded, each as it was just before it was read."""

    def __init__(self, folders: Collection[str]) -> None:
        """Start to take note. A file that is no module counts only if it is inside one of `folders`."""
        self.is_loading, self.has_failed = True, False
        self._folders = {os.path.realpath(folder) for folder in folders}
        self._stamps: dict[str, _Stamp] = {}
        self._written: set[str] = set()
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename", "os.remove"):
            return
        # An error here would become that of the user's own call.
        with suppress(OSError, TypeError, ValueError):
            path = os.path.abspath(os.fsdecode(arguments[1 if event == "os.rename" else 0]))
            if event != "open" or arguments[2] & _WRITES:
                self._written.add(os.path.realpath(path))
            elif path.endswith(".pyc"):  # every import looks for this first, whether or not it is there
                self._add(source_from_cache(path))
            elif self.is_loading and self._is_inside(os.path.dirname(path)):
                self._add(path)

    def _is_inside(self, folder: str) -> bool:
        real = os.path.join(os.path.realpath(folder), "")
        return any(real.startswith(os.path.join(own, "")) for own in self._folders)

    def _add(self, path: str) -> None:
        if is_users(path) and not os.path.isdir(path):
            self._stamps.setdefault(os.path.realpath(path), _stamp(path))

    def wait_for_change(self) -> list[str]:
        """Block until some of the files have changed, and return those."""
        while True:
            folders = self._watched_folders()
            # An editor may save by renaming, which a watch on the file itself would miss. The timeout catches
            # a save from before the watch began, and the folders of modules that were imported since.
            events = watchfiles.watch(
                *folders,
                watch_filter=None,
                recursive=False,
                debounce=300,
                rust_timeout=500,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            with suppress(FileNotFoundError):  # a folder has just been removed
                for changes in events:
                    if changed := self._changed([path for _, path in changes]):
                        return changed
                    if folders != self._watched_folders():
                        break

    def _watched_folders(self) -> set[str]:
        return set(filter(os.path.isdir, {*self._folders, *map(os.path.dirname, self._stamps.copy())}))

    def _changed(self, touched: list[str]) -> list[str]:
        changed = [path for path, stamp in self._stamps.copy().items() if _stamp(path) != stamp]
        if self.has_failed:  # the mend may be a module that was missing, and no run is writing files
            changed += [path for path in touched if path.endswith(".py")]
        return sorted(set(changed) - self._written)


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
