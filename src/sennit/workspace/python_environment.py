"""Finds the folders that a Python environment needs, so that a sandbox can show those and no others."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sennit.errors import UsageError

# The environment's own interpreter runs this, and may be an older one. An editable install's path is often a
# whole project, with its keys and its store, so only the packages that can be imported from there are named.
_DESCRIBE = """
import json, os, sys
prefixes = {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}
paths = [os.path.join(p, name) for p in prefixes for name in ("bin", "lib", "lib64", "libexec", "include",
                                                              "share", "ssl", "pyvenv.cfg")]
editable = []
for path in sys.path:
    if os.path.isdir(path) and not any(path.startswith(known + os.sep) for known in paths):
        for name in os.listdir(path):
            inside = os.path.join(path, name)
            if name.endswith((".py", ".so")) or os.path.isfile(os.path.join(inside, "__init__.py")):
                editable.append(inside)
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        editable += [p + suffix for p in getattr(module, "MAPPING", {}).values() for suffix in ("", ".py")]
print(json.dumps([list(filter(os.path.exists, found)) for found in (paths, editable)]))
"""


@dataclass(frozen=True)
class PythonEnvironment:
    """This has the folder of an environment's programs, and every path that they need."""

    programs: Path
    paths: tuple[Path, ...]
    editable: tuple[Path, ...]
    """These are the packages among `paths` that are imported from outside the environment."""


def find_environment(prefix: Path | None) -> PythonEnvironment:
    """Describe the virtual or conda environment in a folder, or with None that of this process."""
    python = prefix / "bin" / "python" if prefix else Path(sys.executable)
    try:
        answer = subprocess.run(
            [python, "-I", "-c", _DESCRIBE], capture_output=True, check=True, timeout=60, env={}, cwd="/"
        )
        own, editable = (tuple(map(Path, found)) for found in json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it gave no answer"
        raise UsageError(
            f"Bubblewrap's python= cannot run {str(python)!r}: {reason}. Give the folder of a virtual "
            "environment, or True for that of this process."
        ) from error
    return PythonEnvironment(python.parent, (*own, *editable, *_links_from(python)), editable)


def _links_from(python: Path) -> list[Path]:
    """Return each step from an environment's `python` to the real one. One may be in neither prefix."""
    steps = [python]
    while steps[-1].is_symlink():
        steps.append(Path(os.path.normpath(steps[-1].parent / steps[-1].readlink())))
    return steps
