"""`wavetile run` puts this folder on PYTHONPATH, so that `import triton` gives Wavetile in child processes too."""

import importlib

import wavetile

wavetile.install()  # which replaces this module
importlib.import_module("triton")
