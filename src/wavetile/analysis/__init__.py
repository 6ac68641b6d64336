"""What is known of a value, and why."""

from .facts import Facts
from .widths import ACCESSES, Width

__all__ = ["ACCESSES", "Facts", "Width"]
