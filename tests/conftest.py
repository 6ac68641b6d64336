"""Tests use a cache of their own, ignore the caller's settings, and verify the IR after every pass."""

import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TARGET", "SANITIZE", "BINDING_HINTS", "CHECK_CONFIGS"):
            patch.delenv(f"WAVETILE_{name}", raising=False)
        patch.delenv("TRITON_DEBUG", raising=False)
        patch.setenv("WAVETILE_CACHE_DIR", os.fspath(tmp_path_factory.mktemp("cache")))
        patch.setenv("WAVETILE_VERIFY", "1")
        yield
