"""Break a safeguard in a temporary copy of the source, and show which tests notice.

Exits with 1 if the tests fail on the unbroken copy, or pass on a broken one. Give words of a fault's name to
plant only those faults, as in `python scripts/mutate.py saga drain`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]

EVERYTHING = "tests/proof"
STORIES = "tests/proof/test_stories.py"
"""These judge by the outside world's ledger alone, and must catch their faults with no help from the rest."""
WORKSPACE = "tests/live/test_workspace_kills.py"


class Fault(NamedTuple):
    file: str
    old: str
    new: str
    tests: str = EVERYTHING


FAULTS = {
    "the memory store takes a commit under a lost lease": Fault(
        "stores/memory/store.py", "if run is None or run.epoch != lease.epoch:", "if run is None:"
    ),
    "the SQLite store takes a commit under a lost lease": Fault(
        "stores/sqlite/writes.py",
        "continues FROM runs WHERE id = ? AND epoch = ?",
        "continues FROM runs WHERE id = ? AND ? IS NOT NULL",
    ),
    "an effect is called before its intent is committed": Fault(
        "core/effects/attempt.py",
        "has_intent = True\n                await scope.commit()",
        "has_intent = True",
    ),
    "a retry gets a new key": Fault(
        "core/effects/repeats.py",
        "self.key = doubt.key if doubt else self._own_key()",
        "self.key = self._own_key()",
        STORIES,
    ),
    "a cancelled saga skips an effect whose outcome is not known": Fault(
        "core/effects/sagas.py",
        "if not member.is_accounted_for and",
        "if member.result and not member.is_accounted_for and",
        STORIES,
    ),
    "a draining worker begins effects": Fault(
        "runtime/worker.py",
        "for execution in self.active.values():\n                execution.activity.stop_effects()",
        "pass",
        STORIES,
    ),
    "a workspace's version is committed ahead of the command's record": Fault(
        "core/file_versions.py",
        "call.before_result = finish",
        "self._move(after); await call.commit(); call.before_result = finish",
        WORKSPACE,
    ),
}


@contextmanager
def planted(copy, fault):
    source = (file := copy / "src/sennit" / fault.file).read_text()
    if source.count(fault.old) != 1:
        sys.exit(f"{fault.file} no longer holds this exactly once. Update FAULTS.\n{fault.old}")
    file.write_text(source.replace(fault.old, fault.new))
    yield
    file.write_text(source)


def failures_in(copy, tests):
    """How many cases of each test fail."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rfE", *tests]
    env = os.environ | {"PYTHONPATH": str(copy / "src")}
    tested = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    if tested.returncode not in (0, 1) or "\nERROR " in tested.stdout:
        sys.exit(f"The tests could not run.\n{tested.stdout}{tested.stderr}")
    return Counter(re.findall(r"^FAILED tests/\w+/([\w.:]+)", tested.stdout, re.MULTILINE))


def show(name, failures):
    print(f"When {name}: {failures.total()} tests fail", flush=True)
    for test, cases in failures.items():
        print(f"{cases:4}  {test}", flush=True)


def main(copy, words):
    faults = {name: fault for name, fault in FAULTS.items() if any(word in name for word in words or [""])}
    if not faults:
        sys.exit(f"No fault's name holds any of {words}. The faults are: {'; '.join(FAULTS)}.")
    for name in ("src", "tests", "examples", "scripts"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    tests = {fault.tests for fault in faults.values()}
    show(
        "nothing is broken",
        failures := failures_in(copy, tests - {STORIES} if EVERYTHING in tests else tests),
    )
    is_proven = not failures
    for name, fault in faults.items():
        with planted(copy, fault):
            show(name, failures := failures_in(copy, [fault.tests]))
        is_proven &= bool(failures)
    return int(not is_proven)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder), sys.argv[1:]))
