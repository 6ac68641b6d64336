"""`gl`, Triton's `gluon.language`. A name that is not defined here is `tl`'s, and means the same."""

from wavetile.experimental.gluon._foreign import UnsupportedGluon, foreign_modules
from wavetile.language.compile_time import unwrap as _unwrap_if_constexpr
from wavetile.language.dtypes import dtype as base_type
from wavetile.language.values import Handle as base_value
from wavetile.support.reads import watch_module

from . import amd, extra
from ._core import (
    __getattr__,
    arange,
    barrier,
    convert_layout,
    dot_fma,
    fp4_to_fp,
    full,
    full_like,
    histogram,
    map_elementwise,
    num_ctas,
    num_warps,
    set_auto_layout,
    zeros,
    zeros_like,
)
from ._layouts import (
    AutoLayout,
    BlockedLayout,
    CoalescedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SliceLayout,
    SwizzledSharedLayout,
    distributed_type,
    to_linear_layout,
)
from ._shared import (
    allocate_shared_memory,
    bank_conflicts,
    shared_memory_descriptor,
    shared_memory_descriptor_type,
)

fpsan, nvidia = foreign_modules(
    __name__,
    """fpsan nvidia nvidia.ampere nvidia.ampere.async_copy nvidia.ampere.mbarrier nvidia.hopper
    nvidia.hopper.cluster nvidia.hopper.mbarrier nvidia.hopper.tma nvidia.blackwell nvidia.blackwell.clc
    nvidia.blackwell.tma nvidia.rubin nvidia.rubin.mbarrier""",
)
inline_asm = UnsupportedGluon(f"{__name__}.inline_asm")
warp_specialize = UnsupportedGluon(f"{__name__}.warp_specialize")


watch_module(__name__)
