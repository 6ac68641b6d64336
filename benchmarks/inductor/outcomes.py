"""What a function gives, to compare with what it gives when it is compiled."""

import torch
from torch.utils import _pytree as tree

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def tensors(values):
    return [leaf for leaf in tree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def outcome(function, *arguments, parameters=()):
    """The results, and then the gradients of a weighted sum of them."""
    results = tensors(function(*arguments))
    inputs = [each for each in [*tensors(arguments), *parameters] if each.requires_grad]
    outputs = [each for each in results if each.requires_grad and each.is_floating_point()]
    if not (inputs and outputs):
        return results
    torch.manual_seed(1)
    weights = [torch.rand(each.shape, dtype=each.dtype, device=each.device) for each in outputs]
    return [*results, *torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)]


def assert_near(got, want, tolerance):
    """By norm, for long sums. A gradient that should cancel to nothing is held to the scale of the others."""
    floor = 1e-3 * max(float(each.detach().double().square().mean().sqrt()) for each in want)
    for index, (ours, eager) in enumerate(zip(got, want, strict=True)):
        ours, eager = ours.detach().double(), eager.detach().double()
        error = float((ours - eager).norm()) / max(float(eager.norm()), floor * eager.numel() ** 0.5)
        assert error < tolerance, f"tensor {index}, of shape {tuple(eager.shape)}, is off by {error:.1e}"
