import io
import shlex
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from sennit.cli.report import failure_advice
from sennit.core.budgets import Budget
from sennit.journal.failure import Failure

TICKET = '{"text": "我要退款"}'


def question_of(result):
    return result.data["questions"][0]["id"]


def printed_command(text, *words):
    line = next(line for line in text.splitlines() if all(word in line for word in words))
    return shlex.split(line[line.index("sennit ") :])[1:]


@pytest.mark.parametrize(
    ("typed", "text"),
    [("hi there", "hi there"), ("5521", "5521"), ('"quoted"', "quoted"), ("{oops", "{oops"), ("no", "no")],
)
def test_a_runnable_that_takes_text_gets_text(sennit, typed, text):
    assert sennit("run", "shop.py:echo", typed)[:2] == (0, f"{text}\n")


def test_input_comes_from_a_file_or_stdin(sennit, folder, monkeypatch):
    (folder / "in.txt").write_bytes("你好\r\n".encode("gbk"))
    assert "--encoding" in sennit("run", "shop.py:echo", "@in.txt").err
    assert sennit("run", "shop.py:echo", "@in.txt", "--encoding", "gbk").out == "你好\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf21\n")))
    assert sennit("run", "shop.py:double", "-").out == "42\n"


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_a_file_has_the_same_text_from_any_system(sennit, folder, end):
    (folder / "in.txt").write_bytes(b"a\n\nb\n".replace(b"\n", end))
    assert sennit("run", "shop.py:echo", "@in.txt", "--json").data["input"] == "a\n\nb"


@pytest.fixture
def greeting(sennit, folder):
    """Make a store that knows a setting named greeting."""
    (folder / "prompts.py").write_text(
        "from sennit import Setting\nfrom shop import echo\nPROMPT = Setting('greeting', 'hi')"
    )
    sennit("run", "prompts.py:echo", "hi")


def test_a_setting_refuses_a_bad_file(sennit, folder, greeting):
    for data, message in [(b"\n", "in.txt is empty"), ("你好".encode("gbk"), "Save it as UTF-8")]:
        (folder / "in.txt").write_bytes(data)
        refused = sennit("settings", "set", "greeting", "@in.txt")
        assert refused.code == 2
        assert message in refused.err


def test_a_settings_value_has_one_label(sennit, greeting):
    long = "Be brief. " * 9
    alone = sennit("settings", "set", "greeting", long, "--json").data["variants"]
    split = sennit("settings", "split", "greeting", f"{long}=1", "hi=1", "--json").data["variants"]
    assert alone[0]["label"] == split[0]["label"]  # or `stats --by variant` would count one value as two


def test_the_same_id_twice_is_one_run(sennit, log):
    assert [sennit("run", "shop.py:double", n, "--id", "a").out for n in "12"] == ["2\n", "2\n"]
    assert log() == ["double 1"]
    assert sennit("run", "shop.py:echo", "hi", "--id", "a").code == 3


def test_the_printed_command_answers_and_carries_the_run_on(sennit, log):
    waiting = sennit("run", "shop.py:desk", TICKET, "--store", "my desk.db")
    command = printed_command(waiting.out, "sennit answer", " yes")
    assert (waiting.code, log()) == (0, [])
    assert sennit(*command, "--json").data["output"]["notes"] == ["paid"]
    again = sennit(*command)
    assert (again.code, log()) == (3, ["refund 600"])
    assert "answered already" in again.err


def test_without_the_code_a_worker_is_promised(sennit, log):
    answered = sennit("answer", question_of(sennit("run", "shop.py:desk", TICKET, "--json")), "yes")
    assert (answered.code, log()) == (0, [])
    assert "a worker will" in answered.err


def test_the_wrong_code_leaves_the_question_open(sennit):
    question = question_of(sennit("run", "shop.py:desk", TICKET, "--json"))
    assert sennit("answer", question, "yes", "shop.py:echo").code == 2
    assert sennit("questions", "--json").data["id"] == question


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "output"),
    [
        ("text", None, "yes", "yes"),
        ("number", "seven", "7", "7"),
        ("choice", "blue", "red", "red"),
        ("address", "{city: 1}", '{"city": "Oslo"}', "city='Oslo'"),
        ("address", '{"city": "oslo"}', '{"city": "Oslo"}', "city='Oslo'"),
    ],
)
def test_an_answer_is_read_by_its_schema(sennit, kind, wrong, right, output):
    question = question_of(sennit("run", "shop.py:form", kind, "--json"))
    assert wrong is None or sennit("answer", question, wrong, "shop.py:form").code == 2
    assert sennit("answer", question, right, "--code", "shop.py:form").out == f"{output}\n"


