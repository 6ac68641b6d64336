"""A fuzzer for the compiler: random kernels, run for real and compared with NumPy. See docs/testing.md."""
