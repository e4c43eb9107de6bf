"""A model of the released sizes as sparse files: its headers are real and its weights take no disk.

As a script, it writes one with the released vocabulary's size: hollow_model.py FOLDER LAYERS SHARDS"""

import sys
from pathlib import Path

from architecture import Sizes, model_metadata, tensor_shapes
from byte_vocabulary import SMALLEST_SIZE, tokenizer_metadata
from gguf_writer import write_gguf, write_shards
from synth_gguf import RECIPES, quant_of, random_tensor


def hollow_tensors(sizes, recipe):
    tensors = [
        random_tensor(name, shape, quant_of(name, shape, sizes, RECIPES[recipe]), 0)
        for name, shape in tensor_shapes(sizes)
    ]
    return [tensor._replace(chunks=[tensor.size_bytes]) for tensor in tensors]


def write_hollow_model(path, recipe, keys=None, **changes):
    sizes = Sizes(**changes)
    metadata = model_metadata(sizes, "hollow") | tokenizer_metadata(SMALLEST_SIZE) | (keys or {})
    write_gguf(path, metadata, hollow_tensors(sizes, recipe))
    return path


def write_hollow_shards(folder, layers, shard_count):
    sizes = Sizes(layers=layers)
    metadata = model_metadata(sizes, "hollow") | tokenizer_metadata(sizes.vocabulary)
    write_shards(folder, metadata, hollow_tensors(sizes, "q4"), shard_count)


if __name__ == "__main__":
    write_hollow_shards(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
