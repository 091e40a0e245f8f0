"""The examples that run commands in the real sandbox."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.mock_provider import MockProvider, calls
from tests.test_packaging import ROOT

SHOP = ROOT / "examples" / "shop"


@pytest.fixture
def example(tmp_path):
    def run(name, *options, **variables):
        command = [sys.executable, ROOT / "examples" / f"{name}.py", *options]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=300
        )

    return run


def test_the_diff_mends_a_repository_that_was_left_as_it_was(example, tmp_path):
    def tests_pass():
        return subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=shop).returncode == 0

    shop = shutil.copytree(SHOP, tmp_path / "shop")
    done = example("mend", shop, "--patch", "mend.patch")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\n+    return goods if goods >= FREE_SHIPPING_FROM" in done.stdout
    assert not tests_pass()
    subprocess.run(["git", "apply", tmp_path / "mend.patch"], cwd=shop, check=True)
    assert tests_pass()


def test_a_model_that_only_claims_to_have_mended_the_code_is_asked_again(example):
    command = "sed -i 's/goods > /goods >= /' prices.py"
    with MockProvider("It is mended.", calls(("shell", {"command": command})), "Now it is.") as server:
        done = example("mend", "--model", "vllm:mock", VLLM_BASE_URL=server.url)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Now it is." in done.stdout and "+++ b/prices.py" in done.stdout
    assert "5490 != 5000" in server.requests[0]["messages"][-1]["content"]


def test_no_patch_is_saved_while_the_tests_fail(example, tmp_path):
    done = example("mend", "--test", "false", "--patch", "mend.patch")
    assert (done.returncode, done.stderr) == (1, "`false` still fails after 3 rounds.\n")
    assert not (tmp_path / "mend.patch").exists()


def test_the_analyst_hands_back_a_chart_and_a_report(example, tmp_path):
    done = example("analyst")
    assert (done.returncode, done.stderr) == (0, "")
    [folder] = tmp_path.glob("analysis-*")
    assert (folder / "chart.png").read_bytes().startswith(b"\x89PNG")
    report = (folder / "report.md").read_text()
    assert "13 sales come to 11,593.00. The best month is 2026-04." in report
    assert "| North | 5,160.75 |\n| West | 3,356.00 |\n| South | 3,076.25 |" in report


def test_a_model_gets_a_spreadsheets_export_with_plain_dates_and_numbers(example, tmp_path):
    (tmp_path / "q1.csv").write_text(
        "Date;Region;Amount\n01.02.2026;Süd;1.234\n14.02.2026;SÜD;0,50 €\n", "cp1252"
    )
    work = calls(("shell", {"command": "cp sales.csv report.md; touch chart.png"}))
    with MockProvider("I have forgotten the files.", work, "Done.") as server:
        done = example(
            "analyst", "q1.csv", "--encoding=cp1252", "--model=vllm:mock", VLLM_BASE_URL=server.url
        )
    assert (done.returncode, done.stderr) == (0, "")
    assert "date,region,amount\n2026-02-01,Süd,1234\n2026-02-14,Süd,0.50\n" in done.stdout


def test_an_ambiguous_date_is_refused_with_its_line(example, tmp_path):
    (tmp_path / "q1.csv").write_text("date,region,amount\n01/02/2026,North,5\n")
    done = example("analyst", "q1.csv")
    assert done.returncode == 1 and done.stderr.startswith("q1.csv, line 2: '01/02/2026' may have the day")
