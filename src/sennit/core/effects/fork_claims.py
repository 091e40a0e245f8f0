"""Keeps a run and its forks and replays from both firing the same effect.

A copy takes a claim before it really fires, and then looks whether its source has begun the same effect. The
source commits its intent, and then looks for a claim. Each writes before it reads, so one sees the other,
and a run that has no copies pays only the read.
"""

import json
from collections.abc import Container
from itertools import count

from sennit.core.effects.claims import FORK_CLAIMS, FORK_RESULTS, Claim
from sennit.core.scope import Scope
from sennit.core.shared import shared_values
from sennit.journal.records import dumps
from sennit.journal.shared import KeyValueStore, Space

FORK_CALLERS = Space("copies callers", str)
"""For each claim and run, this has the idempotency key of that run's call under the claim."""


async def shared_claim(scope: Scope, key: str) -> Claim | None:
    """Return the claim that this call shares with equal calls of the run's copies, if it needs one.

    A run's first equal call goes with the others' first, and so on. Calls with one key count as one.
    """
    execution = scope.execution
    if execution.original is None:
        return None
    for number in count():
        subject = [execution.original.id, scope.name, scope.digest, number]
        if (
            not execution.fork.is_copy
            and await shared_values(execution, FORK_CLAIMS).get(dumps(subject)) is None
        ):
            return None
        callers = shared_values(execution, FORK_CALLERS, is_real=True, personal=True)
        caller = dumps([*subject, execution.run_id])
        if await callers.add(caller, key) or await callers.get(caller) == key:
            return Claim(scope, dumps(subject), is_once=False)
    raise AssertionError("unreachable")


async def remove_fork_claims(store: KeyValueStore, originals: Container[str]) -> None:
    """Remove all that these runs, given by their keys, shared with their copies."""
    for space in (FORK_CLAIMS, FORK_RESULTS, FORK_CALLERS):
        # A key is a JSON list that starts with the original run, as `shared_claim` makes it.
        await space.on(store).remove_where(lambda key, _: json.loads(key)[0] in originals)
