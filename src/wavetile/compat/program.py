"""Running a user's program in this process, as `python` would, with Wavetile in Triton's place."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .installation import install


@contextlib.contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _inherited() -> Iterator[None]:
    """Give child processes a `triton` that installs us. `multiprocessing` passes on `sys.path` instead."""
    folder = str(Path(__file__).with_name("path"))
    sys.path.insert(1, folder)
    search_path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
    try:
        with _environment({"PYTHONPATH": search_path}):
            yield
    finally:
        if folder in sys.path:
            sys.path.remove(folder)


@contextlib.contextmanager
def prepare(target: str | None, sanitize: bool = False, compiler: str = "wavetile") -> Iterator[None]:
    """Have Triton's kernels run through us. Settings go in the environment, which child processes inherit."""
    changes = {"WAVETILE_TARGET": target, "WAVETILE_SANITIZE": "1" if sanitize else None}
    with _environment({name: value for name, value in changes.items() if value}):
        if compiler == "triton":
            from . import real_triton

            with real_triton.install():
                yield
        else:
            with install(), _inherited():
                yield


def run_program(script: str | None, module: str | None, args: Sequence[str]) -> None:
    argv, path = sys.argv, list(sys.path)
    sys.argv = [script or "-m", *args]
    try:
        if not sys.flags.safe_path:
            del sys.path[0]  # Python put our own folder first; the program's belongs there
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)) if script else os.getcwd())
        if script:
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        else:
            runpy.run_module(str(module), run_name="__main__", alter_sys=True)
    finally:
        sys.argv, sys.path[:] = argv, path
