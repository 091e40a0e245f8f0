"""A run's files can be listed, read and compared at any event, by those who may see them."""

import json
import shutil

import pytest

from sennit import Agent, Caller, Runtime, ask, audit, flow
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.models import ToolCall
from sennit.testing import Script, replay_file
from sennit.workspace import Workspace
from tests.workspace.plain_shell import PlainShell

OPERATOR = Caller("olga", roles=["operator"])


def commands_on(files):
    @flow
    async def job(commands: list[str]) -> None:
        for command in commands:
            await (ask("Go on?", bool) if command == "?" else files.shell(command))

    return job


files = Workspace(sandbox=PlainShell())
job = commands_on(files)


async def changing_events(rt, run):
    return [event.seq async for event in rt.events(run.id) if event.kind == "files"]


async def test_files_are_listed_and_read_at_any_event(store):
    async with Runtime(store, [job]) as rt:
        run = await rt.run(job, ["echo one > log", "echo two >> log; mkdir d empty; touch d/x; ln -s log l"])
        first, _ = await changing_events(rt, run)
        assert [await rt.files(run.id, at) for at in (1, first, None)] == [[], ["log"], ["d/x", "l", "log"]]
        assert [await rt.file(run.id, "log", at) for at in (first, None)] == [b"one\n", b"one\ntwo\n"]
        assert await rt.file(run.id, "d/x") == b""


@pytest.mark.parametrize("path", ["none", "d", "l", "up/etc", "../log", "/etc/passwd", "", "\0", 7])
async def test_only_a_file_in_the_workspace_can_be_read(path):
    async with Runtime(":memory:", [job]) as rt:
        run = await rt.run(job, ["touch log; mkdir d; ln -s log l; ln -s / up"])
        with pytest.raises(NotFound):
            await rt.file(run.id, path)


@pytest.mark.parametrize("at", [0, -1, 99, "1", True])
async def test_an_event_that_the_run_lacks_is_refused(at):
    async with Runtime(":memory:", [job]) as rt:
        with pytest.raises(UsageError, match="has events 1 to"):
            await rt.files((await rt.run(job, [])).id, at)


def test_a_blocking_runtime_finds_no_files_in_a_run_with_no_workspace():
    with Runtime(":memory:", [job]).blocking() as rt:
        run = rt.run(job, [])
        assert (rt.files(run.id), rt.changed_files(run.id), rt.diff_files(run.id)) == ([], {}, "")


async def test_two_events_or_two_runs_are_compared(store):
    async with Runtime(store, [job]) as rt:
        base = await rt.run(job, ["touch a b same"], "t")
        run = await rt.run(job, ["echo x > a; rm b", "touch c"], "t")
        first, _ = await changing_events(rt, run)
        assert await rt.changed_files(run.id) == {"a": "changed", "b": "removed", "c": "added"}
        assert await rt.changed_files(run.id, since=first) == {"c": "added"}
        assert await rt.changed_files(base.id, other=run.id, since=first) == {"a": "changed", "b": "added"}
        assert await rt.diff_files(run.id, at=first) == (
            "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -0,0 +1 @@\n+x\n"
            "diff --git a/b b/b\ndeleted file mode 100644\n"
        )


async def test_caches_stay_for_later_commands_but_are_no_changes():
    async with Runtime(":memory:", [job]) as rt:
        run = await rt.run(job, ["mkdir -p d/.pytest_cache; touch d/.pytest_cache/failed d/a"])
        assert await rt.files(run.id) == ["d/.pytest_cache/failed", "d/a"]
        assert await rt.changed_files(run.id) == {"d/a": "added"}


async def test_a_threads_changes_are_compared_with_the_folder_that_it_began_from(tmp_path):
    (tmp_path / "a").touch()
    work = commands_on(Workspace(tmp_path, sandbox=PlainShell()))
    async with Runtime(":memory:", [work]) as rt:
        first, last = [await rt.run(work, [command], "t") for command in ("rm a", "touch b")]
        assert await rt.changed_files(last.id, other=first.id, since=1) == {"a": "removed", "b": "added"}


