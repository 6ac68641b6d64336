"""Layouts: which thread, or which word of shared memory, holds each element of a tile.

All are linear maps over GF(2) (`linear`). Triton's attributes are recipes for them (`encodings`,
`shared_encodings`). Bank conflicts (`banks`), swizzles (`swizzle`) and conversions (`conversion`) are
derived from the maps.
"""

from . import gf2
from .banks import GFX942_BANKS, GFX950_BANKS, NVIDIA_BANKS, Access, Banks, access, conflict_cycles
from .conversion import Plan, Rename, Shuffle, ThroughShared, plan_conversion, plan_padded
from .distribution import TileDistribution
from .encodings import Blocked, DotOperand, Encoding, Linear, Mfma, NvidiaMma, Slice
from .gf2 import apply, span
from .linear import Layout, SharedLayout
from .ownership import hardware_view, tensor_view
from .shared_encodings import (
    NvmmaShared,
    PaddedShared,
    RotatingShared,
    SharedEncoding,
    SharedLinear,
    SwizzledShared,
)
from .swizzle import swizzle_for

__all__ = [
    "GFX942_BANKS",
    "GFX950_BANKS",
    "NVIDIA_BANKS",
    "Access",
    "Banks",
    "Blocked",
    "DotOperand",
    "Encoding",
    "Layout",
    "Linear",
    "Mfma",
    "NvidiaMma",
    "NvmmaShared",
    "PaddedShared",
    "Plan",
    "Rename",
    "RotatingShared",
    "SharedEncoding",
    "SharedLayout",
    "SharedLinear",
    "Shuffle",
    "Slice",
    "SwizzledShared",
    "ThroughShared",
    "TileDistribution",
    "access",
    "apply",
    "conflict_cycles",
    "gf2",
    "hardware_view",
    "plan_conversion",
    "plan_padded",
    "span",
    "swizzle_for",
    "tensor_view",
]
