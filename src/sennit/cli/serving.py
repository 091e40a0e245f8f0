"""Runs the HTTP server for a command, once or with `--reload`.

The server needs an extra, so it is imported only when it is about to run.
"""

import asyncio
import linecache
import logging
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sennit.cli import output
from sennit.cli.context import Context
from sennit.cli.user_code import LoadError, UserCode, folder_of, load_all
from sennit.errors import SennitError, missing_extra
from sennit.stores import SqliteStore
from sennit.stores.address import is_postgres

if TYPE_CHECKING:
    from fastapi import FastAPI

    from sennit.cli.reloader import Reloader
    from sennit.server.reloading import LoadFailure

Build = Callable[[str | None, UserCode | None], tuple[Context, "FastAPI"]]
"""This makes the application for a store and the user's code."""


def serve_app(
    app: "FastAPI", store: str | None, host: str, port: int, *, browse: bool, as_json: bool
) -> None:
    """Serve until a signal comes. `store` is where the app's store is, if that is known."""
    from sennit.interop.hosting import listen
    from sennit.server.serving import serve

    with listen(host, port) as listener:
        announce = partial(_announce, as_json)
        asyncio.run(serve(app, host, listener, announce, location=_location(store), browse=browse))


def serve_reloading(
    build: Build, sources: list[str], store: str | None, host: str, port: int, *, browse: bool, as_json: bool
) -> None:
    """Serve until a signal comes, and restart whenever a file of the code is saved."""
    from sennit.server import logs
    from sennit.server.serving import serve

    try:
        from sennit.cli.reloader import Reloader
    except ImportError as error:
        raise missing_extra("server", "--reload") from error

    # An open console asks every second, which would scroll an error out of the terminal.
    logs.log.addFilter(lambda record: record.msg != "request")
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    with Reloader(host, port, [folder_of(source) for source in sources]) as reloader:
        ctx, app = _load(build, sources, store, reloader)
        serving = serve(
            app,
            host,
            reloader.listener.dup(),  # the server closes the one that it gets
            partial(_announce, as_json),
            location=_location(ctx.path),
            command_id=reloader.id,
            until=reloader.saved,
            browse=browse and reloader.is_first,
        )
        # Leaving the runner waits for its threads, so the restart comes first.
        with asyncio.Runner() as runner:
            with logs.json_logs():
                was_signalled = runner.run(serving)
            if not was_signalled:
                reloader.restart()


def _load(
    build: Build, sources: list[str], store: str | None, reloader: "Reloader"
) -> tuple[Context, "FastAPI"]:
    """Build the application. If the code fails to load, build one that has no code and says why."""
    from sennit.server.reloading import Reload

    failure = None
    try:
        ctx, app = build(store, code := load_all(sources))
        if not ctx.is_persistent:  # its runs would be lost at each restart
            ctx, app = build(str(reloader.folder / "store.db"), code)
        reloader.store = _address_of(ctx)
    except SennitError as error:
        output.note(f"error: {error}\nThe server goes on when the file is saved.")
        failure = _failure(error)
        known = reloader.store or (store if store != ":memory:" else None)
        ctx, app = build(known or ":memory:", None)
        app.state.service.authenticator.knows_store = known is not None
    app.state.service.reload = Reload(failure)
    reloader.loaded(has_failed=failure is not None)
    return ctx, app


def _address_of(ctx: Context) -> str | None:
    """Return what opens the same store without the user's code, or None if only that code can open it."""
    if isinstance(ctx.store, SqliteStore):
        return str(ctx.store.path)
    return ctx.location if isinstance(ctx.location, str) else None


def _failure(error: SennitError) -> "LoadFailure":
    from sennit.server.reloading import LoadFailure

    if not isinstance(error, LoadError):
        return LoadFailure(output.safe(error))
    source = linecache.getline(error.file, error.line or 0).strip()[:500]
    return LoadFailure(output.safe(error.cause), error.file, error.line, source or None)


def _location(store: str | None) -> str:
    """Return a store's place as it reads from any folder. A store with no path goes by this folder."""
    return store if store and is_postgres(store) else os.path.realpath(os.path.expanduser(store or "."))


def _announce(as_json: bool, address: str, link: str) -> None:
    if as_json:
        output.json_line({"address": address, "console": link})
    else:
        output.line(f"Serving at {address}\nThe console, by a link that works once: {link}")
