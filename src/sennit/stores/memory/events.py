"""Keeps the memory store's events, and which runs wait for them."""

from bisect import bisect_right
from collections.abc import Mapping

from sennit.journal.store import EventRow


class Events:
    """These are the events and waits of all tenants. Each key is a tenant with an id or a name."""

    def __init__(self) -> None:
        self.latest = 0
        """This is the number of the latest event."""
        self._by_id: dict[tuple[str, str], EventRow] = {}
        self._by_name: dict[tuple[str, str], list[EventRow]] = {}
        self._waits: dict[tuple[str, str], dict[str, str]] = {}
        self._names_by_run: dict[str, set[str]] = {}

    def add(self, event: EventRow) -> EventRow | None:
        """Store an event, or return the one that has its id."""
        if (earlier := self._by_id.get((event.tenant, event.id))) and earlier.expires_at > event.at:
            return earlier
        self.latest += 1
        self._by_id[event.tenant, event.id] = event = event._replace(number=self.latest)
        self._by_name.setdefault((event.tenant, event.name), []).append(event)
        return None

    def next(self, tenant: str, name: str, after: int, alive_at: float) -> EventRow | None:
        events = self._by_name.get((tenant, name), [])
        places = range(bisect_right(events, after, key=lambda event: event.number), len(events))
        return next((events[place] for place in places if events[place].expires_at > alive_at), None)

    def forget_expired(self, now: float) -> None:
        self._by_id = {key: event for key, event in self._by_id.items() if event.expires_at > now}
        self._by_name = {
            key: alive
            for key, events in self._by_name.items()
            if (alive := [event for event in events if event.expires_at > now])
        }

    def waits_for(self, tenant: str, name: str) -> Mapping[str, str]:
        """Return the schema with which each run waits for a name."""
        return self._waits.get((tenant, name), {})

    def waiting_for(self, name: str) -> list[str]:
        """Return the runs of all tenants that wait for a name."""
        return [run_id for (_, awaited), runs in self._waits.items() if awaited == name for run_id in runs]

    def set_waits(self, tenant: str, run_id: str, waits: Mapping[str, str | None]) -> None:
        for name, schema in waits.items():
            if schema is not None:
                self._waits.setdefault((tenant, name), {})[run_id] = schema
                self._names_by_run.setdefault(run_id, set()).add(name)
            elif name in self._names_by_run.get(run_id, ()):
                self._names_by_run[run_id].remove(name)
                del self._waits[tenant, name][run_id]
                if not self._waits[tenant, name]:
                    del self._waits[tenant, name]

    def end_waits(self, tenant: str, run_id: str) -> None:
        if run_id in self._names_by_run:
            self.set_waits(tenant, run_id, dict.fromkeys(self._names_by_run[run_id]))
            del self._names_by_run[run_id]
