"""Gives the `sennit` command."""

from sennit.cli.app import main

__all__ = ["main"]
