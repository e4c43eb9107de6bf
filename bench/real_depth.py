"""Runs models of the real depth, vocabulary, heads and number of experts, but narrow, and judges what they give.

usage: PYTHONPATH=tools:tests/support python3 bench/real_depth.py VOCABULARY.gguf [PROMPT_TOKENS]

A float one goes through `eval --exact`, against the formulas in numpy. One of every quantised type, in shards, goes
through `serve`, against `eval --exact`, which takes most of the time. With a prompt shorter than the default of
2,200 tokens, fewer blocks are chosen, so that attention is still sparse at its end.
"""

import sys
import tempfile
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from workloads import tokenizer_keys

from architecture import Shape, Sizes, model_metadata, stays_float32, tensor_shapes
from byte_vocabulary import byte_spellings
from checkpoint import random_checkpoint
from gguf_writer import Tensor, float_tensor, write_shards
from program import evaluate
from reference_model import assert_matches_reference
from server_process import Server
from small_memory import plan_of, ram_for
from synth_gguf import QUANTS, random_tensor

# Random routers are full of near ties. At the released scale each one that rounding turns would turn more further on.
SIZES = Sizes(width=256, dense_width=512, expert_width=256, routed_scale=0.5)
QUANTISED = [name for name, quant in QUANTS.items() if quant.block_weights > 1]
# Sharp attention and quiet FFNs, so that the logits depend on the context.
NORMS = {"attn_q_norm.weight": 1.5, "ffn_norm.weight": 0.5}
SHARDS, REPLY_TOKENS, FORCED_TOKEN = 5, 6, 1000
RANDOM = np.random.default_rng(0)


class Answer(NamedTuple):
    case: str
    tokens: list[int]  # of the prompt and the reply
    reused: int
    likeliest: list[dict[str, float]]  # at each token of the reply: log-probabilities by spelling


def random_tokens(count: int) -> list[int]:
    return [int(token) for token in RANDOM.integers(0, 200_000, count)]


def check_exact_path(folder: Path) -> None:
    sizes = replace(SIZES, width=32, dense_width=32, expert_width=32, block_tokens=4, chosen_blocks=3)
    checkpoint, tokens = random_checkpoint(**asdict(sizes)), random_tokens(24)
    model = checkpoint.write(folder / "float.gguf")
    assert_matches_reference(evaluate(folder, model, tokens, "--exact"), checkpoint, tokens)
    print("--exact has numpy's blocks, experts and logits\n", flush=True)


def mixed_tensor(name: str, shape: Shape) -> Tensor:
    norm = NORMS.get(name.split(".", 2)[-1])
    if norm:
        return float_tensor(name, np.full(shape, norm, np.float32))
    quant = "F32" if stays_float32(name, shape) else QUANTISED[zlib.crc32(name.encode()) % len(QUANTISED)]
    return random_tensor(name, shape, quant, 0)


def ids_by_spelling(tokens: Any) -> dict[str, int]:
    """Parts of characters, which a reply spells alike, are left out."""
    byte_of = {spelling: byte for byte, spelling in enumerate(byte_spellings())}
    texts = [bytes(byte_of.get(letter, 0xFF) for letter in token).decode(errors="replace") for token in tokens]
    counts = Counter(texts)
    return {text: token for token, text in enumerate(texts) if counts[text] == 1 and "\ufffd" not in text}


def ask(server: Server, case: str, prompt: list[int]) -> Answer:
    """The reply is forced, so that `eval` can follow it. Log-probabilities are the model's own all the same."""
    body = {"prompt": prompt, "max_tokens": REPLY_TOKENS, "logprobs": 5, "logit_bias": {FORCED_TOKEN: 100}}
    reply = server.call("/v1/completions", body)
    reused = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return Answer(case, prompt + [FORCED_TOKEN] * REPLY_TOKENS, reused, reply["choices"][0]["logprobs"]["top_logprobs"])


def converse(model: Path, cache: Path, length: int) -> list[list[Answer]]:
    """Gives conversations, in which each request goes on from the one before."""
    with Server("-m", model, "--cache-dir", cache) as server, ThreadPoolExecutor() as users:
        server.timeout = 3600
        asked = [users.submit(ask, server, "four at once", random_tokens(count)) for count in (length, 9, 20, 40)]
        conversations = [[answer.result()] for answer in asked]
        long = conversations[0]
        long.append(ask(server, "a cache hit", long[-1].tokens + random_tokens(10)))
    limits: list[object] = ["--device", "cpu", "-c", length + 256, "-ub", 64]
    limits += ["--ram", ram_for(model, 0.3, *limits)]
    assert plan_of(model, *limits)["disk_bytes"] > 0
    with Server("-m", model, "--cache-dir", cache, "--cache-ram", 0, *limits) as server:
        long.append(ask(server, "a restart, with experts on disk", long[-1].tokens + random_tokens(10)))
    assert all(later.reused >= len(earlier.tokens) - 1 for earlier, later in zip(long, long[1:], strict=False))
    return conversations


def mean_error(answer: Answer, logits: Any, ids: dict[str, int]) -> float:
    """`logits` end with those after the reply's last token."""
    errors = []
    for row, likeliest in zip(logits[-REPLY_TOKENS - 1 : -1], answer.likeliest, strict=True):
        logprobs = row - np.log(np.exp(row, dtype=float).sum())
        errors += [abs(logprobs[ids[text]] - value) for text, value in likeliest.items() if text in ids]
    return float(np.mean(errors))


def judge(folder: Path, model: Path, conversations: list[list[Answer]], ids: dict[str, int]) -> None:
    """The error must be well below what it would be had all but the prompt's last token been lost."""
    print("| Request | Tokens | Reused | Error of the likeliest log-probabilities | The same without the context |")
    print("|---|---|---|---|---|")
    shares = []
    for answers in conversations:
        exact = evaluate(folder, model, answers[-1].tokens, "--exact").logits
        for answer in answers:
            error = mean_error(answer, exact[: len(answer.tokens)], ids)
            end = evaluate(folder, model, answer.tokens[-REPLY_TOKENS - 1 :]).logits
            lost = mean_error(answer, end, ids)
            print(
                f"| {answer.case} | {len(answer.tokens):,} | {answer.reused:,} | {error:.3f} | {lost:.3f} |", flush=True
            )
            shares.append(error / lost)
    assert max(shares) < 0.1


def main() -> None:
    keys = tokenizer_keys(Path(sys.argv[1]))
    length = int(sys.argv[2]) if sys.argv[2:] else 2200
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        check_exact_path(folder)
        tensors = [mixed_tensor(name, shape) for name, shape in tensor_shapes(SIZES)]
        sizes = replace(SIZES, chosen_blocks=int(np.clip(length // SIZES.block_tokens, 1, SIZES.chosen_blocks)))
        model = write_shards(folder, model_metadata(sizes, "narrow") | keys, tensors, SHARDS)[0]
        conversations = converse(model, folder / "cache", length)
        judge(folder, model, conversations, ids_by_spelling(keys["tokenizer.ggml.tokens"]))


if __name__ == "__main__":
    main()
