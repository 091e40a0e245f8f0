"""A run's id belongs to its tenant, while a store needs one key that no other run has.

`RunRow.id`, `Lease.run_id` and `QuestionRow.run_id` are such keys. A key is either the id itself, or the id
and the tenant joined by a character that neither can hold. Keys are for talking to the store: whatever a
person or a program may read gets `public_id(key)` instead.
"""

import os

from sennit.journal.store import KEY_SEPARATOR, RunRow, Store


def new_run_id() -> str:
    """Return an id for a run whose caller chose none."""
    return f"r_{os.urandom(10).hex()}"


def public_id(key: str) -> str:
    """Return the id that a run's caller chose or was given."""
    return key.partition(KEY_SEPARATOR)[0]


def qualified_key(tenant: str, run_id: str) -> str:
    """Return the key that only this tenant's run of that id can have."""
    return f"{run_id}{KEY_SEPARATOR}{tenant}"


async def run_of_tenant(store: Store, tenant: str, run_id: str) -> RunRow | None:
    """Find a tenant's run by its public id, under either form of key."""
    if KEY_SEPARATOR in run_id:
        return None
    row = await store.run(run_id)
    if row is not None and row.tenant == tenant:
        return row
    return await store.run(qualified_key(tenant, run_id))


async def root_of(store: Store, run: RunRow) -> RunRow:
    """Return the topmost ancestor of a run that is still stored, or else the run itself."""
    while run.parent and (parent := await run_of_tenant(store, run.tenant, run.parent)):
        run = parent
    return run
