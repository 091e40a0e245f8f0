"""The outside world, by whose ledger the stories are judged, and the effects that reach it.

It knows nothing of runs or journals. It carries out every request that arrives, unless it has seen its key.
"""

import asyncio
from collections import Counter

import sennit
from sennit import DidNotHappen, Happened, effect

TIMEOUT = 0.45
"""No request takes longer, so a drain of one second has no need to cut one off."""
MISHAPS = ["fails before", "fails after", "fails after", "declines", "hangs before", "hangs after"]
ERRORS = (ConnectionError, PermissionError, TimeoutError)


class Outside:
    def __init__(self, chance):
        self.done, self.undone = Counter(), Counter()
        """The ledger: how often each order was carried out, and taken back."""
        self.log = []
        self.mishaps = {}
        """By order, what goes wrong with its next requests."""
        self.quiet_from = None
        """While a worker drains, the time after which no request may leave it."""
        self.late = []
        self._chance, self._keys = chance, set()

    async def request(self, order, key=None):
        mishap = self.mishaps[order].pop(0) if self.mishaps.get(order) else ""
        await self._leave(f"order {order} with key {key and key[:6]}, which {mishap or 'succeeds'}")
        if mishap == "declines":
            raise PermissionError(order)
        if not mishap.endswith("before") and key not in self._keys:
            self._keys |= {key} - {None}
            self.done[order] += 1
            self.log.append(f"  DONE {order}")
        await asyncio.sleep(3600 if mishap.startswith("hangs") else self._latency())
        if mishap:
            raise ConnectionError(order)
        return receipt(order)

    async def take_back(self, order):
        await self._leave(f"undo {order}")
        self.undone[order] += 1
        self.log.append(f"  UNDONE {order}")
        await asyncio.sleep(self._latency())

    def verdict(self, question):
        """What a truthful person answers to a doubt, having looked at the ledger."""
        order = question.about["order"]
        holds = self.done[order] > self.undone[order]
        if question.prompt.startswith("undo"):
            return DidNotHappen() if holds else Happened(None)
        return Happened(receipt(order)) if holds else DidNotHappen()

    async def _leave(self, what):
        self.log.append(what)
        if self.quiet_from is not None and asyncio.get_running_loop().time() > self.quiet_from:
            self.late.append(what)
        await asyncio.sleep(self._latency())

    def _latency(self):
        return self._chance.choice([0, 0.01, 0.1, 0.2])


def receipt(order):
    return f"receipt {order}"


async def unkeyed(order: int) -> str:
    return await sennit.deps(Outside).request(order)


async def with_key(order: int, *, idempotency_key: str) -> str:
    return await sennit.deps(Outside).request(order, idempotency_key)


async def take_back(order: int) -> None:
    await sennit.deps(Outside).take_back(order)


def _effect(name, function, **options):
    return effect(name=name, timeout=TIMEOUT, fails=PermissionError, **options)(function)


FINAL = [
    _effect("mail", unkeyed),
    _effect("charge", with_key),
    _effect("persistent_charge", with_key, attempts=2),
    _effect("coupon", unkeyed, once=lambda order: order),
    _effect("refund", unkeyed, approve=True),
]
UNDOABLE = [
    _effect("book", unkeyed, undo=take_back),
    _effect("reserve", with_key, undo=take_back),
    _effect("claim_seat", unkeyed, once=lambda order: order, undo=take_back),
]
