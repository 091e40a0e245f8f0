"""What a workspace adds to a shell command, by its number of files. Blobs are in memory. Needs bubblewrap."""

import statistics
import threading
import time

from sennit.extend.trees import Trees
from sennit.workspace.bubblewrap import Bubblewrap
from sennit.workspace.commands import run_command
from sennit.workspace.sizes import MaxSize

FILES_A_FOLDER = 25


def milliseconds(files: int, commands: int = 21) -> list[float]:
    trees, sandbox, stop = Trees(lambda wanted: [None] * len(wanted)), Bubblewrap(), threading.Event()
    folders = {
        str(d): trees.add_folder({str(f): trees.add_bytes(b"%d %d" % (d, f)) for f in range(FILES_A_FOLDER)})
        for d in range(files // FILES_A_FOLDER)
    }
    version, times = trees.add_folder(folders).sha256, []
    options = {"tenant": str(files), "max_size": MaxSize(10**9, 10**6), "timeout": 60, "stop": stop}
    sandbox.check()
    for _ in range(commands):
        start = time.perf_counter()
        _, version = run_command(trees, version, "echo line >> log", sandbox, **options)
        times.append(1000 * (time.perf_counter() - start))
    return times


if __name__ == "__main__":
    print("| Files | First command | Later ones, median |\n|---|---|---|")
    for files in 0, 5000, 20_000:
        first, *later = milliseconds(files)
        print(f"| {files:,} | {first:,.0f} ms | {statistics.median(later):,.0f} ms |", flush=True)
