"""Adapts protocols and other frameworks. Import the one that you need, such as `sennit.interop.mcp`."""
