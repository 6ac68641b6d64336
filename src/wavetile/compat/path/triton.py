"""`wavetile run` puts this folder on PYTHONPATH, so that child processes get Wavetile too."""

import importlib

import wavetile

wavetile.install()  # which replaces this module
importlib.import_module("triton")
