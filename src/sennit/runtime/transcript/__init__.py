"""Reads what was said on a thread from the journals of its runs, with none of their code."""
