"""The built wheel, in environments of its own outside the checkout, on the Python that runs the tests."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import Request, urlopen

import pytest

from tests.test_packaging import PROJECT, ROOT

NEEDS = {
    "llm": "asyncio.run(Agent('a', model=LLM('ollama:qwen3'))('Hello'))",
    "embeddings": "from sennit.models import embeddings as e; asyncio.run(e.LocalEmbedder().embed(['a']))",
    "documents": "from sennit.agents.retrieval.formats import extract; extract('a.pdf', b'', 'utf-8')",
    "code": "from sennit.agents import code_tool; code_tool()",
    "yaml": "open('a.yaml', 'w').write('a: b'); Crew.from_yaml('a.yaml', 'a.yaml')",
    "cron": "with Runtime(':memory:').blocking() as rt: rt.call(ops.schedule, 'a', '0 9 * * *', step(now))",
    "server": "import sennit.server",
    "telemetry": "import sennit.telemetry",
    "client": "from sennit.client import Client; Client('http://127.0.0.1:8000', 'key')",
    "postgres": "Runtime('postgresql:///runs')",
    "temporal": "Runtime(':memory:', temporal=Temporal('127.0.0.1:7233'))",
    "mcp": "import sennit.interop.mcp",
    "a2a": "import sennit.interop.a2a",
}
"""What needs each extra. Only a running server asks for `agui`."""


class Environment:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        # With no pip of its own, so that what it lists is what Sennit brought.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "SENNIT_"))}

    def run(self, *command, code=0, inside="."):
        options = {"cwd": self.folder / inside, "env": self.variables, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    def pip(self, *words):
        return self.run(
            sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", self.python, *words
        )

    def install(self, *wanted):
        self.pip("install", "-q", "-c", ROOT / "constraints.txt", *wanted)

    def sennit(self, *words, **options):
        return self.run(self.python.with_name("sennit"), *words, **options)

    def need(self, extra, code):
        program = f"import asyncio\nfrom sennit import *\nfrom sennit import ops\n{NEEDS[extra]}"
        return self.run(self.python, "-c", program, code=code)


def packages_named(error):
    return shlex.split(re.search(r"extra\. Run: python -m pip install (.*)", error)[1])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = ["pip", "--disable-pip-version-check", "wheel", "-q", "--no-deps", "-w", folder, ROOT]
    subprocess.run([sys.executable, "-m", *command], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("bare"))
    environment.install(wheel)
    return environment


def test_the_wheel_has_every_file_of_the_package(wheel):
    source = ROOT / "src"
    files = {p.relative_to(source).as_posix() for p in (source / "sennit").rglob("*") if p.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name for name in files if "__pycache__" not in name}


def test_a_bare_install_has_at_most_20_packages_and_nothing_from_the_checkout(bare):
    assert len(json.loads(bare.pip("list", "--format=json"))) <= 20
    place = bare.run(bare.python, "-c", "import sennit; print(sennit.__file__)")
    assert Path(place).is_relative_to(bare.folder)


def test_the_desk_runs_bare(bare):
    assert "needs the 'llm' extra" in bare.sennit("demo", "--model", "ollama:qwen3", code=2)
    assert not list(bare.folder.glob("*.db"))
    shown = bare.sennit("demo")
    assert "S03 is waiting for staff" in shown and "needs the 'embeddings' extra" in shown
    [question] = map(json.loads, bare.sennit("questions", "--to", "staff", "--json").splitlines())
    assert "719.00" in bare.sennit("answer", question["id"], "yes", "--code", "sennit.demo:desk")


@pytest.mark.parametrize("extra", sorted(PROJECT["optional-dependencies"].keys() - {"all", "dev", "agui"}))
def test_a_missing_extra_names_its_packages(bare, extra):
    error = bare.need(extra, code=1).splitlines()[-1]
    assert f"needs the {extra!r} extra" in error
    named = {re.match(r"[\w-]+", package)[0] for package in packages_named(error)}
    declared = {
        re.match(r"[\w-]+", package)[0].lower() for package in PROJECT["optional-dependencies"][extra]
    }
    assert named >= declared - {"sennit"} and "sennit" not in named


@pytest.mark.parametrize("template", ["graph", "chat", "crew", "support", "workspace"])
def test_a_new_project_installs_in_an_empty_environment_and_passes_its_tests(bare, template, tmp_path):
    bare.sennit("new", tmp_path / "sennit", "--template", template)
    other = Environment(tmp_path)
    other.install("-e", "./sennit[test]")
    assert "2 passed" in other.run(other.python, "-m", "pytest", inside="sennit")
    other.run(sys.executable, "-m", "ruff", "check", "--isolated", inside="sennit")


@pytest.mark.parametrize("how", ["by the extra", "by the error's command"])
def test_with_the_server_extra_the_console_is_served(wheel, how, tmp_path):
    here = Environment(tmp_path)
    if how == "by the extra":
        here.install(f"{wheel}[server]")
    else:
        here.install(wheel)
        here.install(*packages_named(here.sennit("demo", "--serve", code=2)))
    key = here.sennit("keys", "create", "--store", "sennit.db", "--role", "admin").strip()
    command = [here.python.with_name("sennit"), "demo", "--serve", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, env=here.variables, stdout=subprocess.PIPE) as server:
        try:
            links = next(line for line in map(json.loads, server.stdout) if "console" in line)
            page = get(links["console"])
            [script] = re.findall(r'<script[^>]* src="([^"]+)"', page)
            assert "import " in get(urljoin(links["console"], script))
            assert "refund" in get(f"{links['address']}/v1/runs", key)
            with pytest.raises(HTTPError, match="501") as refused:
                get(f"{links['address']}/v1/agui/desk", key, b"{}")
            [package] = packages_named(json.load(refused.value)["error"]["message"])
            assert package.startswith("ag-ui-protocol")
        finally:
            server.terminate()
    assert server.returncode == 0


def get(url, key="", data=None):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"} if key else {}
    with urlopen(Request(url, data, headers), timeout=60) as response:
        return response.read().decode()
