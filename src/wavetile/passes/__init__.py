"""Passes from IR to IR. They are target-neutral: they ask a `Target` what it can do."""
