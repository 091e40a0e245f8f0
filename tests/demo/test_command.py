import io
import json
import os
import shlex
import subprocess
import sys

import pytest

from sennit.cli import main
from sennit.demo.sample import ORDERS, TICKETS
from tests.demo.desk_kit import settled

HEADER = "ticket_id,customer_id,order_id,message\n"

# The command in a process of its own, which dies just after the shop has paid.
DYING = """
import os, sennit.demo.triage
from sennit.cli import main
from sennit.demo.shop import Shop

sennit.demo.triage.find_spec = lambda name: None
settle = Shop.settle
Shop.settle = lambda *args: (settle(*args), os._exit(9))
import sennit.cli.commands.demo
sennit.cli.commands.demo.LEASE = 0.2
main()
"""


@pytest.fixture
def demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*args, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ended:
            main(["demo", *map(str, args)])
        return ended.value.code, *capsys.readouterr()

    return run


def lines(out):
    return [json.loads(line) for line in out.splitlines()]


def test_the_story_fits_one_screen_and_ends_with_what_to_try(demo, tmp_path, monkeypatch):
    (programs := tmp_path / ".venv" / "bin").mkdir(parents=True)
    (programs / "sennit").touch(0o755)
    monkeypatch.setattr(sys, "executable", str(programs / "python"))
    code, out, err = first = demo()
    assert (code, err) == (0, "") and demo() == first
    assert len(out.splitlines()) <= 22 and max(map(len, out.splitlines())) <= 80
    assert "12 sample tickets: 11 done, 1 waiting for staff." in out and "refunded: 44.90" in out
    commands = [shlex.split(line, comments=True) for line in out.partition("Try next:\n")[2].splitlines()]
    assert commands[0] == [".venv/bin/sennit", "demo", "--serve"] and len(commands) == 4


@pytest.mark.slow
@pytest.mark.parametrize("store", [[], ["--store", "my desk.db"]])
def test_the_story_goes_on_after_the_approval_that_it_prints(demo, store):
    [command] = [line for line in demo(*store)[1].splitlines() if " answer " in line]
    subprocess.run(shlex.split(command, posix=os.name != "nt"), check=True, capture_output=True)
    out = demo(*store)[1]
    assert "12 done." in out and "Order 700102 has been refunded: 719.00." in out and " answer " not in out


def test_a_sample_that_fails_is_listed_in_full(demo, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    code, out, _ = demo("--model", "deepseek:deepseek-flash")
    assert code == 1 and "S12" in out and "retry the tickets that failed" in out


@pytest.mark.slow
def test_the_full_sample_and_the_command_that_it_prints(demo, tmp_path):
    code, out, err = first = demo("--full")
    assert (code, err) == (0, "") and "rules:keywords" in out and demo("--full") == first
    assert all(f"S{n:02}" in out for n in range(1, 13))
    paid = [("700101", "refund", "44.90"), ("700103", "exchange", "0"), ("700105", "refund", "120.00")]
    assert settled(tmp_path / "sennit-shop.db") == paid
    assert "Advice" not in out + demo("--json")[1]
    listing = shlex.split(out.splitlines()[-1], posix=os.name != "nt")
    assert b"Advice by rules" in subprocess.run(listing, check=True, capture_output=True).stdout
    [command] = [line for line in out.splitlines() if " answer " in line]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    words = shlex.split(command, posix=os.name != "nt")
    subprocess.run(words, cwd=elsewhere, check=True, capture_output=True)
    assert ("700102", "refund", "719.00") in settled(tmp_path / "sennit-shop.db")
    assert {line["status"] for line in lines(demo("--json")[1])} == {"done"}
    assert not list(elsewhere.iterdir())


@pytest.mark.slow
def test_a_process_that_dies_just_after_paying_pays_once(demo, tmp_path):
    assert subprocess.run([sys.executable, "-c", DYING, "demo"]).returncode == 9
    assert settled(tmp_path / "sennit-shop.db") == [("700101", "refund", "44.90")]
    assert lines(demo("--json")[1])[0]["reply"] == "Order 700101 has been refunded: 44.90."
    assert len(settled(tmp_path / "sennit-shop.db")) == 3


def test_files_give_one_line_a_ticket_and_move_no_money(demo, tmp_path):
    args = ("--tickets", TICKETS, "--orders", ORDERS, "--store", "s.db", "--json")
    code, out, err = first = demo(*args)
    assert (code, err) == (0, "") and demo(*args) == first
    assert [line["ticket_id"] for line in lines(out)] == [f"S{n:02}" for n in range(1, 13)]
    assert all(line["run_id"] and line["intent"] and line["reply"] for line in lines(out))
    assert settled(tmp_path / "s-shop.db") == []


def test_an_id_that_comes_again_with_other_content_is_reported(demo, tmp_path):
    args = ("--tickets", "t.csv", "--orders", ORDERS, "--json", "--encoding", "gbk")
    (tmp_path / "t.csv").write_text(HEADER + "A,900001,,退款\nB,900001,,hi\nC,900001,,hi\n", "gbk")
    assert lines(demo(*args)[1])[0]["intent"] == "refund"
    (tmp_path / "t.csv").write_text(HEADER + "A,900002,,退款\nB,900001,,cancel\nC,900001,,hi\n", "gbk")
    code, out, err = demo(*args)
    assert (code, [line["ticket_id"] for line in lines(out)]) == (1, ["C"])
    assert "t.csv, line 2: ticket 'A'" in err and "t.csv, line 3: ticket 'B'" in err


def test_a_missing_key_fails_with_one_message_and_the_next_run_carries_on(demo, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    args = ("--tickets", TICKETS, "--orders", ORDERS, "--json")
    code, _, err = demo(*args, "--model", "deepseek:deepseek-flash")
    assert code == 1 and err.count("DEEPSEEK_API_KEY") == 1
    assert demo(*args)[0] == 0


def test_a_customers_text_stays_text(demo, tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + "[red]A,900001,,[/b] \x1b[2J hi\n")
    code, out, _ = demo("--tickets", "t.csv", "--orders", ORDERS, "--store", ":memory:")
    assert code == 0 and "[red]A" in out and r"[/b] \x1b[2J" in out
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_piped_chat(demo):
    code, out, _ = demo("--chat", stdin="refund please\nyes\n")
    assert (code, out.splitlines()[-1]) == (0, "desk> Order 700111 has been refunded: 39.00.")


def test_a_chat_shows_the_customer_no_note(demo):
    _, out, err = demo("--chat", stdin="refund 700109\nyes\nAny news?\n")
    assert "yet to approve" in out and "Advice" not in out + err


def test_a_store_that_is_not_ours_gets_no_shop(demo, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    assert demo("--store", "notes.txt")[0] == 4
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
