"""The report, held against the assembly, the code object and the emulator."""

import json
import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import wavetile
import wavetile.language as tl
from wavetile.cli import main
from wavetile.explain import page, terminal
from wavetile.explain.machine_code import access_bits
from wavetile.explain.report import kernel_report
from wavetile.explain.resources import lds_for, occupancy, registers_for
from wavetile.passes.context import Context
from wavetile.runtime.kernels.recording import record
from wavetile.support.errors import Location
from wavetile.targets import get_target

SLOW = Path(__file__).parents[2] / "examples" / "slow"


def explain(*args, status=0, **environment):
    result = CliRunner().invoke(main, ["explain", *map(str, args)], env=environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def kernels(*args):
    report = json.loads(explain("--json", "-", *args).stdout)
    assert report["schema"] == 1
    return report["kernels"]


def recorded(launch):
    with record() as recording:
        compiled = launch()
    return compiled, kernel_report(compiled.binary, recording.kernels[compiled])


def accesses(report):
    return {note["direction"]: note for note in report["notes"] if note["kind"] == "access"}


@wavetile.jit
def copy(x, out, n, stride, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    values = tl.load(x + index * stride, index < n)
    tl.store(out + index, values)


@pytest.mark.parametrize(
    ("n", "stride", "bits", "opcode", "culprit"),
    [
        (2048, 1, 128, "dwordx4", None),
        (2044, 1, 16, "ushort", "`n` is 2044"),
        (2047, 1, 16, "ushort", "`n` is 2047"),
        (2048, 3, 16, "ushort", "`stride` is 3"),
    ],
)
def test_widths_are_those_of_the_assembly(n, stride, bits, opcode, culprit):
    x, out = np.zeros((2, 8192), np.float16)
    compiled, report = recorded(lambda: copy[(1,)](x, out, n, stride, BLOCK=2048, binding_hints=True))
    load = accesses(report)["load"]
    assert set(re.findall(r"\w+_load_(\w+) v", compiled.asm["amdgcn"])) == {opcode}
    assert (load["vector_bits"], load["instructions"]) == (bits, [f"buffer_load_{opcode}"])
    assert (load["file"], load["line"]) == (__file__, copy.fn.__code__.co_firstlineno + 3)
    found = [finding["message"] for finding in report["findings"] if finding["line"] == load["line"]]
    assert [culprit in message for message in found] == [True] * bool(culprit)
    assert sum(line["executed"] for line in report["lines"]) == report["executed"]["total"] > 0


def test_a_refusal_that_recurs_is_told_once(capsys):
    x, out = np.zeros((2, 2048), np.float16)
    compiled = copy[(1,)](x, out, 2048, 1, BLOCK=2048)
    context, load = Context(get_target("gfx942")), copy.fn.__code__.co_firstlineno + 3
    for line in (load, load + 1):
        context.declined(Location(__file__, line, 4), "TMA", "the mask is no rectangle")
    report = kernel_report(replace(compiled.binary, notes=context.notes))
    refusals = [(note["line"], note["what"]) for note in report["notes"] if note["kind"] == "declined"]
    assert refusals == [(load, "TMA"), (load + 1, "TMA")] and not report["findings"]
    terminal.show(terminal.new_console(), [report])
    for text in (capsys.readouterr().out, page.page([[report]])):
        assert text.count("no TMA") == 1
        assert f"no TMA, because the mask is no rectangle (also line {load + 1})" in text


@pytest.mark.parametrize(
    ("opcode", "bits"),
    [
        ("global_load_ubyte", 8),
        ("buffer_load_short_d16_hi", 16),
        ("buffer_store_dwordx3", 96),
        ("global_atomic_add_f64", 64),
        ("global_atomic_cmpswap_x2", 64),
        ("ld.global.L1::evict_last.v4.b32", 128),
        ("st.global.b16", 16),
        ("cp.async.cg.shared.global", 128),
        ("red.global.add.noftz.bf16x2", 32),
    ],
)
def test_widths_are_read_from_opcodes(opcode, bits):
    assert access_bits(opcode) == bits


@wavetile.jit
def product(a, b, out, N: tl.constexpr):
    places = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(out + places, tl.dot(tl.load(a + places), tl.load(b + places)))


def test_registers_and_lds_are_those_of_the_kernel_descriptor():
    a, out = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)
    compiled, report = recorded(lambda: product[(1,)](a, a, out, N=64))
    elf = compiled.asm["hsaco"]
    headers, count, names = *struct.unpack_from("<Q", elf, 0x28), *struct.unpack_from("<HH", elf, 0x3C)
    sections = [struct.unpack_from("<I20xQ", elf, headers + 64 * i) for i in range(count)]
    descriptor = next(at for name, at in sections if elf.startswith(b".rodata", sections[names][1] + name))
    fixed_lds, rsrc1 = struct.unpack_from("<I44xI", elf, descriptor)
    assert compiled.n_regs == report["vgprs"] <= report["vgprs_allocated"] == 8 * ((rsrc1 & 63) + 1)
    assert report["lds_bytes"] == fixed_lds + compiled.metadata.shared
    buffers = [note for note in report["notes"] if note["kind"] == "shared"]
    assert max(note["offset"] + note["bytes"] for note in buffers) == report["lds_bytes"]
    (dot,) = (note for note in report["notes"] if note["kind"] == "dot")
    assert dot["instruction"] in compiled.asm["amdgcn"]
    assert report["executed"]["mfma"] == report["num_warps"] * compiled.asm["amdgcn"].count("v_mfma")
    assert "&lt;canvas" in compiled._repr_html_()


def test_occupancy_steps_where_the_hardware_tables_say():
    steps = [registers_for(waves) for waves in range(8, 0, -1)]
    assert steps == [64, 72, 80, 96, 128, 168, 256, 512]
    assert [occupancy("gfx942", 4, most + 1, 20, 0)["waves_per_simd"] for most in steps[:-1]] == [
        7,
        6,
        5,
        4,
        3,
        2,
        1,
    ]
    assert occupancy("gfx950", 4, 32, 20, 32768)["waves_per_simd"] == 4  # granules of 1280 bytes
    for target, warps in ("gfx942", 4), ("gfx950", 8), ("sm_90", 2):
        most = lds_for(target, warps, 3)
        allowed = [occupancy(target, warps, None, None, size)["waves_per_simd"] for size in (most, most + 1)]
        assert allowed[0] >= 3 > allowed[1]


COLUMNS_OF_A_PLAIN_TILE = """
#tile = #ttg.linear<{register = [], lane = [[1, 0], [2, 0], [4, 0], [8, 0], [0, 1], [0, 2]],
                     warp = [], block = []}>
#plain = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]}>
module attributes {"ttg.num-warps" = 1 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @columns(%x: f32) {
    %tile = tt.splat %x : f32 -> tensor<16x4xf32, #tile>
    %all = ttg.local_alloc : () -> !ttg.memdesc<16x32xf32, #plain, #ttg.shared_memory, mutable>
    %part = ttg.memdesc_subslice %all[0, 0] : !ttg.memdesc<16x32xf32, #plain, #ttg.shared_memory, mutable>
      -> !ttg.memdesc<16x4xf32, #plain, #ttg.shared_memory, mutable, 16x32>
    ttg.local_store %tile, %part : tensor<16x4xf32, #tile>
      -> !ttg.memdesc<16x4xf32, #plain, #ttg.shared_memory, mutable, 16x32>
    tt.return
  }
}
"""


def test_conflicts_by_algebra_by_emulator_and_by_hand_agree(tmp_path):
    file = tmp_path / "columns.ttgir"
    file.write_text(COLUMNS_OF_A_PLAIN_TILE)
    _, report = recorded(lambda: wavetile.compile(file, target="gfx942")[(1,)](1.0))
    (write,) = (note for note in report["notes"] if note["kind"] == "banks")
    # Each of the two phases has 16 rows of two columns, and a column is one bank.
    assert write["conflict_cycles"] == report["bank_conflict_cycles"] == 2 * (16 - 1)
    failed = explain("--fail-on", "spills,conflicts", file, status=1)
    assert "columns.ttgir:11: error: conflicts in columns" in failed.stderr
    assert "ttg.local_store %tile, %part" in failed.stdout
    explain("--fail-on", "spills", file)


@pytest.mark.parametrize(
    ("example", "kind", "advice", "badness"),
    [
        ("strided_load", "narrow", "contiguous", lambda kernel: kernel["executed"]["global_load"]),
        (
            "needless_conversion",
            "conversions",
            "along the same axis",
            lambda kernel: kernel["executed"]["total"],
        ),
        ("low_occupancy", "occupancy", "smaller tiles", lambda kernel: 1 / kernel["waves_per_simd"]),
    ],
)
def test_following_the_advice_improves_the_count(example, kind, advice, badness):
    (slow,), (fixed,) = (kernels(SLOW / f"{example}.py", *args) for args in ([], ["--fixed"]))
    assert slow["findings"][0]["kind"] == kind
    assert advice in slow["findings"][0]["message"]
    assert kind not in [finding["kind"] for finding in fixed["findings"]]
    assert badness(fixed) < 0.75 * badness(slow)


def test_versus_fits_on_a_screen():
    shown = explain("--versus", "sm_90", SLOW / "low_occupancy.py").stdout
    assert len(shown.splitlines()) <= 32
    assert "set by" in shown and "The lines that differ most" in shown


def test_another_target_stands_beside_the_first():
    amd, nvidia = kernels("--versus", "sm_90", SLOW / "strided_load.py")
    assert (amd["counted"], nvidia["counted"], nvidia["target"]) == (True, False, "sm_90")
    assert [note["vector_bits"] for note in accesses(nvidia).values()] == [16, 128]
    assert all(
        access_bits(note["instructions"][0]) == note["vector_bits"] for note in accesses(nvidia).values()
    )


HOSTILE = """\ufeffimport sys\r
import numpy as np, triton, triton.language as tl\r
@triton.jit\r
def fill(out):\r
\ttl.store(out, 1)  # [bold]é</script><img src=x> \x1b[31m &amp;\r
fill[(1,)](np.zeros(1, np.int32))\r
print("done")\r
sys.exit(3)\r
"""


def test_source_text_stays_text_and_the_programs_status_is_kept(tmp_path):
    script, page = tmp_path / "[red]<b>.py", tmp_path / "page.html"
    script.write_bytes(HOSTILE.encode())
    piped = explain("--html", page, script, status=3).stdout
    assert piped.startswith("done\nfill  [red]<b>.py:")
    assert "    tl.store(out, 1)  # [bold]é</script><img src=x> ?[31m &amp;\n" in piped
    html = page.read_text("utf-8")
    assert "[bold]é&lt;/script&gt;&lt;img src=x&gt;" in html
    assert html.count("</script>") == 1
    assert "<b>.py" not in html
    assert "\x1b" in explain(script, status=3, FORCE_COLOR="1", TERM="xterm", NO_COLOR=None).stdout
    assert "\x1b" not in explain(script, status=3, FORCE_COLOR="1", TERM="xterm", NO_COLOR="1").stdout + piped


def test_paths_are_ours_though_the_program_changes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").mkdir()
    Path("moves.py").write_text("import os; os.chdir('elsewhere')")
    explain("--json", "report.json", "--versus", "gfx950", "moves.py")
    assert json.loads((tmp_path / "report.json").read_text()) == {"schema": 1, "kernels": []}


def test_wrong_usage_is_explained():
    assert "'speed' is not one of" in explain("--fail-on", "speed", SLOW / "strided_load.py", status=2).stderr
    assert "only: brighten" in explain("--kernel", "dim", SLOW / "strided_load.py", status=2).stderr


@pytest.mark.parametrize("asked", ["größe", "gr__e"])
def test_a_kernel_is_reported_under_its_own_name(tmp_path, asked):
    (script := tmp_path / "named.py").write_text(
        "import numpy, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def größe(x):\n"
        "    tl.store(x, 1.0)\n"
        "größe[(1,)](numpy.zeros(1))\n",
        "utf-8",
    )
    assert [kernel["name"] for kernel in kernels("--kernel", asked, script)] == ["größe"]
