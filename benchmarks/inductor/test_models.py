"""Small models from `transformers` with random weights, forward and backward, in fp32."""

import pytest
import torch
import transformers

from benchmarks.inductor.outcomes import DEVICE, assert_near, outcome

BATCH, LENGTH, WIDTH = (5, 203, 384) if DEVICE == "cuda" else (2, 11, 48)
WORDS = 1003
TEXT = {
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH * 3,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": WIDTH // 4}
MODELS = {
    "bert": TEXT,
    "deberta-v2": TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "gpt2": {"vocab_size": WORDS, "n_embd": WIDTH, "n_layer": 1, "n_head": 4},
    "gpt_neox": TEXT,
    "bloom": {"vocab_size": WORDS, "hidden_size": WIDTH, "n_layer": 1, "n_head": 4},
    "gemma2": GROUPED | {"sliding_window": 7},
    "qwen3": GROUPED,
    "mixtral": GROUPED | {"num_local_experts": 4},
    "t5": {
        "vocab_size": WORDS,
        "d_model": WIDTH,
        "d_ff": WIDTH * 2,
        "d_kv": 12,
        "num_layers": 1,
        "num_heads": 4,
    },
    "vit": TEXT | {"image_size": 32, "patch_size": 4},
    "swin": {"image_size": 32, "embed_dim": 24, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4},
    "convnextv2": {"num_stages": 2, "hidden_sizes": [24, 40], "depths": [1, 1]},
    "resnet": {"embedding_size": 8, "hidden_sizes": [24, 40], "depths": [1, 1]},
    "wav2vec2": TEXT | {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3]},
}
# With dynamic shapes, Inductor takes many minutes over one and fails on the other.
STATIC = {"swin", "wav2vec2"}


def inputs_of(model, batch, length):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(batch, 3, 32, 32, device=DEVICE)}
    if model.main_input_name == "input_values":
        return {"input_values": torch.randn(batch, 10 * length, device=DEVICE)}
    tokens = torch.randint(1, WORDS, (batch, length), device=DEVICE)
    tokens[0, -3:] = 0
    decoder = {"decoder_input_ids": tokens[:, :-2]} if model.config.is_encoder_decoder else {}
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), **decoder}


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [(name, False) for name in MODELS] + [(name, True) for name in MODELS if name not in STATIC],
)
def test_model(name, dynamic):
    config = transformers.AutoConfig.for_model(name, **MODELS[name], use_cache=False)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").to(DEVICE).eval()

    def function(inputs):
        return model(**inputs).last_hidden_state

    compiled = torch.compile(function, dynamic=dynamic)
    for sizes in [(BATCH, LENGTH), (BATCH + 1, 16)][: 1 + dynamic]:
        inputs = inputs_of(model, *sizes)
        got, want = (outcome(each, inputs, parameters=model.parameters()) for each in (compiled, function))
        assert_near(got, want, 2e-3)