@pytest.mark.parametrize(("words", "output"), [(["happened", "7"], 7), (["did-not-happen"], 1)])
def test_a_doubt_is_settled(sennit, folder, words, output):
    question = question_of(sennit("run", "shop.py:send", "hi", "--json"))
    (folder / "mended").touch()
    assert "RESULT" in sennit("answer", question, "happened", "shop.py:send").err
    assert sennit("answer", question, "maybe").code == 2
    assert sennit("answer", question, *words, "shop.py:send", "--json").data["output"] == output


@pytest.mark.parametrize(("answer", "intent"), [("yes", "我要退款"), ('{"text": "edited"}', "edited")])
def test_a_pause_takes_yes_or_edits(sennit, answer, intent):
    question = question_of(sennit("run", "shop.py:paused", TICKET, "--json"))
    assert "sennit cancel" in sennit("answer", question, "no").err
    assert sennit("answer", question, answer, "shop.py:paused", "--json").data["output"]["intent"] == intent


def test_resume_with_a_higher_limit_repeats_nothing(sennit, log):
    failed = sennit("run", "shop.py:count", "3", "--max-steps", "2")
    command = ["9" if word == "N" else word for word in printed_command(failed.err, "sennit resume")]
    assert (failed.code, sennit(*command)[:2]) == (1, (0, "6\n"))
    assert log() == ["double 0", "double 1", "double 2"]
    assert sennit(*command).code == 3


def test_changed_code_is_accepted_on_request(sennit, folder):
    source = "import sennit\n@sennit.flow\nasync def job(x: int) -> str:\n    return {}\n"
    (folder / "job.py").write_text(source.format("await sennit.ask('Well?')"))
    sennit("run", "job.py:job", "1", "--id", "a")
    (folder / "job.py").write_text(source.format("'no question'"))
    assert sennit("resume", "a", "job.py:job", "--json").data["error"]["type"] == "Diverged"
    assert sennit("resume", "a", "job.py:job", "--accept-changes").out == "no question\n"


def test_cancel_closes_questions(sennit):
    sennit("run", "shop.py:desk", TICKET, "--id", "a")
    assert sennit("cancel", "a", "--by", "li", "--json").data["status"] == "cancelled"
    assert "cancelled by li" in sennit("show", "a").out
    assert sennit("questions", "--json").out == ""


def test_cancel_refuses_a_done_run(sennit):
    sennit("run", "shop.py:echo", "hi", "--id", "b")
    assert sennit("cancel", "b").code == 3


def test_the_timeline_says_who_wrote_what_and_what_it_cost(sennit):
    question = question_of(sennit("run", "shop.py:desk", TICKET, "--id", "a", "--json"))
    assert f"sennit answer {question} yes" in sennit("show", "a").out
    sennit("answer", question, "yes", "shop.py:desk", "--by", "li")
    outline = [line[11:] for line in sennit("show", "a").out.splitlines()]
    at = next(index for index, line in enumerate(outline) if line.startswith("node sort"))
    assert outline[at].endswith("16 tokens, $0.0160)")
    assert outline[at + 2].startswith("    model triage") and "rules:words" in outline[at + 2]
    assert outline[at + 5 : at + 7] == ["  wrote intent: refund", "  next: score"]
    assert "      answered by li: true" in outline
    assert sennit("show", "a", "--json").data["events"][-1]["kind"] == "done"


def test_a_traceback_is_printed_on_request(sennit):
    failed = sennit("run", "shop.py:double", "13", "--id", "a")
    assert failed.code == 1 and "13 is unlucky" in failed.err
    assert "Traceback" not in failed.err + sennit("show", "a").out
    assert 'shop.py", line' in sennit("show", "a", "--traceback").out


