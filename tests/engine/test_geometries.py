"""Random models of many shapes against the float64 formulas, and what must not change a result."""

from dataclasses import replace

import numpy as np
import pytest

from checkpoint import SMALL, random_checkpoint, random_tokens
from program import evaluate, relative_rms, row_errors
from reference_model import assert_matches_reference, reference
from synth_gguf import RECIPES, write_slice

GEOMETRIES = {
    "small": {},
    "released heads": {"heads": 32, "head_width": 128, "rotated_width": 64, "index_width": 128, "layers": 2},
    "more heads in a group than lanes": {"heads": 20, "kv_heads": 1},
    "one head in a group": {"heads": 5, "kv_heads": 5, "index_width": 48},
    "sparse in every layer": {"first_sparse_layer": 0, "rope_base": 1e7},
    "no dense layer": {"dense_layers": 0, "first_sparse_layer": 0},
    "odd blocks": {"block_tokens": 7, "chosen_blocks": 9},
    "blocks longer than a run of keys": {"block_tokens": 70, "chosen_blocks": 2},
    "blocks of one token": {"block_tokens": 1, "chosen_blocks": 40},
    "two local blocks": {"chosen_blocks": 5, "local_blocks": 2},
    "only the own block": {"chosen_blocks": 1},
    "odd widths": {"width": 75, "dense_width": 41, "expert_width": 19, "vocabulary": 333},
    "pruned experts": {"experts": 89, "experts_used": 4, "routed_scale": 1.5},
    "every expert used": {"experts": 3, "experts_used": 3, "shared_experts": 2},
}
TOKENS = random_tokens(230)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_both_paths_compute_the_model(name, tmp_path):
    checkpoint = random_checkpoint(len(name), **GEOMETRIES[name])
    model = checkpoint.write(tmp_path / "model.gguf")
    exact = evaluate(tmp_path, model, TOKENS, "--exact")
    assert_matches_reference(exact, checkpoint, TOKENS)
    # A 16-bit cache may flip a choice at a near-tie, which moves that row and not the median.
    for step_rows in (1, 5, 2048):
        fast = evaluate(tmp_path, model, TOKENS, "-ub", step_rows)
        assert np.median(row_errors(fast.logits, exact.logits)) < 0.02
        assert np.mean(fast.blocks == exact.blocks) > 0.98


def test_a_prompt_longer_than_a_batch(tmp_path):
    checkpoint, tokens = random_checkpoint(heads=2, kv_heads=1, layers=2), random_tokens(2300)
    result = evaluate(tmp_path, checkpoint.write(tmp_path / "model.gguf"), tokens, "--exact")
    assert_matches_reference(result, checkpoint, tokens)


def test_ties_go_to_the_lower_index(tmp_path):
    checkpoint = random_checkpoint()
    for name, values in checkpoint.weights.items():
        if "indexer.k_proj" in name or "ffn_gate_inp" in name or "exp_probs_b" in name:
            values[:] = 0
    tokens = random_tokens(400)
    result = evaluate(tmp_path, checkpoint.write(tmp_path / "model.gguf"), tokens, "-ub", 1)
    assert result.experts[-1].tolist() == [0, 1] * 2
    assert result.blocks[-1].tolist() == [0, 1, 24] * 4


def test_scale_tensors_multiply_before_the_clamp(tmp_path):
    checkpoint = random_checkpoint()
    random = np.random.default_rng(1)
    for name, values in list(checkpoint.weights.items()):
        if name.startswith("blk.") and values.dtype == np.float16:
            scales = random.uniform(0.5, 2, len(values) if values.ndim == 3 else 1).astype(np.float32)
            checkpoint.weights[name.replace(".weight", ".scale")] = scales
            checkpoint.weights[name.replace(".weight", ".input_scale")] = scales
    result = evaluate(tmp_path, checkpoint.write(tmp_path / "model.gguf"), TOKENS, "--exact")
    assert_matches_reference(result, checkpoint, TOKENS)


def test_the_exact_path_gives_the_same_bits_for_any_step_size(tmp_path):
    model = random_checkpoint().write(tmp_path / "model.gguf")
    whole = evaluate(tmp_path, model, TOKENS, "--exact").logits
    for step_rows in (1, 3, 17, 100):
        assert evaluate(tmp_path, model, TOKENS, "--exact", "-ub", step_rows).logits.tobytes() == whole.tobytes()


@pytest.fixture(scope="module", params=["q4", "iq2"])
def quantised_model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("slice") / "model.gguf"
    sizes = replace(SMALL, width=256, dense_width=256, expert_width=256, head_width=64, chosen_blocks=9)
    write_slice(path, sizes, RECIPES[request.param])
    return path


@pytest.mark.parametrize("step_rows", [1, 2048])
def test_neither_threads_nor_the_way_of_loading_change_a_bit(quantised_model, step_rows, tmp_path):
    def logits(*options):
        return evaluate(tmp_path, quantised_model, TOKENS, "-ub", step_rows, *options).logits.tobytes()

    assert logits("-t", 1) == logits("-t", 2, "--mmap") == logits("-t", 5, "--no-mmap")


def test_8_bit_activations_stay_near_the_exact_path(quantised_model, tmp_path):
    exact = evaluate(tmp_path, quantised_model, TOKENS, "--exact").logits
    assert np.median(row_errors(evaluate(tmp_path, quantised_model, TOKENS).logits, exact)) < 0.1


@pytest.mark.parametrize(("cache_type", "lowest", "highest"), [("q8_0", 0.001, 0.02), ("q4_0", 0.015, 0.25)])
def test_a_quantised_cache_costs_precision_but_not_in_the_index_keys(cache_type, lowest, highest, tmp_path):
    # With one layer, the choice of blocks can depend on the cache only through the index keys.
    checkpoint = random_checkpoint(layers=1, dense_layers=1, first_sparse_layer=0)
    model = checkpoint.write(tmp_path / "model.gguf")
    blocks = evaluate(tmp_path, model, TOKENS).blocks
    for option in ("--cache-type-k", "--cache-type-v"):
        result = evaluate(tmp_path, model, TOKENS, option, cache_type)
        np.testing.assert_array_equal(result.blocks, blocks)
        same_blocks = (blocks == reference(checkpoint, TOKENS).blocks).all(axis=1)
        error = relative_rms(result.logits[same_blocks], reference(checkpoint, TOKENS).logits[same_blocks])
        assert lowest < error < highest
