"""Tensors past 4 GiB and 2^32 weights. bench/large_sizes.py also loads them whole."""

import numpy as np

from checkpoint import random_tokens
from far_experts import PLACES, write_near_and_far
from program import evaluate
from small_memory import ram_for


def test_their_far_ends_are_read_from_disk_and_through_a_mapping(tmp_path):
    near, far = write_near_and_far(tmp_path)
    tokens = random_tokens(5)
    options = ["--device", "cpu", "-t", 1, "-c", 16, "-ub", 4]
    wanted = evaluate(tmp_path, near, tokens, *options)
    options += ["--ram", ram_for(far, 0.02, *options)]
    for way in ([], ["--mmap"]):
        got = evaluate(tmp_path, far, tokens, *options, *way)
        assert got.experts.tolist() == [PLACES] * len(tokens)
        np.testing.assert_array_equal(got.logits, wanted.logits)
