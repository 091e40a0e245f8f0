"""The commands on runs that have children, wait for events, continue as new or start later."""

import shutil
from datetime import UTC, datetime

import pytest

from sennit import Runtime
from sennit.cli.context import Context
from sennit.cli.user_code import UserCode
from tests.families import jobs

CODE = "jobs.py:jobs"


@pytest.fixture
def run(sennit, folder):
    shutil.copy(jobs.__file__, folder)
    return lambda name, *more: sennit("run", CODE, "--runnable", name, *more)


def test_a_parent_is_run_with_its_children(sennit, run):
    assert run("parent", "writer", "--id", "p")[:2] == (0, "The child said: Written.\n")
    run("writer", "hi")
    assert [(r["name"], r["parent"]) for r in sennit("runs", "--parent", "p", "--json").lines] == [
        ("writer", "p")
    ]
    assert sennit("runs", "--parent", "nobody").code == 2


def test_the_answer_to_a_childs_question_carries_the_parent_on(sennit, run):
    waiting = run("parent", "naming")
    [question] = sennit("questions", "--json").lines
    assert f"answer {question['id']}" in waiting.out and "1 waiting" in waiting.out
    assert sennit("answer", question["id"], "Ann", CODE)[:2] == (0, "The child said: hi, Ann\n")


def test_children_that_are_left_behind_are_mentioned(run):
    code, out, err = run("starter", "hi")
    assert (code, out) == (0, "Started.\n") and "Its children have not finished" in err


def test_a_command_does_not_wait_for_a_child_whose_code_it_lacks(sennit, run):
    run("parent", "naming", "--id", "p")
    sennit("answer", sennit("questions", "--json").data["id"], "Ann")
    code, _, err = sennit("run", "jobs.py:parent", "naming", "--id", "p")
    assert code == 0 and "needs 'naming'" in err


def test_an_event_is_published_once_to_its_tenant(sennit, run):
    assert "publish paid:7 VALUE --tenant acme" in run("checkout", "7", "--id", "c", "--tenant", "acme").out
    publish = ("publish", "paid:7", "--id", "evt", "--tenant", "acme", "--json")
    assert sennit(*publish, '{"cents": "many"}').code == 2
    assert [sennit(*publish, '{"cents": 5}').data["is_new"] for _ in range(2)] == [True, False]
    assert sennit("resume", "c", CODE).out == "Got 5 cents.\n"
    assert "id evt" in sennit("show", "c").out


def test_an_event_that_was_passed_over_is_shown_with_the_reason(sennit, run):
    with Runtime("sennit.db", [jobs.checkout], worker=False).blocking() as rt:
        rt.start(jobs.checkout, "7", id="c")
    sennit("publish", "paid:7", '{"cents": "many"}', "--id", "evt")
    assert "waits for the event paid:7" in sennit("resume", "c", CODE).out
    assert "passed over the event evt: The event 'evt' is not a valid Payment" in sennit("show", "c").out


def test_a_series_is_followed_to_its_output(sennit, run, folder):
    assert run("grow", "a", "--id", "g")[:2] == (0, "a!!\n")
    shown = sennit("show", "g").out
    assert "Continued as r_" in shown and "Output" not in shown
    (folder / "rows.csv").write_text("text\na\nbb\n")
    for _ in range(2):
        assert [row["output"] for row in run("grow", "--each", "rows.csv", "--json").lines] == ["a!!", "bb!"]


def test_a_monitor_is_steered_by_its_first_id(sennit, run):
    assert "It sleeps until" in run("monitor", "go", "--id", "m").out
    sennit("prune", "--older-than", "0s")
    assert sennit("show", "m").code == 2
    assert sennit("send", "m", "hi").code == 0
    assert sennit("cancel", "m")[:2] == (0, "Run m is cancelled.\n")


def test_a_run_starts_later(run):
    assert "It starts at" in run("grow", "a", "--at", "2h").out
    later = run("grow", "a", "--at", "2140-01-01T09:00+08:00", "--json").data
    assert datetime.fromisoformat(later["wakes_at"]) == datetime(2140, 1, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("when", ["60", "soon", "1990-01-01", "99999999999d", "01/02/2040"])
def test_an_unclear_start_makes_no_store(run, folder, when):
    code, _, err = run("grow", "a", "--at", when)
    assert code == 2 and f"--at is '{when}'" in err and not (folder / "sennit.db").exists()


@pytest.mark.parametrize("given, cap", [(None, 3), (5, 5)])
def test_the_cap_for_each_tenant_is_the_options_or_else_the_runtimes(given, cap):
    code = UserCode("app.py:rt", {}, Runtime(":memory:", max_running_per_tenant=3))
    assert Context(None, False, code, max_running_per_tenant=given).rt.max_running_per_tenant == cap
