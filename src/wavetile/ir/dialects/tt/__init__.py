"""Triton's `tt`: tiles, pointers and functions. Enumerations are MLIR's keywords, as strings."""

# ruff: noqa: F403
from .compute import *
from .elementwise import *
from .memory import *
from .program import *
from .views import *
