// RUN: wavetile opt %s --roll-slow-paths
// Each thread would store 64 elements one by one. It stores 32, twice.

tt.func @f(%p: !tt.ptr<f32>, %a: tensor<128x16xf16>, %b: tensor<16x128xf16>, %c: tensor<128x128xf32>) {
  %range = tt.make_range {start = 0 : i32, end = 128 : i32} : tensor<128xi32>
  %stride = arith.constant dense<129> : tensor<128xi32>
  %starts = arith.muli %range, %stride : tensor<128xi32>
  %column = tt.expand_dims %starts {axis = 1 : i32} : tensor<128xi32> -> tensor<128x1xi32>
  %row = tt.expand_dims %range {axis = 0 : i32} : tensor<128xi32> -> tensor<1x128xi32>
  %down = tt.broadcast %column : tensor<128x1xi32> -> tensor<128x128xi32>
  %across = tt.broadcast %row : tensor<1x128xi32> -> tensor<128x128xi32>
  %offsets = arith.addi %down, %across : tensor<128x128xi32>
  %base = tt.splat %p : !tt.ptr<f32> -> tensor<128x128x!tt.ptr<f32>>
  %at = tt.addptr %base, %offsets : tensor<128x128x!tt.ptr<f32>>, tensor<128x128xi32>
  %sum = tt.dot %a, %b, %c : tensor<128x16xf16> * tensor<16x128xf16> -> tensor<128x128xf32>
  tt.store %at, %sum {wt.slow_path = true} : tensor<128x128x!tt.ptr<f32>>
  tt.return
}

// OUT:
// ...
// scf.for
// ...
// tt.gather
// ...
// tt.store ... : tensor<64x128x!tt.ptr<f32>>
// ...
