"""Reads a workspace's first version from a user's folder, which is never written.

Whatever is read here is stored, and may be shown to a model. A project's folder often holds keys, a virtual
environment and the store itself, so these are left out.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from sennit.errors import WorkspaceError
from sennit.extend.trees import Trees
from sennit.workspace.listing import Listed, Lister, TooLarge, open_folder
from sennit.workspace.scan import Scan
from sennit.workspace.sizes import MaxSize

_SECRETS = re.compile(
    r"\.env(\..*)?|.*\.env|\.envrc|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.ssh|\.aws|\.gnupg"
    r"|id_(rsa|dsa|ecdsa|ed25519)"
)
_TEMPLATES = (".example", ".sample", ".template")
_CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"}
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def read_folder(trees: Trees, path: str | Path, max_size: MaxSize, leave_out: Collection[Path] = ()) -> str:
    """Store a folder, and return its version. For a database in `leave_out`, its -wal is left out too."""
    top = Path(path).resolve()
    try:
        with open_folder(top) as folder:
            version = Scan(trees, {}).version(folder, _SourceLister(max_size, leave_out).list(folder))
    except TooLarge as excess:
        raise WorkspaceError(
            f"The folder {str(top)!r} is too large for a workspace: it holds {excess}. Give a folder with only "
            "what is needed, or raise the workspace's limit."
        ) from None
    except OSError as error:
        raise WorkspaceError(
            f"The workspace's folder {str(top)!r} cannot be read: {error}. Give a folder that exists, all of "
            "which this user can read."
        ) from error
    trees.save()
    return version


class _SourceLister(Lister):
    def __init__(self, max_size: MaxSize, leave_out: Collection[Path]) -> None:
        super().__init__(max_size)
        paths = [Path(f"{Path(path).resolve()}{suffix}") for path in leave_out for suffix in _SQLITE_SUFFIXES]
        self._left_out = {
            (status.st_dev, status.st_ino) for status in (p.stat() for p in paths if p.exists())
        }

    def visit(self, folder: int, item: os.DirEntry[str], prefix: str) -> Listed | None:
        status = item.stat(follow_symlinks=False)
        if (
            (status.st_dev, status.st_ino) in self._left_out
            or item.name in _CACHES
            or (_SECRETS.fullmatch(item.name) and not item.name.endswith(_TEMPLATES))
            or (
                item.is_dir(follow_symlinks=False)
                and os.access(f"{item.name}/pyvenv.cfg", os.F_OK, dir_fd=folder)
            )
        ):
            return None
        return super().visit(folder, item, prefix)
