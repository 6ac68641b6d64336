"""`tl`, the tile language: Triton's `triton.language`.

Each function is plain Python that checks its operands and appends ops to the kernel being built (see
`building`). A run-time value is a `tensor`; anything else is known at compile time, and is an ordinary
Python number, string, tuple or dtype.

A launch from a warm cache imports this package but compiles nothing, so only the types are loaded here.
Every other name is looked up in `_HOMES` on first use.
"""

from __future__ import annotations

from builtins import slice, tuple

from wavetile.support.lazy import lazy_attributes
from wavetile.support.reads import watch_module

from .compile_time import PropagateNan, const, constexpr, constexpr_function, constexpr_type, must_use_result
from .dtypes import (
    TRITON_MAX_TENSOR_NUMEL,
    bfloat16,
    block_type,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    get_int_dtype,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    pointer_type,
    str_to_ty,
    tuple_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from .values import tensor

_HOMES = {
    "aggregates": "aggregate aggregate_replace",
    "arithmetic": "add sub mul minimum maximum clamp where",
    "assembly": "inline_asm_elementwise extern_elementwise",
    "atomics": "atomic_add atomic_and atomic_cas atomic_load atomic_max atomic_min atomic_or atomic_poll "
    "atomic_store atomic_xchg atomic_xor",
    "block_pointers": "make_block_ptr advance",
    "casts": "cast to_tensor full item",
    "debugging": "static_print static_assert device_print device_assert debug_barrier expect_zero",
    "descriptors": "make_tensor_descriptor load_tensor_descriptor store_tensor_descriptor tensor_descriptor "
    "tensor_descriptor_type",
    "hints": "assume multiple_of max_contiguous max_constancy",
    "indexing": "cat",
    "loops": "range static_range condition",
    "mapping": "map_elementwise",
    "math": "abs ceil cos div_rn erf exp exp2 fdiv floor fma log log2 rsqrt sin sqrt sqrt_rn umulhi",
    "matmul": "dot dot_scaled",
    "memory": "load store",
    "random": "pair_uniform_to_normal philox philox_impl rand rand4x randint randint4x randn randn4x "
    "uint_to_uniform_float",
    "reductions": "reduce associative_scan histogram gather argmax argmin cumprod cumsum max min reduce_or "
    "sum xor_sum",
    "shapes": "arange broadcast broadcast_to expand_dims interleave join permute ravel reshape "
    "split squeeze trans unsqueeze view",
    "sorting": "bitonic_merge flip sort topk",
    "standard": "cdiv num_programs program_id sigmoid softmax swizzle2d zeros zeros_like",
}
_LAZY = {name: f"{__name__}.{module}:{name}" for module, names in _HOMES.items() for name in names.split()}
_LAZY |= {
    name: f"{__name__}.{name}" for name in ("core", "extra", "math", "random", "standard", "target_info")
}
__getattr__ = lazy_attributes(globals(), _LAZY)

__all__ = [
    "TRITON_MAX_TENSOR_NUMEL", "PropagateNan", "bfloat16", "block_type", "const", "constexpr",
    "constexpr_function", "constexpr_type", "dtype", "float8e4b8", "float8e4b15", "float8e4nv", "float8e5",
    "float8e5b16", "float16", "float32", "float64", "get_int_dtype", "int1", "int8", "int16", "int32",
    "int64", "must_use_result", "pi32_t", "pointer_type", "slice", "str_to_ty", "tensor", "tuple",
    "tuple_type", "uint8", "uint16", "uint32", "uint64", "void",
]  # fmt: skip
__all__ += _LAZY


def __dir__() -> list[str]:
    return list(__all__)


watch_module(__name__)
