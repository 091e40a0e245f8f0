"""Holds the after-sales desk. Commands name it as `sennit.demo:desk`, and `graph.py` is the file to copy."""

import os

from sennit import LLM, Graph
from sennit.demo.graph import Ticket, build_desk

__all__ = ["Ticket", "build_desk", "desk"]

desk: Graph[Ticket]


def __getattr__(name: str) -> Graph[Ticket]:
    """Build `desk` on first use, so that importing does no work and reads no setting."""
    if name != "desk":
        raise AttributeError(f"sennit.demo has no {name!r}. Did you mean 'desk'?")
    model = os.environ.get("SENNIT_MODEL")
    globals()[name] = built = build_desk(LLM(model) if model else None)
    return built
