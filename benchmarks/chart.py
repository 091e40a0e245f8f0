"""Draws docs/benchmarks.svg. Two scripts each measure a part of it, so the ratios are kept in a file."""

import json
from html import escape
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARTS = {"wire": "Over a connection", "engine": "The engine alone"}
LEFT, WIDTH, ROW, HEADING = 370, 380, 26, 44

Ratio = tuple[str, float, float | None]
"""This is a label, how many times faster Sennit is, and the goal if there is one."""


def redraw(part: str, ratios: list[Ratio]) -> None:
    """Replace one part of the chart, and keep the other as it was last measured."""
    kept = HERE / "ratios.json"
    parts = json.loads(kept.read_text(encoding="utf-8")) if kept.exists() else {}
    parts[part] = [(label, round(ratio, 3), goal) for label, ratio, goal in ratios]
    kept.write_text(json.dumps(parts, indent=1) + "\n", encoding="utf-8")
    (HERE.parent / "docs" / "benchmarks.svg").write_text(chart(parts), encoding="utf-8")


def chart(parts: dict[str, list[Ratio]]) -> str:
    shapes, top = [], 0
    for part, title in PARTS.items():
        if ratios := parts.get(part):
            heading = f"{title}: times faster. A black line marks the goal."
            shapes.append(f'<text x="20" y="{top + 28}" font-weight="bold">{heading}</text>')
            shapes += bars(ratios, top + HEADING)
            top += HEADING + ROW * len(ratios)
    size = f'width="{LEFT + WIDTH + 70}" height="{top + 10}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])


def bars(ratios: list[Ratio], top: int) -> list[str]:
    scale, shapes = WIDTH / max(max(ratio, goal or 0) for _, ratio, goal in ratios), []
    for row, (label, ratio, goal) in enumerate(ratios):
        y, colour = top + row * ROW, "#2f7d6d" if ratio >= (goal or 1) else "#d08a2e"
        shapes += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{LEFT + max(ratio, goal or 0) * scale + 8:.0f}" y="{y + 13}">{ratio:.1f}×</text>',
        ]
        if goal:
            shapes.append(f'<rect x="{LEFT + goal * scale:.0f}" y="{y - 2}" width="2" height="22"/>')
    return shapes
