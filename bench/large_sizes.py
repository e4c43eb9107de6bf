"""Runs what passes 2^31 and 2^32 bytes or elements. It needs 7 GB of RAM.

usage: PYTHONPATH=tools:tests/support python3 bench/large_sizes.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from checkpoint import random_checkpoint, random_tokens
from far_experts import write_near_and_far
from program import evaluate, output_of

RELEASED_ATTENTION = {"heads": 64, "kv_heads": 4, "head_width": 128, "rotated_width": 64, "index_width": 128}
RELEASED_ATTENTION |= {"block_tokens": 128, "chosen_blocks": 16}
DEPTH = 1_100_000


def load_large_tensors(folder: Path) -> None:
    near, far = write_near_and_far(folder)
    tokens = random_tokens(40)
    wanted = evaluate(folder, near, tokens).logits
    for way in ("--no-mmap", "--mmap"):
        np.testing.assert_array_equal(evaluate(folder, far, tokens, way).logits, wanted)
        print(f"{way}: experts at the far end of {far.stat().st_size / 1e9:.1f} GB give the same bits")


def fill_large_planes(folder: Path) -> None:
    """In float32, a layer's keys pass 2^31 bytes just beyond the trained context. The cache is random."""
    checkpoint = random_checkpoint(layers=1, first_sparse_layer=0, context=2 * DEPTH, **RELEASED_ATTENTION)
    model = checkpoint.write(folder / "wide.gguf")
    for way in (["--cache-type-k", "f16"], ["--exact"]):
        rows = json.loads(output_of("bench", "-m", model, "-d", DEPTH, "-p", 0, "-n", 4, "-r", 1, "-o", "json", *way))
        print(f"{' '.join(way)}: {rows[0]['avg_ts']:.1f} tokens a second at a depth of {DEPTH:,}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        load_large_tensors(Path(name))
        fill_large_planes(Path(name))


if __name__ == "__main__":
    main()
