"""Every operator in PyTorch's own table of samples. A case is skipped if Inductor writes no kernel for it."""

import re

import pytest
import torch
from torch._inductor import metrics
from torch.testing._internal.common_methods_invocations import op_db

from benchmarks.inductor.outcomes import DEVICE, outcome, tensors

SAMPLES = 4  # of each case, compiled as one graph
LARGEST = 2**21 if DEVICE == "cuda" else 2**14  # elements of an input
TOLERANCES = {
    torch.float32: 2e-4,
    torch.bfloat16: 3e-2,
    torch.float16: 4e-3,
    torch.float64: 1e-7,
    torch.int64: 2e-4,  # for results that are floats
    torch.uint8: 2e-4,
    torch.bool: 2e-4,
}
HAS_NO_ONE_RESULT = re.compile(
    r"rand|empty|dropout|bernoulli|multinomial|(^|_)normal$|uniform|cauchy|exponential|geometric|rrelu"
    r"|lowrank|fractional|attention|resize|jiterator"
)


def samples_of(op, dtype):
    """Spread over the whole list, whose later ones have extreme values and odd strides."""
    torch.manual_seed(0)
    has_gradient = dtype == torch.float32 and op.supports_autograd
    samples = [
        (sample.input, sample.args, sample.kwargs)
        for sample in op.reference_inputs(DEVICE, dtype, requires_grad=has_gradient)
    ]
    samples = [each for each in samples if 0 < max(map(torch.numel, tensors(each)), default=1) <= LARGEST]
    return samples[:: -max(1, len(samples) // SAMPLES)][:SAMPLES]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, id=f"{op.full_name}-{dtype}".replace("torch.", ""))
        for dtype in TOLERANCES
        for op in op_db
        if op.supports_dtype(dtype, DEVICE) and not HAS_NO_ONE_RESULT.search(op.name)
    ],
)
def test_operator(op, dtype):
    call, where = op.get_op(), {"device": DEVICE} if op.is_factory_function else {}

    def function(samples):
        return [call(first, *args, **(kwargs | where)) for first, args, kwargs in samples]

    try:
        want = outcome(function, samples_of(op, dtype))
    except Exception as error:
        pytest.skip(f"eager PyTorch raises {type(error).__name__}")
    metrics.reset()
    got = outcome(torch.compile(function, dynamic=False), samples_of(op, dtype))
    if not metrics.generated_kernel_count:
        pytest.skip("no kernel")
    torch.testing.assert_close(got, want, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype], equal_nan=True)
