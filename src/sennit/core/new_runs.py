"""Makes the row of a run that another run starts, as its child or as its successor."""

from typing import Any, NamedTuple, Self

from sennit.core.effects.restores import pass_on_restore_mark
from sennit.core.execution import Execution
from sennit.core.runnable import Runnable
from sennit.core.scope import Scope, ambient_labels
from sennit.journal.blobs import Holder
from sennit.journal.codec import Codec
from sennit.journal.details import Details
from sennit.journal.file_storage import Files
from sennit.journal.private import combined, marks_for
from sennit.journal.records import dumps, first_record
from sennit.journal.run_ids import new_run_id
from sennit.journal.store import RunRow, queued_row
from sennit.journal.stored import details_of


class NewRun(NamedTuple):
    """A new run has an id and an input whose files are stored, and waits for a commit to store it."""

    id: str
    name: str
    input: str
    details: Details

    @classmethod
    async def prepare(
        cls, scope: Scope, runnable: Runnable[Any, Any], input: Any, codec: Codec | None = None
    ) -> Self:
        """Check the input. One that comes from work on a private value keeps the new run as private."""
        execution = scope.execution
        assert execution.durable is not None
        run_id, store, tenant = new_run_id(), execution.durable.store, execution.durable.row.tenant
        with Files(store, (), execution.clock.now).in_use() as files:
            encoded = (codec or runnable.input_codec).encode(input, f"the input of {runnable.name!r}")
        await execution.stored(files.save(Holder(tenant, "run", run_id)))
        await pass_on_restore_mark(execution, run_id)
        details = details_of(encoded)
        if labels := ambient_labels.get():
            details |= {"veil": sorted(labels), "private": combined(encoded.marks, marks_for(labels))}
        return cls(run_id, runnable.name, encoded.json, details)

    def row(self, execution: Execution, details: Details, **fields: Any) -> RunRow:
        """Return its row, with the tenant, caller, context and priority of the run that starts it."""
        source = execution.original
        assert source is not None
        inherited = {
            key: value for key, value in source.first.details().items() if key in ("roles", "context")
        }
        meta = dumps({key: value for key, value in {**self.details, **inherited, **details}.items() if value})
        first = first_record(self.name, int(execution.clock.now() * 1e6), self.input, meta)
        return queued_row(
            self.id, self.name, source.tenant, first, owner=source.owner, priority=source.priority, **fields
        )
