import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from wavetile.emulator import Kernel, native

from .expressions import Expression, samples
from .harness import LANE, elementwise, launch, on_registers

FP8 = {
    ("gfx942", "fp8"): ml_dtypes.float8_e4m3fnuz,
    ("gfx942", "bf8"): ml_dtypes.float8_e5m2fnuz,
    ("gfx950", "fp8"): ml_dtypes.float8_e4m3fn,
    ("gfx950", "bf8"): ml_dtypes.float8_e5m2,
}
EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def apply(type, result, body, dtype, *inputs, target="gfx942"):
    out = np.zeros(len(inputs[0]), dtype)
    kernel = Kernel(elementwise(type, result, body, target))
    launch(kernel, *(inputs * 3)[:3], out, programs=len(out) // 64)
    return out


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


# Seeds 63 and 243 divide into the denormals of f64, where rounding twice shows.
@pytest.mark.parametrize("seed", [*range(100), 243])
def test_what_llvm_selects_for_a_random_expression_agrees_with_numpy(seed):
    assert Expression(seed).mismatches() == []


@pytest.mark.parametrize(("type", "dtype"), [("half", "f2"), ("float", "f4"), ("double", "f8")])
def test_division_is_correctly_rounded(type, dtype):
    a, b = samples(np.random.default_rng(0), np.dtype(dtype), (2, 1 << 17))
    assert_same_floats(apply(type, type, f"%r = fdiv {type} %a, %b", dtype, a, b), a / b)


@pytest.mark.parametrize(("type", "dtype"), [("half", "f2"), ("float", "f4"), ("double", "f8")])
def test_ldexp_and_frexp_reach_the_denormals(type, dtype):
    a = samples(np.random.default_rng(1), np.dtype(dtype), (1 << 12,))
    reach = 2 * np.finfo(dtype).maxexp + 60
    powers = np.random.default_rng(2).integers(-reach, reach, len(a)).astype(dtype)
    body = f"%n = fptosi {type} %b to i32\n%r = call {type} @llvm.ldexp({type} %a, i32 %n)"
    assert_same_floats(apply(type, type, body, dtype, a, powers), np.ldexp(a, powers.astype(np.int32)))
    body = f"%p = call {{{type}, i32}} @llvm.frexp({type} %a)\n%r = extractvalue {{{type}, i32}} %p, "
    assert_same_floats(apply(type, type, body + "0", dtype, a), np.frexp(a)[0])
    assert_array_equal(apply(type, "i32", body + "1", "i4", a), np.where(np.isfinite(a), np.frexp(a)[1], 0))


@pytest.mark.parametrize("name", ["exp2", "log2", "sqrt"])
def test_transcendentals_are_within_two_ulps(name):
    a = samples(np.random.default_rng(3), np.dtype("f4"), (1 << 14,))
    out = apply("float", "float", f"%r = call float @llvm.{name}(float %a)", "f4", a)
    assert_allclose(out, getattr(np, name)(a.astype("f8")).astype("f4"), rtol=2.4e-7, atol=2e-45)


def test_the_bare_approximations_flush_denormals():
    after = on_registers("v_exp_f32 v3, v1\nv_rcp_f32 v4, v2", [np.float32(-130), np.float32(1e-39)])
    assert after[3:5, 0].view(np.float32).tolist() == [0, np.inf]


def test_trig_preop_gives_the_digits_of_two_over_pi():
    after = on_registers("v_trig_preop_f64 v[2:3], 1.0, v0", [])
    digits = after[2:4].T.copy().view(np.float64)[:2, 0]
    assert [float.hex(x) for x in digits] == ["0x1.45f306dc9c882p-1", "0x1.4a7f09d5f47d4p-54"]


@pytest.mark.parametrize(("target", "name"), FP8)
def test_fp8_conversions_match_ml_dtypes(target, name):
    dtype, codes = FP8[target, name], np.arange(256, dtype=np.uint32)
    body = f"%r = call float @llvm.amdgcn.cvt.f32.{name}(i32 %a, i32 1)"
    assert_same_floats(
        apply("i32", "float", body, "f4", codes << 8, target=target), codes.astype("u1").view(dtype)
    )
    body = f"%r = call i32 @llvm.amdgcn.cvt.pk.{name}.f32(float %a, float 0.0, i32 7, i1 true)"
    packed = apply("float", "i32", body, "u4", EVERY_HALF.astype("f4"), target=target)
    assert_same_floats((packed >> 16).astype("u1").view(dtype), EVERY_HALF.astype("f4").astype(dtype))
    assert (packed & 0xFFFF == 7).all()


def test_scaled_conversions_take_out_a_power_of_two():
    x = np.linspace(-30, 30, 64, dtype=np.float32)
    body = """v_cvt_scalef32_pk_fp4_f32 v2, v1, v1, 4.0 op_sel:[0,0,1,0]
              v_cvt_scalef32_pk_f32_fp4 v[4:5], v2, 2.0 op_sel:[1,0,0]"""
    expected = (x / 4).astype(ml_dtypes.float4_e2m1fn).astype("f4") * 2
    assert_array_equal(on_registers(body, [x], "gfx950")[4:6].view("f4"), [expected, expected])


def test_a_host_without_fp16_instructions_gets_the_same_bits(monkeypatch):
    monkeypatch.setattr(native, "converts_halves", lambda: False)
    monkeypatch.setattr(native, "address_of", native.address_of.__wrapped__)
    widened = apply("half", "float", "%r = fpext half %a to float", "f4", EVERY_HALF)
    assert_same_floats(widened, EVERY_HALF)
    between = np.concatenate([widened * np.float32(1 + 2.0**-11), widened * np.float32(1.37)])
    assert_same_floats(
        apply("float", "half", "%r = fptrunc float %a to half", "f2", between), between.astype("f2")
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("v_perm_b32 v3, v1, v2, 0x0c0d0a07", 0x00FFFF81),
        ("v_bitop3_b32 v3, v1, v2, v3 bitop3:0x96", 0x8182F384 ^ 0x01020304 ^ 0xAAAABBBB),
        ("v_add_u32 v3, v1, v1 clamp", 0xFFFFFFFF),
        ("v_add_u16 v3, v1, v2", 0xF688),
        ("v_mad_u16 v3, v2, 2, v2 op_sel:[1,0,0,1]", 0x0508BBBB),
        ("v_mov_b32_sdwa v3, sext(v1) dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_3", 0xFF81BBBB),
        ("v_mov_b32_sdwa v3, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:DWORD", 0xFFFF8400),
        ("v_pk_sub_u16 v3, v1, v2 op_sel:[1,0] op_sel_hi:[0,1]", 0xF2827E7E),
        ("v_dot4_i32_i8 v3, v1, v2, 5", (5 - 127 - 2 * 126 - 3 * 13 - 4 * 124) % 2**32),
        ("v_mul_f32_e64 v3, -2.0, |-4.0| div:2", 0xC0800000),
        ("v_fma_mixhi_f16 v3, 2.0, 2.0, 1.0 op_sel_hi:[1,0,0]", 0x4500BBBB),
        ("v_cvt_pkrtz_f16_f32 v3, 0x3fffffff, 0x7f000000", 0x7BFF3FFF),
    ],
)
def test_modifiers(line, expected):
    inputs = np.uint32([0x8182F384, 0x01020304, 0xAAAABBBB])
    assert on_registers(line, inputs, "gfx950")[3, 0] == expected


def test_lanes_that_are_off_keep_their_registers_and_compare_false():
    body = "s_mov_b64 exec, 0xf0\nv_mov_b32 v1, 1\nv_cmp_eq_u32 vcc, 0, 0\nv_writelane_b32 v2, vcc_lo, 63"
    after = on_registers(body, [LANE])
    assert_array_equal(after[1], np.where(LANE // 4 == 1, 1, LANE))
    assert after[2, 63] == 0xF0
