"""Write the trained model as a GGUF file of the mainline `minimax-m3` dialect."""

from pathlib import Path

from demo import network, prompt
from demo.network import Weights
from demo.tokenizer import Tokenizer
from gguf_writer import float_tensor, write_gguf

ARCHITECTURE = "minimax-m3"
CONTEXT_TOKENS = 131072  # far beyond training, so that an agent client's long prompt is not refused
FILE_TYPE_F16 = 1
SIGMOID_GATING = 2
TOKEN_NORMAL, TOKEN_CONTROL, TOKEN_USER_DEFINED = 1, 3, 4

HYPERPARAMETERS = {
    "block_count": network.LAYERS,
    "context_length": CONTEXT_TOKENS,
    "embedding_length": network.WIDTH,
    "feed_forward_length": network.DENSE_WIDTH,
    "leading_dense_block_count": network.DENSE_LAYERS,
    "attention.head_count": network.HEADS,
    "attention.head_count_kv": network.KV_HEADS,
    "attention.key_length": network.HEAD_WIDTH,
    "attention.value_length": network.HEAD_WIDTH,
    "attention.layer_norm_rms_epsilon": network.NORM_EPSILON,
    "rope.freq_base": network.ROPE_BASE,
    "rope.dimension_count": network.ROTATED_WIDTH,
    "expert_count": network.EXPERTS,
    "expert_used_count": network.EXPERTS_USED,
    "expert_shared_count": 1,
    "expert_feed_forward_length": network.EXPERT_WIDTH,
    "expert_gating_func": SIGMOID_GATING,
    "expert_weights_scale": network.EXPERT_SCALE,
    "expert_weights_norm": True,
    "attention.indexer.head_count": network.KV_HEADS,
    "attention.indexer.key_length": network.HEAD_WIDTH,
    "attention.indexer.top_k": network.BLOCKS_USED,
    "attention.indexer.block_size": network.BLOCK_TOKENS,
    "attention.indexer.local_blocks": 1,
}

PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHER_BYTES = [byte for byte in range(256) if byte not in PRINTABLE_BYTES]


def gpt2_spelling(token: bytes) -> str:
    return "".join(chr(byte if byte in PRINTABLE_BYTES else 256 + OTHER_BYTES.index(byte)) for byte in token)


def tokenizer_metadata(tokenizer: Tokenizer) -> dict[str, object]:
    marker_types = {marker.encode(): TOKEN_CONTROL for marker in prompt.CONTROL_MARKERS}
    marker_types |= {marker.encode(): TOKEN_USER_DEFINED for marker in prompt.VISIBLE_MARKERS}
    return {
        "model": "gpt2",
        "pre": "minimax-m2",
        "tokens": [token.decode() if token in marker_types else gpt2_spelling(token) for token in tokenizer.tokens],
        "token_type": [marker_types.get(token, TOKEN_NORMAL) for token in tokenizer.tokens],
        "merges": [f"{gpt2_spelling(left)} {gpt2_spelling(right)}" for left, right in tokenizer.merges],
        "bos_token_id": tokenizer.ids[prompt.TURN_START.encode()],
        "eos_token_id": tokenizer.ids[prompt.TURN_END.encode()],
        "add_bos_token": False,
    }


def in_stored_types(weights: Weights) -> Weights:
    """Matrices become F16. Norms, router and indexer stay F32, as in files of the real model."""
    return {
        name: tensor if tensor.dim() == 1 or "ffn_gate_inp" in name or "indexer" in name else tensor.half()
        for name, tensor in weights.items()
    }


def export(path: Path, tokenizer: Tokenizer, stored: Weights) -> None:
    metadata: dict[str, object] = {
        "general.architecture": ARCHITECTURE,
        "general.name": "Emtri demo",
        "general.file_type": FILE_TYPE_F16,
    }
    metadata |= {f"{ARCHITECTURE}.{key}": value for key, value in HYPERPARAMETERS.items()}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer_metadata(tokenizer).items()}
    tensors = stored | {"output.weight": stored["token_embd.weight"]}
    write_gguf(path, metadata, [float_tensor(name, tensor.numpy()) for name, tensor in tensors.items()])
