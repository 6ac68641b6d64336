"""A small Llama, patched by Liger, trains through Wavetile with the losses that it has through Triton."""

import json
import subprocess
import sys

import pytest


def train(how):
    import torch
    import transformers
    import triton
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    # Inductor copies the slices that the fused loss writes to, and reads past their ends as it does so.
    apply_liger_kernel_to_llama(cross_entropy=how == "compiled", fused_linear_cross_entropy=how != "compiled")
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 2, "vocab_size": 4000}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    model = transformers.LlamaForCausalLM(config).cuda().train()
    assert type(model.model.norm).__name__ == "LigerRMSNorm"
    forward = torch.compile(model) if how == "compiled" else model
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    tokens, losses = torch.randint(4000, (4, 100), device="cuda"), []
    for _ in range(8):
        loss = forward(tokens, labels=tokens).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(json.dumps([triton.jit.__module__.partition(".")[0], losses]))


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_the_losses_are_tritons(how):
    commands = [[sys.executable, *runner, __file__, how] for runner in (["-m", "wavetile", "run"], [])]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    losses = dict(json.loads(run.communicate()[0].splitlines()[-1]) for run in runs)
    print(losses)
    assert losses["wavetile"] == pytest.approx(losses["triton"], rel=1e-4)
    assert losses["wavetile"][-1] < losses["wavetile"][0] - 1


if __name__ == "__main__":
    train(sys.argv[1])
