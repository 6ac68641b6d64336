"""Layouts: which thread, or which word of shared memory, holds each element of a tile.

All are linear maps over GF(2) (`linear`). Triton's attributes are recipes for them (`encodings`,
`shared_encodings`).
"""

from . import gf2
from .encodings import Blocked, DotOperand, Encoding, Linear, Mfma, NvidiaMma, Slice
from .gf2 import apply, span
from .linear import Layout, SharedLayout
from .shared_encodings import (
    NvmmaShared,
    PaddedShared,
    RotatingShared,
    SharedEncoding,
    SharedLinear,
    SwizzledShared,
)

__all__ = [
    "Blocked",
    "DotOperand",
    "Encoding",
    "Layout",
    "Linear",
    "Mfma",
    "NvidiaMma",
    "NvmmaShared",
    "PaddedShared",
    "RotatingShared",
    "SharedEncoding",
    "SharedLayout",
    "SharedLinear",
    "Slice",
    "SwizzledShared",
    "apply",
    "gf2",
    "span",
]
