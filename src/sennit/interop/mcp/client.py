"""`MCP` gives a server's tools to an agent, and makes a runnable of each."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from sennit import Duration, Runnable
from sennit.agents.prompts import as_data
from sennit.agents.tools import Tool, ToolSet
from sennit.core.breakers import Breaker
from sennit.core.calls import call_at
from sennit.core.effects.definition import Approve
from sennit.core.scope import current_scope
from sennit.errors import InvalidValue, UsageError, suggest
from sennit.extend import CallKey, RetryPolicy, codec
from sennit.extend.checks import Option
from sennit.extend.labels import label_set
from sennit.extend.values import digest
from sennit.interop.mcp.address import Address
from sennit.interop.mcp.config import EntryReader, ServerEntry, entries_in, project_of
from sennit.interop.mcp.link import Link, ToolError
from sennit.interop.mcp.tools import Listing, RemoteEffect, RemoteStep, RemoteTool, value_of
from sennit.interop.remote import RemoteError
from sennit.journal import kinds
from sennit.journal.codec import TypeCodec


class MCP(ToolSet):
    """An MCP is the tools of one server: at a URL, started by a command, or as an `mcpServers` entry says.

    Each is named `{name}_{tool}`, and is an effect unless the server marks it read-only. `allow` lists the
    only ones to use. `approve` is as for an effect, for every tool or in a dict by tool; a function gets
    the arguments as one dict. A read-only mark spares a tool its approval only if the server is `trusted`.
    The connection lasts while a run that uses it is in memory, or with `keep_open` until `close` or the
    program's end.
    """

    def __init__(
        self,
        name: str,
        server: str | Sequence[str | os.PathLike[str]] | Mapping[str, Any],
        *,
        allow: Collection[str] | None = None,
        approve: Approve | Mapping[str, Approve] = False,
        trusted: bool = False,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: Duration | None = 60,
        attempts: int = 1,
        breaker: Breaker | None = None,
        per_minute: int | None = None,
        concurrency: int | None = None,
        keep_open: bool = False,
    ) -> None:
        self.name = Option(name, "The name of an MCP server").name()
        self._place = f"The MCP server {name!r}"
        if isinstance(approve, list | tuple | set):
            raise UsageError(f"`approve` of {name!r} lists tools. Give a dict, as in {{'refund': True}}.")
        if not isinstance(trusted, bool):
            raise UsageError(
                f"`trusted` of {name!r} is {trusted!r:.80}. Give True or False for the whole server, "
                "or name the tools that need approval in a dict, as in approve={'refund': True}."
            )
        self._trusted = trusted
        entry = _entry_of(self._place, server)
        self._allow = None if allow is None else label_set(allow)
        self._included, self._excluded = entry.included, entry.excluded
        self._approvals = dict(approve) if isinstance(approve, Mapping) else {}
        self._approve = False if isinstance(approve, Mapping) else approve
        self._policy = RetryPolicy.of(
            name,
            attempts,
            timeout,
            RetryPolicy.backoff,
            breaker,
            per_minute=per_minute,
            concurrency=concurrency,
        )
        self._address = Address(
            self._place,
            replace(
                entry,
                headers={**entry.headers, **(headers or {})},
                env={**entry.env, **(env or {})},
                cwd=cwd or entry.cwd,
            ),
        )
        self._link = Link(name, self._address, self._policy.timeout)
        self._keep_open = keep_open
        for tool in self._approvals:
            self._check_allowed(tool)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        only: Collection[str] | None = None,
        *,
        variables: Mapping[str, str] | None = None,
        **options: Any,
    ) -> list[Self]:
        """Return the servers of an `mcpServers` file that are not disabled, or `only` those named.

        `variables` fill in `${NAME}` before the environment does. Each server gets the other options.
        """
        entries = entries_in(path := Path(path).expanduser())
        wanted = entries.keys() if only is None else label_set(only)
        if unknown := sorted(wanted - entries.keys()):
            raise UsageError(
                f"{path} has no server {unknown[0]!r} that is enabled. {suggest(unknown[0], entries)}"
            )
        readers = {
            name: EntryReader(f"The MCP server {name!r} in {path}", entry, project_of(path), variables or {})
            for name, entry in entries.items()
            if name in wanted
        }
        return [cls(name, cast(Any, reader.read()), **options) for name, reader in readers.items()]

    def __repr__(self) -> str:
        return f"<MCP server {self.name!r}>"

    def tool(self, name: str) -> "MCPTool":
        """Return one tool as a runnable, which takes a dict of arguments or keywords."""
        self._check_allowed(name)
        full_name = f"{self.name}_{name}"
        description = f"Calls {name} on the MCP server {self.name}."
        return MCPTool(full_name, description, partial(self._listed_tools, full_name, frozenset([name])))

    async def tools(self) -> list[Tool]:
        return list(await self._listed_tools(self.name, self._allow))

    async def close(self) -> None:
        """Close the connection, and end the server's process. A later call connects again."""
        await self._link.close()

    def _is_disabled(self, tool: str) -> bool:
        return tool in self._excluded or (self._included is not None and tool not in self._included)

    def _check_allowed(self, tool: str) -> None:
        if self._is_disabled(tool):
            raise UsageError(f"{self._place} has {tool!r} disabled in its entry. Enable it there.")
        if self._allow is not None and tool not in self._allow:
            raise UsageError(
                f"{self._place} has no {tool!r} in `allow`. {suggest(tool, sorted(self._allow))}"
            )

    def _may_be_step(self, tool: str) -> bool:
        """Say whether a read-only mark counts. It is only the server's word, and `approve` is the user's."""
        return tool not in self._approvals and (self._trusted or not self._approve)

    async def _listed_tools(self, name: str, wanted: frozenset[str] | None) -> list[RemoteTool]:
        """Return the wanted tools, or all if that is None, as this job first saw them."""
        # A server that lists its tools and then fails every call must not keep starting the count afresh.
        policy = replace(self._policy, timeout=None, reports_success=False)
        body, by = partial(self._list, wanted), codec(list[Listing])
        found = await call_at(
            kinds.STEP,
            f"{name} tools",
            f"tools:{CallKey.escape(name)}",
            body,
            by,
            policy,
            digest=digest(wanted, name),
        )
        enabled = (listing for listing in found if not self._is_disabled(listing.name))
        return [self._tool_for(listing) for listing in enabled if wanted is None or listing.name in wanted]

    async def _list(self, wanted: frozenset[str] | None) -> list[Listing]:
        await self._hold()
        offered = {tool.name: tool for tool in await self._link.tools()}
        if unknown := sorted({*(wanted or ()), *self._approvals} - offered.keys()):
            raise self._link.error(UsageError, f"has no tool {unknown[0]!r}. {suggest(unknown[0], offered)}")
        found = []
        for name, tool in offered.items():
            if (wanted is not None and name not in wanted) or self._is_disabled(name):
                continue
            if not name.isprintable() or not 0 < len(name) <= 128:
                raise self._link.error(RemoteError, f"names a tool {name!r:.80}. Leave it out with `allow`.")
            is_step = bool(tool.annotations and tool.annotations.read_only_hint) and self._may_be_step(name)
            listing = asdict(Listing(name, tool.description or "", tool.input_schema, is_step))
            found.append(Listing(**{key: self._address.for_journal(part) for key, part in listing.items()}))
        return found

    def _tool_for(self, listing: Listing) -> RemoteTool:
        name, policy = f"{self.name}_{listing.name}", self._policy

        async def plain(**arguments: Any) -> Any:
            return await self._call(listing, arguments)

        async def keyed(*, idempotency_key: str, **arguments: Any) -> Any:
            return await plain(**arguments, idempotency_key=idempotency_key)

        # A waiting run may have recorded its listing under laxer options than today's.
        if listing.is_step and self._may_be_step(listing.name):
            return RemoteTool(RemoteStep("step", plain, name, policy=policy), listing)
        listing = replace(listing, is_step=False)
        rule = self._approvals.get(listing.name, self._approve)
        approve: Approve = (lambda **arguments: rule(arguments)) if callable(rule) else rule
        effect = RemoteEffect(keyed if listing.takes_key else plain, name, policy=policy, approve=approve)
        effect.reach, effect.parameters = partial(self._reach, listing.name), listing.parameters
        return RemoteTool(effect, listing)

    async def _reach(self, tool: str) -> None:
        await self._hold()
        if all(offered.name != tool for offered in await self._link.tools()):
            raise self._link.error(ToolError, f"no longer has the tool {tool!r}, so it was not called.")

    async def _call(self, listing: Listing, arguments: dict[str, Any]) -> Any:
        await self._hold()
        result = await self._link.call(listing.name, arguments, is_harmless=listing.is_step)
        if result.is_error:
            raise self._link.error(ToolError, f"reports that {listing.name!r} failed: {value_of(result)}")
        try:
            return codec(Any).encode(self._address.for_journal(value_of(result)), "it").value
        except InvalidValue as error:  # which would be taken for a mistake in the program
            raise self._link.error(RemoteError, f"sent a result that cannot be used. {error}") from None

    async def _hold(self) -> None:
        """Keep the connection while the run is in memory, by a branch that closes it when it is cancelled."""
        execution = current_scope("An MCP tool").execution
        if not self._keep_open and not execution.locals.get(asyncio.Task, self):
            holder = execution.locals.add(asyncio.Task(self._link.hold()), self)
            execution.activity.add_branch(holder, ours=True)
        await asyncio.sleep(0)  # so that it holds before anything connects


