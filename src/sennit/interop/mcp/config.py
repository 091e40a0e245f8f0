"""Reads the `mcpServers` files of Claude, Cursor, Cline and others, and the `servers` of VS Code."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sennit.errors import UsageError

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:(env|input|config|command):(?!-))?([^}]+?)(?::-([^}]*))?\}")
_TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "sse": "sse",
    "http": "http",
    "streamablehttp": "http",
    "remote": "http",
}


@dataclass(frozen=True)
class ServerEntry:
    """A server entry says how to reach one server, and which of its tools may be used."""

    where: Any
    """This is a URL, or a command as text or as a list of words."""
    headers: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None
    uses_sse: bool = False
    """The server speaks the older protocol of HTTP with server-sent events."""
    included: list[str] | None = None
    excluded: list[str] = field(default_factory=list)
    variables: Mapping[str, str] = field(default_factory=dict)
    """These were filled in, perhaps among a command's arguments, and may be secrets."""


def entries_in(path: Path) -> dict[str, Any]:
    """Return a file's entries by name as they are written, without those that are disabled."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
        # Editors allow comments and a comma at the end. Spaces replace them, so errors name the right line.
        for extra in (_COMMENT, _LAST_COMMA):
            text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        data = json.loads(text)
    except OSError as error:
        raise UsageError(f"The MCP file {path} cannot be read: {error.strerror}. Check its path.") from None
    except UnicodeError:
        raise UsageError(f"The MCP file {path} is not in UTF-8. Save it in that encoding.") from None
    except ValueError as error:
        raise UsageError(f"The MCP file {path} is not valid JSON: {error}. Correct that line.") from None
    holders = [
        holder for holder in (data, isinstance(data, dict) and data.get("mcp")) if isinstance(holder, dict)
    ]
    found = [
        holder[key] for holder in holders for key in ("mcpServers", "servers", "mcp.servers") if key in holder
    ]
    if not found or not all(isinstance(servers, dict) for servers in found):
        raise UsageError(
            f"The MCP file {path} lists no servers by name. "
            'Write it like {"mcpServers": {"shop": {"command": "python", "args": ["shop.py"]}}}.'
        )
    return {name: entry for servers in found for name, entry in servers.items() if not _is_disabled(entry)}


def _is_disabled(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    disabled, enabled = (str(entry.get(key)).lower() for key in ("disabled", "enabled"))
    return disabled in ("true", "1") or enabled in ("false", "0")


def project_of(path: Path) -> Path:
    """Return the folder that a file describes: its own, or the one that holds `.vscode` or `.cursor`."""
    folder = path.absolute().parent
    return folder.parent if folder.name in (".vscode", ".cursor", ".roo", ".gemini") else folder


class EntryReader:
    """An entry reader checks one server's entry, and fills in its variables. No error quotes a value."""

    def __init__(self, place: str, entry: Any, project: Path | None, variables: Mapping[str, str]) -> None:
        if not isinstance(entry, Mapping):
            raise UsageError(
                f"{place} is a {type(entry).__name__}. Give an object with a `command` or a `url`."
            )
        self._place, self._entry, self._project, self._given = place, entry, project, variables
        self._used: dict[str, str] = {}

    def read(self) -> ServerEntry:
        """Return the entry, or raise UsageError. Keys that only an editor needs are ignored."""
        entry, place = self._entry, self._place
        url = next((entry[key] for key in ("url", "serverUrl", "httpUrl") if entry.get(key)), None)
        written = entry.get("type") or entry.get("transport") or entry.get("transportType")
        transport = _TRANSPORTS.get(re.sub(r"[-_]", "", str(written).lower())) if written else None
        if written and not transport:
            raise UsageError(f"{place} has the type {written!r:.40}. Give 'stdio', 'http' or 'sse'.")
        if entry.get("envFile"):
            raise UsageError(f"{place} has an `envFile`. Load that yourself, and write ${{NAME}} in `env`.")
        included = self._list("includeTools") if "includeTools" in entry else None
        included = self._list("tools") if isinstance(entry.get("tools"), list) else included
        tools: dict[str, Any] = {
            "included": None if included == ["*"] else included,
            "excluded": self._list("disabledTools") + self._list("excludeTools"),
            "variables": self._used,
        }
        if url and transport != "stdio" and (transport or not entry.get("command")):
            url = self._text("url", url)
            if not re.match(r"https?://", url):  # or it would be run as a command
                raise UsageError(
                    f"{place} has a `url` that cannot be used. Write it like https://example.com/mcp."
                )
            uses_sse = transport == "sse" if transport else url.partition("?")[0].rstrip("/").endswith("/sse")
            return ServerEntry(url, self._texts("headers"), uses_sse=uses_sse, **tools)
        if not entry.get("command") or transport not in (None, "stdio"):
            needed = {None: "`command` or `url`", "stdio": "`command`"}.get(transport, "`url`")
            raise UsageError(f"{place} has no {needed}. Add one, or set `disabled` to true.")
        return ServerEntry(self._command(), env=self._texts("env"), cwd=self._folder(), **tools)

    def _command(self) -> str | list[str]:
        words = self._entry["command"]
        program, *args = self._list("command") if isinstance(words, list) else [self._text("command", words)]
        program, args = os.path.expanduser(program), args + self._list("args")
        # Some files have a whole command line there, but a program's path may have a space too.
        is_line = not args and " " in program and not Path(self._folder() or "", program).exists()
        return program if is_line else [program, *args]

    def _folder(self) -> Path | None:
        if not (cwd := self._entry.get("cwd")):
            return self._project
        return Path(self._project or "", os.path.expanduser(self._text("cwd", cwd)))

    def _list(self, key: str) -> list[str]:
        if not isinstance(items := self._entry.get(key) or [], list | tuple):
            raise UsageError(f"{self._place} has a {type(items).__name__} as its `{key}`. Give a list.")
        return [self._text(key, item) for item in items]

    def _texts(self, key: str) -> dict[str, str]:
        if not isinstance(named := self._entry.get(key) or {}, Mapping):
            raise UsageError(f"{self._place} has a {type(named).__name__} as its `{key}`. Give an object.")
        return {name: self._text(key, value) for name, value in named.items() if value is not None}

    def _text(self, key: str, value: Any) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"{self._place} has a {type(value).__name__} in its `{key}`. Give text.")
        return _VARIABLE.sub(lambda found: self._variable(key, *found.groups()), os.fspath(value))

    def _variable(self, key: str, source: str | None, name: str, default: str | None) -> str:
        project = self._project or Path.cwd()
        known = {
            "workspaceFolder": str(project),
            "workspaceRoot": str(project),
            "workspaceFolderBasename": project.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if source is None and name in known and name not in self._given:
            return known[name]
        value = self._given.get(name, os.environ.get(name) if source in (None, "env") else None)
        if not value and default is not None:
            return default
        if value is None:
            fix = "Set it in the environment, or pass" if source in (None, "env") else "Pass"
            raise UsageError(
                f"{self._place} needs the variable {name!r} for its `{key}`. "
                f"{fix} `variables={{{name!r}: ...}}` to `MCP.from_file`."
            )
        self._used[name] = value
        return value
