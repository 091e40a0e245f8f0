"""The sizes of the workloads over a connection, on which the mock provider and its clients agree."""

WORD, TOKENS = "word ", 300
TOOL_CALLS = {"turn": 1, "job": 100, "first_token": 0}
"""The model calls the tool this often, one call after another, before it answers."""
RESULTS = {"turn": "3 units", "job": "3 units. " * 230}
TURNS = 30

CHAT_TOKENS, TOKEN_INTERVAL = 200, 1 / 50
