// RUN: wavetile opt %s --target sm_90 --assign-layouts --stage-operands --store-by-tma
// A loop over tiles leaves each store to TMA, and goes on.

tt.func @tiles(%c: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %pitch = arith.constant dense<64> : tensor<64x1xi32>
  %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
  %side = tt.make_range {start = 0 : i32, end = 64 : i32} : tensor<64xi32>
  %row = tt.expand_dims %side {axis = 1 : i32} : tensor<64xi32> -> tensor<64x1xi32>
  %column = tt.expand_dims %side {axis = 0 : i32} : tensor<64xi32> -> tensor<1x64xi32>
  %start = arith.muli %row, %pitch : tensor<64x1xi32>
  %starts = tt.broadcast %start : tensor<64x1xi32> -> tensor<64x64xi32>
  %columns = tt.broadcast %column : tensor<1x64xi32> -> tensor<64x64xi32>
  %offsets = arith.addi %starts, %columns : tensor<64x64xi32>
  %base = tt.splat %c : !tt.ptr<f32> -> tensor<64x64x!tt.ptr<f32>>
  %at = tt.addptr %base, %offsets : tensor<64x64x!tt.ptr<f32>>, tensor<64x64xi32>
  scf.for %tile = %c0 to %n step %c1 : i32 {
    %product = scf.for %k = %c0 to %n step %c1 iter_args(%sum = %zeros) -> (tensor<64x64xf32>) : i32 {
      %half = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
      %more = tt.dot %half, %half, %sum : tensor<64x64xf16> * tensor<64x64xf16> -> tensor<64x64xf32>
      scf.yield %more : tensor<64x64xf32>
    }
    tt.store %at, %product : tensor<64x64x!tt.ptr<f32>>
  }
  tt.return
}

// OUT:
// ...
// !tt.tensordesc<64x64x
// ...
// tt.dot
// ...
// wt.row_store
// ...
