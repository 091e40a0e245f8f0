"""Decides which of the host's paths a bubblewrap sandbox shows, and where."""

import shlex
from collections.abc import Collection
from pathlib import Path

from sennit.errors import UsageError
from sennit.extend.trees import MOUNT
from sennit.workspace.python_environment import PythonEnvironment

# Not all of /usr is shown, since /usr/src/app and /usr/local/app are common homes of a program and its store.
_SYSTEM = (
    *(
        f"{prefix}/{name}"
        for prefix in ("", "/usr", "/usr/local")
        for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
    ),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/mime.types"),
)
_FOR_NETWORK = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/services", "/etc/ssl/certs"),
    *("/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates"),
)
_OWN_FOLDERS = ("/", "/tmp", "/dev", "/dev/shm", "/proc", "/run")
_OWN_FILES = {
    "/etc/passwd": "agent:x:1000:1000:agent:/tmp:/bin/bash\n",
    "/etc/group": "agent:x:1000:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    # Git's cleaning in the background would be killed with the command, and leave its lock behind.
    "/etc/gitconfig": "[user]\nname = agent\nemail = agent@sandbox.invalid\n[gc]\nautoDetach = false\n",
}
_PROGRAMS = (Path("/usr/local/bin"), Path("/usr/bin"), Path("/bin"))
_LAUNCHER, _LAUNCHERS = "/run/python-script", "/run/bin"


class Mounts:
    """This has the options, files and variables that give a sandbox its read-only view of the host."""

    def __init__(self, read_only: Collection[Path], python: PythonEnvironment | None, network: bool) -> None:
        for path in read_only:
            _check_read_only(path)
        system = map(Path, (*_SYSTEM, *(_FOR_NETWORK if network else ())))
        paths = {path for path in (*system, *read_only, *(python.paths if python else ())) if path.exists()}
        self._real = {path: path.resolve() for path in sorted(paths) if paths.isdisjoint(path.parents)}
        self.options = [
            word for path, real in self._real.items() for word in ("--ro-bind", str(real), _inside(path))
        ]
        self.files = {path: text for path, text in _OWN_FILES.items() if Path(path) not in self._real}
        programs = [*([python.programs] if python else []), *_PROGRAMS]
        self.variables = {"PATH": ":".join([_LAUNCHERS, *map(_inside, programs)])}
        if python:
            self._mend_moved_paths(python)
        # Debian has only `python3`, and models write `python`.
        first = next((folder for folder in programs if (folder / "python3").exists()), None)
        if first and not (first / "python").exists():
            self.options += ["--symlink", _inside(first / "python3"), f"{_LAUNCHERS}/python"]

    def showing(self, path: Path) -> Path | None:
        """Return the path that makes this one readable in the sandbox, if there is one."""
        wanted = path.resolve()
        return next((shown for shown, real in self._real.items() if wanted.is_relative_to(real)), None)

    def _mend_moved_paths(self, python: PythonEnvironment) -> None:
        """Keep an environment's scripts and editable installs working if the paths in them have moved."""
        if moved := sorted({_inside(path.parent) for path in python.editable if path.is_relative_to(MOUNT)}):
            self.variables["PYTHONPATH"] = ":".join(moved)
        if python.programs.is_relative_to(MOUNT):
            quoted = shlex.quote(_inside(python.programs))
            self.files[_LAUNCHER] = f'#!/bin/sh\nexec {quoted}/python {quoted}/"${{0##*/}}" "$@"\n'
            for script in filter(_is_python_script, python.programs.iterdir()):
                self.options += ["--symlink", _LAUNCHER, f"{_LAUNCHERS}/{script.name}"]


def _inside(path: Path) -> str:
    """Return where a path is shown. One under the host's /work moves to /mnt/work, out of the workspace."""
    return f"/mnt{path}" if path.is_relative_to(MOUNT) else str(path)


def _is_python_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(500)
    return start.startswith(b"#!") and b"/bin/python" in start


def _check_read_only(path: Path) -> None:
    if not path.exists():
        raise UsageError(f"Bubblewrap's read_only= has {str(path)!r}, which does not exist. Correct it.")
    if str(path) in _OWN_FOLDERS:
        raise UsageError(
            f"Bubblewrap's read_only= has {str(path)!r}, but the sandbox has its own. Give a folder in it."
        )
