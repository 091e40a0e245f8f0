"""Wraps objects of LangGraph, LangChain, AutoGen, CrewAI and Microsoft Agent Framework as runnables."""

from sennit.interop.frameworks.wrapping import wrap

__all__ = ["wrap"]
