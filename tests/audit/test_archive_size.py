"""An archive grows in line with a thread, and still gives each run's whole export."""

import gzip

import pytest

from sennit import Agent, Runtime, audit, flow, history
from sennit.audit import pruning
from sennit.errors import InvalidValue
from sennit.models import Rules
from sennit.stores import MemoryStore

clerk = Agent("clerk", model=Rules(lambda messages: f'Reply "{len(messages)}", 好的. ' * 5))


@flow
async def counting(text: str) -> int:
    return len(await history())


async def archived(folder, runnable, turns, threads=("t",)):
    async with Runtime(MemoryStore(), [runnable]) as rt:
        for number in range(turns):
            for thread in threads:
                await rt.run(runnable, f"Question {number}", thread)
        expected = {run.id: await audit.export(rt, run.id) for run in await rt.runs(limit=1000)}
        return (await audit.prune(rt, 0, archive=folder)).files, expected


@pytest.mark.slow
@pytest.mark.parametrize("runnable", [clerk, counting])
async def test_five_times_the_turns_take_about_five_times_the_space(runnable, tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "RUNS_PER_FILE", 5)
    sizes = []
    for turns in (12, 60):
        files, _ = await archived(tmp_path / str(turns), runnable, turns)
        sizes.append(sum(len(gzip.decompress(file.read_bytes())) for file in files))
    assert sizes[1] < 6.5 * sizes[0]


@pytest.mark.parametrize("runnable", [clerk, counting])
async def test_each_export_comes_back_whole_from_threads_that_took_turns(runnable, tmp_path):
    [file], expected = await archived(tmp_path, runnable, 12, threads=("a", "b"))
    (unzipped := tmp_path / "runs.jsonl").write_bytes(gzip.decompress(file.read_bytes()))
    assert b'"changes"' in unzipped.read_bytes()
    for path in (file, unzipped):
        assert {data["run"]["id"]: data for data in audit.exports(path)} == expected
        assert [result.problem for result in await audit.verify(path)] == [None] * 24


async def test_a_line_that_is_taken_out_of_its_archive_is_refused(tmp_path):
    [file], _ = await archived(tmp_path, clerk, 12)
    (alone := tmp_path / "run.json").write_bytes(gzip.decompress(file.read_bytes()).splitlines()[1])
    with pytest.raises(InvalidValue, match="does not fit the one before"):
        list(audit.exports(alone))
