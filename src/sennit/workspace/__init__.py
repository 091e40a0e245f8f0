"""A workspace: files and a shell for agents and flows, whose contents are what the journal says."""
