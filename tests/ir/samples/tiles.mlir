module {
  tt.func public @tiles(%arg0: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %arg1: !tt.ptr<i32>, %arg2: i32) attributes {noinline = false} {
    %c0_i32 = arith.constant 0 : i32
    %c1_i32 = arith.constant 1 : i32
    %cst = arith.constant dense<0xFF800000> : tensor<32xf32>
    %cst_0 = arith.constant dense<[1, -2]> : tensor<2xi32>
    %cst_1 = arith.constant dense<1.00000012e+00> : tensor<32x32xf32>
    %0 = tt.get_program_id y : i32
    %1 = tt.get_num_programs z : i32
    %2 = tt.make_range {end = 32 : i32, start = 0 : i32} : tensor<32xi32>
    %3 = tt.splat %arg2 : i32 -> tensor<32xi32>
    %4 = arith.cmpi slt, %2, %3 : tensor<32xi32>
    %5 = tt.splat %arg0 : !tt.ptr<f32> -> tensor<32x!tt.ptr<f32>>
    %6 = tt.addptr %5, %2 {tt.divisibility = dense<16> : tensor<1xi32>} : tensor<32x!tt.ptr<f32>>, tensor<32xi32>
    %7 = tt.load %6, %4, %cst {cachePolicy = #tt.cache_policy<cache_modifier = cg, eviction_policy = evict_last>, isVolatile = true} : tensor<32x!tt.ptr<f32>>
    %8 = tt.expand_dims %7 {axis = 1 : i32} : tensor<32xf32> -> tensor<32x1xf32>
    %9 = tt.broadcast %8 : tensor<32x1xf32> -> tensor<32x32xf32>
    %10 = tt.trans %9 {order = array<i32: 1, 0>} : tensor<32x32xf32> -> tensor<32x32xf32>
    %11 = scf.for %arg3 = %c0_i32 to %arg2 step %c1_i32 iter_args(%arg4 = %cst_1) -> (tensor<32x32xf32>)  : i32 {
      %12 = tt.dot %9, %10, %arg4, inputPrecision = tf32 : tensor<32x32xf32> * tensor<32x32xf32> -> tensor<32x32xf32>
      scf.yield %12 : tensor<32x32xf32>
    } {tt.num_stages = 2 : i32}
    %13 = "tt.reduce"(%11) <{axis = 1 : i32}> ({
    ^bb0(%arg5: f32, %arg6: f32):
      %14 = arith.maxnumf %arg5, %arg6 : f32
      tt.reduce.return %14 : f32
    }) : (tensor<32x32xf32>) -> tensor<32xf32>
    %15 = "tt.scan"(%13) <{axis = 0 : i32, reverse = true}> ({
    ^bb0(%arg7: f32, %arg8: f32):
      %16 = arith.addf %arg7, %arg8 : f32
      tt.scan.return %16 : f32
    }) : (tensor<32xf32>) -> tensor<32xf32>
    %17 = tt.join %15, %7 : tensor<32xf32> -> tensor<32x2xf32>
    %18 = tt.reshape %17 : tensor<32x2xf32> -> tensor<32x2xf32>
    %outLHS, %outRHS = tt.split %18 : tensor<32x2xf32> -> tensor<32xf32>
    %19 = tt.gather %outLHS[%2] {axis = 0 : i32} : (tensor<32xf32>, tensor<32xi32>) -> tensor<32xf32>
    %20 = tt.fp_to_fp %19, rounding = rtne : tensor<32xf32> -> tensor<32xf8E5M2>
    %21 = tt.fp_to_fp %20 : tensor<32xf8E5M2> -> tensor<32xf16>
    %22 = arith.extf %21 : tensor<32xf16> to tensor<32xf32>
    %23 = tt.clampf %22, %cst, %outRHS, propagateNan = all : tensor<32xf32>
    %24 = math.exp2 %23 : tensor<32xf32>
    %25 = arith.select %4, %24, %7 : tensor<32xi1>, tensor<32xf32>
    %26 = tt.histogram %2, %4 : tensor<32xi32> -> tensor<32xi32>
    %27 = arith.sitofp %26 : tensor<32xi32> to tensor<32xf32>
    %28 = tt.atomic_rmw fadd, relaxed, cta, %6, %27, %4 : (tensor<32x!tt.ptr<f32>>, tensor<32xf32>, tensor<32xi1>) -> tensor<32xf32>
    %29 = scf.while (%arg9 = %0) : (i32) -> i32 {
      %30 = arith.cmpi ult, %arg9, %1 : i32
      scf.condition(%30) %arg9 : i32
    } do {
    ^bb0(%arg10: i32):
      %31 = tt.atomic_cas acq_rel, gpu, %arg1, %c0_i32, %arg10 : (!tt.ptr<i32>, i32, i32) -> i32
      %32 = tt.call @twice(%31) : (i32) -> i32
      scf.yield %32 : i32
    }
    %33 = arith.cmpi eq, %29, %c1_i32 : i32
    scf.if %33 {
      ttg.barrier all
      tt.print "say \22\C3\A9\22\0A" {hex = false, isSigned = array<i32: 1>} : %29 : i32
    } else {
      tt.assert %4, "in range" : tensor<32xi1>
    }
    llvm.intr.assume %33 : i1
    tt.store %6, %25, %4 : tensor<32x!tt.ptr<f32>>
    tt.return
  }
  tt.func private @twice(%arg0: i32) -> i32 {
    %c2_i32 = arith.constant 2 : i32
    %0 = arith.cmpi sgt, %arg0, %c2_i32 : i32
    cf.cond_br %0, ^bb1, ^bb2(%arg0 : i32)
  ^bb1:
    tt.return %arg0 : i32
  ^bb2(%arg1: i32):
    %1 = arith.muli %arg1, %c2_i32 : i32
    tt.return %1 : i32
  }
}
