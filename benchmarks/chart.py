"""Draws the sweeps and the speed-ups of `h100.py --json` as one SVG.

python benchmarks/chart.py h100.json docs/images/h100.svg
"""

import json
import sys
from pathlib import Path

COLOURS = {"ours": "#1a7f5a", "triton": "#c2571a", "library": "#7a7f88"}
LABELS = {"ours": "Wavetile", "triton": "Triton", "library": "PyTorch, cuBLAS or cuDNN"}
WIDTH, HEIGHT = 380, 200  # of a sweep's plot


def text(x, y, words, anchor="middle", fill="#24292f"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{words}</text>'


def sweep(rows, prefix, title, left, top):
    """Each contender's share of the best speed that is known at that size."""
    points = [(int(row["name"].removeprefix(prefix)), row) for row in rows if row["name"].startswith(prefix)]
    yield text(left + WIDTH / 2, top - 14, title)
    for share in (0, 50, 100):
        y = top + HEIGHT * (1 - share / 100)
        yield f'<path d="M{left} {y}h{WIDTH}" stroke="#d8dbe0"/>' + text(left - 6, y + 4, f"{share}%", "end")
    xs = [left + WIDTH * i / (len(points) - 1) for i in range(len(points))]
    for x, (size, _) in zip(xs, points, strict=True):
        slanted = f"translate({x + 4:.0f} {top + HEIGHT + 8}) rotate(-60)"
        yield f'<g transform="{slanted}">{text(0, 0, size, "end")}</g>'
    for who, colour in COLOURS.items():
        shares = [min(row[each] for each in (*COLOURS, "limit")) / row[who] for _, row in points]
        line = " ".join(f"{x:.0f},{top + HEIGHT * (1 - y):.0f}" for x, y in zip(xs, shares, strict=True))
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'


def bars(rows, left, top):
    yield text(left + 300, top - 14, "Speed over Triton's")
    for i, row in enumerate(rows):
        y, ratio = top + 17 * i, row["triton"] / row["ours"]
        yield text(left - 6, y + 10, row["name"], "end")
        yield f'<rect x="{left}" y="{y}" width="{150 * ratio:.0f}" height="12" fill="{COLOURS["ours"]}"/>'
        yield text(left + 150 * max(ratio, 1) + 6, y + 10, f"{ratio:.2f}", "start")
    parity = f"M{left + 150} {top - 4}v{17 * len(rows) + 4}"
    yield f'<path d="{parity}" stroke="{COLOURS["triton"]}" stroke-width="2"/>'


def main(source, target):
    rows = json.loads(Path(source).read_text())
    named = [row for row in rows if row["group"] in ("full", "kernels")]
    top = 17 * len(named) + 90
    parts = [*bars(named, 170, 36)]
    parts += sweep(rows, "softmax_width_", "Softmax by width: share of a copy's speed", 56, top)
    parts += sweep(rows, "matmul_size_", "Matmul by size: share of the best speed", 120 + WIDTH, top)
    bottom = top + HEIGHT + 72
    parts += [
        text(300 + 110 * i, bottom, LABELS[who], "start", COLOURS[who]) for i, who in enumerate(COLOURS)
    ]
    size = f'viewBox="0 0 {2 * WIDTH + 150} {bottom + 14}" font-family="sans-serif" font-size="12"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    Path(target).write_text(
        "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', paper, *parts, "</svg>\n"])
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
