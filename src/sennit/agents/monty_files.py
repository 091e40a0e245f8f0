"""Answers a Monty script's calls of `open`, `pathlib` and `os` from a workspace. No disk is involved."""

import posixpath
from pathlib import PurePosixPath
from typing import Any

from pydantic_monty import AbstractOS, MontyFileHandle, OsFunction, StatResult

from sennit.errors import WorkspaceError
from sennit.extend.trees import Entry, parts_of
from sennit.workspace import View

MAX_WRITTEN_BYTES = 64_000_000

_Path = PurePosixPath | MontyFileHandle


class MontyFiles(AbstractOS):
    """These are the files of one script. What it writes is gathered in memory until `flush`.

    Otherwise a loop of `file.write` would store the whole file again for each line.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._unflushed: dict[str, bytearray] = {}
        self._written = 0
        self.failure: Exception | None = None
        """This is an error of the store's, which must fail the call even if the script catches it."""

    def flush(self) -> None:
        while self._unflushed:
            name, data = self._unflushed.popitem()
            self._view.write(name, bytes(data), keeps_labels=True)

    def dispatch(
        self,
        function_name: OsFunction,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        *,
        is_async: bool = False,
    ) -> Any:
        try:
            return super().dispatch(function_name, args, kwargs, is_async=is_async)
        except WorkspaceError as error:
            raise PermissionError(str(error)) from None
        except Exception as error:
            is_the_scripts = isinstance(error, OSError | ValueError | NotImplementedError)
            if isinstance(error, ConnectionError | TimeoutError) or not is_the_scripts:
                self.failure = error
            raise

    def path_exists(self, path: PurePosixPath) -> bool:
        return self._kind(path) is not None

    def path_is_file(self, path: PurePosixPath) -> bool:
        return self._kind(path) == "file"

    def path_is_dir(self, path: PurePosixPath) -> bool:
        return self._kind(path) == "folder"

    def path_is_symlink(self, path: PurePosixPath) -> bool:
        return self._kind(path) == "link"

    def path_stat(self, path: PurePosixPath) -> StatResult:
        entry, data = self._existing(path), self._unflushed.get(_name(path))
        if entry.kind == "folder":
            return StatResult.dir_stat(entry.mode, mtime=0)
        return StatResult.file_stat(entry.size if data is None else len(data), entry.mode, mtime=0)

    def path_iterdir(self, path: PurePosixPath) -> list[PurePosixPath]:
        if self._existing(path).kind != "folder":
            raise NotADirectoryError(f"Not a directory: '{path}'")
        return [path / name for name in self._view.list(_name(path))]

    def path_open(self, path: PurePosixPath, mode: str) -> MontyFileHandle:
        handle = MontyFileHandle(str(path), mode)
        if "w" in mode or ("a" in mode and not self.path_exists(path)):
            self.path_write_bytes(path, b"")
        self._file(path)
        return handle

    def path_create_exclusive(self, path: PurePosixPath, mode: str, *, permissions: int) -> MontyFileHandle:
        self._refuse_if_exists(path)
        self.path_write_bytes(path, b"")
        return MontyFileHandle(str(path), mode)

    def path_read_bytes(self, path: _Path) -> bytes:
        data = self._unflushed.get(name := self._file(path))
        return self._view.read(name) if data is None else bytes(data)

    def path_read_text(self, path: _Path) -> str:
        return self.path_read_bytes(path).decode()

    def path_write_bytes(self, path: _Path, data: bytes) -> int:
        self._count(data)
        if (name := _name(path)) not in self._unflushed:
            # The script learns of a bad path at once, and listings have the file.
            self._view.write(name, b"")
        self._unflushed[name] = bytearray(data)
        return len(data)

    def path_write_text(self, path: _Path, data: str) -> int:
        self.path_write_bytes(path, data.encode())
        return len(data)

    def path_append_bytes(self, path: _Path, data: bytes) -> int:
        if (name := _name(path)) not in self._unflushed:
            self.path_write_bytes(path, self.path_read_bytes(path) if self._view.entry(name) else b"")
        self._count(data)
        self._unflushed[name] += data
        return len(data)

    def path_append_text(self, path: _Path, data: str) -> int:
        self.path_append_bytes(path, data.encode())
        return len(data)

    def path_mkdir(self, path: PurePosixPath, parents: bool, exist_ok: bool) -> None:
        if not (exist_ok and self.path_is_dir(path)):
            self._refuse_if_exists(path)
            self._view.make_folder(_name(path))

    def path_unlink(self, path: PurePosixPath) -> None:
        self._view.delete(name := self._file(path))
        self._unflushed.pop(name, None)

    def path_rmdir(self, path: PurePosixPath) -> None:
        if self.path_iterdir(path):
            raise OSError(f"Directory not empty: '{path}'")
        self._view.delete(_name(path))

    def path_rename(self, path: PurePosixPath, target: PurePosixPath) -> None:
        self._existing(path)
        self.flush()
        self._view.move(_name(path), _name(target))

    def path_resolve(self, path: PurePosixPath) -> str:
        return posixpath.normpath(path)

    def path_absolute(self, path: PurePosixPath) -> str:
        return str(path)

    def getenv(self, key: str, default: str | None = None) -> str | None:
        return default

    def get_environ(self) -> dict[str, str]:
        return {}

    def _kind(self, path: PurePosixPath) -> str | None:
        try:
            entry = self._view.entry(_name(path))
        except WorkspaceError:  # it is outside the workspace, or leads through a link or a file
            return None
        return entry.kind if entry else None

    def _existing(self, path: _Path) -> Entry:
        if (entry := self._view.entry(name := _name(path))) is None:
            raise FileNotFoundError(f"No such file or directory: {name!r}")
        return entry

    def _file(self, path: _Path) -> str:
        if self._existing(path).kind == "folder":
            raise IsADirectoryError(f"Is a directory: {_name(path)!r}")
        return _name(path)

    def _refuse_if_exists(self, path: PurePosixPath) -> None:
        if self.path_exists(path):
            raise FileExistsError(f"File exists: '{path}'")

    def _count(self, data: bytes) -> None:
        # The script's own limit on memory does not cover what it has handed to this process.
        self._written += len(data)
        if self._written > MAX_WRITTEN_BYTES:
            raise OSError(f"A script may write {MAX_WRITTEN_BYTES:,} bytes. Write less.")


def _name(path: _Path) -> str:
    """Return a path from the top of the workspace, or refuse one that is outside it."""
    return "/".join(parts_of(posixpath.normpath(path.path if isinstance(path, MontyFileHandle) else path)))
