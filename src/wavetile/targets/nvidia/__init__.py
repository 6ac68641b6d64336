"""NVIDIA: PTX for Hopper, and for any other card since Ampere."""

from .target import Nvidia

TARGETS = {
    "sm_90": Nvidia("sm_90", "sm_90a", shared_bytes=227 * 1024, is_hopper=True),
    # The least that any of these cards gives one block: an A100 has more, the RTX cards just this.
    "sm_80": Nvidia("sm_80", "sm_80", shared_bytes=99 * 1024, is_hopper=False),
}
