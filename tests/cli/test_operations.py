import asyncio
import getpass
import json
import shlex
import subprocess

import pytest

from sennit import Runtime
from sennit.cli.user_code import load
from tests.kit import until
from tests.ops.test_webhooks import mock_service

APP = """
from pathlib import Path
import sennit
from sennit import Agent, Breaker, Chat, Crew, Price, Setting, Task, ask, effect, flow, saga, step
from sennit.agents import Guard
from sennit.chat import MaxTurns
from sennit.models import Rules

bar = Setting("bar", 0.8)
tone = Setting("tone", "dry")
model = Rules(lambda messages: "tea", name="small", price=Price(1000, 1000))
judge = Rules(lambda messages: {"passed": True}, price=Price(1000, 1000))
writer = Agent("writer", model=model, guards=[Guard(lambda text: True, name="polite")])

@flow
async def short(x: float) -> bool:
    return x > await bar()

def half(output, case):
    return 0.5

@step(breaker=Breaker("stock", failures=1, cooldown=600))
async def stock(n: int) -> int:
    raise OSError("down")

@effect(undo=lambda n: None)
async def pay(n: int) -> int:
    Path("log.txt").write_text(f"pay {n}")
    return n

@flow
async def order(text: str) -> int:
    return await pay(3) if await ask("Pay?", bool, about=text) else 0

@flow
async def team(text: str) -> None:
    await bar()
    await Chat([writer], name="talk", until=MaxTurns(1))(text)
    await Crew([Task("Write", agent=writer, name="draft")], name="blog")({})
    async with saga():
        await pay(1)
        raise ValueError("no car")
"""


@pytest.fixture(autouse=True)
def app(folder):
    (folder / "app.py").write_text(APP)
    (folder / "cases.csv").write_text("input,expected\n0.9,yes\n0.78,yes\n0.1,no\n0.2,no\n")


def test_a_changed_setting_reaches_the_next_run_and_is_counted_apart(sennit):
    assert sennit("run", "app.py:short", "0.78").out == "false\n"
    assert sennit("settings", "set", "bar", "0.75").out == "bar: 0.8 (default) -> 0.75\n"
    assert sennit("run", "app.py:short", "0.78").out == "true\n"
    variants = sennit("stats", "--by", "variant", "--since", "1h", "--json").lines
    assert [(row["name"], row["count"]) for row in variants] == [("bar=0.75", 1), ("bar=default", 1)]


def test_a_setting_is_split_and_reset_and_its_history_says_by_whom(sennit):
    sennit("run", "app.py:short", "1")
    split = sennit("settings", "split", "bar", "0.8=90", "0.75=10", "--by", "li")
    assert "0.8 (90%), 0.75 (10%)" in split.out
    sennit("settings", "reset", "bar")
    assert "0.8 (default)" in sennit("settings", "list").out
    history = sennit("settings", "history", "bar", "--json").lines
    assert [change["by"] for change in history] == ["li", getpass.getuser()]


def test_runs_are_searched_by_words(sennit):
    for value in ("0.125", "0.375"):
        sennit("run", "app.py:short", value)
    assert [run["input"] for run in sennit("runs", "--search", " 375 0. ", "--json").lines] == [0.375]


def test_a_settings_value_is_read_by_its_type(sennit):
    sennit("run", "app.py:short", "1")
    assert sennit("settings", "set", "bar", "-1", "--json").data["variants"][0]["value"] == -1
    tone = sennit("settings", "set", "tone", "7", "--code", "app.py:short", "--json").data
    assert tone["variants"] == [{"label": "7", "value": "7", "weight": 1}]


def test_a_wrong_setting_or_value_is_a_mistake(sennit):
    sennit("run", "app.py:short", "1")
    for mistake in (["set", "bar", "high"], ["set", "baz", "1"], ["split", "bar", "1"], ["history", "baz"]):
        assert sennit("settings", *mistake).code == 2


