"""The start's comparison of each GPU with the CPU, on emulated GPUs."""

import numpy as np
import pytest

from checkpoint import random_checkpoint, random_tokens
from program import emtri, evaluate, output_of, refusal, write_tokens

pytestmark = pytest.mark.usefixtures("emulated_gpus")
BENCH = ["bench", "-p", 0, "-n", 1, "-r", 1, "-c", 120, "-ub", 32]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_checkpoint().write(tmp_path_factory.mktemp("probe") / "model.gguf")


@pytest.mark.parametrize(
    ("mistake", "insisting", "steps"),
    [
        ("mma", ["--device", "CUDA1"], "steps of 25 from position 0"),
        ("graphs", ["--device", "cuda"], "steps of 1 from position 25"),
        ("mma", ["--fit", "off"], "steps of 25 from position 0"),
    ],
)
def test_a_wrong_gpu_that_was_asked_for_is_an_error(model, mistake, insisting, steps, monkeypatch):
    monkeypatch.setenv("EMTRI_EMULATED_MISTAKE", mistake)
    message = refusal(*BENCH, "-m", model, *insisting)
    assert f"GPU {int('CUDA1' in insisting)} computes wrongly: attention differs from the CPU's" in message
    assert steps in message


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [("EMTRI_EMULATED_MISTAKE", "mma", "computes wrongly"), ("EMTRI_EMULATED_FAULT", "60", "launch failure")],
)
def test_otherwise_the_cpu_takes_over_and_says_so(model, variable, value, cause, tmp_path, monkeypatch):
    tokens = random_tokens(40)
    wanted = evaluate(tmp_path, model, tokens, "--device", "cpu").logits
    monkeypatch.setenv(variable, value)
    result = emtri("eval", "-m", model, "--tokens", write_tokens(tmp_path, tokens), "--logits", tmp_path / "got")
    assert result.returncode == 0
    assert "NO GPU IS USED" in result.stderr.decode()
    assert cause in result.stderr.decode()
    np.testing.assert_array_equal(np.fromfile(tmp_path / "got", "<f4"), wanted.ravel())


def test_without_the_probe_a_wrong_gpu_is_used(model, tmp_path, monkeypatch):
    monkeypatch.setenv("EMTRI_EMULATED_MISTAKE", "mma")
    tokens = write_tokens(tmp_path, random_tokens(40))
    assert "not a number" in refusal("eval", "-m", model, "--tokens", tokens, "--no-gpu-probe")


def with_outliers(checkpoint, random):
    """Norms that enlarge a few channels 100 times, values 30 times as large that nothing reads, and twins among the
    router's rows."""
    for name, values in checkpoint.weights.items():
        if "norm" in name:
            values[random.choice(len(values), 2)] *= 100
        if "attn_v." in name:
            values[::32] *= 30
        if "attn_output" in name:
            values[:, ::32] = 0
        if "ffn_gate_inp" in name:
            values[1::2] = values[::2] * (1 + 1e-7)
    return checkpoint


def test_hard_weights_and_a_coarse_cache_raise_no_alarm(tmp_path):
    source = with_outliers(random_checkpoint(), np.random.default_rng(0)).write(tmp_path / "source.gguf")
    output_of("convert", source, "-o", tmp_path / "model.gguf", "--type", "q8_0")
    output_of(*BENCH, "-m", tmp_path / "model.gguf", "--device", "CUDA0", "-cmoe", "-ctk", "q4_0", "-ctv", "q4_0")
