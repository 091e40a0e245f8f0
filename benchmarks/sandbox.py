"""What a workspace adds to a shell command, by its number of files. Blobs are in memory. Needs bubblewrap."""

import resource
import statistics
import threading
import time

from sennit.extend.trees import Trees
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.commands import run_command
from sennit.workspace.sizes import MaxSize

FILES_A_FOLDER = 25


def processor_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def milliseconds(files: int, commands: int = 21) -> list[tuple[float, float]]:
    trees, sandbox, stop = Trees(lambda wanted: [None] * len(wanted)), Bubblewrap(), threading.Event()
    folders = {
        str(d): trees.add_folder({str(f): trees.add_bytes(b"%d %d" % (d, f)) for f in range(FILES_A_FOLDER)})
        for d in range(files // FILES_A_FOLDER)
    }
    version, times = trees.add_folder(folders).sha256, []
    options = {"tenant": str(files), "max_size": MaxSize(10**9, 10**6), "timeout": 60, "stop": stop}
    sandbox.check()
    for _ in range(commands):
        start, cpu = time.perf_counter(), processor_time()
        _, version = run_command(trees, version, "echo line >> log", sandbox, **options)
        times.append((1000 * (time.perf_counter() - start), 1000 * (processor_time() - cpu)))
    return times


if __name__ == "__main__":
    print("| Files | First command | Later ones, median | Their processor time |\n" + "|---" * 4 + "|")
    for files in 0, 5000:
        first, *later = milliseconds(files)
        wall, cpu = map(statistics.median, zip(*later, strict=True))
        print(f"| {files:,} | {first[0]:,.0f} ms | {wall:,.0f} ms | {cpu:,.0f} ms |", flush=True)
