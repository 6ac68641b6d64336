"""Deletes one barrier or one wait at a time from Triton's assembly, and sees whether the sanitiser notices.

    python benchmarks/emulator_mutations.py [NAME ...] [--target gfx942] [--misses]

Only instructions that the launch executes are deleted: a dynamic check can say nothing of the others.
"""

import argparse
import os
import sys
from collections import Counter
from typing import NamedTuple
from unittest import mock

from workloads import load_kernels, suite

from wavetile.compat import real_triton
from wavetile.emulator import Fault, Kernel

GOAL = 0.9
OPCODES = ("s_barrier", "s_waitcnt")


class Mutant(NamedTuple):
    line: int  # of the assembly
    text: str
    outcome: str  # caught, missed or unexecuted


def mutants(work, kernels):
    with real_triton.install(), mock.patch.object(Kernel, "launch", return_value=None) as launch:
        assembly = work.launch(kernels).asm["amdgcn"]
    arguments = launch.call_args.args
    sites = Kernel(assembly, sanitize=True, count=True).launch(*arguments).sites
    executed = [site.counts.executed for site in sites if site.opcode in OPCODES]
    lines = assembly.split("\n")
    numbers = [number for number, line in enumerate(lines) if line.strip().startswith(OPCODES)]
    for number, times in zip(numbers, executed, strict=True):
        outcome = "missed" if times else "unexecuted"
        if times:
            try:
                Kernel("\n".join(lines[:number] + lines[number + 1 :]), sanitize=True).launch(*arguments)
            except Fault:
                outcome = "caught"
        yield Mutant(number + 1, lines[number].strip(), outcome)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(suite.SMALL))
    parser.add_argument("--target", action="append", choices=["gfx942", "gfx950"])
    parser.add_argument("--misses", action="store_true", help="list each deletion that went unnoticed")
    options = parser.parse_args()
    kernels, tally = load_kernels("triton"), Counter()
    for target in options.target or ["gfx942", "gfx950"]:
        os.environ["WAVETILE_TARGET"] = target
        for name in options.names:
            for mutant in mutants(suite.SMALL[name]("cpu"), kernels):
                tally[mutant.text.split()[0], mutant.outcome] += 1
                if options.misses and mutant.outcome == "missed":
                    print(f"{name} on {target}, line {mutant.line}: {mutant.text}", flush=True)
    for opcode in OPCODES:
        counts = (f"{tally[opcode, outcome]} {outcome}" for outcome in ("caught", "missed", "unexecuted"))
        print(f"{opcode}: {', '.join(counts)}")
    caught, missed = (sum(tally[opcode, outcome] for opcode in OPCODES) for outcome in ("caught", "missed"))
    print(f"caught {caught / (caught + missed):.1%} of {caught + missed}; the goal is {GOAL:.0%}")
    return caught / (caught + missed) < GOAL


if __name__ == "__main__":
    sys.exit(main())
