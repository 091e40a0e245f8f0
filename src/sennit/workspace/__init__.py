"""A workspace: files and a shell for agents and flows, whose contents are what the journal says."""

from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.sandbox import Completed, Sandbox
from sennit.workspace.workspace import Workspace

__all__ = ["Bubblewrap", "Completed", "Sandbox", "Workspace"]
