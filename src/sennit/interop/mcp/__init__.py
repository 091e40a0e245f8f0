"""Gives agents, flows and graphs the tools of a server, by the Model Context Protocol."""

from sennit.errors import missing_extra

try:
    from sennit.interop.mcp.client import MCP, MCPTool
    from sennit.interop.mcp.link import ToolError
    from sennit.interop.remote import RemoteError
except ImportError as error:
    raise missing_extra("mcp", "MCP") from error

__all__ = ["MCP", "MCPTool", "RemoteError", "ToolError"]
