import pytest

from sennit import Agent, Runtime, flow
from sennit.errors import UsageError, WorkspaceError
from sennit.models import File, ToolCall
from sennit.testing import Script
from sennit.workspace import Workspace
from tests.workspace.plain_shell import PlainShell


@pytest.fixture
def files(tmp_path):
    repo = tmp_path / "repo"
    (repo / "src").mkdir(parents=True)
    (repo / "src/main.py").write_text("def add(a, b):\n    return a - b\n")
    (repo / "notes 茶.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    (repo / "chart.png").write_bytes(b"\x89PNG\0")
    (repo / "out").symlink_to(tmp_path)
    return Workspace(repo, sandbox=PlainShell())


async def test_read_gives_the_exact_text(files):
    assert await files.read("notes 茶.txt") == "\ufeffone\r\ntwo\r\n"


async def test_changes_last_without_a_runtime_and_leave_the_folder_alone(files):
    await files.write("new/log.txt", "one\n")
    done = await files.shell("echo two >> new/log.txt; cat new/log.txt; exit 3")
    assert (done.exit_code, done.output, await files.read("/work/new/log.txt")) == (
        3,
        "one\ntwo\n",
        "one\ntwo\n",
    )
    assert not (files.folder / "new").exists()


async def test_list_glob_and_grep(files):
    assert await files.list() == ["chart.png", "notes 茶.txt", "out", "src/"]
    assert await files.glob("**/*.{py,txt}") == ["notes 茶.txt", "src/main.py"]
    assert await files.glob("*.py") == []
    assert await files.grep("^two$|return") == ["notes 茶.txt:2:two", "src/main.py:2:    return a - b"]
    assert await files.grep("o", glob="*.txt") == ["notes 茶.txt:1:\ufeffone", "notes 茶.txt:2:two"]


async def test_a_pattern_that_backtracks_is_quick(files):
    await files.write("a.txt", "a" * 5000 + "!")
    assert await files.grep("^(a+)+$") == []


async def test_an_edit_keeps_a_files_line_ends_and_mode(files):
    await files.shell("chmod 755 notes*")
    await files.edit("notes 茶.txt", "one\ntwo", "1\n2")
    assert await files.read("notes 茶.txt") == "\ufeff1\r\n2\r\n"
    assert (await files.shell("stat -c %a notes*")).output == "755\n"


async def test_delete_removes_a_folder_with_its_files(files):
    await files.delete("src")
    assert "src/" not in await files.list()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("read", ["../secret"], "outside the workspace"),
        ("write", ["/etc/passwd", "x"], "outside the workspace"),
        ("read", ["out/store.db"], "'out' is a link"),
        ("write", ["out/new", "x"], "'out' is a link"),
        ("write", ["out", "x"], "is a link"),
        ("write", ["src/main.py/x", "x"], "is a file"),
        ("write", ["", "x"], "is a folder"),
        ("write", ["a/" * 65, "x"], "too long"),
        ("read", ["src"], "a folder"),
        ("read", ["nothing"], "There is no 'nothing'"),
        ("read", ["chart.png"], "not UTF-8"),
        ("edit", ["src/main.py", "absent", "x"], "is not in"),
        ("edit", ["src/main.py", "a", "x"], "3 times"),
        ("grep", ["(unclosed"], "not valid"),
        ("delete", ["."], "top folder"),
    ],
)
async def test_a_bad_call_says_why_and_changes_nothing(files, method, arguments, message):
    before = await files.glob("**")
    with pytest.raises(WorkspaceError, match=message):
        await getattr(files, method)(*arguments)
    assert await files.glob("**") == before


async def test_a_write_past_the_size_is_refused():
    files = Workspace(max_bytes=10)
    await files.write("a", "12345678")
    with pytest.raises(WorkspaceError, match="10 bytes"):
        await files.write("b", "123")


async def test_files_go_in_and_come_out_as_files(store):
    files = Workspace()

    @flow
    async def job(given: File) -> File:
        await files.write("in.png", given)
        return await files.file("in.png")

    async with Runtime(store, [job]) as rt:
        output = (await rt.run(job, File("image/png", b"\0" * 2_000_000))).output
        assert (output.name, output.media_type, output.size) == ("in.png", "image/png", 2_000_000)


async def test_a_store_in_the_folder_is_left_out(tmp_path):
    files = Workspace(tmp_path)
    (tmp_path / "a.txt").touch()

    @flow
    async def job() -> list[str]:
        return await files.list()

    async with Runtime(tmp_path / "runs.db", [job]) as rt:
        assert (await rt.run(job)).output == ["a.txt"]


async def test_two_objects_with_one_folder_share_the_files(files):
    @flow
    async def job() -> str:
        await files.write("new", "shared")
        return await Workspace(files.folder, timeout=5).read("new")

    async with Runtime(":memory:") as rt:
        assert (await rt.run(job)).output == "shared"


async def test_a_run_has_one_workspace(files):
    @flow
    async def job() -> None:
        await files.open()
        await Workspace().open()

    with pytest.raises(UsageError, match="can have only one"):
        await job()


async def told(files, tool, **arguments):
    model = Script([ToolCall.of(tool, **arguments), "done"])
    await Agent("coder", model=model, tools=files.tools())("Go.")
    return model.requests[-1].messages[-1]


async def test_a_model_reads_a_file_in_parts(files):
    await files.write("long.txt", "".join(f"line {n}\n" for n in range(1, 11)))
    page = await told(files, "read_file", path="long.txt", line=4, lines=2)
    assert page.content == "4\tline 4\n5\tline 5\n[The file has 10 lines. Read on with line=6.]"


async def test_a_model_reads_a_very_long_line_in_parts(files):
    await files.write("one.json", "x" * 16_000 + "end")
    assert (await told(files, "read_file", path="one.json")).content.endswith("line=1, column=16001.]")
    assert (await told(files, "read_file", path="one.json", column=16_001)).content == "1\tend"


async def test_a_model_is_shown_an_image(files):
    [image] = (await told(files, "read_file", path="chart.png")).files
    assert (image.media_type, image.data) == ("image/png", b"\x89PNG\0")


async def test_a_model_is_told_why_a_path_is_refused(files):
    assert "outside the workspace" in (await told(files, "write_file", path="../x", content="")).content


async def test_a_shell_that_cannot_run_is_refused_and_the_model_goes_on():
    class Missing(PlainShell):
        def check(self):
            raise UsageError("Install it.")

    sandbox = Missing()
    assert "Install it." in (await told(Workspace(sandbox=sandbox), "shell", command="true")).content
    assert sandbox.commands == []