def test_stats_count_the_runs_of_each_runnable(sennit):
    sennit("run", "app.py:short", "1")
    sennit("run", "app.py:short", "2")
    assert sennit("stats").out.splitlines()[1].split()[:3] == ["short", "2", "0"]
    assert sennit("stats", "--since", "2").code == 2


EVAL = "eval", "app.py:short", "cases.csv"


def test_eval_fails_below_the_minimum_score_and_makes_no_store(sennit, folder):
    low = sennit(*EVAL, "--min-score", "0.8")
    assert low.code == 1
    assert "cases.csv, line 3: scored 0. Got false, expected true." in low.out
    assert "effects are real" in low.err
    assert not list(folder.glob("*.db"))


def test_eval_compares_with_a_baseline(sennit):
    better = sennit(*EVAL, "--min-score", "0.8", "--set", "bar=0.75", "--against", "app.py:short")
    assert (better.code, "score +0.250" in better.out) == (0, True)
    worse = sennit(*EVAL, "--against-set", "bar=0.75", "--json").data
    assert (worse["baseline"]["score"], worse["difference"]["worse"]) == (1, ["cases.csv, line 3"])


def test_eval_scores_by_a_function(sennit):
    assert sennit(*EVAL, "--score", "app.py:half", "--json").data["score"] == 0.5


def test_eval_counts_a_judges_cost_apart(sennit):
    judged = sennit(*EVAL, "--rule", "Be right.", "--judge", "app.py:judge", "--json").data
    assert judged["usage"]["cost"] == 0 < judged["judge_usage"]["cost"]


@pytest.mark.parametrize("option", ["--rule=x", "--set=bar", "--against-set=baz=1", "--score=app.py:model"])
def test_eval_refuses_a_wrong_option(sennit, option):
    assert sennit(*EVAL, option).code == 2


def test_eval_starts_from_a_store_and_reports_a_bad_row(sennit, folder):
    sennit("run", "app.py:short", "1")
    sennit("settings", "set", "bar", "0.75")
    (folder / "cases.csv").write_text("input,expected\n0.78,yes\nhigh,no\n")
    result = sennit("eval", "app.py:short", "cases.csv", "--store", "sennit.db", "--json")
    assert (result.code, result.data["score"], len(sennit("runs", "--json").lines)) == (1, 1, 1)
    assert "cases.csv, line 3: in 'input'" in result.err


def test_check_names_what_would_break_and_changes_nothing(sennit, folder):
    sennit("run", "app.py:order", "x", "--id", "a")
    before = sennit("show", "a", "--json").out
    assert sennit("check", "app.py:order").code == 0
    (folder / "app.py").write_text(APP.replace("Pay?", "Really pay?"))
    broken = sennit("check", "app.py:order")
    assert (broken.code, broken.out.splitlines()[0]) == (1, "a of order: broken")
    assert sennit("check", "app.py:short", "--json").data["result"] == "unknown"
    assert sennit("show", "a", "--json").out == before


def test_recover_lists_causes_and_resumes_one(sennit, folder):
    sennit("run", "shop.py:double", "13", "--id", "a")
    sennit("run", "app.py:stock", "1")
    assert {cause["type"] for cause in sennit("recover", "--json").lines} == {"OSError", "ValueError"}
    assert sennit("recover", "unlucky", "--code", "shop.py:double").code == 1
    (folder / "mended").touch()
    assert sennit("recover", "unlucky", "--dry-run", "--json").data["status"] == "failed"
    assert sennit("recover", "ValueError", "--code", "shop.py:double").out == "a  double  done  26\n"
    assert sennit("recover", "OSError", "--json").data["status"] == "queued"


def test_an_open_breaker_holds_calls_until_it_is_closed(sennit):
    sennit("run", "app.py:stock", "1")
    sennit("run", "app.py:stock", "2", "--id", "a")
    assert "held, as the breaker stock is open" in sennit("show", "a").out
    assert sennit("breakers", "list", "--json").data["open"]
    assert [sennit("breakers", "close", name).code for name in ("stock", "stok")] == [0, 2]
    assert "closed" in sennit("breakers", "list").out


