"""MCP servers from the files that editors and desktop apps keep, and the files that their tools return."""

import json
import sys

import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver import Image

from sennit import Agent
from sennit.errors import UsageError
from sennit.interop.mcp import MCP
from sennit.models import File, ToolCall
from sennit.testing import Script
from tests.interop.mcp_kit import TOKEN, Site
from tests.kit import run

SERVER = """
import os, sys
from mcp.server import MCPServer
server = MCPServer("news")

@server.tool()
def setup() -> list[str]:
    return [os.path.basename(os.getcwd()), os.environ["PORT"], os.environ["REGION"], *sys.argv[1:]]

@server.tool()
def delete() -> None: ...

server.run()
"""
FILE = """{
  // The "servers" of VS Code.
  "inputs": [],
  "servers": {
    "news": {
      "type": "stdio", "command": "${PYTHON}", "cwd": "bin", /* a folder of the project */
      "args": ["${workspaceFolder}/news.py", "http://a//b,]", "${input:api-key}"],
      "env": {"PORT": 80, "REGION": "${NO_SUCH_REGION:-eu}", "UNSET": null},
      "disabledTools": ["delete"], "autoApprove": [],
    },
    "old": {"command": "${NO_SUCH_PROGRAM}", "disabled": true},
  },
}"""


@pytest.mark.slow
async def test_a_file_starts_its_enabled_servers_with_their_enabled_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    for folder in (".vscode", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "news.py").write_text(SERVER)
    (path := tmp_path / ".vscode/mcp.json").write_text(FILE, "utf-8-sig", newline="\r\n")
    model = Script([ToolCall("news_setup"), "ok"])
    servers = MCP.from_file(path, variables={"api-key": TOKEN})
    await run(":memory:", Agent("a", model=model, tools=servers), "go")
    assert [tool.name for tool in model.requests[0].tools] == ["news_setup"]
    assert json.loads(model.requests[1].messages[-1].content) == [
        "bin",
        "80",
        "eu",
        "http://a//b,]",
        "[secret]",
    ]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (
            {"command": "x", "env": {"KEY": "${NO_SUCH_KEY}"}},
            "needs the variable 'NO_SUCH_KEY' for its `env`",
        ),
        ({"url": "rm -rf build"}, "`url` that cannot be used"),
        ({"type": "http", "command": "x"}, "no `url`"),
        ({"type": "ws", "url": "ws://x"}, "type 'ws'"),
        ({"command": "x", "args": "a b"}, "`args`. Give a list"),
        ({"command": "x", "cwd": "nowhere"}, "no folder"),
    ],
)
def test_an_entry_that_cannot_work_is_refused_by_name(tmp_path, entry, problem):
    (path := tmp_path / "mcp.json").write_text(
        json.dumps({"mcpServers": {"bad": entry, "good": {"command": "x"}}})
    )
    with pytest.raises(UsageError, match=f"'bad'.*{problem}"):
        MCP.from_file(path)
    assert [server.name for server in MCP.from_file(path, only=["good"])] == ["good"]


def test_a_syntax_error_names_its_line(tmp_path):
    (path := tmp_path / "mcp.json").write_text('/* one\ntwo */ {"mcpServers":\n{"a" {}}}')
    with pytest.raises(UsageError, match="line 3"):
        MCP.from_file(path)


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
async def test_a_remote_entry_sends_its_headers_and_an_image_comes_back_as_a_file(
    tmp_path, monkeypatch, transport
):
    server, headers = MCPServer("desk"), []

    @server.tool()
    def screenshot(sizes: list[int]):
        return [f"At {sizes}.", Image(data=b"\x89PNG", format="png")]

    if transport == "sse":
        monkeypatch.setattr(server, "streamable_http_app", lambda: server.sse_app(sse_path="/mcp"))
    monkeypatch.setattr("tests.interop.mcp_kit.shop", lambda log: server)
    monkeypatch.setenv("DESK_TOKEN", TOKEN)
    site = Site(tmp_path / "log")
    site.intercept = lambda sent: headers.append(sent.get(b"authorization"))
    entry = {"type": transport, "url": site.url, "headers": {"Authorization": "Bearer ${env:DESK_TOKEN}"}}
    model = Script([ToolCall.of("desk_screenshot", sizes="[2]"), "ok"])
    try:
        done = await run(":memory:", Agent("a", model=model, tools=[MCP("desk", entry)]), "go")
    finally:
        site.stop()
    assert (done.error, set(headers)) == (None, {f"Bearer {TOKEN}".encode()})
    result = model.requests[1].messages[-1]
    assert (result.content, result.files) == (
        '["At [2].","[File 1: image/png]"]',
        (File("image/png", b"\x89PNG"),),
    )
