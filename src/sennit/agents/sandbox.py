"""Runs a model's own code in a sandbox, and tells the model what the code printed or raised."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from keyword import iskeyword
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from sennit import Duration, Effect, Function
from sennit.agents.prompts import as_data, as_text
from sennit.agents.tools import Tool
from sennit.errors import UsageError
from sennit.extend import RunContext
from sennit.extend.checks import Option, missing_extra
from sennit.extend.trees import FILES, MOUNT
from sennit.workspace import Access, View

if TYPE_CHECKING:
    from pydantic_monty import ResourceLimits

    from sennit.agents.monty_files import MontyFiles

MAX_OUTPUT_CHARS = 10_000
MODULES = (
    *("base64", "bisect", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "functools"),
    *("hashlib", "itertools", "json", "math", "random", "re", "statistics", "time", "typing", "unicodedata"),
)
_PREVIEW_CHARS = 200
_NO_FILES = "and no files, network or environment variables. "
_WITH_FILES = (
    "and no network or environment variables. The current folder is the workspace: use `open`, `pathlib` "
    "and `os` on its files. Changes to them are kept unless the script fails. "
)
_MAX_FILE_CALLS = 1_000_000


@runtime_checkable
class Sandbox(Protocol):
    """A sandbox runs a script. Its calls are effects, unless it has a false `side_effects` attribute."""

    description: str
    """This is what the model must know: the language, the libraries and the limits."""

    async def run(self, code: str, inputs: Mapping[str, Any]) -> str:
        """Return what the code printed, then any error. `inputs` are its variables, as JSON data."""


class MontySandbox:
    """This sandbox runs a subset of Python with no files, network or environment, a process a script."""

    side_effects = False

    def __init__(self, *, timeout: Duration = 5, megabytes: int = 128) -> None:
        self.timeout = Option(timeout, "`timeout` of a MontySandbox").seconds()
        self.megabytes = Option(megabytes, "`megabytes` of a MontySandbox").whole_number()
        if not self.timeout:
            raise UsageError("`timeout` of a MontySandbox is 0. Give the seconds that a script may take.")
        try:
            import pydantic_monty  # noqa: F401
        except ImportError as error:
            raise missing_extra("code", "The code tool") from error
        self.description = (
            f"The language is a subset of Python, with only these modules: {', '.join(MODULES)}. "
            "There is no numpy, pandas, enum, `yield`, `del`, `input`, method decorator or subclass of a "
            f"built-in type, {_NO_FILES}"
            f"A script may take {self.timeout:g} s and {self.megabytes} MB."
        )

    async def run(self, code: str, inputs: Mapping[str, Any]) -> str:
        # Not AsyncMonty: it wakes the loop from threads of its own, which Python does not wait for at exit.
        # One that is still inside that call when the interpreter shuts down aborts the process.
        killer = _ProcessKiller()
        try:
            said: str = await RunContext.in_thread(lambda: self._run(code, inputs, killer)[0])
        finally:
            killer.kill()
        return said

    def _run_on_files(self, code: str, inputs: Mapping[str, Any], view: View) -> str:
        """Run a script on a workspace's files. This blocks."""
        from sennit.agents.monty_files import MontyFiles

        files, killer, before = MontyFiles(view), _ProcessKiller(), view.version
        # Monty's own clock stands still while this process serves a file.
        with killer.killing(when=view.stop, after=2 * self.timeout + 5):
            said, has_succeeded = self._run(code, inputs, killer, files)
        if files.failure:
            raise files.failure
        if has_succeeded:
            files.flush()
        elif view.version != before:
            view.version = before
            said += "\nNone of the script's changes to files were kept."
        return said

    def _run(
        self,
        code: str,
        inputs: Mapping[str, Any],
        killer: "_ProcessKiller",
        files: "MontyFiles | None" = None,
    ) -> tuple[str, bool]:
        """Return what a script printed or raised, and whether it ran to its end."""
        import pydantic_monty as monty

        output = _Output()
        limits: ResourceLimits = {
            "max_feed_duration_secs": self.timeout,
            "max_total_sleep_secs": self.timeout,
            "max_memory": self.megabytes * 2**20,
        }
        if files:
            limits["max_suspensions"] = _MAX_FILE_CALLS
        try:
            with (
                # The watchdog kills a process that is too stuck to notice its own limit.
                monty.Monty(max_processes=1, request_timeout=self.timeout + 5) as pool,
                pool.checkout(limits=limits) as session,
                killer.watching(session.worker_pid),
            ):
                # A last expression's value would be built in this process, where no limit holds.
                session.feed_run(
                    f"{code}\n\npass",
                    inputs=dict(inputs),
                    print_callback=lambda _, text: output.add(text),
                    os=files,
                    cwd=MOUNT if files else None,
                )
            return str(output), True
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            output.add_line(error.display())
            if isinstance(error.exception(), ImportError):
                output.add_line(f"The modules are: {', '.join(MODULES)}.")
        except monty.MontyCrashedError as error:
            output.add_line(f"The sandbox stopped: {error}. Use less time and memory.")
        return str(output), False


