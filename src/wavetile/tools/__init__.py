"""Host-side helpers, under the import paths that Triton gives them."""

from . import tensor_descriptor

__all__ = ["tensor_descriptor"]
