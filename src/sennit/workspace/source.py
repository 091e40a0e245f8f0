"""Reads a workspace's first version from a user's folder, which is never written.

Whatever is read here is stored, and may be shown to a model. A project's folder often holds keys, a virtual
environment and the store itself, so these are left out. Unlike a command's folder, this one is read by its
paths, which works on Windows too.
"""

import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from sennit.errors import WorkspaceError
from sennit.extend.trees import CACHES, Entry, Trees
from sennit.workspace.listing import stored_mode
from sennit.workspace.pool import FOLDER_PREFIX
from sennit.workspace.sizes import MaxSize, Tally, TooLarge, check_size

_SECRETS = re.compile(
    r"\.env(\..*)?|.*\.env|\.envrc|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.ssh|\.aws|\.gnupg"
    r"|id_(rsa|dsa|ecdsa|ed25519)"
)
_TEMPLATES = (".example", ".sample", ".template")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_GIT_CREDENTIALS = re.compile(
    rb"(?<=://)[^/\s]*@|^[ \t]*extraheader[ \t]*=.*\n?", re.IGNORECASE | re.MULTILINE
)

_SQLITE_SUFFIX = re.compile(r"-(wal|shm|journal)$")
_STORE_HEADER = re.compile(rb"SQLite format 3\0.{52}SENN", re.DOTALL)
_LOG_BYTES = 4_000_000


class _Found(NamedTuple):
    path: Path
    mode: int
    inside: "list[_Found]"


def read_folder(trees: Trees, path: str | Path, max_size: MaxSize, leave_out: Collection[Path] = ()) -> str:
    """Store a folder, and return its version. Secrets, caches, stores and `leave_out` are not in it."""
    top = Path(path).resolve()
    try:
        source = _Source(max_size, leave_out)
        # All is listed before any is stored, so that a folder that is too large is refused quickly.
        version = source.add_folder(trees, source.list_folder(top, ""), 0o755).sha256
    except TooLarge as excess:
        raise WorkspaceError(
            f"The folder {str(top)!r} is too large for a workspace: it holds {excess}. Give a folder with "
            "only what is needed, or raise the workspace's limit."
        ) from None
    except OSError as error:
        raise WorkspaceError(
            f"The workspace's folder {str(top)!r} cannot be read: {error}. Give a folder that exists, all of "
            "which this user can read."
        ) from error
    check_size(trees, version, max_size)  # A file may have grown since it was listed.
    trees.save()
    return version


class _Source:
    """This reads one folder once."""

    def __init__(self, max_size: MaxSize, leave_out: Collection[Path]) -> None:
        self._tally = Tally(max_size)
        self._left_out = {_identity(os.stat(path)) for path in leave_out if os.path.exists(path)}
        self._open_here = _open_files()

    def list_folder(self, folder: Path, prefix: str) -> list[_Found]:
        found = []
        with os.scandir(folder) as items:
            for item in items:
                path, status = Path(item), os.lstat(item)
                if not self._is_left_out(path, status):
                    self._tally.add(prefix, item.name, status)
                    is_folder = stat.S_ISDIR(status.st_mode)
                    inside = self.list_folder(path, f"{prefix}{item.name}/") if is_folder else []
                    found.append(_Found(path, status.st_mode, inside))
        return found

    def add_folder(self, trees: Trees, found: list[_Found], mode: int) -> Entry:
        return trees.add_folder({item.path.name: self._add(trees, item) for item in found}, mode)

    def _add(self, trees: Trees, found: _Found) -> Entry:
        path, mode = found.path, stored_mode(found.mode)
        if stat.S_ISDIR(found.mode):
            return self.add_folder(trees, found.inside, mode)
        if stat.S_ISLNK(found.mode):
            return trees.add_bytes(os.fsencode(os.readlink(path)), 0o777, "link")
        with self._open(path) as file:
            if path.name == "config" and ".git" in path.parts:
                return trees.add_bytes(_GIT_CREDENTIALS.sub(b"", file.read()), mode)
            return trees.add_file(file, mode)

    def _is_left_out(self, path: Path, status: os.stat_result) -> bool:
        name, mode = path.name, status.st_mode
        if _identity(status) in self._left_out or name in CACHES or name.startswith(FOLDER_PREFIX):
            return True
        if _SECRETS.fullmatch(name) and not name.endswith(_TEMPLATES):
            return True
        if stat.S_ISDIR(mode):
            return any(os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS)
        if stat.S_ISREG(mode):
            return self._is_store(Path(_SQLITE_SUFFIX.sub("", str(path))))
        return not stat.S_ISLNK(mode)

    def _is_store(self, path: Path) -> bool:
        """Tell whether a file is in `leave_out`, or is any store of Sennit's, such as a backup."""
        if not path.is_file() or path.is_symlink():
            return False
        status, log = path.stat(), Path(f"{path}-wal")
        if _identity(status) in self._left_out:
            return True
        if not status.st_size or status.st_size % 512:  # A database is a whole number of pages.
            return False
        if not (header := self._start_of(path, 100)).startswith(b"SQLite"):
            return False
        # A new store has its mark only in its log.
        return bool(
            _STORE_HEADER.search(header + (self._start_of(log, _LOG_BYTES) if log.is_file() else b""))
        )

    def _start_of(self, path: Path, size: int) -> bytes:
        with self._open(path) as file:
            return file.read(size)

    @contextmanager
    def _open(self, path: Path) -> Iterator[BinaryIO]:
        """Open a file to read. One that this process has open already is read by another process.

        Closing a file drops all of a process's POSIX locks on it, which can corrupt an open database.
        """
        if _identity(path.stat()) not in self._open_here:
            with path.open("rb") as file:
                yield file
            return
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
            yield cast(BinaryIO, reader.stdout)
        if reader.returncode > 0:
            raise OSError(f"cat could not read {str(path)!r}")


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _open_files() -> set[tuple[int, int]]:
    found = set()
    for number in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with suppress(OSError):
            found.add(_identity(os.fstat(int(number))))
    return found
