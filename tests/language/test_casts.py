"""Every value of every float type up to 16 bits, cast to every other, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import wavetile
import wavetile.language as tl

FP8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
FLOATS = [*FP8, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@wavetile.jit
def convert(src, nearest, truncated):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(src + at)
    for out in nearest:
        tl.store(out + at, x)
    for out in truncated:
        tl.store(out + at, x.to(out.dtype.element_ty, fp_downcast_rounding="rtz"))


def size(dtype):
    return np.dtype(dtype).itemsize


def values(dtype):
    """All of them; for a wider type, every bf16 and fp16 value with its two neighbours."""
    if size(dtype) <= 2:
        return np.arange(256 ** size(dtype)).astype(f"u{size(dtype)}").view(dtype)
    marks = np.concatenate([values(each).astype(dtype) for each in (np.float16, ml_dtypes.bfloat16)])
    return np.concatenate([marks, np.nextafter(marks, dtype(np.inf)), np.nextafter(marks, dtype(-np.inf))])


def expected(x, to, toward_zero):
    """By scaling and rounding in fp64, where both are exact. ml_dtypes would round fp64 twice."""
    info, x = ml_dtypes.finfo(to), x.astype(np.float64)
    unit = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant)
    rounded = (np.trunc if toward_zero else np.rint)(x / unit) * unit
    capped = np.clip(rounded, -float(info.max), float(info.max))
    return (capped if size(to) == 1 else np.where(np.isfinite(x) & toward_zero, capped, rounded)).astype(to)


@pytest.mark.parametrize(
    ("target", "source"),
    [("gfx942", each) for each in FLOATS] + [("gfx950", each) for each in (*FP8[:2], np.float16, np.float32)],
)
@np.errstate(all="ignore")
def test_every_value(target, source, monkeypatch):
    monkeypatch.setenv("WAVETILE_TARGET", target)
    x = values(source)
    nearest = tuple(np.empty(len(x), each) for each in FLOATS if each is not source)
    truncated = tuple(np.empty(len(x), each) for each in FLOATS if size(each) < size(source))
    convert[(len(x) // 128,)](x, nearest, truncated, num_warps=1)
    for outs, toward_zero in ((nearest, False), (truncated, True)):
        for got in outs:
            want, bits = expected(x, got.dtype, toward_zero), f"u{got.itemsize}"
            wrong = (got.view(bits) != want.view(bits)) & ~(np.isnan(got) & np.isnan(want))
            assert not wrong.any(), (got.dtype, toward_zero, x[wrong][:4], got[wrong][:4], want[wrong][:4])
            if not toward_zero and source is not np.float64:
                in_range = abs(x.astype(np.float64)) <= float(ml_dtypes.finfo(got.dtype).max)
                assert (got.view(bits) == x.astype(np.float32).astype(got.dtype).view(bits))[in_range].all()
