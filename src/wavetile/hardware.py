"""One row of data for each chip. Passes ask a row what the chip can do, and never for its name.

A *unit* is one of NVIDIA's SMs or AMD's CUs. It has four SIMDs, whose warps share a file of registers. The
emulator keeps figures of its own, so that one mistake cannot hide in both.
"""

from __future__ import annotations

from typing import NamedTuple

KIB = 1024
SIMDS = 4  # in a unit
REGISTER_FILE, REGISTER_GRANULE = 512, 8  # of a SIMD, for each lane; and how many are given out at a time
SCALAR_FILE = 800  # of an AMD SIMD


class GPUTarget(NamedTuple):
    """A chip as Triton describes it, which is how libraries ask what they are running on."""

    backend: str
    arch: int | str
    warp_size: int


class Rates(NamedTuple):
    """A card's published peaks, from which `explain` bounds a launch's time.

    A SIMD has 16 lanes, so a vector instruction takes it 4 cycles [3]. The emulator knows each MFMA's cycles,
    which a test holds against the tables of FLOPS in [1] and [4].

    [1] ROCm's documentation, "AMD Instinct MI300 series microarchitecture"
    [2] Chips and Cheese, "AMD's CDNA 3 Compute Architecture"
    [3] github.com/nod-ai/amd-shark-ai, docs/amdgpu_kernel_optimization_guide.md
    [4] AMD's white paper on the CDNA 4 architecture
    """

    megahertz: int  # MI300X [2], MI355X [4]
    hbm_bytes_per_second: float  # MI300X [1], MI355X [4]
    lds_bytes_per_cycle: int  # of a unit: 4 for each bank [3, 4]
    l2_bytes_per_cycle: int = 8 * 16 * 128  # of the card: 8 dies, each with 16 channels [2, 4]
    l1_bytes_per_cycle: int = 128  # of a unit: MI300X [2], and [4] calls CDNA 4's mostly unchanged
    l1_bytes: int = 32 * KIB  # [1, 4]


