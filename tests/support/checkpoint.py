"""Small random models. As a script, it writes one: checkpoint.py OUT.gguf SEED"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from architecture import Sizes, model_metadata, stays_float32, tensor_shapes
from byte_vocabulary import tokenizer_metadata
from gguf_writer import float_tensor, write_gguf, write_shards

# Sparse from position 48.
SMALL = Sizes(
    vocabulary=320,
    width=64,
    layers=3,
    dense_layers=1,
    first_sparse_layer=1,
    dense_width=96,
    heads=4,
    kv_heads=2,
    head_width=32,
    rotated_width=16,
    experts=6,
    experts_used=2,
    expert_width=32,
    index_width=32,
    block_tokens=16,
    chosen_blocks=3,
)


@dataclass
class Checkpoint:
    sizes: Sizes
    metadata: dict
    weights: dict

    def tensors(self):
        return [float_tensor(name, values) for name, values in self.weights.items()]

    def write(self, path):
        write_gguf(path, self.metadata, self.tensors())
        return path

    def write_split(self, folder, shard_count):
        return write_shards(folder, self.metadata, self.tensors(), shard_count)

    def select(self, keeps):
        """A copy with only the keys and tensors whose names pass the test."""
        metadata = {key: value for key, value in self.metadata.items() if keeps(key)}
        return Checkpoint(self.sizes, metadata, {name: item for name, item in self.weights.items() if keeps(name)})


def random_weights(name, shape, random):
    if name.endswith(".bias"):
        return random.normal(0, 0.1, shape)
    if len(shape) == 1:
        return random.normal(1, 0.2, shape)
    if name == "token_embd.weight":
        return random.normal(0, 1, shape)
    # Gates and ups are large enough to reach the clamp.
    gain = 4 if "ffn_up" in name or ("ffn_gate" in name and "_inp" not in name) else 1
    return random.normal(0, (0.1 if "ffn_down" in name else gain) / np.sqrt(shape[-1]), shape)


def random_checkpoint(seed=0, **changes):
    sizes = replace(SMALL, **changes)
    random = np.random.default_rng(seed)
    weights = {
        name: random_weights(name, shape, random).astype(np.float32 if stays_float32(name, shape) else np.float16)
        for name, shape in tensor_shapes(sizes)
    }
    return Checkpoint(sizes, model_metadata(sizes, "random") | tokenizer_metadata(sizes.vocabulary), weights)


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, SMALL.vocabulary, count)


if __name__ == "__main__":
    random_checkpoint(int(sys.argv[2])).write(Path(sys.argv[1]))