def _entry_of(place: str, server: Any) -> ServerEntry:
    if isinstance(server, Mapping):
        return EntryReader(place, server, None, {}).read()
    return server if isinstance(server, ServerEntry) else ServerEntry(server)


class MCPTool(Runnable[Any, Any], ToolSet):
    """An MCP tool is one tool of a server, as a runnable.

    Only the server can say whether it is a step or an effect, so it is a flow that asks and then calls.
    """

    kind = "flow"

    def __init__(self, name: str, description: str, find: Callable[[], Awaitable[list[RemoteTool]]]) -> None:
        super().__init__(name)
        self.description, self._found = description, find

    @property
    def input_type(self) -> Any:
        return dict[str, Any] | None

    @property
    def input_codec(self) -> TypeCodec:
        return codec(self.input_type)

    @property
    def output_codec(self) -> TypeCodec:
        return codec(Any)

    async def __call__(self, input: Any = None, /, **arguments: Any) -> Any:
        return await super().__call__(self._arguments(input) | arguments)

    async def perform(self, input: Any) -> Any:
        arguments = self._arguments(input)
        (tool,) = await self._found()
        return await tool.runnable.apply("call", tool.checked(arguments))

    async def tools(self) -> list[Tool]:
        return list(await self._found())

    def _arguments(self, input: Any) -> dict[str, Any]:
        """Return the arguments as data, less what is private, since a server has no clearance."""
        data = {} if input is None else as_data(input, ())
        if not isinstance(data, dict):
            raise UsageError(
                f"{self.name!r} is given a {type(input).__name__}. Give its arguments by name, or as a dict."
            )
        return data
