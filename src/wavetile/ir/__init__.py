"""The IR: values, ops and types, with MLIR's text."""

from .builder import Builder
from .core import Block, Op, Value, op
from .dialects.builtin import Module

__all__ = ["Block", "Builder", "Module", "Op", "Value", "op"]
