"""Tensor descriptors made on the host."""

from wavetile.runtime.tensors import TensorDescriptor

__all__ = ["TensorDescriptor"]
