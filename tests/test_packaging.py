import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PINS = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]


def names(requirements):
    return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in requirements}


def after_import(expression):
    code = f"import sys, threading; before = set(sys.modules); import sennit; print(*{expression})"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_core_requires_six_packages():
    assert names(PROJECT["dependencies"]) == {
        "markdown-it-py",
        "pydantic",
        "python-dateutil",
        "rich",
        "snowballstemmer",
        "typer",
    }


def test_the_all_extra_holds_every_extra_for_users():
    extras = PROJECT["optional-dependencies"]
    (everything,) = extras["all"]
    assert set(re.findall(r"[\w-]+", everything)) == {"sennit", *extras} - {"all", "dev"}


def test_constraints_pin_every_dependency_and_hold_no_address():
    assert [pin for pin in PINS if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    extras = [line for extra in PROJECT["optional-dependencies"].values() for line in extra]
    assert names(PROJECT["dependencies"] + extras) - names(PINS) == {"sennit"}


def test_importing_sennit_loads_nothing_heavy():
    loaded = {name.split(".")[0] for name in after_import("set(sys.modules) - before")}
    assert loaded - (sys.stdlib_module_names - {"asyncio", "sqlite3", "ssl"}) == {"sennit"}


def test_importing_sennit_starts_no_thread():
    assert after_import("[thread.name for thread in threading.enumerate()]") == ["MainThread"]