class Chip(NamedTuple):
    maker: str  # the package under `targets` that generates its code
    warp_size: int
    max_warps: int  # in a block
    thread_registers: int  # the most that one thread can have
    default_stages: int
    shared_granule: int  # shared memory is given out in multiples of this
    warps_per_simd: int

    name: str = ""
    card: str = ""  # the one that the figures for a whole card are of
    units: int = 0
    rates: Rates | None = None
    blocks_per_unit: int = 32
    unit_shared_bytes: int = 0
    shared_bytes: int = 0  # the most that a block may have, on any card that runs this code
    reserved_shared_bytes: int = 0  # for each block, by the system
    line_bytes: int = 0  # of a request to memory, where the number of requests is what limits a matmul
    cached_instructions: int = 0  # in the longest loop that runs at full rate, where that limits a kernel
    async_copy_bytes: tuple[int, ...] = ()  # the widths at which a thread can copy straight to shared memory
    mfma_version: int = 0
    ptx_target: str = ""
    ptx_version: str = ""  # the first that knows the chip, and has vector atomics

    has_buffer_ops: bool = False  # accesses by scalar base and 32-bit offset, masked for free
    has_bf16_atomics: bool = False
    has_bf16_pairs: bool = False  # arithmetic on two at a time
    has_fp8_casts: bool = False
    has_lane_swaps: bool = False  # `v_permlane16_swap` and `v_permlane32_swap`
    has_packed_casts: bool = False  # rounding two fp32 to 16 bits, and fp8 to and from 16 bits
    has_prefetch: bool = False  # into the L2 cache
    has_scaled_dots: bool = False
    has_stmatrix: bool = False
    has_tma: bool = False
    has_transposing_reads: bool = False  # of LDS
    has_vector_atomics: bool = False
    has_wgmma: bool = False

    @property
    def gpu_target(self) -> GPUTarget:
        if self.maker == "amd":
            return GPUTarget("hip", self.name, self.warp_size)
        return GPUTarget("cuda", int(self.name.removeprefix("sm_")), self.warp_size)

    def registers_allowed(self, warps: int) -> int:
        """How many registers each thread can have, if a unit is to hold that many warps."""
        return min(self.thread_registers, SIMDS * REGISTER_FILE // warps)

    def blocks_allowed(
        self, warps: int, registers: int, shared_bytes: int, scalar_registers: int = 0
    ) -> dict[str, int]:
        """How many blocks each of a unit's resources has room for. One that is not used is left out."""
        allowed = {"hardware": min(SIMDS * self.warps_per_simd // warps, self.blocks_per_unit)}
        if shared := shared_bytes + self.reserved_shared_bytes:
            allowed["lds"] = self.unit_shared_bytes // round_up(shared, self.shared_granule)
        if registers:
            allowed["registers"] = SIMDS * (REGISTER_FILE // round_up(registers, REGISTER_GRANULE)) // warps
        if scalar_registers * self.warps_per_simd > SCALAR_FILE:
            allowed["scalar registers"] = SIMDS * (SCALAR_FILE // scalar_registers) // warps
        return allowed

    def resident_blocks(self, warps: int, registers: int, shared_bytes: int) -> int:
        """How many blocks a unit holds at once, if each thread has that many registers."""
        return min(self.blocks_allowed(warps, registers, shared_bytes).values())


def round_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule


# fmt: off
GFX942 = Chip(
    "amd", warp_size=64, max_warps=16, thread_registers=512, default_stages=2, shared_granule=512,
    warps_per_simd=8, name="gfx942", card="AMD Instinct MI300X", units=304, unit_shared_bytes=64 * KIB,
    shared_bytes=64 * KIB, mfma_version=3, has_buffer_ops=True, has_fp8_casts=True,
    rates=Rates(megahertz=2100, hbm_bytes_per_second=5.3e12, lds_bytes_per_cycle=128),
)
GFX950 = GFX942._replace(
    name="gfx950", card="AMD Instinct MI355X", units=256, unit_shared_bytes=160 * KIB, shared_bytes=160 * KIB,
    shared_granule=1280, mfma_version=4, async_copy_bytes=(16,), has_bf16_atomics=True, has_lane_swaps=True,
    has_packed_casts=True, has_scaled_dots=True, has_transposing_reads=True,
    rates=Rates(megahertz=2400, hbm_bytes_per_second=8e12, lds_bytes_per_cycle=256),
)
SM_80 = Chip(
    "nvidia", warp_size=32, max_warps=32, thread_registers=255, default_stages=3, shared_granule=128,
    warps_per_simd=16, name="sm_80", card="NVIDIA A100", units=108, unit_shared_bytes=164 * KIB,
    shared_bytes=99 * KIB, reserved_shared_bytes=KIB, line_bytes=128, async_copy_bytes=(4, 8, 16),
    ptx_target="sm_80", ptx_version="8.1", has_prefetch=True,
)
SM_90 = SM_80._replace(
    name="sm_90", card="NVIDIA H100", units=132, unit_shared_bytes=228 * KIB, shared_bytes=227 * KIB,
    ptx_target="sm_90a", has_bf16_atomics=True, has_bf16_pairs=True, has_fp8_casts=True, has_stmatrix=True,
    has_tma=True, has_vector_atomics=True, has_wgmma=True, cached_instructions=2048,
)
# These get Ampere's code. They differ in what the user's inline PTX may hold.
_SMALL = SM_80._replace(unit_shared_bytes=100 * KIB, warps_per_simd=12, blocks_per_unit=24)
_LARGE = SM_80._replace(unit_shared_bytes=228 * KIB, units=148)
_OTHERS = (
    _SMALL._replace(name="sm_86", card="NVIDIA A10", units=72, ptx_target="sm_86", blocks_per_unit=16),
    _SMALL._replace(name="sm_89", card="NVIDIA L40S", units=142, ptx_target="sm_89"),
    _LARGE._replace(name="sm_100", card="NVIDIA B200", ptx_target="sm_100a", ptx_version="8.6"),
    _LARGE._replace(name="sm_103", card="NVIDIA B300", ptx_target="sm_103a", ptx_version="8.8"),
    _SMALL._replace(name="sm_120", card="NVIDIA RTX 5090", units=170, ptx_target="sm_120a",
                    ptx_version="8.7"),
    _SMALL._replace(name="sm_121", card="NVIDIA GB10", units=48, ptx_target="sm_121a", ptx_version="8.8"),
)
# fmt: on

CHIPS = {chip.name: chip for chip in (GFX942, GFX950, SM_90, SM_80, *_OTHERS)}
TARGETS = tuple(CHIPS)
AMD_TARGETS = tuple(name for name, chip in CHIPS.items() if chip.maker == "amd")
NVIDIA_TARGETS = tuple(name for name, chip in CHIPS.items() if chip.maker == "nvidia")
