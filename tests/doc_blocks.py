"""Runs a page's Python blocks as a script would: in a process of its own, as `__main__`."""

import ast
import asyncio
import contextlib
import inspect
import io
import os
import re
import subprocess
import sys
import textwrap
import tokenize
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = [file.stem.removeprefix("check_") for file in sorted(ROOT.glob("tests/live/frameworks/check_*.py"))]
BLOCK = re.compile(r"^ *(`{3,})(?:python|py)\b *([^\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


def blocks(page, peer=""):
    """(line, source) of those that run in this framework's environment, or by default in Sennit's own."""
    text = page.read_text(encoding="utf-8")
    found = (m for m in BLOCK.finditer(text) if (m[2] if m[2] in PEERS else "") == peer)
    return [(text.count("\n", 0, m.start()) + 1, textwrap.dedent(m[3])) for m in found]


def shown(source):
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return [t.string[3:].rstrip() for t in tokens if t.type == tokenize.COMMENT and t.string.startswith("#>")]


def stay_offline(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if os.fsdecode(host or "localhost") not in ("localhost", "127.0.0.1", "::1"):
        raise OSError(f"Examples run offline, and this one asked for {host!r}.")


def run_blocks(page, peer):
    sys.addaudithook(stay_offline)
    # Pydantic and dataclasses look annotations up in the module that a class names.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    with asyncio.Runner() as runner:
        for line, source in blocks(page, peer):
            # The blank lines make a traceback's numbers those of the page.
            code = compile("\n" * line + source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            with contextlib.redirect_stdout(io.StringIO()) as output:
                if inspect.iscoroutine(result := eval(code, vars(module))):
                    runner.run(result)
            printed = [text.rstrip() for text in output.getvalue().splitlines()]
            if printed != shown(source):
                sys.exit(f"{page}, line {line}: the block shows {shown(source)} but prints {printed}.")


def complaint_about(page, folder, peer="", python=sys.executable):
    env = {name: value for name, value in os.environ.items() if not name.startswith("SENNIT_")}
    done = subprocess.run(
        [python, "-P", "-X", "utf8", __file__, page, peer],
        cwd=folder,
        env={**env, "HF_HUB_OFFLINE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    return f"Exit status {done.returncode}. {done.stderr}" if done.returncode else ""


if __name__ == "__main__":
    run_blocks(Path(sys.argv[1]), sys.argv[2])
