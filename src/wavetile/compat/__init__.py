"""Standing in for `triton`, so that programs and libraries run unchanged."""
