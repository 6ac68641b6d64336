#blocked = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [8, 8], warpsPerCTA = [2, 1], order = [1, 0]}>
#shared = #ttg.swizzled_shared<{vec = 4, perPhase = 2, maxPhase = 8, order = [1, 0]}>
#smem = #ttg.shared_memory
#mma = #ttg.amd_mfma<{version = 3, warpsPerCTA = [2, 1], instrShape = [16, 16, 16], isTransposed = true}>
#shared1 = #ttg.padded_shared<[32:+4] {order = [1, 0], shape = [32, 32]}>
#linear = #ttg.linear<{register = [[0, 2], [0, 1], [16, 0]], lane = [[0, 4], [0, 8], [0, 16], [1, 0], [2, 0], [4, 0]], warp = [[8, 0]], block = []}>
module attributes {"ttg.num-warps" = 2 : i32, ttg.target = "hip:gfx942", "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @layouts(%arg0: !tt.ptr<f16> {tt.divisibility = 16 : i32}, %arg1: !tt.ptr<f32>) {
    %c1_i32 = arith.constant 1 : i32
    %0 = tt.make_range {end = 32 : i32, start = 0 : i32} : tensor<32xi32, #ttg.slice<{dim = 0, parent = #blocked}>>
    %1 = tt.expand_dims %0 {axis = 0 : i32} : tensor<32xi32, #ttg.slice<{dim = 0, parent = #blocked}>> -> tensor<1x32xi32, #blocked>
    %2 = tt.broadcast %1 : tensor<1x32xi32, #blocked> -> tensor<32x32xi32, #blocked>
    %3 = amdg.buffer_load %arg0[%2] stride = %c1_i32 : !tt.ptr<f16> -> tensor<32x32xf16, #blocked>
    %4 = ttg.local_alloc : () -> !ttg.memdesc<2x32x32xf16, #shared, #smem, mutable>
    %5 = ttg.memdesc_index %4[%c1_i32] : !ttg.memdesc<2x32x32xf16, #shared, #smem, mutable> -> !ttg.memdesc<32x32xf16, #shared, #smem, mutable>
    ttg.local_store %3, %5 : tensor<32x32xf16, #blocked> -> !ttg.memdesc<32x32xf16, #shared, #smem, mutable>
    %6 = ttg.async_commit_group
    %7 = ttg.async_wait %6 {num = 0 : i32}
    %8 = ttg.local_load %5 token %7 : !ttg.memdesc<32x32xf16, #shared, #smem, mutable> -> tensor<32x32xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 4}>>
    %9 = ttg.local_alloc %3 : (tensor<32x32xf16, #blocked>) -> !ttg.memdesc<32x32xf16, #shared1, #smem>
    %10 = ttg.local_load %9 : !ttg.memdesc<32x32xf16, #shared1, #smem> -> tensor<32x32xf16, #ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 4}>>
    %cst = arith.constant dense<0.000000e+00> : tensor<32x32xf32, #mma>
    rocdl.s.setprio 1
    %11 = tt.dot %8, %10, %cst : tensor<32x32xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 4}>> * tensor<32x32xf16, #ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 4}>> -> tensor<32x32xf32, #mma>
    ttg.local_dealloc %4 : !ttg.memdesc<2x32x32xf16, #shared, #smem, mutable>
    %12 = ttg.convert_layout %11 {amdgpu.use_padded_scratch_shmem} : tensor<32x32xf32, #mma> -> tensor<32x32xf32, #blocked>
    %13 = amdg.in_thread_transpose %12 : tensor<32x32xf32, #blocked> -> tensor<32x32xf32, #linear>
    %14 = amdg.extract_slice %13 [16, 0] : tensor<32x32xf32, #linear> to tensor<16x32xf32, #blocked>
    %15 = amdg.concat %14, %14 : tensor<16x32xf32, #blocked>, tensor<16x32xf32, #blocked> -> tensor<32x32xf32, #blocked>
    %16 = amdg.buffer_atomic_rmw fadd, acq_rel, gpu, %15, %arg1[%2] : !tt.ptr<f32> -> tensor<32x32xf32, #blocked>
    ttg.barrier local
    amdg.buffer_store %16, %arg1[%2] {cachePolicy = #tt.cache_policy<cache_modifier = cs, eviction_policy = evict_normal>} : !tt.ptr<f32> -> tensor<32x32xf32, #blocked>
    tt.return
  }
}
