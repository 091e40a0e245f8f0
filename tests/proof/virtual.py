"""An event loop whose time jumps to the next timer, and on which the work of threads runs inline.

So a seed gives the same interleaving on any machine, and waiting costs nothing.
"""

import asyncio
import selectors
from concurrent.futures import Executor, Future
from functools import wraps
from unittest.mock import patch

from sennit.stores.sqlite.connection import SqliteFile, _resolve


class Inline(Executor):
    def submit(self, function, /, *args):
        future = Future()
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)
        return future


class Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Every task waits, and no timer is set."
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.jumping = Jumping()
        super().__init__(self.jumping)

    def time(self):
        return self.jumping.now

    def run_in_executor(self, executor, function, *args):
        return super().run_in_executor(Inline(), function, *args)


def dispatch_inline(file):
    jobs, file._gathered = file._gathered, []
    if jobs:
        _resolve(jobs, file._run_group([job.work for job in jobs], writes=True))


def in_virtual_time(function):
    @wraps(function)
    def run(*args, **kwargs):
        with (
            patch("sennit.core.parallel._threads", Inline),
            patch.object(SqliteFile, "_dispatch", dispatch_inline),
            # This loop watches no socket, so PostgreSQL's writes go by way of the executor.
            patch("sennit.stores.postgres.database._WATCHES_SOCKETS", False),
            asyncio.Runner(loop_factory=VirtualLoop) as loop,
        ):
            return loop.run(function(*args, **kwargs))

    return run
