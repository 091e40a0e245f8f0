"""Bubblewrap refuses bad options and machines with the fix named. tests/live runs the real program."""

import sys
from pathlib import Path

import pytest

from sennit.errors import UsageError
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.output import KEPT_BYTES, Output
from tests.workspace.disk_kit import Shell


@pytest.mark.parametrize(
    "options",
    [
        {"network": "no"},
        {"read_only": "/data"},
        {"env": {"A": "\0--bind"}},
        {"env": {"A": 1}},
        {"memory": "2G"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))}="):
        Bubblewrap(**options)


@pytest.mark.parametrize("options", [{"read_only": ["nowhere"]}, {"read_only": ["/"]}, {"python": "nowhere"}])
def test_a_path_that_cannot_be_shown_is_named(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))}="):
        Bubblewrap(**options).check_hides([Path("runs.db")])


def test_a_read_only_folder_that_holds_the_store_is_refused_even_through_a_link(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    sandbox = Bubblewrap(read_only=[tmp_path / "link"])
    sandbox.check_hides([tmp_path / "runs.db"])
    with pytest.raises(UsageError, match=r"runs\.db"):
        sandbox.check_hides([tmp_path / "data" / "runs.db"])


@pytest.mark.parametrize(
    ("platform", "printed", "fix"),
    [
        ("darwin", None, "only on Linux"),
        ("linux", None, "apt-get install bubblewrap"),
        ("linux", "bwrap: Unknown option --disable-userns", "0.8 or later"),
        ("linux", "bwrap: No permissions to create new namespace", "No permissions.*In Docker"),
    ],
)
def test_where_it_cannot_run_the_fix_is_named_and_nothing_runs(tmp_path, monkeypatch, platform, printed, fix):
    if printed:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho '{printed}' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(UsageError, match=fix):
        Shell(Bubblewrap())(f": > {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_long_output_keeps_its_start_and_end():
    output = Output()
    for data in b"start", b"." * KEPT_BYTES, b"end":
        output.add(data)
    assert output.text().replace(".", "") == "start\n[8 bytes of output were left out here]\nend"
