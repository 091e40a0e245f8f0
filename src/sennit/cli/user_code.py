"""Loads the user's runnables from FILE:NAME, and turns whatever goes wrong into one message."""

import os
import re
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from sennit.core.runnable import Runnable
from sennit.errors import UsageError, suggest
from sennit.graph.graph import Graph
from sennit.runtime.runtime import Runtime
from sennit.runtime.submission import Catalog

_MODULE = re.compile(r"(?!\d)\w+(\.\w+)*")
_NOT_THE_USERS = (
    "<",
    f"{Path(__file__).parents[1]}{os.sep}",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
)


class LoadError(UsageError):
    """The user's code raised an error as it was loaded, at this line of this file."""

    file: str
    line: int | None
    cause: str


def is_users(path: str) -> bool:
    """Tell whether a file is the user's own, and not Python's, Sennit's or an installed package's."""
    return not path.startswith(_NOT_THE_USERS) and f"{os.sep}site-packages{os.sep}" not in path


def folder_of(source: str) -> str:
    """Return the folder from which FILE:NAME is loaded."""
    file, _ = _split(source)
    return os.path.dirname(os.path.abspath(os.path.expanduser(file))) if _is_path(file) else os.getcwd()


@dataclass(frozen=True)
class UserCode:
    """These are the runnables that a FILE:NAME stands for, and their Runtime if it named one."""

    source: str
    """This is FILE:NAME, as the user gave it."""
    runnables: dict[str, Runnable[Any, Any]]
    runtime: Runtime | None = None

    def pick(self, name: str | None) -> Runnable[Any, Any]:
        if name is None and len(self.runnables) > 1:
            names = ", ".join(map(repr, self.runnables))
            raise UsageError(f"{self.source} has several runnables: {names}. Name one with --runnable.")
        if name is not None and name not in self.runnables:
            raise UsageError(f"{self.source} has no runnable named {name!r}. {suggest(name, self.runnables)}")
        return self.runnables[name or next(iter(self.runnables))]


def is_source(text: str, *, surely: bool) -> bool:
    """Return whether an argument names code. Pass `surely` where a run's id or a result could stand too."""
    file, name = _split(text)
    if _is_path(file):
        return not surely or file.endswith(".py")
    package = file.partition(".")[0]
    if not name.isidentifier() or not _MODULE.fullmatch(file) or package in sys.stdlib_module_names:
        return False
    _make_importable(os.getcwd())
    return not surely or package in sys.modules or find_spec(package) is not None


def lookup(source: str, modules: dict[str, ModuleType], *kinds: Any) -> Any:
    """Return what FILE:NAME stands for. A file in `modules` is not run again; `kinds` guide suggestions."""
    file, name = _split(source)
    module = modules.get(file) or modules.setdefault(file, _module(file))
    found = [n for n, value in vars(module).items() if isinstance(value, kinds)]
    if not name:
        raise UsageError(f"Say what to take from {file}, as in {file}:NAME. {suggest('', found)}")
    if not hasattr(module, name):
        raise UsageError(f"{file} has nothing named {name!r}. {suggest(name, found)}")
    return getattr(module, name)


def load(source: str, modules: dict[str, ModuleType] | None = None) -> UserCode:
    value = lookup(source, {} if modules is None else modules, Runnable, Runtime)
    if isinstance(value, Runnable):
        loaded = UserCode(source, {value.name: value})
    elif isinstance(value, Runtime) and value.runnables:
        loaded = UserCode(source, dict(value.runnables), value)
    elif isinstance(value, Runtime):
        raise UsageError(f"The Runtime {source} has no runnables. List them in `Runtime(store, [...])`.")
    else:
        raise UsageError(
            f"{source} is a {type(value).__name__}, not a runnable or a Runtime. "
            "Mark a function with `@flow`, or name a Graph or an Agent."
        )
    for runnable in loaded.runnables.values():
        if isinstance(runnable, Graph):
            runnable.check()
    return loaded


def load_all(sources: list[str]) -> UserCode:
    modules: dict[str, ModuleType] = {}
    loaded = [load(source, modules) for source in sources]
    runtimes = {code.runtime for code in loaded if code.runtime}
    if len(runtimes) > 1:
        raise UsageError("Two Runtimes are named, and each has its own deps. Name one, or make one for all.")
    runnables = Catalog((each for code in loaded for each in code.runnables.values()), is_open=False)
    return UserCode(sources[0], dict(runnables), next(iter(runtimes), None))


def _split(source: str) -> tuple[str, str]:
    """Split FILE:NAME at the last colon, unless that belongs to a drive letter."""
    file, _, name = source.rpartition(":")
    return (file, name) if file and not _is_path(name) else (source, "")


def _is_path(file: str) -> bool:
    return file.endswith(".py") or "/" in file or "\\" in file


def _module(file: str) -> ModuleType:
    if is_path := _is_path(file) or not _MODULE.fullmatch(file):
        path = Path(os.path.expanduser(file)).absolute()
        try:
            text = path.read_bytes()
        except OSError as error:
            nearby = [other.name for other in path.parent.glob("*.py")]
            fix = suggest(path.name, nearby) if nearby else "Check the path."
            raise UsageError(f"Cannot read {file}: {error.strerror}. {fix}") from None
    _make_importable(str(path.resolve().parent) if is_path else os.getcwd())
    try:
        return _execute(path, text) if is_path else import_module(file)
    except ModuleNotFoundError as error:
        if not is_path and f"{file}.".startswith(f"{error.name}."):
            raise UsageError(f"There is no module {file!r}. Give a module's name or a .py file.") from None
        raise _load_error(file, error) from None
    except (Exception, SystemExit) as error:
        raise _load_error(file, error) from None


def _make_importable(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)


def _execute(path: Path, text: bytes) -> ModuleType:
    # Under its own name where that is free, so that a neighbour which imports it gets the same objects.
    name = path.stem
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"_sennit_{name}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    return module


def _load_error(file: str, error: BaseException) -> LoadError:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    cause = str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
        cause = error.msg
    if isinstance(error, SystemExit):
        cause = 'it exits when imported. Put that part under `if __name__ == "__main__":`.'
    where, line = next((p for p in reversed(places) if is_users(p[0])), places[-1])
    where = where.removeprefix(os.getcwd() + os.sep)
    cause = f"{type(error).__name__}: {cause}"
    failure = LoadError(f"Cannot load {file}. {where}, line {line}: {cause}")
    failure.file, failure.line, failure.cause = where, line, cause
    return failure
