#blocked = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [1], order = [0]}>
#shared = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
#smem = #ttg.shared_memory
module attributes {"ttg.num-warps" = 1 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func @old(%arg0: !tt.ptr<f32>, %arg1: !tt.tensordesc<tensor<64xf32>>, %arg2: i32) {
    %0 = tt.make_range {end = 64 : i32, start = 0 : i32} : tensor<64xi32, #blocked>
    %1 = amdgpu.buffer_load %arg0[%0] cacheModifier = cs stride = %arg2 : tensor<64xf32, #blocked>
    %2 = ttg.local_alloc : () -> !ttg.memdesc<64xf32, #shared, #smem, mutable>
    %3 = amdgpu.buffer_load_to_local %arg0[%0] cacheModifier = cg into %2 : <f32>[tensor<64xi32, #blocked>] -> <64xf32, #shared, #smem, mutable>
    %4 = amdgpu.async_wait %3 {num_inst = 0 : i32}
    gpu.barrier
    %5 = tt.descriptor_load %arg1[%arg2] : !tt.tensordesc<tensor<64xf32>> -> tensor<64xf32, #blocked>
    ttg.local_barrier
    %6 = tt.load %arg0 cacheModifier = ca evictionPolicy = evict_first : !tt.ptr<f32>
    amdgpu.buffer_store %1, %arg0[%0] : tensor<64xf32, #blocked>
    tt.return
  }
}
