import json
import os
import pkgutil
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

FILES = [".gitignore", "AGENTS.md", "README.md", "app.py", "pyproject.toml", "test_app.py"]


def project(folder):
    return tomllib.loads(Path(folder, "pyproject.toml").read_text(encoding="utf-8"))["project"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "template", "status", "said"),
    [
        ("sennit", "graph", "waiting", "Fixed rules wrote"),
        ("售后 台", "chat", "done", "Fixed rules wrote"),
        ("test", "crew", "waiting", "Fixed rules wrote"),
        ("help", "support", "waiting", "Refund 39.90 for order 1001?"),
        ("coder", "workspace", "done", "The shell needs bubblewrap"),
    ],
)
def test_a_project_passes_its_tests_and_runs_as_it_says(sennit, monkeypatch, name, template, status, said):
    made = sennit("new", name, "--template", template)
    assert (made.code, sorted(set(os.listdir(name)) - {"project"})) == (0, FILES)
    monkeypatch.chdir(name)
    monkeypatch.setenv("PATH", "")  # As where bubblewrap is missing.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    tested = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True, timeout=120)
    assert tested.returncode == 0 and "2 passed" in tested.stdout, tested.stdout

    command = "run " + made.out.splitlines()[-1].partition(" run ")[2]
    assert f"sennit {command}\n" in Path("README.md").read_text(encoding="utf-8")
    ran = sennit(*shlex.split(command), "--json")
    assert ran.data["status"] == status and said in ran.out


def test_the_names_that_assistants_are_told_exist(sennit):
    sennit("new", "desk")
    notes = Path("desk", "AGENTS.md").read_text(encoding="utf-8")
    names = re.findall(r"`(sennit(?:\.\w+)+)", notes)
    assert names and all(map(pkgutil.resolve_name, names))


def test_the_check_that_assistants_are_told_finds_an_edit_that_breaks_a_waiting_run(sennit, spawn):
    sennit("new", "desk")
    os.chdir("desk")
    assert "`sennit check app.py:graph`" in Path("AGENTS.md").read_text(encoding="utf-8")
    sennit("run", "app.py:graph", '{"topic": "green tea"}')
    assert sennit("check", "app.py:graph").code == 0
    Path("app.py").write_text(Path("app.py").read_text().replace("Publish this?", "Shall we publish?"))
    assert "broken" in spawn("check", "app.py:graph").communicate()[0]


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("My Desk", "my-desk-app"),
        ("-a--b_", "a-b-app"),
        ("class", "class-app"),
        ("售后", "my-app"),
        ("sennit", "sennit-app"),
        ('"$title"', "title-app"),
        ("work/2nd", "2nd-app"),
    ],
)
def test_any_folder_s_name_gives_a_valid_package(sennit, name, package):
    assert sennit("new", "--", name).code == 0
    assert project(name)["name"] == package
    assert Path(name, "README.md").read_text("utf-8").startswith(f"# {Path(name).name}\n\nA graph")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (".", "is not an empty folder"),
        ("shop.py", "is not an empty folder"),
        ("shop.py/inside", "Cannot make shop.py/inside"),
        ("x" * 300, "Cannot make"),
        (" ", "cannot name a project"),
        ("a\nb", "cannot name a project"),
    ],
)
def test_a_name_that_is_taken_or_impossible_changes_nothing(sennit, name, said):
    before = Path("shop.py").read_bytes()
    refused = sennit("new", name)
    assert refused.code == 2 and said in refused.err
    assert (os.listdir(), Path("shop.py").read_bytes()) == (["shop.py"], before)


def test_an_empty_folder_is_filled(sennit, monkeypatch):
    os.mkdir("desk")
    monkeypatch.chdir("desk")
    assert sennit("new", ".").code == 0 and project(".")["name"] == "desk-app"


@pytest.mark.parametrize(
    ("origin", "dependencies"),
    [
        ({"url": "file:///w/sennit.whl"}, ["sennit @ file:///w/sennit.whl"]),
        (
            {"url": "file:///w", "vcs_info": {"vcs": "git", "commit_id": "1a"}, "subdirectory": "lib"},
            ["sennit @ git+file://localhost/w@1a#subdirectory=lib"],
        ),
        (None, []),
    ],
)
def test_sennit_is_required_from_where_it_came_and_never_by_bare_name(
    sennit, monkeypatch, origin, dependencies
):
    if origin:
        Path("direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr("sennit.cli.commands.new.distributions", lambda name: [PathDistribution(Path())])
    sennit("new", "desk")
    assert project("desk")["dependencies"] == dependencies
