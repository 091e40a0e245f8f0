"""Does at the start of a long-lived process what would otherwise hold up its first users."""

import gc
import logging

from sennit.core.reachable import runnables_reached_by
from sennit.models.base import ModelBase
from sennit.runtime.runtime import Runtime

log = logging.getLogger("sennit")


async def warm_up(rt: Runtime) -> None:
    """Import the SDKs of the agents' models, and spare the collector all that has been loaded so far.

    This is for Sennit's own commands. A library must not change the collector of someone else's process.
    """
    reached = (each for name in rt.runnables for each in runnables_reached_by(rt.runnables.resolve(name)))
    for model in [getattr(each, "model", None) for each in reached]:
        for candidate in model.candidates() if isinstance(model, ModelBase) else ():
            try:
                if not candidate._is_loaded:
                    await candidate._load()
            except Exception:
                log.debug("%s could not be prepared. Its first call will say why.", candidate.name)
    # A full collection would walk the SDKs' objects each time, and stall every stream for over 100 ms.
    gc.collect()
    gc.freeze()
