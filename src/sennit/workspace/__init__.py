"""Gives agents and flows a workspace: files and a shell, whose contents are what the journal says."""

from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.calls import Access
from sennit.workspace.sandbox import Completed, Sandbox
from sennit.workspace.sizes import MaxSize
from sennit.workspace.view import View
from sennit.workspace.workspace import Workspace

__all__ = ["Access", "Bubblewrap", "Completed", "MaxSize", "Sandbox", "View", "Workspace"]
