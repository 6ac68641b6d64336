// RUN: wavetile opt %s --record-order --pair-accesses
// The even and the odd elements of a row are loaded together, and then split.

tt.func @f(%p: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %out: !tt.ptr<f32>) {
  %one = arith.constant dense<1> : tensor<512xi32>
  %two = arith.constant dense<2> : tensor<512xi32>
  %i = tt.make_range {start = 0 : i32, end = 512 : i32} : tensor<512xi32>
  %twice = arith.muli %i, %two : tensor<512xi32>
  %base = tt.splat %p : !tt.ptr<f32> -> tensor<512x!tt.ptr<f32>>
  %even = tt.addptr %base, %twice : tensor<512x!tt.ptr<f32>>, tensor<512xi32>
  %odd = tt.addptr %even, %one : tensor<512x!tt.ptr<f32>>, tensor<512xi32>
  %y = tt.load %odd : tensor<512x!tt.ptr<f32>>
  %x = tt.load %even : tensor<512x!tt.ptr<f32>>
  %difference = arith.subf %x, %y : tensor<512xf32>
  %outs = tt.splat %out : !tt.ptr<f32> -> tensor<512x!tt.ptr<f32>>
  %to = tt.addptr %outs, %i : tensor<512x!tt.ptr<f32>>, tensor<512xi32>
  tt.store %to, %difference : tensor<512x!tt.ptr<f32>>
  tt.return
}

// OUT:
// ...
// tt.load ... : tensor<1024x!tt.ptr<f32>>
// ...
// tt.split ...
// ...
