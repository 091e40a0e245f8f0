"""One Python environment for each other framework, for the tests and the benchmarks: their pins conflict.

Each is installed under .cache/peers on first use, with Sennit in it, from the pins beside this file.
To pin again after changing WANTED, run this with Python 3.11: python scripts/peers/environments.py NAME...
"""

import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WANTED = {
    "langgraph": [
        "langgraph==1.3.6",
        "langgraph-checkpoint-postgres",
        "langgraph-checkpoint-sqlite",
        "langchain",
        "langchain-openai",
        "mcp>=2.4,<3",
        "psycopg[binary,pool]",
        "pydantic-graph==2.82.0",
    ],
    "autogen": ["autogen-agentchat==0.7.5", "autogen-ext[openai]==0.7.5"],
    # With LangGraph, for examples/mixed.py.
    "crewai": ["crewai==1.15.44", "langgraph==1.3.6"],
    "maf": ["agent-framework-core==1.26.0", "agent-framework-openai", "agent-framework-orchestrations"],
    # Only the benchmarks use these.
    "openai_agents": ["openai-agents==0.30.0"],
    "pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0"],
    "dbos": ["dbos==3.9.0"],
}
IN_EACH = ["genai-prices", "pytest", "pytest-asyncio"]
QUIET = {
    "AGENT_FRAMEWORK_FEATURE_MASK_DISABLED": "true",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def quiet(home: Path) -> dict[str, str]:
    """Variables that switch off the frameworks' telemetry and version checks, and put files in `home`."""
    folders = dict.fromkeys(("HOME", "XDG_DATA_HOME", "CREWAI_STORAGE_DIR"), str(home))
    return QUIET | folders


def peer_python(name: str) -> Path:
    pins, installed = _files(name)
    if not installed.exists() or installed.read_text() != pins.read_text():
        _install(name, "-r", pins)
        installed.write_text(pins.read_text())
    return _python(name)


def pin(name: str) -> None:
    _install(name, *WANTED[name], *IN_EACH)
    versions = _pip(name, "list", "--format=freeze", "--exclude-editable")
    for file in _files(name):
        file.write_text(f"# Written by: python scripts/peers/environments.py {name}\n{versions}")


def _python(name: str) -> Path:
    return ROOT / ".cache" / "peers" / name / "bin" / "python"


def _files(name: str) -> tuple[Path, Path]:
    """The pins, and their copy that marks an installation as complete."""
    return HERE / f"{name}.txt", _python(name).parents[1] / "pins.txt"


def _install(name: str, *requirements: str | Path) -> None:
    folder = _python(name).parents[1]
    print(f"Installing {name} in {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True)
    # Compiling takes longer than the rest, and most modules are never imported.
    _pip(name, "install", "-q", "--no-compile", "-e", ROOT, *requirements)


def _pip(name: str, *arguments: str | Path) -> str:
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", _python(name)]
    return subprocess.check_output([*pip, *arguments], text=True)


if __name__ == "__main__":
    for peer in sys.argv[1:]:
        pin(peer)
