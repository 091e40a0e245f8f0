"""A workspace is what the journal says: after a restart, on a thread, in a fork and in a replay."""

import asyncio
import itertools
import threading

import pytest

from sennit import Agent, Caller, Runtime, ask, effect, flow, step
from sennit.errors import WorkspaceError
from sennit.journal.file_history import trees_of, version_at
from sennit.journal.tree_changes import walk
from sennit.models import ToolCall
from sennit.testing import Script, crash_matrix
from sennit.workspace import Completed, Workspace
from tests.workspace.plain_shell import PlainShell


@pytest.fixture
def shell():
    return PlainShell()


@pytest.fixture
def files(shell):
    return Workspace(sandbox=shell)


async def contents(rt, run, at=None):
    row = await rt.store.run(run.id)
    trees = trees_of(rt.store, row.tenant)
    version = await version_at(rt.store, row, trees, at)
    return {path: trees.read(entry).decode() for path, entry in walk(trees, version) if entry.kind == "file"}


def appending(files):
    @flow
    async def append(words: list[str]) -> str:
        for word in words:
            if word == "?":
                await ask("Go on?", bool)
            else:
                await files.shell(f"echo {word} >> log")
        return " ".join((await files.read("log")).split())

    return append


async def go_on(rt, run, value=True):
    await rt.answer(run.questions[0].id, value)
    return await rt.wait(run)


async def test_a_resumed_run_has_its_files_and_repeats_no_command(store, files, shell):
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        run = await rt.run(append, ["a", "?", "b"])
    async with Runtime(store, [append]) as rt:
        assert ((await go_on(rt, run)).output, len(shell.commands)) == ("a b", 2)


async def test_each_line_is_there_once_after_a_crash_at_every_write(files):
    result = await crash_matrix(appending(files), ["a", "?", "b"], answer=lambda _: True, thread="t")
    assert result.run.output == "a b"


async def test_the_first_version_is_read_once(store, tmp_path):
    (folder := tmp_path / "repo").mkdir()
    (folder / "log").write_text("first\n")
    append = appending(Workspace(folder, sandbox=PlainShell()))
    async with Runtime(store, [append]) as rt:
        run = await rt.run(append, [], "t")
        (folder / "log").write_text("second\n")
        later = [await rt.run(append, [], "t"), await rt.replay(run.id), await rt.fork(run.id, 1)]
        assert [each.output for each in later] == ["first"] * 3
        assert (await rt.run(append, [])).output == "second"


async def test_a_thread_keeps_its_workspace_and_tenants_share_nothing(store, files):
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        turns = [("acme", "a"), ("other", "x"), ("acme", "b")]
        runs = [await rt.run(append, [word], "t", caller=Caller("ann", tenant)) for tenant, word in turns]
        assert [run.output for run in runs] == ["a", "x", "a b"]


async def test_a_run_that_wakes_goes_on_top_of_a_follow_up_and_so_does_its_replay(store, files, shell):
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        run = await rt.run(append, ["a", "?", "c"], "t")
        await rt.run(append, ["b"], "t")
        assert (await go_on(rt, run)).output == "a b c"
        assert ((await rt.replay(run.id, offline=True)).output, len(shell.commands)) == ("a b c", 3)


async def test_an_edit_takes_the_files_back(store, files):
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        runs = [await rt.run(append, [word], "t") for word in "abc"]
        assert (await rt.run(append, ["x"], "t", replacing=runs[1].id)).output == "a x"
        assert await contents(rt, runs[2]) == {"log": "a\nb\nc\n"}


async def test_a_fork_at_every_event_goes_on_from_that_events_files(store, files):
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        await rt.run(append, ["0"], "t")
        run = await rt.run(append, ["a", "b"], "t")
        await rt.run(append, ["later"], "t")
        for at in range(1, 6):
            fork = await rt.fork(run.id, at)
            assert (fork.output, await contents(rt, fork, at)) == ("0 a b", await contents(rt, run, at))
        assert (await rt.run(append, [], "t")).output == "0 a b later"


async def test_a_replay_runs_a_command_again_only_if_its_files_differ(store, files, shell):
    @step
    async def choose() -> str:
        return "old"

    @flow
    async def job() -> str:
        await files.shell("echo 1 > first")
        await files.write("second", await choose())
        return (await files.shell("cat first second")).output

    async with Runtime(store, [job]) as rt:
        copy = await rt.replay((await rt.run(job)).id, {"choose": "new"})
    assert (copy.output, shell.commands[2:]) == ("1\nnew", ["cat first second"])


async def test_a_replay_can_be_told_to_run_its_commands_again(store, files, shell):
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        copy = await rt.replay((await rt.run(append, ["a", "b"])).id, rerun=["shell"])
    assert (copy.output, len(shell.commands)) == ("a b", 4)


