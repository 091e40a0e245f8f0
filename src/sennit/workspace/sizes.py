"""Limits the size of a workspace, whether it is stored or on a disk."""

from dataclasses import dataclass

from sennit.errors import WorkspaceError
from sennit.extend.trees import Trees


@dataclass(frozen=True)
class MaxSize:
    """This is the most that a workspace may hold. Each file, folder and link is one entry."""

    bytes: int
    entries: int

    def excess(self, size: int, entries: int) -> str | None:
        """Name the limit that these totals pass, if they pass one."""
        if size > self.bytes:
            return f"more than {amount(self.bytes)}"
        return f"more than {self.entries:,} files and folders" if entries > self.entries else None


def check_size(trees: Trees, version: str, max_size: MaxSize) -> None:
    """Refuse a version that holds too much."""
    top = trees.top(version)
    if excess := max_size.excess(top.size, top.total - 1):
        raise WorkspaceError(
            f"The workspace would hold {excess}, which is its limit. Delete files that are not needed, or "
            "write less."
        )


def amount(size: int) -> str:
    """Write a number of bytes for a message."""
    return f"{size // 1_000_000:,} MB" if size % 1_000_000 == 0 and size else f"{size:,} bytes"