class TestAFlowsDiff:
    async def test_it_is_from_the_runs_start_also_after_a_wait_in_a_fork_and_in_a_replay(self, store):
        @flow
        async def mend() -> str:
            await files.write("a", "new\n")
            await ask("Go on?", bool)
            return await files.diff()

        async with Runtime(store, [job, mend]) as rt:
            await rt.run(job, ["echo old | tee a b"], "t")
            run = await rt.run(mend, None, "t")
            await rt.answer(run.questions[0].id, True)
            run = await rt.wait(run)
            _, diffed = await changing_events(rt, run)
            runs = [run, await rt.fork(run.id, diffed - 1), await rt.replay(run.id)]
        assert {each.output for each in runs} == {
            "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"
        }

    async def test_it_needs_no_runtime(self):
        await (own := Workspace()).write("a", "")
        assert await own.diff() == "diff --git a/a b/a\nnew file mode 100644\n"

    async def test_it_is_as_private_as_the_files_in_it(self):
        model = Script([ToolCall.of("write_file", path="risky", content="fraud"), "done"])
        cleared = Agent("cleared", model=model, tools=files.tools(["staff"]), clearance=["staff"])

        @flow
        async def review() -> str:
            await cleared("Go.")
            return await files.diff()

        async with Runtime(":memory:", [review]) as rt:
            run = await rt.run(review, caller=Caller("ann"))
            assert ("fraud" in run.output, "fraud" in (await rt.get(run.id)).output) == (False, True)

    async def test_an_agents_job_replays_from_its_export_with_no_folder_model_or_command(self, tmp_path):
        (repo := tmp_path / "repo").mkdir()
        (repo / "a").write_text("old\n")
        own = Workspace(repo, sandbox=(shell := PlainShell()))
        coder = Agent(
            "coder", model=Script([ToolCall.of("shell", command="echo new > a"), "done"]), workspace=own
        )

        @flow
        async def mend() -> str:
            await coder("Go.")
            return await own.diff()

        async with Runtime(":memory:", [mend]) as rt:
            (tmp_path / "run.json").write_text(json.dumps(await audit.export(rt, (await rt.run(mend)).id)))
        shutil.rmtree(repo)
        replayed = await replay_file(tmp_path / "run.json", mend)
        assert (replayed.output.endswith("-old\n+new\n"), len(shell.commands)) == (True, 1)


class TestRights:
    async def test_another_tenant_or_user_finds_nothing(self, store):
        async with Runtime(store, [job]) as rt:
            run = await rt.run(job, ["touch a"], caller=Caller("ann"))
            assert await rt.files(run.id, caller=Caller("ann")) == ["a"]
            for stranger in (Caller("bob"), Caller("ann", "other", roles=["operator"])):
                own = await rt.run(job, [], caller=stranger)
                with pytest.raises(NotFound):
                    await rt.file(run.id, "a", caller=stranger)
                with pytest.raises(NotFound):
                    await rt.diff_files(own.id, other=run.id, caller=stranger)

    async def test_an_end_user_cannot_read_a_workspace_that_began_as_a_folder(self, store, tmp_path):
        (repo := tmp_path / "repo").mkdir()
        (repo / "code").write_text("ours")
        coder = commands_on(Workspace(repo, sandbox=PlainShell()))
        async with Runtime(store, [coder]) as rt:
            for commands in (["cp code copy"], []):
                run = await rt.run(coder, commands, "t", caller=Caller("ann"))
                with pytest.raises(Forbidden, match="began as a folder"):
                    await rt.files(run.id, caller=Caller("ann"))
            assert await rt.files(run.id, caller=OPERATOR) == ["code", "copy"]

    async def test_an_end_user_does_not_get_the_saved_results_of_tools(self):
        async with Runtime(":memory:", [job]) as rt:
            run = await rt.run(job, ["mkdir .tool-results; touch .tool-results/1 a"], caller=Caller("ann"))
            assert await rt.files(run.id, caller=Caller("ann")) == ["a"]
            assert await rt.changed_files(run.id) == {"a": "added"}

    async def test_a_private_file_is_there_only_for_those_who_are_cleared(self, store):
        model = Script([ToolCall.of("write_file", path="d/risky", content="fraud"), "done"])
        cleared = Agent("cleared", model=model, tools=files.tools(["staff"]), clearance=["staff"])
        async with Runtime(store, [job, cleared]) as rt:
            base = await rt.run(job, ["mkdir d; touch d/open"], "t")
            run = await rt.run(cleared, "Go.", "t")
            assert await rt.files(run.id, caller=OPERATOR) == ["d/open"]
            assert await rt.diff_files(base.id, other=run.id, caller=OPERATOR) == ""
            with pytest.raises(NotFound):
                await rt.file(run.id, "d/risky", caller=OPERATOR)
            assert (
                await rt.file(run.id, "d/risky", caller=Caller("sam", roles=["operator", "staff"]))
                == b"fraud"
            )
