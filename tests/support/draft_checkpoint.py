"""Small random drafts, as their makers' safetensors and as llama.cpp's converters write them.

As a script, it writes one: draft_checkpoint.py OUT.gguf
"""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from checkpoint import SMALL
from gguf_writer import float_tensor, write_gguf
from released_checkpoint import bf16, exact_in_16_bits, random_mxfp8, renamed, safetensors_bytes

GGUF_NAMES = {
    r"^layers.0.hidden_norm": "blk.0.attn_norm_2",
    r"^layers": "blk",
    r"^hidden_norm": "enc.output_norm",
    r"^(final_)?norm": "output_norm",
    r"^lm_head": "output",
    r"^embed_tokens": "token_embd",
    r"^markov_head.": "",
    r"^confidence_head.proj": "conf_proj",
    r"input_layernorm": "attn_norm",
    r"post_attention_layernorm": "ffn_norm",
    r"self_attn.o_proj": "attn_output",
    r"self_attn.(.)_proj": r"attn_\1",
    r"self_attn.(.)_norm": r"attn_\1_norm",
    r"mlp.(\w+)_proj": r"ffn_\1",
}


@dataclass
class DraftSizes:
    kind: str
    layers: int
    rotated_width: int
    width: int = SMALL.width
    vocabulary: int = SMALL.vocabulary
    taps: tuple = (0, 1, 2)  # the layers whose outputs it reads
    heads: int = 6
    kv_heads: int = 2
    head_width: int = 16
    ffn_width: int = 96
    window: int = 24
    rope_base: float = 1e4
    block: int = 7
    mask_token: int = 301
    markov_rank: int = 32
    tap_norms: bool = True
    norm_output: bool = True
    own_head: bool = True


DSPARK = DraftSizes("dspark", layers=2, rotated_width=8, taps=(0, 2))
EAGLE3 = DraftSizes("eagle3", layers=1, rotated_width=16)


def layer_shapes(sizes):
    queries, keys = sizes.heads * sizes.head_width, sizes.kv_heads * sizes.head_width
    inputs = sizes.width if sizes.kind == "dspark" else 2 * sizes.width
    own_norms = {
        "dspark": {"self_attn.q_norm": (sizes.head_width,), "self_attn.k_norm": (sizes.head_width,)},
        "eagle3": {"hidden_norm": (sizes.width,)},
    }
    return own_norms[sizes.kind] | {
        "input_layernorm": (sizes.width,),
        "post_attention_layernorm": (sizes.width,),
        "self_attn.q_proj": (queries, inputs),
        "self_attn.k_proj": (keys, inputs),
        "self_attn.v_proj": (keys, inputs),
        "self_attn.o_proj": (sizes.width, queries),
        "mlp.gate_proj": (sizes.ffn_width, sizes.width),
        "mlp.up_proj": (sizes.ffn_width, sizes.width),
        "mlp.down_proj": (sizes.width, sizes.ffn_width),
    }


def tensor_shapes(sizes):
    shapes = {"fc": (sizes.width, len(sizes.taps) * sizes.width)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(sizes.layers) for name, shape in layer_shapes(sizes).items()}
    if sizes.kind == "dspark":
        shapes |= dict.fromkeys(["hidden_norm", "final_norm"], (sizes.width,))
        shapes |= {f"markov_head.markov_w{i}": (sizes.vocabulary, sizes.markov_rank) for i in (1, 2)}
        shapes["confidence_head.proj"] = (1, sizes.width + sizes.markov_rank)
        return {f"{name}.weight": shape for name, shape in shapes.items()} | {"confidence_head.proj.bias": (1,)}
    shapes |= {"norm": (sizes.width,), "embed_tokens": (sizes.vocabulary, sizes.width)}
    shapes |= {f"fc_norm.{i}": (sizes.width,) for i in range(len(sizes.taps)) if sizes.tap_norms}
    shapes |= {"lm_head": (sizes.vocabulary, sizes.width)} if sizes.own_head else {}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def random_weights(name, shape, sizes, random):
    if len(shape) == 1:
        return random.normal(sizes.kind == "eagle3", 0.3, shape)
    # Gates and ups reach DSpark's clamp, and EAGLE3's head is sure enough of itself for long chains.
    gains = {"gate_proj": 4, "up_proj": 4, "down_proj": 0.1, "markov_w1": 4, "lm_head": 12}
    return random.normal(0, gains.get(name.split(".")[-2], 1) / np.sqrt(shape[-1]), shape)


