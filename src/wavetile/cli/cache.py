"""`wavetile cache`: where compiled kernels are kept, and how much room they take."""

from __future__ import annotations

import click

from wavetile.base import cache, settings
from wavetile.base.errors import WavetileError


@click.command()
@click.option("--clear", is_flag=True, help="Remove every entry.")
def command(clear: bool) -> None:
    """Show or clear the cache of compiled kernels."""
    entries = cache.entries()
    summary = f"{len(entries)} entries, {sum(entries.values()) / 2**20:.1f} MiB"
    if not clear:
        click.echo(f"{settings.cache_dir()}: {summary} of at most {cache.LIMIT_BYTES >> 20} MiB")
        return
    try:
        for path in entries:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise WavetileError(f"cannot clear the cache: {error}") from None
    click.echo(f"{settings.cache_dir()}: removed {summary}")
