"""Every Python block in the README and docs runs, and prints what its `#>` comments show.

Each page runs in an empty folder. A block whose fence names another framework, as in "python langgraph",
is left to tests/live/test_frameworks.py.

The rest holds the manual to the code: its links, and the tests, commands, routes and names that it lists.
"""

import functools
import importlib
import re
import textwrap
import tomllib

import pytest

from tests.doc_blocks import PEERS, ROOT, blocks, complaint_about, shown

MANUAL = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in MANUAL if blocks(page)]
FIRST_PAGES = ["README.md", "README.zh.md", "docs/tutorial.md"]


def case_of(page):
    """Each page takes a process, so the quick suite runs only those that a new user meets first."""
    name = page.relative_to(ROOT).as_posix()
    return pytest.param(page, id=name, marks=() if name in FIRST_PAGES else pytest.mark.slow)


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES])
def test_examples_run_and_print_what_they_show(page, tmp_path):
    if complaint := complaint_about(page, tmp_path):
        pytest.fail(complaint, pytrace=False)


@pytest.mark.parametrize("peer", PEERS)
def test_a_moved_program_shows_the_same_result_as_before(peer):
    page = ROOT / "docs" / "moving.md"
    [(start, before)] = blocks(page, peer)
    after = next(source for line, source in blocks(page) if line > start)
    assert shown(after) == shown(before) != []


def check(folder, *sources):
    page = folder / "page.md"
    page.write_text("".join(f"```python\n{textwrap.dedent(s).strip()}\n```\n" for s in sources))
    return complaint_about(page, folder)


def test_blocks_share_a_module_and_a_loop(tmp_path):
    first = """
        import asyncio, pydantic
        class Line(pydantic.BaseModel):
            count: int
        loop = await asyncio.sleep(0, asyncio.get_running_loop())
    """
    script = "print(asyncio.run(asyncio.sleep(0, 1)))  #> 1"
    last = """
        class Order(pydantic.BaseModel):
            line: "Line"
        async with asyncio.timeout(5):
            print(Order(line={"count": "2"}), loop is asyncio.get_running_loop())
        #> line=Line(count=2) True
    """
    assert check(tmp_path, first, script, last) == ""


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("print(1)\n#> 2", "line 1: the block shows ['2'] but prints ['1']"),
        ("print(1)", "shows [] but prints ['1']"),
        ("x = 1\n1 / 0", 'page.md", line 3'),
        ("import sys; sys.audit('socket.getaddrinfo', 'example.invalid')", "Examples run offline"),
    ],
)
def test_a_wrong_example_fails(tmp_path, source, complaint):
    assert complaint in check(tmp_path, source)


@functools.cache
def prose(page):
    return re.sub(r"(?ms)^ *(`{3,}).*?^ *\1 *$", "", (ROOT / page).read_text(encoding="utf-8"))


def links(page):
    """(file, anchor) of each relative link."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def first_cells(text):
    """What is in backticks in the first column of the tables."""
    cells = re.findall(r"(?m)^\| (.*?) \|", text)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


def test_links_resolve():
    broken = [
        f"{page.name} links to {file.name} {anchor}"
        for page in MANUAL
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("readme", ["README.md", "README.zh.md"])
def test_a_readme_lists_every_page(readme):
    assert not set(MANUAL) - {ROOT / readme} - {file for file, _ in links(ROOT / readme)}


def test_each_promise_has_an_edge_and_tests_that_exist():
    promises = prose("docs/promises.md").split("\n## ")[1:]
    assert promises
    for promise in promises:
        tests = re.findall(r"`([\w/]+\.py)::(\w+)`", promise)
        assert tests and "**Edge.**" in promise, promise
        for file, name in tests:
            source = (ROOT / "tests" / file).read_text(encoding="utf-8")
            assert re.search(rf"(?m)^(async def|def|class) {name}\(", source), f"{file} has no {name}."


def test_the_architecture_page_names_every_package_and_only_paths_that_exist():
    page, source = prose("docs/architecture.md"), ROOT / "src/sennit"
    paths = re.findall(r"`((?!tests/|src/)\w+/[\w/.]*)`", page)
    assert paths and [path for path in paths if not (source / path).exists()] == []
    packages = [file.parent.name for file in source.glob("*/__init__.py")]
    assert [package for package in packages if f"`{package}`" not in page] == []


def test_the_source_neither_pickles_nor_patches_the_loop():
    banned = re.compile(r"(import|from) (\w*pickle|shelve|marshal|dill|nest_asyncio)\b|set_event_loop_policy")
    assert [file for file in ROOT.glob("src/**/*.py") if banned.search(file.read_text("utf-8"))] == []


def test_every_command_option_and_variable_is_named():
    from sennit.cli.app import COMMANDS, load_command

    def leaves(command, name=""):
        for word, inner in getattr(command, "commands", {}).items():
            yield from leaves(inner, f"{name} {word}".strip())
        if not hasattr(command, "commands"):
            yield name, command

    commands = dict(leaf for name in COMMANDS for leaf in leaves(load_command(name), name))
    page = prose("docs/cli.md")
    rows = first_cells(page)
    assert [name for name in commands if not any(f"{row} ".startswith(f"{name} ") for row in rows)] == []
    words = set(re.findall(r"[\w-]+", page + prose("docs/server.md")))
    options = [option for command in commands.values() for option in command.params]
    flags = [[*option.opts, *option.secondary_opts] for option in options if option.opts[0].startswith("--")]
    assert [spellings for spellings in flags if words.isdisjoint(spellings)] == []
    assert {option.envvar for option in options if option.envvar} - words == set()
    assert set(re.findall(r"`(--[\w-]+)", page)) - {flag for each in flags for flag in each} == set()


def test_every_route_is_named():
    from sennit import Runtime
    from sennit.server import create_app

    paths = create_app(Runtime(":memory:")).openapi()["paths"]
    listed = {cell for cell in first_cells(prose("docs/server.md")) if re.match(r"[A-Z]+ /", cell)}
    assert listed == {f"{method.upper()} {path}" for path in paths for method in paths[path]}


def test_every_public_name_is_named():
    from tests.test_api import MODULES

    public = {module: set(importlib.import_module(module).__all__) for module in MODULES}
    sections = re.findall(r"(?ms)^## `(.*?)`$(.*?)(?=^## |\Z)", prose("docs/reference.md"))
    listed = {module: first_cells(text) for module, text in sections}
    assert listed.keys() == public.keys()
    assert {module: odd for module in public if (odd := listed[module] ^ public[module])} == {}


def test_every_extra_is_named():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert first_cells(prose("docs/install.md")) == set(project["optional-dependencies"])
