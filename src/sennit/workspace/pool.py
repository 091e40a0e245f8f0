"""Keeps the folders in which commands run, so that the next command writes only what differs.

A folder is only a cache. It belongs to one tenant and to one process, which holds its `flock` and alone knows
what is in it. A folder whose lock is free has lost its process, and anyone may remove it.
"""

import atexit
import os
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sennit.errors import UsageError
from sennit.workspace.checkout import Checkout
from sennit.workspace.listing import open_folder

if sys.platform != "win32":
    import fcntl

POOL_VARIABLE = "SENNIT_SANDBOX_DIR"
IDLE_SECONDS = 60.0
MAX_IDLE_FOLDERS = 16
FOLDER_PREFIX = "sennit-checkout-"

# This waits for its input to end, as it does however this process ends. `rm` manages a tree of any depth. The
# pause lets a sandbox die that was killed along with this process.
_REMOVE = 'read _; rm -rf "$0" || { sleep 1; chmod -R u+rwX "$0"; rm -rf "$0"; }'


def pool_path() -> Path:
    """Return where the folders are kept. /var/tmp comes before /tmp, which is often in memory."""
    if given := os.environ.get(POOL_VARIABLE):
        return Path(given).expanduser().absolute()
    use_var = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return Path("/var/tmp" if use_var else tempfile.gettempdir(), f"sennit-sandbox-{os.getuid()}")


@contextmanager
def borrowed_checkout(tenant: str) -> Iterator[Checkout]:
    """Lend a tenant a folder that nobody else is using. If the block fails, the folder is removed."""
    pool = pool_path()
    folder = _idle.take(pool, tenant) or _Folder(pool, tenant)
    try:
        yield folder.checkout
    except BaseException:
        folder.remove()
        raise
    _idle.add(folder)


def remove_idle_folders() -> None:
    """Remove this process's folders in which no command is running."""
    _idle.clear()


class _Folder:
    """This is a locked folder, with a small process that removes it once this process lets go or dies."""

    def __init__(self, pool: Path, tenant: str) -> None:
        self.pool, self.tenant = pool, tenant
        self.expiry: threading.Timer | None = None
        _make_pool(pool)
        # The pool's lock keeps others from taking the new folder for an abandoned one before it is locked.
        with _locked(pool.resolve(), wait=True):
            _remove_abandoned(pool)
            self._home = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=pool))
            self._lock = os.open(self._home, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._remover = _start_remover(self._home)
        _open_folders.add(self)
        try:
            self.checkout = Checkout(self._home)
        except BaseException:
            self.remove()
            raise

    def exists(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), self._home.lstat())
        except OSError:
            return False

    def remove(self) -> None:
        self._remover.communicate()
        self.let_go()

    def let_go(self) -> None:
        _open_folders.discard(self)
        assert self._remover.stdin
        self._remover.stdin.close()
        os.close(self._lock)


class _IdleFolders:
    """This holds the folders that no command is using, oldest first, each for a limited time."""

    def __init__(self) -> None:
        self._folders: list[_Folder] = []
        self._lock = threading.Lock()

    def take(self, pool: Path, tenant: str) -> _Folder | None:
        for folder in self._folders[::-1]:
            if (folder.pool, folder.tenant) == (pool, tenant) and self._claim(folder):
                if folder.exists():
                    return folder
                folder.remove()
        return None

    def add(self, folder: _Folder) -> None:
        folder.expiry = threading.Timer(IDLE_SECONDS, self._expire, [folder])
        folder.expiry.daemon = True
        with self._lock:
            self._folders.append(folder)
            folder.expiry.start()
        for oldest in self._folders[:-MAX_IDLE_FOLDERS]:
            self._expire(oldest)

    def clear(self) -> None:
        for folder in self._folders[:]:
            self._expire(folder)

    def _expire(self, folder: _Folder) -> None:
        if self._claim(folder):
            folder.remove()

    def _claim(self, folder: _Folder) -> bool:
        with self._lock:
            if folder not in self._folders:
                return False
            self._folders.remove(folder)
            assert folder.expiry
            folder.expiry.cancel()
            return True


def _make_pool(pool: Path) -> None:
    pool.mkdir(0o700, parents=True, exist_ok=True)
    status = pool.stat()
    if {status.st_uid, pool.lstat().st_uid} - {os.geteuid(), 0} or (
        status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
    ):
        raise UsageError(
            f"Another user can change {str(pool)!r}, so a workspace's files are not safe there. Set "
            f"{POOL_VARIABLE} to a folder that only this user can write."
        )


def _remove_abandoned(pool: Path) -> None:
    """Remove the folders that were left when a whole machine or container stopped."""
    for home in pool.glob(f"{FOLDER_PREFIX}*"):
        with suppress(OSError), _locked(home, wait=False):
            _start_remover(home).communicate()


def _start_remover(home: Path) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE, home],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.defpath},
        start_new_session=True,
    )


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    with open_folder(path) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # Closing is not enough if the process has forked meanwhile.


def _leave_to_parent() -> None:
    """A forked child must neither use its parent's folders nor keep them alive."""
    global _idle
    _idle = _IdleFolders()
    for folder in list(_open_folders):
        folder.let_go()


_idle = _IdleFolders()
_open_folders: set[_Folder] = set()
atexit.register(remove_idle_folders)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
