"""Runs CrewAI's agents.yaml and tasks.yaml: `document` reads, `loader` interprets, and `runner` runs."""
