"""Gives `sennit new`, which makes a small project from the files in `templates` by filling in `$names`."""

import json
import re
import shlex
from importlib.metadata import distributions
from pathlib import Path
from string import Template
from typing import Annotated, Literal, NamedTuple

import typer

from sennit.cli import output
from sennit.errors import UsageError

app = typer.Typer(rich_markup_mode=None)

TEMPLATES = Path(__file__).parents[1] / "templates"


class Starter(NamedTuple):
    """This says what a template makes, what `app.py` calls it, and how to give it a first input."""

    kind: str
    runnable: str
    arguments: list[str]

    @property
    def first_run(self) -> list[str]:
        return ["run", f"app.py:{self.runnable}", *self.arguments]


STARTERS = {
    "graph": Starter("graph", "graph", ['{"topic": "green tea"}']),
    "chat": Starter("chat", "chat", ["green tea"]),
    "crew": Starter("crew", "crew", ['{"topic": "green tea"}']),
    "support": Starter("support chat", "support", ["Please refund order 1001", "--thread", "ann"]),
    "workspace": Starter("workspace agent", "coder", ["Mend the failing test"]),
}


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A new or empty folder.")],
    template: Annotated[
        Literal["graph", "chat", "crew", "support", "workspace"],
        typer.Option(help="A graph, a group chat, a crew, a support chat or a workspace agent."),
    ] = "graph",
) -> None:
    """Make a small project, whose test passes with no key."""
    if not name.strip() or not name.isprintable():
        raise UsageError(f"{name!r} cannot name a project. Give a folder's name, such as my-desk.")
    folder = Path(name)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{name} is already there, and is not an empty folder. Give another name.")
        files = _files(folder.resolve().name, template)
        for file, text in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot make {name}: {error.strerror}. Give another name or place.") from None
    starter = STARTERS[template]
    output.line(f"Made a {starter.kind} project in {folder.resolve()}. README.md has more. To run it there:")
    output.line(f"  {output.hint(*starter.first_run)}")


def _files(title: str, template: str) -> dict[Path, str]:
    """Return the text of each file, by its path in the project."""
    # The module is always `app`, so any name will do. The suffix keeps a project named "sennit" or "pytest"
    # from being installed in that package's place.
    package = "-".join([*(re.findall("[a-z0-9]+", title.lower()) or ["my"]), "app"])
    starter, own = STARTERS[template], TEMPLATES / template
    section = own / "section.md"  # What only this template's README says.
    values = {
        "title": title,
        "package": package,
        "kind": starter.kind,
        "runnable": starter.runnable,
        "run": shlex.join(starter.first_run),
        "own_section": section.read_text(encoding="utf-8") if section.exists() else "",
        "dependencies": _dependencies(),
    }
    sources = {Path(path.stem.replace("dot-", ".")): path for path in TEMPLATES.glob("*.tmpl")}
    sources |= {path.relative_to(own).with_suffix(""): path for path in own.rglob("*.tmpl")}
    return {
        file: Template(source.read_text(encoding="utf-8")).substitute(values)
        for file, source in sources.items()
    }


def _dependencies() -> str:
    """Require Sennit from where this copy came. By its bare name, an index could give another's package."""
    installed = next(iter(distributions(name="sennit")), None)
    origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    if not origin:
        return "[]"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        # The pip that comes with Python 3.11 refuses "git+file:///", for its lack of a host.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return json.dumps([f"sennit @ {url}"], ensure_ascii=False)
