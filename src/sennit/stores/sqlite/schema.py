"""Makes and upgrades the tables. Each script `formatN.sql` brings a file from format N - 1 to format N."""

from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from sqlite3 import Connection, complete_statement

from sennit.journal.run_search import words_of_run
from sennit.journal.store import FORMAT

GUARD = "this store now has format 2, so stop this process and upgrade Sennit"
"""This names a function that triggers mention and never call.

A process checks the format only when it opens the file. One that had it open before the upgrade lacks this
function, so SQLite refuses its writes, with an error that quotes the name.
"""


def add_functions(db: Connection) -> None:
    """Let this connection write to a store of today's format."""
    db.create_function(GUARD, 0, lambda: None)
    db.execute("PRAGMA trusted_schema=ON")  # some builds do not let triggers name a program's functions


def upgrade(db: Connection, found: int) -> None:
    """Run the scripts that come after the format `found`, inside the caller's transaction."""
    db.create_function("sha256", 1, lambda text: sha256(text.encode()).hexdigest())
    db.create_function("words_of_run", 4, words_of_run)
    for format in range(found + 1, FORMAT + 1):
        for statement in _statements(files(__package__).joinpath(f"format{format}.sql").read_text("utf-8")):
            db.execute(statement)
        db.execute(f"PRAGMA user_version={format}")


def _statements(script: str) -> Iterator[str]:
    """Split a script, because `executescript` would commit the transaction first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if complete_statement(statement):
            yield statement
            statement = ""
