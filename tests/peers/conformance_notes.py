"""Where we stand against Triton's test files: the cases that we don't read, and our words for its errors."""

from typing import NamedTuple


class Unread(NamedTuple):
    error: str  # a pattern for what we say
    reason: str


_WARPS = Unread("layout for 2 warps", "its layouts disagree with num-warps; Triton doesn't check these ops")

UNREAD = {
    "Triton/combine.mlir:0": Unread("'tt.splat'", "it splats a tensor, where Triton documents a scalar"),
    "TritonGPU/amd/accelerate-amd-matmul-mfma.mlir:4": Unread("defined twice", "two files, for `split-file`"),
    "TritonGPU/amd/amd-concat-op.mlir:2": _WARPS,
    "TritonGPU/amd/amd-concat-op.mlir:3": _WARPS,
    "TritonGPU/amd/amd-extractslice-op.mlir:3": _WARPS,
    "TritonGPU/amd/amd-reorder-instructions.mlir:3": Unread("same layout", "its offsets have no layout"),
    "TritonGPU/combine.mlir:20": Unread("has axis 1", "it scans axis 1 of a 1D tensor"),
}

# A pattern for Triton's message, and one for ours. The first that fits counts. Pairs are model-labelled.
REASONS = {
    "rank of source must be same|input and indices ranks|shape and order ranks": "same rank",
    "bitcast data-type of size": "must be as wide",
    "bitcast pointer": "pointer into a non-pointer",
    "source dimension to be 1": "axis of length 1",
    "packed_element": "packed_element",
    "same shape": "same shape",
    "number of (src and dst )?elements": "number of elements",
    "expects different type": "to have type",
    "result shape": "result shape",
    "kind of type": "to be a tensor",
    "operand types and result types|element type": "element type",
    "encoding must be specified": "needs an encoding",
    "join layout": "layouts that do not match",
    "^last dimension": "last dimension is 2",
    "inferred type|failed to infer": "last dimension|result to have type|layouts that do not match",
    "^order": "permutation",
    "indices and output shapes": "its indices' shape",
    "indices and output encodings": "layout does not follow",
    "indices dimension 1": "dimension 1 of its indices",
    "gather dimension": "less than the rank",
    "unit dimension leading": "leading axes of length 1",
    "block and tensor types": "block and the tensor to match",
    "2D tensor": "2D tensor",
    "1D tensor": "1D tensor",
    "exactly 1 row": "exactly 1 row",
    "number of columns": "as many columns",
    "as many rows": "as many rows",
    "second-to-last dimension": "K dimensions must be equal",
    "scales K dimension": "scale whose K dimension",
    "exactly one element": "exactly one element",
    "matches cmp type": "value that it compares",
    "matches value type": "new value",
    "wrong number of arguments": "needs 1 region argument",
    "argument types did not match": "region argument 0 to have type",
    "region return does not match": "return' needs value 0",
    "Stores are not supported": "'tt.store' is not supported inside",
    "i32 elements": "i32 elements",
    "start must be less than end": "start to be less than its end",
    "Order of dimensions": "order starts with",
    "after packing changes": "changes the packing",
    "DotOperandEncodingAttr": "dot operand's encoding",
    "opIdx": "opIdx",
    "kWidth.*blocked": "kWidth.*blocked",
    "kWidth.*MFMA": "kWidth.*matrix",
    "version must": "version",
    "mDim, nDim": "MFMA shapes",
    "elementBitWidth": "elementBitWidth",
    "interval values must": "interval.*power",
    "padding values": "pad.*power",
    "duplicates": "duplicate|twice",
    "Unexpected attribute": "unexpected key",
    "offset basis": "0 or a power of two",
    "basis of 'block'": "needs 'block'",
    "basis of 'offset'": "needs 'offset'",
    "^,$": "expected ','",
    "^offsets": "offsets, one for each axis",
    "result rank": "result rank",
    "alloc shape": "alloc shape",
    "swizzling pattern": "swizzling pattern",
    "^tile": "multiple of its tile",
    "warps per CTA": "layout for . warps, where there are",
    "rank >= 2": "rank 2 or more",
    "slice dim": "parent.* rank",
    "padding rank": "layout of rank 2 does not fit",
    "Mismatch in expected shape": "covers a tile of shape",
    "low rank PaddedSharedEncoding": "padded buffer of several slots",
    "alignment must be specified outside": "outside the braces",
}
