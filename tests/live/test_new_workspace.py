"""The workspace template of `sennit new`, in the real sandbox."""

import json
import subprocess
import sys


def test_the_agent_sees_the_tests_pass_and_its_changes_can_be_taken(tmp_path):
    def python(*words, inside="."):
        command = [sys.executable, "-B", "-m", *words]
        return subprocess.run(command, cwd=tmp_path / inside, capture_output=True, text=True, timeout=300)

    python("sennit", "new", ".", "--template", "workspace")
    run = json.loads(python("sennit", "run", "app.py:coder", "Mend the failing test", "--json").stdout)
    assert run["output"].endswith("the tests pass now.")
    assert python("unittest", inside="project").returncode == 1
    python("sennit", "files", run["id"], "--to", "project", "--force")
    assert python("unittest", inside="project").returncode == 0
