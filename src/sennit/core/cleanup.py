"""Tells whether suspended code is inside a `with` or `try` block, and so may hold a lock or a connection.

Python has no public way to ask a frame that, so this reads the exception table of the frame's code.
"""

import asyncio
import dis
import gc
from functools import lru_cache
from types import AsyncGeneratorType, CodeType, CoroutineType, GeneratorType
from typing import Any

_FRAME_OF = {CoroutineType: "cr_frame", GeneratorType: "gi_frame", AsyncGeneratorType: "ag_frame"}


def has_cleanup_ahead(task: "asyncio.Task[Any]") -> bool:
    """Tell whether cancelling a task may run an `__exit__`, `except` or `finally` that is not Sennit's."""
    found: list[Any] = [task.get_coro()]
    seen = set(map(id, found))
    for value in found:
        frame = getattr(value, _FRAME_OF[type(value)]) if type(value) in _FRAME_OF else None
        is_users = frame and not str(frame.f_globals.get("__name__")).startswith(("sennit.", "asyncio."))
        if frame and is_users and _is_in_a_block(frame.f_code, frame.f_lasti):
            return True
        # This leads to what the frame awaits, and to the generators that it is looping over.
        held = gc.get_referents(value)
        if type(value) in (zip, map):  # these keep their iterators in a tuple
            held = gc.get_referents(*held)
        for inner in held:
            if (type(inner) in _FRAME_OF or hasattr(type(inner), "__next__")) and id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return False


@lru_cache(maxsize=256)
def _is_in_a_block(code: CodeType, offset: int) -> bool:
    """Follow an exception from an offset outwards, past the handlers that the compiler adds by itself."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    passed = set()
    while entry := next((each for each in entries if each.start <= offset < each.end), None):
        # Only the handlers of `with` and `try` begin with this instruction.
        if dis.opname[code.co_code[entry.target]] == "PUSH_EXC_INFO":
            return True
        if entry in passed:
            break
        passed.add(entry)
        offset = entry.target
    return False