@pytest.mark.parametrize("json", [[], ["--json"]])
def test_private_fields_need_their_label(sennit, json):
    secret = '{"text": "x", "risk": "stolen card"}'
    start = ("run", "shop.py:paused", secret, "--id", "a", "--tenant", "acme")
    for command in (start, ("show", "a"), ("questions",), ("runs", "--json")):
        assert "stolen" not in "".join(sennit(*command, *json)[1:])
        assert "stolen card" in sennit(*command, *json, "--role", "fraud").out


def test_lists_span_tenants_and_can_be_narrowed(sennit):
    sennit("run", "shop.py:echo", "hi", "--id", "a", "--thread", "t")
    question = question_of(sennit("run", "shop.py:desk", TICKET, "--id", "b", "--tenant", "acme", "--json"))

    def ids(*args):
        return [item["id"] for item in sennit(*args, "--json").lines]

    assert ids("runs") == ["b", "a"]
    assert ids("runs", "--tenant", "acme") == ids("runs", "--limit", "1") == ["b"]
    assert ids("runs", "--thread", "t") == ids("runs", "--status", "done") == ["a"]
    assert (ids("questions", "--to", "finance"), ids("questions", "--tenant", "default")) == ([question], [])
    assert sennit("runs").out.splitlines()[1].split()[:4] == ["b", "desk", "waiting", "acme"]
    assert sennit("answer", question, "yes", "shop.py:desk", "--json").data["status"] == "done"


def test_a_run_is_drawn_as_its_code_is(sennit):
    sennit("run", "shop.py:desk", TICKET, "--id", "ticket:1")
    drawn = sennit("draw", "shop.py:desk").out
    assert "sort --> score" in drawn
    assert sennit("draw", "ticket:1").out == sennit("draw", "shop:rt").out == drawn
    assert sennit("draw", "shop.py:echo").code == 2


def test_a_runtime_brings_its_store_and_deps(sennit, folder, monkeypatch):
    monkeypatch.setenv("SENNIT_STORE", "env.db")
    assert sennit("run", "shop.py:rt", "hi", "--runnable", "greet").out == "hi from the shop\n"
    sennit("run", "shop.py:rt", "hi", "--runnable", "greet", "--store", "given.db")
    sennit("run", "shop.py:echo", "hi")
    assert [len(sennit("runs", "--store", f"{n}.db", "--json").lines) for n in ("own", "given", "env")] == [
        1
    ] * 3


def test_a_file_imports_its_neighbours(sennit, folder):
    (folder / "sub:dir").mkdir()
    (folder / "sub:dir" / "near.py").write_text("WORD = 'near'")
    (folder / "sub:dir" / "json.py").write_text("import near, sennit\njob = sennit.step(lambda x: near.WORD)")
    assert sennit("run", "sub:dir/json.py:job", "1").out == "near\n"


def test_other_runs_in_the_store_are_left_alone(sennit, log):
    sennit("answer", question_of(sennit("run", "shop.py:desk", TICKET, "--id", "a", "--json")), "yes")
    assert sennit("run", "shop.py:desk", TICKET, "--json").data["status"] == "waiting"
    assert (sennit("show", "a", "--json").data["status"], log()) == ("queued", [])


def test_a_run_ahead_on_the_thread_goes_first_or_is_named(sennit, log):
    sennit("answer", question_of(sennit("run", "shop.py:desk", TICKET, "--thread", "t", "--json")), "yes")
    stuck = sennit("run", "shop.py:echo", "hi", "--thread", "t", "--id", "b", "--json")
    assert (stuck.code, stuck.data["status"]) == (0, "queued")
    assert "needs 'desk'" in stuck.err
    sennit("cancel", "b")
    assert sennit("run", "shop.py:desk", TICKET, "--thread", "t", "--json").data["status"] == "waiting"
    assert log() == ["refund 600"]


