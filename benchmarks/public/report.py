"""Turns the runner's results into a table, and a summary on standard error.

    python benchmarks/public/report.py RESULTS.json... [--kernels]

A ratio is Triton's time over ours. Of several runs, each figure is the median. The limit is the larger of the
least bytes at 3.0 TB/s and the tensor cores' work at 800 bf16 TFLOP/s.
"""

import argparse
import json
import sys
from itertools import zip_longest
from math import inf
from pathlib import Path
from statistics import geometric_mean, median

BOTH = ("triton", "wavetile")
WORKLOAD_COLUMNS = (
    "workload triton_us wavetile_us ratio right difference triton_first_s wavetile_first_s limit_us"
)
KERNEL_COLUMNS = "workload kernel triton_us wavetile_us ratio triton_code wavetile_code"
REUSED = 0.05  # seconds: a quicker first call found a kernel that its process had compiled already


def medians(rows, read):
    return [median(read(row[compiler]) for row in rows) for compiler in BOTH]


def verdict(rows):
    """Whether each output agrees with Triton's, or else with the workload's reference."""

    def agrees(row):
        errors = zip_longest(
            row.get("difference", ()), row["wavetile"].get("reference_error", ()), fillvalue=inf
        )
        tolerance = row["wavetile"].get("tolerance", 0)
        passed = [theirs <= tolerance or plain <= tolerance for theirs, plain in errors]
        return passed and all(passed)

    return "yes" if all(map(agrees, rows)) else "NO"


def print_workload(name, rows):
    (theirs, ours), first = medians(rows, lambda r: r["us"]), medians(rows, lambda r: r["first_s"])
    work, differences = rows[0]["triton"], [d for row in rows for d in row["difference"]]
    cells = [f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}", verdict(rows)]
    limit = max(work["bytes"] / 3.0e6, work["flops"] / 800e6)
    print(name, *cells, max(differences), *(f"{s:.2f}" for s in first), f"{limit:.0f}", sep="\t")


def print_kernels(name, rows):
    """Code is given as registers/spills/shared bytes/warps."""
    kernels = [rows[0][compiler]["kernels"] for compiler in BOTH]
    for kernel in sorted(kernels[0].keys() & kernels[1].keys()):
        theirs, ours = medians(rows, lambda r, kernel=kernel: r["kernels"][kernel]["us"])
        code = [" ".join("/".join(map(str, c.values())) for c in each[kernel]["code"]) for each in kernels]
        print(name, kernel, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}", *code, sep="\t")


def summary(timed):
    ratios = {name: a / b for name, rows in timed.items() for a, b in [medians(rows, lambda r: r["us"])]}
    firsts = [medians(rows, lambda r: r["first_s"]) for rows in timed.values()]
    sooner = [theirs / ours for theirs, ours in firsts if min(theirs, ours) > REUSED] or [1]
    worst, best = min(ratios, key=ratios.get), max(ratios, key=ratios.get)
    return (
        f"{len(ratios)} workloads, {geometric_mean(ratios.values()):.3f} by geometric mean, "
        f"{sum(ratio < 0.97 for ratio in ratios.values())} under 0.97; "
        f"worst {worst} {ratios[worst]:.2f}, best {best} {ratios[best]:.2f}; "
        f"first calls {geometric_mean(sooner):.2f} times sooner, {min(sooner):.2f} at least"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--kernels", action="store_true", help="a row for each kernel")
    args = parser.parse_args()
    runs, timed = [json.loads(path.read_text()) for path in args.results], {}
    print(*(KERNEL_COLUMNS if args.kernels else WORKLOAD_COLUMNS).split(), sep="\t")
    for name in sorted({name for run in runs for name in run}):
        seen = [run[name] for run in runs if name in run]
        if rows := [row for row in seen if all(row[compiler].get("us") for compiler in BOTH)]:
            timed[name] = rows
            (print_kernels if args.kernels else print_workload)(name, rows)
        else:
            times = (seen[0][c].get("us") or ascii(seen[0][c].get("error", "")[:200]) for c in BOTH)
            print(name, *times, "", verdict(seen), sep="\t")
    for group in ["", *sorted({name.partition("/")[0] for name in timed})] if timed else ():
        chosen = {name: rows for name, rows in timed.items() if name.startswith(group)}
        print(f"{group or 'all'}: {summary(chosen)}", file=sys.stderr)


if __name__ == "__main__":
    main()
