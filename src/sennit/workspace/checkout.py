"""Makes a folder on a disk equal a version, and finds the version that a command has left there."""

import mmap
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from sennit.extend.trees import EMPTY, Entry, Trees
from sennit.workspace.listing import Signatures, list_folder, open_folder, signature_of, signatures_in
from sennit.workspace.scan import UNKNOWN, Known, KnownFolder, Scan, drop_attributes
from sennit.workspace.sizes import MaxSize, Tally

_SMALL_BYTES = 64_000
_FILES_A_REQUEST = 250


class Checkout:
    """A checkout is a folder in which commands run. After any error, it must be thrown away."""

    def __init__(self, home: Path) -> None:
        """`home` is a private folder. A command sees only `path`, which is inside it."""
        self._home, self.path = home, home / "files"
        self._known: Known = {}
        self._version = EMPTY
        self._times_show_writes = self._mapped_writes_change_times()

    def restore(self, trees: Trees, version: str) -> None:
        """Make the folder equal a version. Every name is looked at, since any may have been changed."""
        self.path.mkdir(exist_ok=True)
        known, self._known, self._version = self._known, {}, version
        with open_folder(self.path) as folder:
            os.fchmod(folder, 0o755)
            self._restore(trees, folder, version, "", known)
        self._wait_for_tick()

    def scan(self, trees: Trees, max_size: MaxSize) -> str:
        """Store what the folder holds now, and return its version. No command may be running in it."""
        self.path.chmod(0o755)
        scan = Scan(trees, self._known if self._times_show_writes else {})
        with open_folder(self.path) as folder:
            version = scan.version(folder, list_folder(folder, Tally(max_size)), self._version)
        self._known = scan.found
        return version

    def _restore(self, trees: Trees, folder: int, version: str, prefix: str, known: Known) -> None:
        drop_attributes(folder)
        wanted, was = trees.folder(version), known.get(prefix, UNKNOWN)
        leaves, folders = signatures_in(folder)
        for name in folders:
            if name not in wanted or wanted[name].kind != "folder":
                shutil.rmtree(name, dir_fd=folder)
        if (leaves, wanted) != was:
            for name in list(leaves):
                if (leaves[name], wanted.get(name)) != (was.leaves.get(name), was.entries.get(name)):
                    os.unlink(name, dir_fd=folder)
                    del leaves[name]
        missing = {name: entry for name, entry in wanted.items() if name not in leaves}
        leaves |= _write_leaves(trees, folder, {n: e for n, e in missing.items() if e.kind != "folder"})
        self._known[prefix] = KnownFolder(leaves, wanted)
        for name, entry in missing.items():
            if entry.kind == "folder":
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                with open_folder(name, folder) as inner:
                    os.fchmod(inner, entry.mode | 0o700)
                    self._restore(trees, inner, entry.sha256, f"{prefix}{name}/", known)

    def _wait_for_tick(self) -> None:
        """Wait for the file system's clock to move, so that a write from now on changes a known signature."""

        def now() -> int:
            os.utime(self._home)
            return self._home.stat().st_ctime_ns

        start = now()
        while now() == start:
            time.sleep(0.001)

    def _mapped_writes_change_times(self) -> bool:
        """Try a write through `mmap`. On tmpfs it leaves the times alone, so a scan must read every file."""
        with TemporaryFile(dir=self._home, buffering=0) as file:
            file.write(b"0")
            before = os.fstat(file.fileno()).st_ctime_ns
            self._wait_for_tick()
            with suppress(OSError), mmap.mmap(file.fileno(), 1) as mapped:
                mapped[0] += 1
            return os.fstat(file.fileno()).st_ctime_ns != before


def _write_leaves(trees: Trees, folder: int, entries: dict[str, Entry]) -> Signatures:
    names, written = list(entries), {}
    for start in range(0, len(names), _FILES_A_REQUEST):
        batch = names[start : start + _FILES_A_REQUEST]
        small = [name for name in batch if entries[name].size <= _SMALL_BYTES]
        contents = dict(zip(small, trees.read_small([entries[name] for name in small]), strict=True))
        for name in batch:
            entry = entries[name]
            _write(folder, name, entry, [contents[name]] if name in contents else trees.chunks(entry))
            written[name] = signature_of(os.lstat(name, dir_fd=folder))
    return written


def _write(folder: int, name: str, entry: Entry, chunks: Iterable[bytes]) -> None:
    if entry.kind == "link":
        os.symlink(b"".join(chunks), name, dir_fd=folder)
        return
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.writelines(chunks)
        os.fchmod(file.fileno(), entry.mode)
