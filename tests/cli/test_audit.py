import json

import pytest


@pytest.fixture
def run(sennit):
    """A done run of the desk, in a tenant of its own."""
    waiting = sennit(
        "run", "shop.py:desk", '{"text": "hi"}', "--thread", "c17", "--tenant", "shop", "--json"
    ).data
    assert sennit("answer", waiting["questions"][0]["id"], "yes", "shop.py:desk").code == 0
    return waiting["id"]


def test_state_and_writes_hide_private_fields_without_the_role(sennit, run):
    assert 'risk: "[private]"' in sennit("state", run).out
    assert sennit("state", run, "--role", "fraud", "--json").data["fields"]["risk"] == "stolen card"
    assert "stolen" not in sennit("writes", run, "risk").out


def test_state_is_shown_as_of_an_event(sennit, run):
    assert sennit("state", run, "--at", "2", "--json").data["fields"]["intent"] == ""


def test_writes_name_the_node_and_the_call_behind_a_value(sennit, run):
    written = sennit("writes", run, "intent").out
    assert 'node sort\n  set: "refund"\n  before: ""\n  from: #4 model triage: refund' in written
    assert sennit("writes", run, "intent", "--json").data["sources"][0]["seq"] == 4


def test_a_prompt_names_the_source_of_each_part(sennit, run):
    assert f"--- user, from {run}/sort#1/call/input\nhi" in sennit("prompt", run, "4").out
    assert sennit("prompt", run, "--json").data["messages"][-1]["content"] == "hi"


def test_a_wrong_event_run_or_field_is_a_mistake(sennit, run):
    for mistake in (
        ["state", run, "--at", "99"],
        ["state", "nope"],
        ["writes", run, "x"],
        ["prompt", run, "1"],
    ):
        assert sennit(*mistake).code == 2


def test_a_fork_takes_edits_and_fires_no_effect(sennit, run, log):
    fork = sennit(
        "fork", run, "shop.py:desk", "--at", "6", "--set", "intent=other", "--by", "ann", "--json"
    ).data
    assert sennit("answer", fork["questions"][0]["id"], "yes", "shop.py:desk").code == 0
    assert "an edit by ann" in sennit("writes", fork["id"], "intent").out
    assert sennit("diff", run, fork["id"], "--json").data["output"] == {"intent": ["refund", "other"]}
    assert log() == ["refund 600"]


def test_a_fork_without_the_code_is_queued(sennit, run):
    assert sennit("fork", run, "--at", "2", "--json").data["status"] == "queued"


def test_a_replay_prints_the_diff_and_fires_no_effect(sennit, run, log):
    same = sennit("replay", run, "shop.py:desk")
    assert same.code == 0 and "Route: the same\nOutput: the same" in same.out and "really spent" in same.out
    changed = sennit("replay", run, "shop.py:desk", "--replace", 'pay={"notes": ["no"]}', "--json").data
    assert (changed["route"], changed["is_same"]) == (["- node pay > effect refund"], False)
    assert log() == ["refund 600"]


def test_a_replay_refuses_a_wrong_option_or_the_wrong_code(sennit, run):
    for option in ("--replace=pay", "--replace=pay={", "--replace=x=1", "--rerun=x", "--model=x=openai:y"):
        assert sennit("replay", run, "shop.py:desk", option).code == 2
    assert sennit("replay", run, "shop.py:echo").code == 2


def test_replay_runs_a_step_again_on_request(sennit, log):
    run = sennit("run", "shop.py:count", "1", "--json").data["id"]
    assert sennit("replay", run, "shop.py:count", "--rerun", "double").code == 0
    assert log() == ["double 0"] * 2


def test_an_export_without_the_role_is_redacted_and_partly_verified(sennit, run, folder):
    redacted = sennit("export", run, "redacted.json")
    assert "redacted" in redacted.err and "stolen" not in (folder / "redacted.json").read_text("utf-8")
    assert sennit("export", run, "redacted.json").code == 2
    partly = sennit("verify", "redacted.json", "--store", "none.db")
    assert partly.code == 0 and "partly verified" in partly.out


def test_verify_names_the_altered_record(sennit, run, folder):
    data, kept = (
        sennit("export", run, "--role", "fraud").data,
        sennit("verify", run, "--json").data["last_hash"],
    )
    (folder / "run.json").write_text(json.dumps(data))
    assert sennit("verify", "run.json", "--last-hash", kept).out == sennit("verify").out
    assert sennit("verify", run, "--last-hash", "0" * 32).code == 1
    data["run"]["records"][3]["value"] = "null"
    (folder / "run.json").write_text(json.dumps(data))
    altered = sennit("verify", "run.json")
    assert altered.code == 1 and "Record 4 (model 'triage')" in altered.out


def test_verify_refuses_what_is_neither_a_run_nor_an_audit_file(sennit, run):
    for mistake in (["shop.py"], ["none.json"], ["nope"], ["."], [run, "--last-hash", "abc"]):
        assert sennit("verify", *mistake).code == 2


def test_a_backup_holds_the_runs_and_overwrites_nothing(sennit, run):
    assert [sennit("backup", "copy.db").code for _ in range(2)] == [0, 4]
    assert sennit("runs", "--store", "copy.db", "--json").data["id"] == run


def test_prune_archives_and_removes_old_runs(sennit, run):
    assert sennit("prune", "--older-than", "90").code == 2
    assert sennit("prune", "--older-than", "1d", "--json").data["runs"] == []
    assert sennit("prune", "--older-than", "0s", "--dry-run").out == f"{run}\n"
    archive = sennit("prune", "--older-than", "0s", "--archive", "old").out.strip()
    assert f"{run}: intact" in sennit("verify", archive).out and sennit("runs").out == ""


def test_a_thread_is_erased_in_its_own_tenant(sennit, run):
    assert "--tenant" in sennit("erase", "c17").err
    assert sennit("erase", "c17", "--tenant", "shop", "--json").data["runs"] == [run]


def test_a_replay_changes_one_call_by_the_path_that_is_shown(sennit):
    run = sennit("run", "shop.py:count", "3", "--json").data["id"]
    events = sennit("show", run, "--json").data["events"]
    last = [event["path"] for event in events if event["kind"] == "step"][-1]
    report = sennit("replay", run, "shop.py:count", "--replace", f"{last}=100").out
    assert report.count("replaced double at /") == 1 and "    - 4\n    + 100" in report
    assert sennit("replay", run, "shop.py:count", "--replace", f"{last}=many").code == 2
