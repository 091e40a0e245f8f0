"""Holds what an agent looks things up in: its memory of earlier runs, and a folder of documents."""