def test_text_is_never_obeyed(sennit):
    text = "[bold]x[/] :smile: \x1b[2J\x9b\u202e"
    shown = (
        sennit("run", "shop.py:echo", text, "--id", "a").out + sennit("show", "a").out + sennit("runs").out
    )
    assert shown.count(r"[bold]x[/] :smile: \x1b[2J\x9b\u202e") == 4
    as_json = sennit("show", "a", "--json")
    assert as_json.data["output"] == text and as_json.out.isascii()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "shp.py:echo", "x"], "Did you mean 'shop.py'?"),
        (["run", r"C:\apps\shop.py:echo", "x"], r"Cannot read C:\apps\shop.py:"),
        (["run", "shop.py:ecko", "x"], "Did you mean 'echo'?"),
        (["run", "shop.py"], "shop.py:NAME"),
        (["run", "shop.py:log"], "not a runnable"),
        (["run", "no.such:x"], "no module 'no.such'"),
        (["run", "shop.py:rt", "x"], "--runnable"),
        (["run", "shop.py:echo"], "needs an input"),
        (["run", "shop.py:desk", '{"text": '], "not valid JSON"),
        (["run", "shop.py:desk", '{"txt": "x"}'], "Did you mean 'text'?"),
        (["run", "shop.py:desk", "[" * 100_000], "too deep"),
        (["run", "shop.py:double", "x"], "whole number"),
        (["run", "shop.py:echo", "x", "--each", "f.csv"], "Leave out INPUT"),
        (["run", "shop.py:echo", "--each", "f.csv"], "Cannot read f.csv"),
        (["run", "shop.py:echo", "x", "--max-cots", "1"], "--max-cost"),
        (["worker", "shop.py:echo", "--store", ":memory:"], "in memory"),
        (["answer", "q", "two", "words"], "quotes"),
        *(
            (args, "no store at sennit.db")
            for args in (["runs"], ["questions"], ["show", "a"], ["draw", "a"], ["cancel", "a"])
        ),
    ],
)
def test_a_mistake_gets_one_message_and_makes_no_store(sennit, folder, args, message):
    code, out, err = sennit(*args, "--json")
    assert (code, out, err.count("error:")) == (2, "", 1)
    assert message in err
    assert not list(folder.glob("*.db"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", "bad.py, line 2: SyntaxError"),
        ("import json\n\njson.loads('')", "bad.py, line 3: JSONDecodeError"),
        ("import nowhere", "bad.py, line 1: ModuleNotFoundError"),
        ("import sennit\nsennit.Graph(int)", "bad.py, line 2: GraphError"),
        ("raise SystemExit", "__main__"),
    ],
)
@pytest.mark.parametrize("name", ["bad.py:x", "bad:x"])
def test_a_file_that_cannot_be_imported_is_named_with_its_line(sennit, folder, source, message, name):
    (folder / "bad.py").write_text(source)
    code, _, err = sennit("run", name)
    assert code == 2 and message in err and len(err.splitlines()) == 1


def test_unknown_ids_are_mistakes(sennit):
    sennit("run", "shop.py:echo", "hi")
    for args in (["show", "x"], ["resume", "x"], ["cancel", "x"], ["draw", "x"], ["answer", "x", "yes"]):
        code, _, err = sennit(*args)
        assert code == 2 and "There is no" in err


def test_a_foreign_or_empty_file_is_left_as_it_is(sennit, folder):
    with closing(sqlite3.connect("other.db")) as db:
        db.execute("CREATE TABLE theirs (x)")
    (folder / "empty.db").touch()
    before = (folder / "other.db").read_bytes()
    assert sennit("runs", "--store", "other.db").code == 4
    assert sennit("run", "shop.py:echo", "x", "--store", "other.db").code == 4
    assert sennit("runs", "--store", "empty.db").code == 2
    assert ((folder / "other.db").read_bytes(), (folder / "empty.db").read_bytes()) == (before, b"")


@pytest.mark.parametrize(("of_run", "is_offered"), [(True, True), (False, False)])
def test_only_the_runs_own_limit_is_offered_to_be_raised(of_run, is_offered):
    error = Budget(0, defaults={"model_calls": 1}).reached("model_calls", "draft", of_run=of_run)
    run = SimpleNamespace(id="r", tenant="default", error=Failure.decode(Failure.of(error).encode()))
    ctx = SimpleNamespace(is_persistent=True, command=lambda *words, **_: " ".join(words))
    assert ("--max-model-calls N" in failure_advice(ctx, run)[-1]) == is_offered
