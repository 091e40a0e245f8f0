"""How a batch of child runs grows with its size, and whether a monitor stays steady."""

from rounds import measure, medians, shown

SIZES = (2, 500, 5000)
"""The first shows what does not grow: starting two workers, and waiting for the killed one's leases."""
WAKES = 100_000


def batches() -> None:
    print("| Children | Time | Workers' CPU | A worker's peak memory |\n" + "|---" * 4 + "|")
    for size, result in zip(SIZES, medians([f"families batch n={n}" for n in SIZES], 3), strict=True):
        print(
            f"| {size:,} | {shown(result)} | {result['cpu']:.1f} s | {result['rss_mb']:.1f} MB |", flush=True
        )


def monitor() -> None:
    print("\n| Wakes so far | Time for a wake | Against a new monitor | Store |\n" + "|---" * 4 + "|")
    periods = measure(f"families wakes n={WAKES}")["periods"]
    for number, period in enumerate(periods, 1):
        cells = f"{period['ms']:.2f} ms | {period['ratio']:.2f}× | {period['bytes'] / 1e6:.1f} MB"
        print(f"| {number * WAKES // len(periods):,} | {cells} |")


if __name__ == "__main__":
    batches()
    monitor()
