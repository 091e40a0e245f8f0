"""What a workspace adds to a command, how long a cold restore takes, and how edits make the store grow."""

from rounds import measure, medians, shown

TIMED = {
    "command n=0": "A command in an empty workspace",
    "command n=5000": "A command on 5,000 files",
    "restore n=5000": "The first command on 5,000 files, in a new process",
}


def times() -> None:
    print("| What | Time | Floor | Ratio |\n" + "|---" * 4 + "|")
    for name, result in zip(TIMED.values(), medians([f"workspace {it}" for it in TIMED], 5), strict=True):
        print(f"| {name} | {shown(result)} | {result['bare']:.1f} ms | {result['ratio']:.1f}× |", flush=True)


def growth() -> None:
    result = measure("workspace growth n=5000")
    print(
        f"\n{result['files']:.0f} MB of files take {result['first']:.1f} MB. 200 edits add {shown(result)}."
    )


if __name__ == "__main__":
    times()
    growth()