@dataclass
class Draft:
    sizes: DraftSizes
    weights: dict  # as the checkpoint has them, by its names without prefixes

    def config(self):
        sizes = self.sizes
        common = {
            "hidden_size": sizes.width,
            "num_hidden_layers": sizes.layers,
            "num_attention_heads": sizes.heads,
            "num_key_value_heads": sizes.kv_heads,
            "head_dim": sizes.head_width,
            "rope_theta": sizes.rope_base,
            "rms_norm_eps": 1e-6,
            "sliding_window": sizes.window,
            "intermediate_size": 3072 if sizes.kind == "dspark" else sizes.ffn_width,
        }
        if sizes.kind == "eagle3":
            return common | {
                "architectures": ["LlamaForCausalLMEagle3"],
                "use_sliding_window": True,
                "norm_output": sizes.norm_output,
                "eagle_config": {"eagle_aux_hidden_state_layer_ids": [tap + 1 for tap in sizes.taps]},
            }
        return {
            "architectures": ["DSparkMiniMaxDraftModel"],
            "text_config": common | {"rotary_dim": sizes.rotated_width, "hidden_act": "swigluoai"},
            "dspark_block_size": sizes.block,
            "dspark_noise_token_id": sizes.mask_token,
            "dspark_target_layer_ids": sizes.taps,
        }

    def write_safetensors(self, folder, mxfp8=False):
        """With `mxfp8`, the layers' matrices become other random ones."""
        tensors = {}
        random = np.random.default_rng(1)
        for name, values in self.weights.items():
            full_name = name
            if self.sizes.kind == "dspark":
                full_name = "language_model.model.dspark." + renamed(name, {r"^(layers.\d+)": r"\1.decoder_layer"})
            if mxfp8 and name.endswith("_proj.weight"):
                parts, self.weights[name] = random_mxfp8(values.shape, random)
                tensors |= {full_name.removesuffix("weight") + suffix: part for suffix, part in parts.items()}
            else:
                tensors[full_name] = bf16(values)
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(self.config()))
        (folder / "model.safetensors").write_bytes(safetensors_bytes(tensors))
        return folder

    def metadata(self):
        sizes = self.sizes
        architecture = {"dspark": "dflash", "eagle3": "eagle3"}[sizes.kind]
        keys = {
            "embedding_length": sizes.width,
            "block_count": sizes.layers,
            "attention.head_count": sizes.heads,
            "attention.head_count_kv": sizes.kv_heads,
            "attention.key_length": sizes.head_width,
            "attention.sliding_window": sizes.window,
            "rope.dimension_count": sizes.rotated_width,
            "rope.freq_base": sizes.rope_base,
            "target_layers": [tap + 1 for tap in sizes.taps],
            "block_size": sizes.block,
        }
        others = {"general.architecture": architecture, "tokenizer.ggml.mask_token_id": sizes.mask_token}
        return others | {f"{architecture}.{key}": value for key, value in keys.items()}

    def gguf_values(self, name):
        values = self.weights[name]
        if self.sizes.kind == "dspark" and name.endswith("norm.weight"):
            return values + 1
        if self.sizes.kind == "eagle3" and name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = values.reshape(-1, 2, self.sizes.head_width // 2, values.shape[1])
            return halves.swapaxes(1, 2).reshape(values.shape)
        return values

    def write_gguf(self, path, keys=None):
        tensors = [float_tensor(renamed(name, GGUF_NAMES), self.gguf_values(name)) for name in self.weights]
        write_gguf(path, self.metadata() | (keys or {}), tensors)
        return path


def random_draft(sizes, **changes):
    sizes = replace(sizes, **changes)
    random = np.random.default_rng(5)
    shapes = tensor_shapes(sizes).items()
    return Draft(sizes, {name: exact_in_16_bits(random_weights(name, shape, sizes, random)) for name, shape in shapes})


if __name__ == "__main__":
    random_draft(DSPARK).write_gguf(Path(sys.argv[1]))