async def test_a_replay_takes_the_lock_in_its_sources_order(store, files, shell):
    delays = {"a": 0.05, "b": 0}

    @step
    async def think(word: str) -> None:
        await asyncio.sleep(delays[word])

    @flow
    async def branch(word: str) -> None:
        await think(word)
        await files.shell(f"echo {word} >> log")

    @flow
    async def job() -> str:
        await asyncio.gather(branch("a"), branch("b"))
        return await files.read("log")

    async with Runtime(store, [job]) as rt:
        run = await rt.run(job)
        delays.update(a=0, b=0.05)
        assert ((await rt.replay(run.id, rerun=["think"])).output, len(shell.commands)) == (run.output, 2)


async def test_parallel_calls_lose_no_change(store, files):
    @flow
    async def job() -> list[str]:
        await asyncio.gather(*(files.shell(f"echo {n} >> log") for n in range(9)))
        return sorted((await files.read("log")).split())

    async with Runtime(store, [job]) as rt:
        assert (await rt.run(job)).output == list("012345678")


async def test_a_retry_neither_rolls_back_nor_repeats(store, files):
    failures = [OSError()]

    @step(attempts=2, backoff=0)
    async def job() -> str:
        await files.shell("echo a >> log")
        if failures:
            raise failures.pop()
        return await files.read("log")

    async with Runtime(store, [job]) as rt:
        assert (await rt.run(job)).output == "a\n"


async def test_a_change_that_the_code_no_longer_reaches_stops_the_run(store, files):
    numbers = itertools.count()

    @flow
    async def job() -> None:
        await files.shell(f"echo {next(numbers)} >> log")
        await ask("Go on?", bool)

    async with Runtime(store, [job]) as rt:
        run = await go_on(rt, await rt.run(job))
        assert "the change of files by 'shell'" in run.error.message
        assert await contents(rt, run) == {"log": "0\n"}


async def test_a_cancelled_command_is_dead_before_the_next_begins_and_leaves_nothing(store, caplog):
    class Slow(PlainShell):
        def run(self, command, folder, *, timeout, stop):
            (folder / "half").touch()
            started.set()
            stop.wait()
            order.append("dead")
            return Completed(137, "")

    files, order, started = Workspace(sandbox=Slow()), [], threading.Event()

    @flow
    async def job() -> list[str]:
        task = asyncio.create_task(files.shell("endless"))
        await step(lambda: started.wait(), name="wait")()
        task.cancel()
        names = await files.list()
        order.append("next")
        return names

    async with Runtime(store, [job]) as rt:
        assert ((await rt.run(job)).output, order) == ([], ["dead", "next"])
    assert not [record for record in caplog.records if record.name == "asyncio"]


@pytest.mark.parametrize("again", ["replay", "fork", "regenerate"])
async def test_a_reused_effect_brings_its_file_changes(store, again):
    files = Workspace(sandbox=(shell := PlainShell(has_network=True)))
    append = appending(files)
    async with Runtime(store, [append]) as rt:
        run = await rt.run(append, ["a", "b"], "t")
        ways = {
            "replay": lambda: rt.replay(run.id),
            "fork": lambda: rt.fork(run.id, 1),
            "regenerate": lambda: rt.run(append, ["a", "b"], "t", replacing=run.id),
        }
        assert ((await ways[again]()).output, len(shell.commands)) == ("a b", 2)


async def test_a_network_command_in_doubt_leaves_the_files_and_is_put_to_a_person(store):
    class Cut(PlainShell):
        def run(self, command, folder, **terms):
            super().run(command, folder, **terms)
            raise WorkspaceError("It took too long.")

    files = Workspace(sandbox=(shell := Cut(has_network=True)))

    @flow
    async def job() -> None:
        with pytest.raises(WorkspaceError):
            await files.shell("touch sent")
        await files.shell("touch sent")

    async with Runtime(store, [job]) as rt:
        run = await rt.run(job)
        assert ([q.kind for q in run.questions], len(shell.commands)) == (["in_doubt"], 1)
        assert await contents(rt, run) == {}


async def test_an_approval_is_for_the_files_that_were_there(store, files):
    published = []

    @effect(approve=True)
    async def publish() -> None:
        published.append(await files.read("log"))

    @flow
    async def job() -> None:
        await files.write("log", "draft\n")
        await publish()

    async with Runtime(store, [job, append := appending(files)]) as rt:
        run = await rt.run(job, thread="t")
        await rt.run(append, ["sneaked"], "t")
        run = await go_on(rt, run)
        assert (run.status, published) == ("waiting", [])
        await go_on(rt, run)
        assert published == ["draft\nsneaked\n"]


async def test_commands_can_need_approval(store, shell):
    append = appending(Workspace(sandbox=shell, approve="staff"))
    async with Runtime(store, [append]) as rt:
        run = await rt.run(append, ["a"])
        assert (run.questions[0].about, shell.commands) == ({"command": "echo a >> log"}, [])
        assert (await go_on(rt, run)).output == "a"


