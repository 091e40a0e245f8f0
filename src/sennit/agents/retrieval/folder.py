"""Lists and reads the files of a folder of documents. Everything here blocks, so it is called in a thread."""

import os
import re
import time
from collections.abc import Collection, Iterator
from fnmatch import translate
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from sennit.agents.retrieval.formats import MAX_FILE_BYTES, SUFFIXES, Extract, extract
from sennit.errors import InvalidValue, MissingExtra

CLUTTER = (".*", "*~", "~$*", "~*.tmp", "Thumbs.db", "desktop.ini", "__MACOSX")
"""Systems and editors leave such files in a folder, and they are skipped."""

_NOT_CITABLE = re.compile("[\0-\x1f\x85\u2028\u2029\ud800-\udfff]")


class Listed(NamedTuple):
    """A listed file has the digest of its content, or else the reason why it cannot be read."""

    digest: str = ""
    problem: str = ""


class Folder:
    """A folder hashes a file again only when that has changed. A `tenant` names its subfolder."""

    def __init__(self, path: Path, encoding: str, exclude: Collection[str], tenant: str | None) -> None:
        self.path, self.tenant = path, tenant
        self._encoding = encoding
        patterns = [translate(pattern.lower().rstrip("/")) for pattern in (*CLUTTER, *exclude)]
        self._is_excluded = re.compile("|".join(patterns)).match
        self._known: dict[str, tuple[tuple[int, ...], Listed]] = {}

    def files(self) -> dict[str, Listed] | None:
        """Return the files by their paths inside the folder, or None if there is no such folder."""
        if not (root := self.path.expanduser()).exists():
            return None
        try:
            # Only an exact name counts, so no tenant such as "../x", or "ACME" on macOS, reaches another's.
            if self.tenant is not None and self.tenant not in os.listdir(root):
                return {}
            found = dict(self._walk(self._root(), ""))
        except OSError as error:
            raise InvalidValue(f"Cannot read the folder {error.filename}: {error.strerror}.") from None
        self._known = {name: known for name, known in self._known.items() if name in found}
        return found

    def read(self, name: str) -> tuple[str, Extract]:
        """Return a file's digest and what it holds. With no digest, another process should try again."""
        try:
            data = (self._root() / name).read_bytes()
            return self._digest(data), extract(name, data, self._encoding)
        except OSError as error:
            return "", Extract([], f"{error.strerror}.")
        except MissingExtra as error:
            return "", Extract([], str(error))

    def _root(self) -> Path:
        return self.path.expanduser() / (self.tenant or "")

    def _digest(self, data: bytes) -> str:
        # The same bytes are another text in another encoding.
        return sha256(self._encoding.encode() + sha256(data).digest()).hexdigest()[:32]

    def _walk(self, root: Path, inside: str) -> Iterator[tuple[str, Listed]]:
        for entry in sorted(os.scandir(root / inside), key=lambda entry: entry.name):
            name = inside + entry.name
            if self._is_excluded(name.lower()) or (inside and self._is_excluded(entry.name.lower())):
                continue
            try:
                if _NOT_CITABLE.search(name):
                    yield ascii(name), Listed(problem="its name cannot be cited. Rename it.")
                elif entry.is_dir(follow_symlinks=False):
                    yield from self._walk(root, f"{name}/")
                else:
                    yield name, self._listed(name, entry)
            except FileNotFoundError:
                continue  # deleted since it was listed
            except OSError as error:
                yield name, Listed(problem=f"{error.strerror}.")

    def _listed(self, name: str, entry: os.DirEntry[str]) -> Listed:
        if self.tenant is not None and entry.is_symlink():
            return Listed(problem="it is a link, which could lead out of the tenant's folder. Copy the file.")
        if not entry.is_file():
            return Listed(problem="it is no file, and only links to files are followed.")
        if not name.lower().endswith(SUFFIXES):
            return Listed(problem="this kind of file is not read. Save it as PDF, DOCX, CSV or text.")
        status = entry.stat()
        if status.st_size > MAX_FILE_BYTES:
            return Listed(problem=f"it is larger than {MAX_FILE_BYTES // 10**6} MB. Split it.")
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := self._known.get(name)) and known[0] == stamp:
            return known[1]
        # A file system's clock is coarse: a file that was just saved can change again under the same stamp.
        is_settled = abs(time.time() - status.st_mtime) > 2
        listed = Listed(self._digest(Path(entry).read_bytes()))
        if is_settled:
            self._known[name] = stamp, listed
        return listed
