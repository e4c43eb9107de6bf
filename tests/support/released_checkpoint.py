"""Small checkpoints in the released safetensors layouts, each with the GGUF tensors that it stands for.

As a script, it writes a narrow one of 128 experts, each a tensor of its own: released_checkpoint.py FOLDER LAYERS"""

import json
import re
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from architecture import PIXEL_DEVIATIONS, PIXEL_MEANS, VisionSizes, vision_shapes
from byte_vocabulary import SMALLEST_SIZE, TYPE_CONTROL, TYPE_NORMAL, tokenizer_metadata
from checkpoint import Checkpoint, random_checkpoint

# Rows of whole K blocks.
WIDE = {"width": 256, "dense_width": 256, "expert_width": 256, "heads": 8, "experts": 3}
TOWER = VisionSizes(width=32, layers=2, heads=2, ffn_width=48, projector_width=40, merger_width=40, text_width=256)
TEMPLATE = "]<]minimax[>[\n<mm:think>\n"
SPLIT_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LAYER = "language_model.model.layers"
TEXT_NAMES = {
    r"^token_embd": "language_model.model.embed_tokens",
    r"^output_norm": "language_model.model.norm",
    r"^output": "language_model.lm_head",
    r"^blk": LAYER,
    r"attn_norm": "input_layernorm",
    r"ffn_norm": "post_attention_layernorm",
    r"attn_(.)_norm": r"self_attn.\1_norm",
    r"attn_(q|k|v|o)(utput)?\.": r"self_attn.\1_proj.",
    r"indexer\.": "self_attn.index_",
    r"ffn_gate_inp": "block_sparse_moe.gate",
    r"exp_probs_b.bias": "block_sparse_moe.e_score_correction_bias",
    r"ffn_gate_exps": "block_sparse_moe.experts.{}.w1",
    r"ffn_up_exps": "block_sparse_moe.experts.{}.w3",
    r"ffn_down_exps": "block_sparse_moe.experts.{}.w2",
    r"ffn_(\w+)_shexp": r"block_sparse_moe.shared_experts.\1_proj",
    r"ffn_(\w+)": r"mlp.\1_proj",
}
VISION_NAMES = {
    r"^v.pre_ln": "vision_tower.vision_model.pre_layrnorm",
    r"^v.blk": "vision_tower.vision_model.encoder.layers",
    r"\.ln": ".layer_norm",
    r"attn_(\w+)": r"self_attn.\1_proj",
    r"ffn_up": "mlp.fc1",
    r"ffn_down": "mlp.fc2",
    r"^mm.merger.fc": "patch_merge_mlp.linear_",
    r"^mm\.": "multi_modal_projector.linear_",
}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


class Stored(NamedTuple):
    dtype: str
    array: np.ndarray


def renamed(name, rules):
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def f32(values):
    return Stored("F32", np.asarray(values, np.float32))


def bf16(values):
    return Stored("BF16", (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16))


def exact_in_16_bits(values):
    """The nearest values that both BF16 and F16 hold."""
    halves = values.astype(np.float16).astype(np.float32)
    return (halves.view(np.uint32) & 0xFFFF0000).view(np.float32)


def e4m3(codes):
    exponent, fraction = (codes >> 3 & 15).astype(np.int32), (codes & 7).astype(np.float32) / 8
    magnitude = np.where(exponent == 0, np.ldexp(fraction, -6), np.ldexp(1 + fraction, exponent - 7))
    return np.where(codes >> 7, -magnitude, magnitude)


def random_e4m3(shape, random):
    """Every code that is a number."""
    return random.integers(0, 0x7F, shape, np.uint8) | random.integers(0, 2, shape, np.uint8) << 7


