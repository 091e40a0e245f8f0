from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import sennit
from sennit import Caller, Limits, Runtime, audit, flow, ops, spawn, wait_for
from sennit.core.accounts import SPENT
from sennit.telemetry import Tracing
from sennit.testing import FakeClock
from tests.families.test_children import asking, batch, double, with_asking


@flow
async def starter() -> None:
    await spawn(asking, "it", detached=True)


async def test_children_are_in_their_parents_trace_under_their_spawn():
    tracing = Tracing(exporter := InMemorySpanExporter())
    async with Runtime(":memory:", [batch, double], observers=[tracing]) as rt:
        await rt.run(batch, [1])
    tracing.close()
    spans = {span.name: span for span in exporter.get_finished_spans()}
    assert len({span.context.trace_id for span in spans.values()}) == 1
    assert spans["invoke_workflow double"].parent.span_id == spans["spawn double"].context.span_id


async def test_a_family_is_pruned_together_with_its_account(store):
    @flow
    async def slow() -> int:
        child = await spawn(double, 1)
        await sennit.sleep(60)
        return await child.result()

    async with Runtime(store, [slow, double], clock=(clock := FakeClock())) as rt:
        run = await rt.run(slow, limits=Limits(cost=1))
        await rt.wait((await rt.runs(parent=run.id))[0].id)
        assert (await audit.prune(rt, 0)).runs == []
        clock.advance(60)
        assert (await rt.wait(run.id)).output == 2
        assert len((await audit.prune(rt, 0)).runs) == 2
        assert await SPENT.on(rt.store).all() == {}


async def test_erasing_a_thread_erases_its_children_and_their_copies(store):
    async with Runtime(store, [starter, asking]) as rt:
        run, other = [await rt.run(starter, thread=name, caller=Caller(name)) for name in ("ann", "bob")]
        [child] = await rt.runs(parent=run.id)
        await rt.replay(child.id)
        assert len(await audit.erase(rt, "ann")) == 3
        assert [each.parent or each.id for each in await rt.runs()] == [other.id] * 2


async def test_a_check_of_runs_that_wait_for_children_and_events_changes_nothing(store):
    @flow
    async def listening() -> None:
        await wait_for("go")

    async with Runtime(store, [with_asking, asking, listening]) as rt:
        await rt.run(with_asking, False, limits=Limits(cost=1))
        await rt.run(listening)
        before = await rt.runs()
        assert [verdict.result for verdict in await ops.check(rt)] == ["fine"] * 3
        assert await rt.runs() == before
