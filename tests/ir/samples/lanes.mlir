module {
  gpu.module @kernels {
    gpu.func @lanes(%arg0: vector<3xf16>, %arg1: i32) kernel {
      %0 = gpu.subgroup_reduce maxnumf %arg0 uniform cluster(size = 4, stride = 2) : (vector<3xf16>) -> vector<3xf16>
      %1 = vector.extract_strided_slice %0 {offsets = [1], sizes = [2], strides = [1]} : vector<3xf16> to vector<2xf16>
      %2 = vector.bitcast %1 : vector<2xf16> to vector<1xi32>
      %3 = vector.extract %2[0] : i32 from vector<1xi32>
      %shuffleResult, %valid = gpu.shuffle xor %3, %arg1, %arg1 : i32
      %4 = amdgpu.dpp %3 %shuffleResult quad_perm([1 : i32, 0 : i32, 3 : i32, 2 : i32]) {bound_ctrl = true} : i32
      %5 = amdgpu.swizzle_bitmode %4 0 31 0 : i32
      %6 = rocdl.readlane %5, %arg1 : (i32, i32) -> i32
      %7 = vector.insert %6, %2 [0] : i32 into vector<1xi32>
      "test.consume"(%7) {list = [1, "two", 3 : i8], nested = {flag, ratio = 2.500000e-01 : f32}, type = f16} : (vector<1xi32>) -> ()
      gpu.return
    }
  }
  llvm.func @thread(%arg0: !llvm.ptr<1> {inreg = true}, %arg1: !llvm.struct<(i32, i1)>) {
    %0 = llvm.extractvalue %arg1[0] : !llvm.struct<(i32, i1)>
    %1 = llvm.mlir.constant(true) : i1
    %2 = rocdl.workitem.id.x : i32
    %3 = llvm.add %0, %2 {flags = "nsw"} : i32
    %4 = llvm.getelementptr %arg0[%3] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    %5 = llvm.load volatile %4 {alignment = 8 : i32} : !llvm.ptr<1> -> vector<2xi32>
    %6 = llvm.extractelement %5[%0 : i32] : vector<2xi32>
    %7 = llvm.icmp "ult" %6, %3 : i32
    scf.if %7 {
      llvm.fence syncscope("agent") release
      %8 = llvm.atomicrmw umax %4, %6 monotonic : !llvm.ptr<1>, i32
    }
    %9 = llvm.select %1, %6, %0 : i1, i32
    %10 = llvm.call_intrinsic "llvm.ctpop"(%9) {pure = true} : (i32) -> i32
    %11 = llvm.inline_asm "mov.b32 $0, $1;", "=r,r" %10 : (i32) -> i32
    llvm.store %11, %4 {alignment = 4 : i32} : i32, !llvm.ptr<1>
    llvm.return
  }
}
