"""Wavetile: a tile compiler for Triton kernels."""
