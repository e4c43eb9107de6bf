"""A model of the released sizes as a sparse file: its header is real and its weights take no disk."""

from architecture import Sizes, model_metadata, tensor_shapes
from byte_vocabulary import SMALLEST_SIZE, tokenizer_metadata
from gguf_writer import write_gguf
from synth_gguf import RECIPES, quant_of, random_tensor


def write_hollow_model(path, recipe):
    sizes = Sizes()
    tensors = [
        random_tensor(name, shape, quant_of(name, shape, sizes, RECIPES[recipe]), 0)
        for name, shape in tensor_shapes(sizes)
    ]
    hollow = [tensor._replace(chunks=[tensor.size_bytes]) for tensor in tensors]
    write_gguf(path, model_metadata(sizes, "hollow") | tokenizer_metadata(SMALLEST_SIZE), hollow)
    return path
