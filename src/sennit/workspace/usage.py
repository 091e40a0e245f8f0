"""Measures the processes of a running sandbox, through the /proc that is mounted inside it.

Only a cgroup could limit a group of processes exactly, and few programs are allowed to make one.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from sennit.workspace.sizes import amount

MEMORY_FOLDERS = ("/tmp", "/dev/shm")


def limit_reached(root: Path, *, memory: int, processes: int) -> str | None:
    """Tell a model which limit a sandbox has passed, if any. `root` is the host's path to its `/`."""
    try:
        names = [name for name in os.listdir(root / "proc") if name.isdigit() and name != "1"]
        in_files = sum(_used(f"{root}{folder}") for folder in MEMORY_FOLDERS)
        counted = {os.stat(f"{root}{folder}").st_dev for folder in MEMORY_FOLDERS}
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None  # The sandbox is ending.
    found = dict(_status(f"{root}/proc/{name}") for name in names[: processes + 1])
    folders, statuses = list(found), found.values()
    if len(names) > processes or sum(status.get("Threads", 0) for status in statuses) > processes:
        return f"The command ran more than {processes:,} processes and threads at once. Start fewer."
    left = memory - in_files - _in_unnamed_files(folders, counted)
    resident = [_total(status, "RssAnon", "RssShmem", "VmSwap") for status in statuses]
    # The quick figure counts a page once for each process that shares it. The exact one is slow to get.
    if sum(resident) > left and sum(map(_own_share, folders, resident)) > left:
        return (
            f"The command used more than {amount(memory)} of memory, counting its files in /tmp. Work on "
            "less data at a time."
        )
    return None


def _status(process: str) -> tuple[str, dict[str, int]]:
    """Return a process's folder and figures. If its main thread has ended, only another thread has them."""
    status = _numbers(f"{process}/status")
    if "RssAnon" not in status and status.get("Threads", 1) > 1:
        with suppress(OSError):
            process = f"{process}/task/{os.listdir(f'{process}/task')[-1]}"
            status = _numbers(f"{process}/status")
    return process, status


def _used(folder: str) -> int:
    status = os.statvfs(folder)
    return (status.f_blocks - status.f_bfree) * status.f_frsize + (status.f_files - status.f_ffree) * 1024


def _own_share(process: str, resident: int) -> int:
    numbers = _numbers(f"{process}/smaps_rollup")
    if "Pss_Anon" in numbers:
        return _total(numbers, "Pss_Anon", "Pss_Shmem", "SwapPss")
    return resident if "RssAnon" in _numbers(f"{process}/status") else 0


def _in_unnamed_files(processes: list[str], counted: set[int]) -> int:
    """Count the open files that no folder shows: those that were deleted, and those from `memfd_create`."""
    sizes = {}
    for process in processes:
        with suppress(OSError):
            for number in os.listdir(f"{process}/fd"):
                with suppress(OSError):
                    status = os.stat(f"{process}/fd/{number}")
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink and status.st_dev not in counted:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _total(kilobytes: dict[str, int], *names: str) -> int:
    return 1024 * sum(kilobytes.get(name, 0) for name in names)


def _numbers(path: str) -> dict[str, int]:
    """Read a file of lines such as `Threads: 4`. A process that has ended gives none."""
    try:
        with open(path, errors="replace") as file:
            rows = [line.split() for line in file]
    except OSError:
        return {}
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
