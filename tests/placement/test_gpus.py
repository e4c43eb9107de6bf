"""The whole program on emulated GPUs, against itself on the CPU."""

import numpy as np
import pytest
from PIL import Image

from checkpoint import random_checkpoint, random_tokens
from emulated_gpus import PLACEMENTS, on_gpu
from program import emtri, evaluate, output_of, refusal, relative_rms, row_errors, write_tokens
from server_process import Server
from small_memory import plan_of
from vision_checkpoint import random_vision_checkpoint

pytestmark = pytest.mark.usefixtures("emulated_gpus")
TOKENS = random_tokens(70)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_checkpoint(experts=10).write(tmp_path_factory.mktemp("gpus") / "model.gguf")


def assert_like_the_cpu(model, folder, *options):
    wanted = evaluate(folder, model, TOKENS, "--exact", "--device", "cpu")
    got = evaluate(folder, model, TOKENS, "--exact", *options)
    assert row_errors(got.logits, wanted.logits).max() < 1e-3
    np.testing.assert_array_equal(got.experts, wanted.experts)
    np.testing.assert_array_equal(got.blocks, wanted.blocks)


@pytest.mark.parametrize(("placement", "step_rows"), list(zip(PLACEMENTS, [3, 1, 5, 24, 8, 24, 2], strict=True)))
def test_small_steps_in_every_placement(model, placement, step_rows, tmp_path):
    assert_like_the_cpu(model, tmp_path, *on_gpu(placement), "-ub", step_rows)


def test_experts_come_from_disk_to_a_gpu(model, tmp_path):
    options = ["--device", "CUDA0", "--cpu-moe", "--moe-cache-mib", 0, "--exact", "-c", len(TOKENS), "-ub", 24, "-kvo"]
    ram = plan_of(model, *options, "--ram", 1)["parts"][0]
    options += ["--ram", f"{(ram['total_bytes'] - ram['expert_bytes'] / 2) / 1024}K"]
    assert plan_of(model, *options)["disk_bytes"] > 0
    assert_like_the_cpu(model, tmp_path, *options)


def test_a_gpu_of_any_size_is_never_overfilled(model, tmp_path, monkeypatch):
    """The emulation fails an allocation beyond its size."""
    options = ["-c", len(TOKENS), "--exact", "-ub", 35]
    whole = plan_of(model, "--vram", 1, "--ram", 1, *options)["parts"][1]["total_bytes"]
    for mebibytes in {1, max(whole >> 20, 1), (whole >> 20) + 1}:
        monkeypatch.setenv("EMTRI_EMULATED_GPUS", str(mebibytes))
        assert_like_the_cpu(model, tmp_path, *options)


def test_asking_for_a_gpu_that_is_not_there(model):
    assert "no GPU 2" in refusal("bench", "-m", model, "--device", "CUDA2")
    assert "2 sizes for 1 GPUs" in refusal("bench", "-m", model, "--device", "CUDA1", "--vram", "1,1")


@pytest.mark.parametrize("placement", ["all in VRAM", "hybrid", "two devices"])
def test_a_failure_at_any_point_is_an_error_and_leaves_no_output(model, placement, tmp_path, monkeypatch):
    arguments = ["eval", "-m", model, "--tokens", write_tokens(tmp_path, TOKENS[:12]), *on_gpu(placement), "-ub", 6]
    failures = 0
    while True:
        monkeypatch.setenv("EMTRI_EMULATED_FAULT", str(1 + 4 * failures**2))
        result = emtri(*arguments, "--logits", tmp_path / "logits")
        if result.returncode == 0:
            break
        failures += 1
        assert (result.returncode, (tmp_path / "logits").exists()) == (1, False)
        assert b"GPU" in result.stderr
    assert failures > 8
    assert np.isfinite(np.fromfile(tmp_path / "logits", "<f4")).all()


def test_pages_on_disk_pass_between_placements(model, tmp_path):
    body = {"prompt": TOKENS.tolist(), "max_tokens": 4, "temperature": 0}
    options = ["-m", model, "--exact", "-c", 256, "--cache-dir", tmp_path / "pages"]
    replies = []
    for placement in (on_gpu("two devices"), ["--device", "cpu"], [*on_gpu("hybrid"), "-nkvo"]):
        with Server(*options, *placement) as server:
            replies.append(server.call("/v1/completions", body))
    assert [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies] == [0, 69, 69]
    assert len({reply["choices"][0]["text"] for reply in replies}) == 1


@pytest.mark.parametrize(("options", "limit"), [(["--exact"], 1e-5), ([], 0.005)])
def test_the_tower(model, options, limit, tmp_path):
    mmproj = random_vision_checkpoint().write(tmp_path / "tower.gguf")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (84, 112, 3), np.uint8)).save(tmp_path / "noise.png")

    def embeddings(*where):
        out = tmp_path / "embeddings.f32"
        output_of(
            "inspect", "media", "-m", model, "--mmproj", mmproj, "--image", tmp_path / "noise.png", "-o", out, *where
        )
        return np.fromfile(out, "<f4")

    # Rounding otherwise shows that the GPU did it.
    assert 0 < relative_rms(embeddings("--device", "cuda", *options), embeddings("--device", "cpu", "--exact")) < limit
