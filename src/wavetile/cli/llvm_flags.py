"""What the commands that stand in for LLVM's tools have in common."""

from __future__ import annotations

import re

import click

# A stray byte in a comment does no harm, and anywhere else the parser names its place.
SOURCE_FILE = click.File(encoding="utf-8-sig", errors="replace")


class LlvmCommand(click.Command):
    """LLVM reads `-o=out` as `-o out`. Click would write a file called `=out`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parted: list[str] = []
        for arg in args:
            parted += arg.split("=", 1) if re.match(r"-\w=", arg) else [arg]
        return super().parse_args(ctx, parted)
