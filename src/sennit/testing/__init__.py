"""Gives tools for testing agents, flows and stores with no provider and no waiting."""

from sennit.testing.contract import StoreContract
from sennit.testing.crashes import MatrixResult, crash_matrix
from sennit.testing.fakes import FakeClock, Script, provide
from sennit.testing.recordings import replay_file

__all__ = ["FakeClock", "MatrixResult", "Script", "StoreContract", "crash_matrix", "provide", "replay_file"]
