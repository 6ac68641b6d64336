"""Why a kernel is fast or slow, by source line.

`report` gathers three sources into one JSON value: the compiler's own notes, the assembly, and the
emulator's counters. `terminal` and `page` only show that value, and `pictures` draws layouts.
"""
