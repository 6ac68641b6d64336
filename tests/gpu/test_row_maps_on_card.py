"""Row maps that a kernel writes itself, and stores through row maps. Small integers make results exact."""

import pytest
import torch

from tests.gpu.test_hopper_edges import integers, zeros
from tests.targets.nvidia.test_row_maps import described_groups, is_stored_by_tma, persistent, strided_groups

MIDDLE, STEPS = 1 << 16, 3


class Groups:
    def __init__(self, count, choices):
        self.a, self.b, self.out = integers(2 * MIDDLE), integers(2 * MIDDLE), zeros(count, 64, 64)
        self.choices, self.chosen = choices, torch.randint(len(choices), (count,), device="cuda")
        self.strides = torch.tensor(choices, dtype=torch.int32, device="cuda")[self.chosen]

    def launch(self, programs):
        operands = self.a[MIDDLE:], self.b[MIDDLE:], self.out, self.strides
        return strided_groups[(programs,)](*operands, len(self.out), STEPS)

    def is_right(self):
        rows, columns = torch.arange(64, device="cuda")[:, None], torch.arange(64 * STEPS, device="cuda")
        tiles = [MIDDLE + rows * 8 * stride + columns for stride in self.choices]
        products = torch.stack([self.a[tile].float() @ self.b[tile].float().T for tile in tiles])
        return torch.equal(self.out, products[self.chosen])


@pytest.mark.parametrize("programs", [1, 132, 3000])
def test_strides_that_change_from_tile_to_tile(programs):
    groups = Groups(3000, [0, 1, 24, 25, 100, -24])
    assert "tensormap.replace" in groups.launch(programs).asm["ptx"]
    assert groups.is_right()


def test_streams_and_graphs_do_not_share_maps():
    runs = [(Groups(2000, [24 + n, 40 + n]), torch.cuda.Stream(), torch.cuda.CUDAGraph()) for n in range(4)]
    for groups, _, graph in runs:
        groups.launch(50)
        with torch.cuda.graph(graph):
            groups.launch(50)
        groups.out.zero_()
    torch.cuda.synchronize()
    for n, (groups, stream, graph) in enumerate(runs):
        with torch.cuda.stream(stream):
            graph.replay() if n % 2 else groups.launch(50)
    torch.cuda.synchronize()
    assert all(groups.is_right() for groups, _, _ in runs)


@pytest.mark.parametrize(("side", "warps"), [(64, 4), (128, 8)])
@pytest.mark.parametrize(
    ("mode", "dtype", "by_columns"),
    [("", torch.float16, False), ("twice", torch.float32, False), ("", torch.float16, True)],
)
def test_a_stored_tile_stops_at_its_mask(mode, dtype, by_columns, side, warps):
    M, N, K = 1008, 592, 320
    a, b, field = integers(M, K), integers(N, K), zeros(1200, 1200).to(dtype) + 7
    expected = field.clone()
    out, wanted = ((each.T if by_columns else each)[16 : 16 + M, 32 : 32 + N] for each in (field, expected))
    wanted.copy_(a.float() @ b.float().T)
    compiled = persistent[(7,)](a, b, out, M, N, K, *out.stride(), mode, side, num_warps=warps)
    assert is_stored_by_tma(compiled) and torch.equal(field, expected)


@pytest.mark.parametrize(("side", "warps", "reads_back"), [(64, 4, False), (128, 8, False), (64, 4, True)])
def test_groups_of_every_size_and_stride(side, warps, reads_back):
    sizes = [(500, 256, 128), (0, 64, 64), (70, 1000, 72), (129, 77, 64), (640, 8, 0), (300, 264, 61)] * 5
    table, held = [], []
    for group, (m, n, k) in enumerate(sizes):
        fields = integers(m, 128 + 8 * group), integers(n, 368 - 8 * group), integers(m + 9, 1000 + 8 * group)
        expected = fields[2].clone()
        expected[:m, :n] = fields[0][:, :k].float() @ fields[1][:, :k].float().T * (1 + reads_back)
        table += [m, n, k, *(x for field in fields for x in (field.data_ptr(), field.stride(0)))]
        held.append((*fields, expected))
    described_groups[(5,)](torch.tensor(table, device="cuda"), len(sizes), side, reads_back, num_warps=warps)
    assert all(torch.equal(out, expected) for _, _, out, expected in held)
