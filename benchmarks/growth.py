"""What ten times the size costs, and what 100,000 waiting runs cost a worker."""

from tempfile import TemporaryDirectory

from rounds import measure, medians, ratio_of, shown

SIZES = {
    "steps": ("Steps", 1000),
    "fanout": ("Fan-out", 1000),
    "chat_length": ("Messages in a chat", 100),
    "runs": ("Waiting runs in the store", 1000),
    "turns_keeping_a_total": ("Turns on a thread, with an agent, keeping a total", 100),
    "turns_keeping_a_list": ("Turns on a thread, keeping a list that grows", 100),
    "turns_of_an_agent": ("Turns on a thread, of one conversation", 100),
    "questions_in_a_graph": ("Questions in a graph", 100),
    "questions_in_a_chat": ("Questions in a chat", 30),
    "questions_in_a_flow": ("Questions in a plain flow", 30),
    "archive": ("Turns of one conversation, archived", 50),
}
WAITING = 100_000


def growth() -> None:
    print("| Ten times the | Size | Time | Ratio | Disk | Memory |\n" + "|---" * 6 + "|")
    for workload, (title, n) in SIZES.items():
        small, large = medians([f"growth {workload} n={size}" for size in (n, 10 * n)], 5)
        time, disk = f"{ratio_of(large, small):.1f}×", f"{large['bytes'] / small['bytes']:.1f}×"
        memory = f"+{small['more_mb']:.1f} to +{large['more_mb']:.1f} MB"
        cells = [title, f"{n:,} to {10 * n:,}", f"{shown(small)} to {shown(large)}", time, disk, memory]
        print("|", " | ".join(cells), "|", flush=True)


def waiting() -> None:
    print("\n| Waiting runs | A worker's memory | Its idle CPU | From an answer to the end of the run |")
    print("|---" * 4 + "|")
    with TemporaryDirectory() as folder:
        measure(f"growth filled n={WAITING}", f"store={folder}/{WAITING}.db")
        contenders = [f"growth waiting store={folder}/{count}.db" for count in (0, WAITING)]
        for count, result in zip((0, WAITING), medians(contenders, 3), strict=True):
            memory, idle = f"{result['rss_mb']:.1f} MB", f"{result['idle']:.1%} of a core"
            print(f"| {count:,} | {memory} | {idle} | {shown(result)} |")


if __name__ == "__main__":
    growth()
    waiting()