def test_a_cap_is_set_shown_and_removed(sennit):
    sennit("run", "app.py:short", "1")
    assert sennit("caps", "set", "day").code == 2
    sennit("caps", "set", "day", "--cost", "50")
    cost = sennit("run", "app.py:writer", "hi", "--json").data["usage"]["cost"]
    day = sennit("caps", "show", "--json").lines[0]
    assert (day["cap"], day["spent"]["cost"]) == ({"cost": 50}, pytest.approx(cost))
    sennit("caps", "set", "day", "--none")
    assert "$" not in sennit("caps", "show").out


def test_a_schedule_is_added_listed_and_removed(sennit):
    sennit("run", "app.py:short", "1")
    added = sennit("schedules", "add", "weekly", "0 9 * * MON", "app.py:short", "1", "--zone", "Asia/Tokyo")
    assert added.code == 0
    assert sennit("schedules", "add", "bad", "often", "app.py:short", "1").code == 2
    assert sennit("schedules", "list", "--json").data["zone"] == "Asia/Tokyo"
    assert [sennit("schedules", "remove", "weekly").code for _ in range(2)] == [0, 2]


def test_show_puts_teams_and_sagas_in_words(sennit):
    sennit("run", "app.py:team", "hi", "--id", "a")
    shown = sennit("show", "a").out
    for words in ("= 0.8 (default)", "next: writer", "passed", "stopped: ", "done by writer", "undoing its"):
        assert words in shown


def test_a_copy_pretends_that_an_effect_happened(sennit, log):
    async def replay():
        async with Runtime("sennit.db", worker=False) as rt:
            return (await rt.replay("a", {"Pay?": True})).id

    sennit("run", "app.py:order", "x", "--id", "a")
    copy = asyncio.run(replay())
    question = sennit("resume", copy, "app.py:order", "--json").data["questions"][0]["id"]
    shown = sennit("show", copy).out
    assert "replay of a, with Pay? = true" in shown
    assert f"{question} happened RESULT" in shown
    assert sennit("answer", question, "happened").code == 2
    assert (sennit("answer", question, "happened", "7", "app.py:order").out, log()) == ("7\n", [])


def test_a_long_about_is_shown_whole_by_a_hint_that_needs_no_path(sennit, monkeypatch):
    monkeypatch.setenv("PATH", "")
    sennit("run", "app.py:order", "word " * 200 + "\nthe end")
    short = sennit("questions").out
    assert "the end" not in short
    hint = next(line for line in short.splitlines() if "--full" in line).partition("with: ")[2]
    assert "| the end" in subprocess.run(shlex.split(hint), capture_output=True, text=True, check=True).stdout


def test_a_priority_is_stored(sennit):
    async def stored():
        async with Runtime("sennit.db", worker=False) as rt:
            return await rt.store.run("a")

    sennit("run", "app.py:order", "x", "--id", "a", "--priority", "5")
    assert asyncio.run(stored()).priority == 5


def test_a_worker_posts_alerts_once_it_has_a_secret(sennit, spawn, monkeypatch):
    with Runtime("sennit.db", [load("app.py:order").pick(None)], worker=False).blocking() as rt:
        queued = rt.start("order", "y").id
    with mock_service() as service:
        command = "worker", "app.py:order", "--max-running", "1", "--webhook", service.url
        monkeypatch.delenv("SENNIT_WEBHOOK_SECRET", raising=False)
        assert sennit(*command).code == 2
        monkeypatch.setenv("SENNIT_WEBHOOK_SECRET", "key")
        spawn(*command)
        asyncio.run(until(lambda: service.got))
    assert json.loads(service.got[0][1])["data"]["run_id"] == queued