def random_mxfp8(shape, random):
    """A matrix's tensors by suffix, and its values."""
    codes = random_e4m3(shape, random)
    scales = random.integers(113, 117, (shape[0], shape[1] // 32), np.uint8)
    values = np.ldexp(e4m3(codes), np.repeat(scales, 32, axis=1).astype(np.int32) - 127)
    return {"weight": Stored("F8_E4M3", codes), "weight_scale_inv": Stored("U8", scales)}, values


def random_nvfp4(shape, random, layout):
    codes = random.integers(0, 16, shape, np.uint8)
    scales = random_e4m3((shape[0], shape[1] // 16), random)
    divisor = np.float32(random.uniform(4000, 9000))
    pairs = Stored("U8", codes[:, ::2] | codes[:, 1::2] << 4)
    tensors = {
        "nvidia": {"weight": pairs, "weight_scale_2": f32(1 / divisor), "input_scale": f32(0.5)},
        "flash": {"weight_packed": pairs, "weight_global_scale": f32([divisor]), "input_global_scale": f32([2])},
    }[layout]
    values = E2M1[codes] * np.repeat(e4m3(scales), 16, axis=1) * np.float32(1 / divisor)
    return tensors | {"weight_scale": Stored("F8_E4M3", scales)}, values


def store_text_tensor(name, values, layout, random):
    """A tensor as the checkpoint has it, and the values that those stand for."""
    if name.endswith("norm.weight"):
        offsets = exact_in_16_bits(values - 1)
        return {name: bf16(offsets)}, offsets + 1
    if name.endswith(("moe.gate.weight", "bias")):
        return {name: f32(values)}, values
    if layout == "bf16" or not name.startswith(LAYER):
        return {name: bf16(exact_in_16_bits(values))}, exact_in_16_bits(values)
    is_nvfp4 = layout != "mxfp8" and ".experts." in name
    parts, values = random_nvfp4(values.shape, random, layout) if is_nvfp4 else random_mxfp8(values.shape, random)
    return {name.removesuffix("weight") + suffix: part for suffix, part in parts.items()}, values


def text_config(sizes):
    return {
        "hidden_size": sizes.width,
        "intermediate_size": sizes.expert_width,
        "dense_intermediate_size": sizes.dense_width,
        "shared_intermediate_size": sizes.expert_width * sizes.shared_experts,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "head_dim": sizes.head_width,
        "vocab_size": sizes.vocabulary,
        "max_position_embeddings": sizes.context,
        "rms_norm_eps": 1e-6,
        "rope_theta": int(sizes.rope_base),
        "rotary_dim": sizes.rotated_width,
        "partial_rotary_factor": sizes.rotated_width / sizes.head_width,
        "hidden_act": "swigluoai",
        "num_local_experts": sizes.experts,
        "num_experts_per_tok": sizes.experts_used,
        "routed_scaling_factor": sizes.routed_scale,
        "swiglu_alpha": 1.702,
        "swiglu_limit": 7.0,
        "moe_layer_freq": [int(layer >= sizes.dense_layers) for layer in range(sizes.layers)],
        "sparse_attention_config": {
            "sparse_index_dim": sizes.index_width,
            "sparse_num_index_heads": sizes.kv_heads,
            "sparse_topk_blocks": sizes.chosen_blocks,
            "sparse_block_size": sizes.block_tokens,
            "sparse_init_block": 0,
            "sparse_local_block": sizes.local_blocks,
            "sparse_attention_freq": [int(layer >= sizes.first_sparse_layer) for layer in range(sizes.layers)],
        },
    }


def vision_config(sizes):
    return {
        "hidden_size": sizes.width,
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
        "intermediate_size": sizes.ffn_width,
        "patch_size": sizes.patch_side,
        "image_size": 48 * sizes.patch_side,
        "layer_norm_eps": 1e-5,
        "rope_theta": 1e4,
        "img_token_compression_config": {"spatial_merge_size": sizes.merge_side, "temporal_patch_size": 2},
    }


def tokenizer_json():
    keys = tokenizer_metadata(SMALLEST_SIZE)
    tokens = list(enumerate(zip(keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"], strict=True)))
    return {
        "added_tokens": [
            {"id": token, "content": text, "special": kind == TYPE_CONTROL}
            for token, (text, kind) in tokens
            if kind != TYPE_NORMAL
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"pretokenizers": [{"pattern": {"Regex": SPLIT_PATTERN}}, {"type": "ByteLevel"}]},
        "model": {
            "type": "BPE",
            "vocab": {text: token for token, (text, kind) in tokens if kind == TYPE_NORMAL},
            "merges": keys["tokenizer.ggml.merges"],
        },
    }


def safetensors_bytes(tensors):
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, array) in tensors.items():
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    text = json.dumps(header).encode()
    return b"".join([struct.pack("<Q", len(text)), text, *(array.tobytes() for _, array in tensors.values())])


def move_tensors_past_4_gib(shard):
    """A hole comes before them, which takes no disk."""
    hole_bytes = 5 << 30
    data = shard.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    del header["__metadata__"]
    for entry in header.values():
        entry["data_offsets"] = [offset + hole_bytes for offset in entry["data_offsets"]]
    text = json.dumps(header).encode()
    with shard.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.seek(file.tell() + hole_bytes)
        file.write(data[end:])


@dataclass
class Released:
    files: dict  # JSON values by file name
    tensors: dict  # by the checkpoint's names
    model: Checkpoint  # what it means, in float32
    tower: dict  # the same for the vision file, with q and k in the checkpoint's order

    @property
    def text_config(self):
        return self.files["config.json"]["text_config"]

    def write(self, folder, shard_count=2):
        """Tensors are dealt out in turn, so that weights and their scales lie in different shards."""
        folder.mkdir(parents=True)
        homes = {name: f"model-{i % shard_count}.safetensors" for i, name in enumerate(self.tensors)}
        for shard in set(homes.values()):
            own = {name: tensor for name, tensor in self.tensors.items() if homes[name] == shard}
            (folder / shard).write_bytes(safetensors_bytes(own))
        index = {"model.safetensors.index.json": {"weight_map": homes}} if shard_count > 1 else {}
        for name, value in (self.files | index).items():
            (folder / name).write_text(json.dumps(value, indent=1))
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder


def random_tower(random):
    values = {name: exact_in_16_bits(random.normal(0, 0.1, shape)) for name, shape in vision_shapes(TOWER)}
    tensors = {renamed(name, VISION_NAMES): bf16(value) for name, value in values.items() if "patch_embd" not in name}
    kernel = np.stack([values["v.patch_embd.weight"], values["v.patch_embd.weight.1"]], axis=2)
    return tensors | {"vision_tower.vision_model.embeddings.patch_embedding.weight": f32(kernel)}, values


def random_release(layout="bf16", **changes):
    """`layout` is bf16, mxfp8, or one of the two with NVFP4 experts: nvidia or flash."""
    model = random_checkpoint(**WIDE | changes)
    random = np.random.default_rng(1)
    tensors, tower = random_tower(random)
    for gguf_name, weights in model.weights.items():
        name = renamed(gguf_name, TEXT_NAMES)
        matrices = weights if "{}" in name else [weights]
        stored = [store_text_tensor(name.format(i), values, layout, random) for i, values in enumerate(matrices)]
        tensors |= {part_name: part for parts, _ in stored for part_name, part in parts.items()}
        model.weights[gguf_name] = np.array([values for _, values in stored], np.float32).reshape(weights.shape)
    files = {
        "config.json": {
            "architectures": ["MiniMaxM3SparseForConditionalGeneration"],
            "text_config": text_config(model.sizes),
            "vision_config": vision_config(TOWER),
            "projector_hidden_size": TOWER.projector_width,
        },
        "generation_config.json": {"temperature": 0.5, "top_p": 0.75, "top_k": 40},
        "preprocessor_config.json": {"image_mean": PIXEL_MEANS, "image_std": PIXEL_DEVIATIONS},
        "tokenizer.json": tokenizer_json(),
        "tokenizer_config.json": {"bos_token": "]~b]", "eos_token": {"content": "[e~["}},
    }
    return Released(files, tensors, model, tower)


if __name__ == "__main__":
    layers = int(sys.argv[2])
    narrow = random_release(width=32, dense_width=32, expert_width=32, experts=128, layers=layers)
    narrow.write(Path(sys.argv[1]), shard_count=layers)