async def test_a_function_chooses_the_commands_that_need_approval(shell):
    files = Workspace(sandbox=shell, approve=lambda command: "staff" if "risky" in command else None)
    async with Runtime(":memory:") as rt:
        run = await rt.run(appending(files), ["safe", "risky"])
        assert (run.questions[0].to, shell.commands) == ("staff", ["echo safe >> log"])


class TestApprovedCommandWithNoNetwork:
    @pytest.fixture
    def job(self, shell):
        files = Workspace(sandbox=shell, approve=True)

        @step
        async def choose(word: str) -> str:
            return word

        @flow
        async def job(word: str) -> str:
            await files.write("a", await choose(word))
            output = (await files.shell("cat a; cat a >> b")).output
            await ask("Go on?", bool)
            return f"{output} {await files.read('b')}"

        return job

    async def finish(self, rt, run):
        while run.questions:
            run = await go_on(rt, run)
        return run

    async def test_a_crash_leaves_no_doubt(self, job):
        asked = set()
        result = await crash_matrix(job, "x", answer=lambda question: asked.add(question.kind) or True)
        assert (result.run.output, "in_doubt" in asked) == ("x x", False)

    async def test_of_two_that_are_approved_at_once_the_second_is_asked_again(self, store, shell):
        files = Workspace(sandbox=shell, approve=True)

        @flow
        async def job() -> list[str]:
            await files.open()
            await asyncio.gather(files.shell("touch a"), files.shell("touch b"))
            return await files.list()

        async with Runtime(store, [job]) as rt:
            run = await rt.run(job)
            await asyncio.gather(*(rt.answer(question.id, True) for question in run.questions))
            run = await rt.wait(run)
            assert (len(run.questions), len(shell.commands)) == (1, 1)
            assert (await go_on(rt, run)).output == ["a", "b"]

    async def test_an_edit_runs_it_on_the_new_files(self, store, job):
        async with Runtime(store, [job]) as rt:
            run = await self.finish(rt, await rt.run(job, "old", "t"))
            edit = await rt.run(job, "new", "t", replacing=run.id)
            assert [question.kind for question in edit.questions] == ["approval"]
            assert (await self.finish(rt, edit)).output == "new new"

    async def test_a_replay_runs_it_again_only_if_its_files_differ(self, store, job, shell):
        async with Runtime(store, [job]) as rt:
            run = await self.finish(rt, await rt.run(job, "old"))
            assert ((await rt.replay(run.id)).output, len(shell.commands)) == ("old old", 1)
            assert (await self.finish(rt, await rt.replay(run.id, {"choose": "new"}))).output == "new new"


class TestPrivateFiles:
    def agent(self, files, name, clearance, *calls):
        model = Script([*(ToolCall.of(tool, **arguments) for tool, arguments in calls), "done"])
        return Agent(name, model=model, tools=files.tools(clearance), clearance=clearance), model

    async def results_after_a_private_write(self, store, files, *calls):
        secret = ("shell", {"command": "mkdir -p notes; echo fraud > notes/risky"})
        cleared, _ = self.agent(files, "cleared", ["staff"], secret)
        public, model = self.agent(files, "public", [], *calls)

        @flow
        async def job() -> str:
            await files.write("notes/open", "hello")
            await cleared("Go.")
            await public("Go.")
            return await files.read("notes/risky")

        async with Runtime(store, [job]) as rt:
            run = await rt.run(job, caller=(ann := Caller("ann")))
            assert (await rt.get(run.id)).output == "fraud\n"
            assert "fraud" not in repr([run.output, *[e.value async for e in rt.events(run.id, caller=ann)]])
        return [message.content for message in model.requests[-1].messages if message.role == "tool"]

    async def test_an_error_does_not_quote_a_private_link(self, store, files):
        cleared, _ = self.agent(files, "cleared", ["staff"], ("shell", {"command": "ln -s fraud link"}))

        @flow
        async def job() -> str:
            await cleared("Go.")
            return await files.read("link")

        async with Runtime(store, [job]) as rt:
            run = await rt.run(job, caller=Caller("ann"))
        assert "'link' is a link to a private path" in run.error.message

    async def test_another_agent_finds_neither_their_text_nor_their_names(self, store, files):
        looks = [
            ("list_files", {"path": "notes"}),
            ("grep_files", {"pattern": "."}),
            ("shell", {"command": "grep -r ."}),
        ]
        results = await self.results_after_a_private_write(store, files, *looks)
        assert results == ["open (5)", "notes/open:1:hello", "Exit code 0\nnotes/open:hello"]

    @pytest.mark.parametrize(
        "call",
        [
            ("write_file", {"path": "notes/risky", "content": ""}),
            ("delete_file", {"path": "notes"}),
            ("shell", {"command": "echo x > notes/risky"}),
            ("shell", {"command": "rm -r notes"}),
            ("shell", {"command": "rm -r notes; touch notes"}),
        ],
    )
    async def test_another_agent_cannot_destroy_them(self, store, files, call):
        await self.results_after_a_private_write(store, files, call)
