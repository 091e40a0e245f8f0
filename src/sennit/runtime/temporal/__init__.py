"""Lets Temporal schedule the runs of many machines that share one PostgreSQL store."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from sennit.errors import UsageError, missing_extra
from sennit.journal.store import RunRow, Store

if TYPE_CHECKING:
    from temporalio.service import TLSConfig


@dataclass(frozen=True)
class Temporal:
    """This says where Temporal is. Every process on a store must name the same namespace and task queue.

    `tls` is True for the system's certificates, or a `temporalio.service.TLSConfig`. An `api_key`, which
    defaults to TEMPORAL_API_KEY, turns it on unless it is False.
    """

    address: str
    namespace: str = "default"
    task_queue: str = "sennit"
    tls: "bool | TLSConfig | None" = field(default=None, repr=False)
    api_key: str | None = field(
        default_factory=lambda: os.environ.get("TEMPORAL_API_KEY") or None, repr=False
    )

    def __post_init__(self) -> None:
        if not isinstance(self.address, str) or not re.fullmatch(r"[^\s/@]+:\d{1,5}", self.address):
            raise UsageError(
                f"Temporal's address is {self.address!r:.80}. Give HOST:PORT, as in localhost:7233."
            )
        if not find_spec("temporalio"):
            raise missing_extra("temporal", "Scheduling by Temporal")


@runtime_checkable
class TemporalStore(Store, Protocol):
    """Temporal can schedule a store that notes which threads have work. `PostgresStore` has the details."""

    id: str

    async def claim_threads(
        self,
        thread_hashes: Sequence[int],
        names: Collection[str],
        *,
        now: float,
        lease: float,
        most_running: int | None,
        skip: Collection[str] = (),
    ) -> list[RunRow]: ...

    async def has_late_run(self, names: Collection[str], seconds: float) -> bool: ...

    async def reserve_notifications(self, limit: int) -> list[tuple[int, int, int, str]]: ...

    async def mark_notified(self, thread_hash: int, now: float, stamp: int | None = None) -> float | None: ...


def temporal_at(given: Temporal | str | None, store: object) -> Temporal | None:
    """Read a Runtime's `temporal=`, and refuse it for a store that Temporal cannot schedule."""
    if given is not None and not isinstance(store, TemporalStore):
        raise UsageError(
            f"Temporal needs a store that every machine can reach, and this is a {type(store).__name__}. "
            "Give a postgresql:// address as the store, or leave Temporal out."
        )
    return given if given is None or isinstance(given, Temporal) else Temporal(given)
