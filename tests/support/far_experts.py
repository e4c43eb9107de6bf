"""A sparse file whose stacks of experts pass 2^32 weights, one of them 4 GiB too, and a small one that equals it."""

from dataclasses import replace

import numpy as np

from architecture import model_metadata, stays_float32, tensor_shapes
from byte_vocabulary import tokenizer_metadata
from checkpoint import SMALL
from gguf_writer import float_tensor, write_gguf
from synth_gguf import random_tensor

NEAR = replace(SMALL, layers=1, dense_layers=0, width=2048, expert_width=2304, experts=4, experts_used=4)
FAR = replace(NEAR, experts=912)
# They lie across weight 2^31, the gates' byte 2^32 and weight 2^32, and at the very end. The others are never chosen.
PLACES = [455, 856, 910, 911]


def near_tensor(name, shape):
    quant = "IQ1_S" if "up_exps" in name or "down_exps" in name else "Q8_0"
    tensor = random_tensor(name, shape, "F32" if stays_float32(name, shape) else quant, 0)
    return tensor._replace(chunks=[b"".join(tensor.chunks)])


def far_tensor(tensor):
    if "exp_probs_b" in tensor.name:
        return float_tensor(tensor.name, np.where(np.isin(range(FAR.experts), PLACES), 0, -100).astype(np.float32))
    if "_exps" not in tensor.name and "gate_inp" not in tensor.name:
        return tensor
    size = tensor.size_bytes // NEAR.experts
    chunks = []
    for expert, distance in enumerate(np.diff([-1, *PLACES]).tolist()):
        chunks += [(distance - 1) * size, tensor.chunks[0][expert * size : (expert + 1) * size]]
    return tensor._replace(shape=(*tensor.shape[:-1], FAR.experts), size_bytes=size * FAR.experts, chunks=chunks)


def write_near_and_far(folder):
    tensors = [near_tensor(name, shape) for name, shape in tensor_shapes(NEAR)]
    tokenizer = tokenizer_metadata(NEAR.vocabulary)
    write_gguf(folder / "near.gguf", model_metadata(NEAR, "near") | tokenizer, tensors)
    write_gguf(folder / "far.gguf", model_metadata(FAR, "far") | tokenizer, [far_tensor(item) for item in tensors])
    return folder / "near.gguf", folder / "far.gguf"
