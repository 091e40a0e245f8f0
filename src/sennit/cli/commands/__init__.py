"""The commands, in one module for each topic.

A topic's module imports the engine, which is too slow for `sennit --help`. So this index says where each
command is and repeats the first sentence of its help, and only the command that runs is imported.
"""

COMMANDS = {
    "run": ("runs", "Run one input, or each row of a file."),
    "runs": ("runs", "List runs, newest first."),
    "show": ("inspection", "Print a run's timeline: who wrote what, time and cost."),
    "threads": ("threads", "List conversations, set a title, or delete one."),
    "transcript": ("threads", "Print what was said on a thread."),
    "questions": ("questions", "List open questions, oldest first."),
    "answer": ("questions", "Answer a question."),
    "send": ("runs", "Send a message to a run's agent or chat, or to `receive()`."),
    "resume": ("runs", "Queue a failed run again, or raise its limits."),
    "cancel": ("runs", "End a run for good, and close its questions."),
    "draw": ("inspection", "Print a graph as Mermaid."),
    "worker": ("serve", "Stay up and advance runs, until Ctrl-C or SIGTERM."),
    "new": ("new", "Make a small project, whose test passes with no key."),
    "demo": ("demo", "Run the after-sales desk: on a sample, on your files, in a chat, or in the console."),
    "mcp": ("serve", "Offer runnables as MCP tools, on stdin and stdout or over HTTP."),
    "serve": ("serve", "Serve the HTTP API and the console, and advance runs."),
    "console": ("serve", "Open any store in the console, on this machine."),
    "state": ("inspection", "Print a run's state at any event."),
    "writes": ("inspection", "List who wrote a field, when, and from what."),
    "prompt": ("inspection", "Print what a model was sent, with each part's source."),
    "fork": ("forks", "Start a new run from an event of an old one."),
    "replay": ("forks", "Run an old run again under today's code, and print the diff."),
    "diff": ("forks", "Compare the route, output and cost of two runs."),
    "export": ("audit", "Write a run as a JSON audit file."),
    "download": ("audit", "Save one of a run's files."),
    "verify": ("audit", "Check the hash chain, and name the first altered record."),
    "prune": ("audit", "Archive and remove runs that ended long ago."),
    "erase": ("audit", "Remove one thread, or one user, wholly and for good."),
    "backup": ("backups", "Copy a store while it is in use."),
    "mark-restored": ("backups", "Make a restored database's unfinished runs ask before an effect."),
    "migrate": ("backups", "Copy a SQLite store into PostgreSQL, waiting runs included."),
    "stats": ("stats", "Print counts, failure rates, latency, tokens and cost."),
    "eval": ("evals", "Score a file of cases, or compare two variants."),
    "check": ("recovery", "Tell which waiting runs this code would break."),
    "recover": ("recovery", "List why runs have failed, or resume all with one CAUSE."),
    "settings": ("settings", "List and change live settings."),
    "breakers": ("controls", "List and close circuit breakers."),
    "caps": ("controls", "Set and show spending caps."),
    "schedules": ("schedules", "Add, list and remove cron schedules."),
    "keys": ("keys", "Make, list and revoke API keys."),
}
"""Each command has its module and its summary here, in the order in which `sennit --help` lists them."""
