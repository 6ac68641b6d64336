#mma = #triton_gpu.amd_mfma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [1, 1], instrShape = [32, 32], isTransposed = false}>
#shared = #triton_gpu.shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0], hasLeadingOffset = false}>
module attributes {"triton_gpu.num-warps" = 1 : i32, "triton_gpu.threads-per-warp" = 64 : i32} {
  tt.func @oldest(%arg0: !tt.ptr<f16>) {
    %c0_i32 = arith.constant 0 : i32
    %0 = tt.splat %arg0 : !tt.ptr<f16> -> tensor<32x32x!tt.ptr<f16>, #mma>
    %1 = triton_gpu.local_alloc : () -> !triton_gpu.memdesc<1x32x32xf16, #shared, #triton_gpu.shared_memory, mutable>
    %2 = triton_gpu.memdesc_subview %1[%c0_i32, %c0_i32, %c0_i32] : !triton_gpu.memdesc<1x32x32xf16, #shared, #triton_gpu.shared_memory, mutable> -> !triton_gpu.memdesc<32x32xf16, #shared, #triton_gpu.shared_memory, mutable>
    %3 = triton_gpu.async_copy_global_to_local %0, %2 : tensor<32x32x!tt.ptr<f16>, #mma> -> <32x32xf16, #shared, #triton_gpu.shared_memory, mutable>
    %4 = triton_gpu.async_commit_group %3
    %5 = triton_gpu.async_wait %4 {num = 0 : i32}
    %6 = triton_gpu.local_load %2 : !triton_gpu.memdesc<32x32xf16, #shared, #triton_gpu.shared_memory, mutable> -> tensor<32x32xf16, #mma>
    tt.store %0, %6 : tensor<32x32x!tt.ptr<f16>, #mma>
    tt.return
  }
}
