"""What `simplify` leaves of small functions. That it keeps their meaning is tested on random ones."""

import re

import pytest

from tests.analysis.soundness import context
from wavetile import ir
from wavetile.passes.simplify.simplify import simplify

ROW, POINTERS = "tensor<64xf32>", "tensor<64x!tt.ptr<f32>>"


def simplified(body, arguments="%p: !tt.ptr<i32>, %x: i32, %n: i32"):
    constants = "".join(f"%c{n} = arith.constant {n} : i32\n" for n in range(5))
    module = ir.parse(f"tt.func @f({arguments}) {{\n{constants}{body}\ntt.return\n}}")
    simplify(module, context())
    ir.verify(module)
    return module.kernel


def outline(block):
    """The ops but constants and terminators, with each region in brackets."""
    ops = [op for op in block.ops[:-1] if op.name != "arith.constant"]
    return " ".join(op.name.split(".")[1] + "".join(f"[{outline(b)}]" for b in op.blocks) for op in ops)


def test_invariants_leave_loops_but_divisions_stay():
    function = simplified("""
        scf.for %i = %c0 to %n step %c1 : i32 {
          scf.for %j = %c0 to %n step %c1 : i32 {
            %a = arith.muli %x, %x : i32
            %again = arith.muli %x, %x : i32
            %b = arith.addi %a, %i : i32
            %c = arith.addi %b, %again : i32
            %d = arith.divsi %c, %n : i32
            tt.store %p, %d : !tt.ptr<i32>
          }
        }""")
    assert outline(function.body) == "muli for[addi addi for[divsi store]]"


def test_carried_values_that_are_dead_constant_or_counters_go():
    function = simplified("""
        %r:3 = scf.for %i = %c0 to %n step %c2
            iter_args(%dead = %c1, %same = %x, %count = %x) -> (i32, i32, i32) : i32 {
          %a = arith.muli %dead, %x : i32
          %b = arith.addi %count, %c2 : i32
          %q = tt.addptr %p, %count : !tt.ptr<i32>, i32
          tt.store %q, %same : !tt.ptr<i32>
          scf.yield %a, %same, %b : i32, i32, i32
        }""")
    assert outline(function.body) == "for[addi addptr store]"
    assert not function.body.ops[-2].inits


@pytest.mark.parametrize(("step", "kind"), [("%c2", "for"), ("%c3", "while"), ("%x", "while")])
def test_a_while_that_counts_by_a_power_of_two_becomes_a_for(step, kind):
    function = simplified(f"""
        %last = scf.while (%i = %x) : (i32) -> i32 {{
          %goes_on = arith.cmpi slt, %i, %n : i32
          scf.condition(%goes_on) %i : i32
        }} do {{
        ^bb0(%j: i32):
          tt.store %p, %j : !tt.ptr<i32>
          %next = arith.addi %j, {step} : i32
          scf.yield %next : i32
        }}
        tt.store %p, %last : !tt.ptr<i32>""")
    assert outline(function.body).startswith(f"{kind}[")


def test_constant_branches_and_short_loops_are_inlined():
    function = simplified("""
        %yes = arith.cmpi slt, %c1, %c2 : i32
        scf.if %yes {
          scf.for %i = %c1 to %c3 step %c2 : i32 { tt.store %p, %i : !tt.ptr<i32> }
          scf.for %i = %c3 to %c1 step %c2 : i32 { tt.store %p, %x : !tt.ptr<i32> }
        } else { tt.store %p, %n : !tt.ptr<i32> }""")
    assert outline(function.body) == "store"
    assert function.body.ops[-2].value.op.value == 1


def test_unrolling_adds_a_loop_for_the_rest():
    function = simplified("""
        scf.for %i = %c0 to %n step %c1 : i32 { tt.store %p, %i : !tt.ptr<i32> }
            {tt.loop_unroll_factor = 3 : i32}""")
    assert outline(function.body).endswith("for[store addi store addi store] for[store]")


def test_a_load_leaves_a_loop_that_only_reads_under_a_mask():
    loop = """
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> (i32) : i32 {
          %v = tt.load %p : !tt.ptr<i32>
          %b = arith.muli %a, %v : i32
          EFFECT
          scf.yield %b : i32
        }
        tt.store %p, %r : !tt.ptr<i32>"""
    assert outline(simplified(loop.replace("EFFECT", "")).body) == "cmpi load for[muli] store"
    writing = loop.replace("EFFECT", "tt.store %p, %b : !tt.ptr<i32>")
    assert outline(simplified(writing).body) == "for[load muli store] store"


def test_uniform_maths_stays_scalar_with_or_without_layouts():
    body = f"""
        %s = tt.splat %x : f32 -> {ROW}
        %two = arith.constant dense<2.0> : {ROW}
        %m = arith.mulf %s, %two : {ROW}
        %e = math.exp %m : {ROW}
        tt.store %p, %e : {POINTERS}"""
    arguments = f"%p: {POINTERS}, %x: f32"
    blocked = "#ttg.blocked<{sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]}>"
    encoded = [
        re.sub(r"(tensor<64x(f32|!tt.ptr<f32>))", rf"\1, {blocked}", text) for text in (body, arguments)
    ]
    for texts in ((body, arguments), encoded):
        assert outline(simplified(*texts).body) == "mulf exp splat store"


def test_a_hinted_op_is_kept():
    function = simplified("""
        %h = arith.addi %x, %c0 {tt.divisibility = 16 : i32} : i32
        tt.store %p, %h : !tt.ptr<i32>""")
    assert outline(function.body) == "addi store"


def test_zeros_of_either_sign_stay_apart():
    function = simplified(
        """
        %plus = arith.constant 0.0 : f32
        %minus = arith.negf %plus : f32
        tt.store %p, %plus : !tt.ptr<f32>
        tt.store %p, %minus : !tt.ptr<f32>""",
        "%p: !tt.ptr<f32>",
    )
    assert [str(op.value.op.value) for op in function.body.ops[-3:-1]] == ["0.0", "-0.0"]


def test_a_dot_takes_in_the_sum_after_it():
    tile = "tensor<16x16xf32>"
    body = f"""
        %zero = arith.constant dense<0.0> : {tile}
        %d = tt.dot %a, %a, %zero : {tile} * {tile} -> {tile}
        %s = arith.addf %a, %d : {tile}
        tt.store %p, %s : tensor<16x16x!tt.ptr<f32>>"""
    arguments = f"%p: tensor<16x16x!tt.ptr<f32>>, %a: {tile}"
    assert outline(simplified(body, arguments).body) == "dot store"
    assert outline(simplified(body + "\ntt.store %p, %d : tensor<16x16x!tt.ptr<f32>>", arguments).body) == (
        "dot addf store store"
    )


@pytest.mark.parametrize(("precision", "left"), [("tf32", "trans dot"), ("ieee", "extf trans dot")])
def test_halves_are_not_widened_for_a_dot_in_tf32(precision, left):
    half, single = "tensor<16x16xf16>", "tensor<16x16xf32>"
    body = f"""
        %wide = arith.extf %a : {half} to {single}
        %turned = tt.trans %wide {{order = array<i32: 1, 0>}} : {single} -> {single}
        %d = tt.dot %wide, %turned, %c, inputPrecision = {precision} : {single} * {single} -> {single}
        tt.store %p, %d : tensor<16x16x!tt.ptr<f32>>
    """
    function = simplified(body, f"%a: {half}, %c: {single}, %p: tensor<16x16x!tt.ptr<f32>>")
    assert outline(function.body) == f"{left} store"