class _ProcessKiller:
    """A thread cannot be cancelled, so a cancel ends the process that the thread is waiting for."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._pid: int | None = None
        self._is_killed = False

    @contextmanager
    def watching(self, pid: int | None) -> Iterator[None]:
        self._pid = pid
        if self._is_killed:
            self.kill()
        try:
            yield
        finally:
            # The pool is about to reap the process, and its id may then be given to another.
            with self._lock:
                self._pid = None

    @contextmanager
    def killing(self, *, when: Event, after: float) -> Iterator[None]:
        """Kill the process if the event is set or the seconds pass before the block ends."""
        ended, deadline = Event(), time.monotonic() + after

        def watch() -> None:
            while not ended.wait(0.05):
                if when.is_set() or time.monotonic() > deadline:
                    self.kill()

        Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def kill(self) -> None:
        self._is_killed = True
        with self._lock, suppress(OSError):
            if self._pid is not None:
                os.kill(self._pid, getattr(signal, "SIGKILL", signal.SIGTERM))


class _Output:
    """This keeps the start of a text and its end, where the error is, in bounded memory."""

    _HALF = MAX_OUTPUT_CHARS // 2 - 50  # leaves room for the remark between them

    def __init__(self) -> None:
        self._text = ""
        self._cut = 0

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > (2 * self._HALF if self._cut else MAX_OUTPUT_CHARS):
            self._cut += len(self._text) - 2 * self._HALF
            self._text = self._text[: self._HALF] + self._text[-self._HALF :]

    def add_line(self, text: str) -> None:
        self.add(text if self._text[-1:] in ("", "\n") else f"\n{text}")

    def __str__(self) -> str:
        remark = f"\n[{self._cut:,} characters are left out. Print less.]\n" if self._cut else ""
        return self._text[: self._HALF] + remark + self._text[self._HALF :]


def code_tool(
    sandbox: Sandbox | None = None, *, inputs: Mapping[str, Any] | None = None, name: str = "run_code"
) -> Function[[str], str]:
    """Make a tool that runs a script, by default in a `MontySandbox()`.

    `inputs` are the script's variables: values, or functions that fetch one at each call. They arrive as JSON
    data, without their private fields.
    """
    box = MontySandbox() if sandbox is None else sandbox
    if not isinstance(box, Sandbox):
        raise UsageError(f"The sandbox of {name!r} is {box!r:.80}. It needs a `description` and a `run`.")
    given = dict(inputs or {})
    for variable in given:
        if not isinstance(variable, str) or not variable.isidentifier() or iskeyword(variable):
            raise UsageError(f"An input of {name!r} is named {variable!r}. Give it the name of a variable.")

    async def run_code(code: str) -> str:
        return _shown(await box.run(code, await _fetched(given)))

    run_code.__doc__ = (
        "Run a script, and get what it prints or the error that it raises. Nothing is kept between calls, "
        f"so send the whole script each time. {box.description}"
        + "".join(f"\nThe variable `{variable}` is set: {_preview(v)}" for variable, v in given.items())
    )
    if getattr(box, "side_effects", True):
        return Effect(run_code, name)
    # A subclass with a `run` of its own must see every script, so it gets no files.
    if isinstance(box, MontySandbox) and type(box).run is MontySandbox.run:
        return _MontyTool(run_code, name, box, given)
    return Function("step", run_code, name)


class _MontyTool(Function[[str], str]):
    """This code tool can be given the files of its agent's workspace."""

    def __init__(
        self, run: Callable[..., Any], name: str, box: MontySandbox, inputs: Mapping[str, Any]
    ) -> None:
        super().__init__("step", run, name)
        self._box, self._inputs = box, inputs

    def on_files(self, access: Access) -> Function[[str], str]:
        async def run_code(code: str) -> str:
            data = await _fetched(self._inputs)
            return await access.work(
                str, lambda view: _shown(self._box._run_on_files(code, data, view)), code, data
            )

        run_code.__doc__ = self.description.replace(_NO_FILES, _WITH_FILES).replace(
            "Nothing is", "No variable is", 1
        )
        return Function(FILES, run_code, self.name)


def on_files(tool: Tool, access: Access) -> Tool:
    """Return a code tool whose scripts see a workspace's files. Any other tool is returned as it is."""
    if tool.set or not isinstance(tool.runnable, _MontyTool):
        return tool
    with_files = tool.calling(tool.runnable.on_files(access))
    with_files.sequential = True
    return with_files


async def _fetched(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {k: as_data(await RunContext.in_thread(v) if callable(v) else v, ()) for k, v in inputs.items()}


def _shown(said: str) -> str:
    output = _Output()
    output.add(as_text(said, ()))
    return str(output) or "The script printed nothing. Use print() to see a value."


def _preview(value: Callable[[], Any] | Any) -> str:
    if callable(value):
        return " ".join((value.__doc__ or "print it to see its shape.").split())
    text = repr(as_data(value, ()))
    return text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}... (and more)"
