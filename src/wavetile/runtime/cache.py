"""The disk cache: JSON values by key, shared by any number of processes.

An entry is one file, `ab/abcdef....entry`: a checksum, then JSON. It is written under a temporary name and
renamed, so a reader finds all of it or none. The checksum covers the key as well, so a file that is damaged
or misplaced is just a miss. The cache only saves time: whatever goes wrong with the disk, we compile again.

Keys spread evenly over 256 folders, and a writer trims only its own, dropping what was used longest ago.
That bounds the whole without anyone listing it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wavetile.base import settings

LIMIT_BYTES = 2 << 30
_FOLDERS = 256
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_OURS = "[0-9a-f]" * 64 + ".entry*"  # the folder may be one that the user keeps other things in


def key(*parts: object) -> str:
    """A key for whatever `parts` and this very compiler decide."""
    return hashlib.sha256(repr((_compiler_stamp(), parts)).encode()).hexdigest()


@functools.cache
def _compiler_stamp() -> str:
    """Changes with our source, even between releases, and with llvmlite's release, which fixes LLVM's."""

    def sources(folder: str) -> Iterator[tuple[str, int, int]]:
        for entry in os.scandir(folder):
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from sources(entry.path)

    llvmlite = importlib.util.find_spec("llvmlite")
    assert llvmlite is not None and llvmlite.origin is not None
    release = Path(llvmlite.origin).with_name("_version.py").read_bytes()
    return hashlib.sha256(
        repr(sorted(sources(str(Path(__file__).parents[1])))).encode() + release
    ).hexdigest()


def _path(key: str) -> Path:
    return settings.cache_dir() / key[:2] / f"{key}.entry"


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def load(key: str) -> Any:
    """The value stored under `key`, or None."""
    path = _path(key)
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(key, body):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return json.loads(body)


def store(key: str, value: Any) -> None:
    body = json.dumps(value).encode()
    path = _path(key)
    temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(_checksum(key, body) + b"\n" + body)
        temporary.replace(path)
        _trim(path.parent)
    except OSError:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _files(folder: Path, pattern: str) -> Iterator[tuple[float, int, Path]]:
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):  # another process has just removed it
            status = path.stat()
            yield status.st_mtime, status.st_size, path


def _trim(folder: Path) -> None:
    used = 0
    for rank, (_, size, path) in enumerate(sorted(_files(folder, _OURS), reverse=True)):
        used += max(size, _BLOCK_BYTES)
        if rank and used > LIMIT_BYTES // _FOLDERS:
            path.unlink(missing_ok=True)


def entries() -> dict[Path, int]:
    """Every file of the cache with its size, including those that a killed writer left."""
    return {path: size for _, size, path in _files(settings.cache_dir(), f"??/{_OURS}")}
