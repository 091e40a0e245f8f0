"""Crashes a run before and after every write to the store, resumes it, and compares it with a clean run."""

from sennit.testing.crashes.matrix import MatrixResult, crash_matrix

__all__ = ["MatrixResult", "crash_matrix"]
