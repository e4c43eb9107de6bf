"""A model that is larger than RAM."""

import json
import os
import shutil
from dataclasses import asdict

import numpy as np
import pytest

from checkpoint import random_checkpoint, random_tokens
from program import emtri, evaluate, output_of
from server_process import Server
from small_memory import plan_of, ram_for

LENGTH = 200


@pytest.fixture(scope="module")
def checkpoint():
    """Its experts have two sizes, neither a whole number of sectors."""
    made = random_checkpoint(layers=4, experts=24, experts_used=3, width=96, expert_width=160)
    made.weights["blk.2.ffn_down_exps.weight"] = made.weights["blk.2.ffn_down_exps.weight"].astype(np.float32)
    return made


def limits(model, share, step_rows):
    options = ["--device", "cpu", "-c", LENGTH, "-ub", step_rows]
    options += ["--ram", ram_for(model, share, *options)]
    assert plan_of(model, *options)["disk_bytes"] > 0
    return options


@pytest.mark.parametrize("share", [0.1, 0.6])
@pytest.mark.parametrize("step_rows", [1, 5, 200])
def test_the_logits_are_those_of_the_resident_model_bit_for_bit(checkpoint, share, step_rows, tmp_path):
    model = checkpoint.write_split(tmp_path, 3)[0]
    tokens = random_tokens(LENGTH)
    resident = evaluate(tmp_path, model, tokens, "--device", "cpu", "-ub", step_rows)
    streamed = evaluate(tmp_path, model, tokens, *limits(model, share, step_rows))
    np.testing.assert_array_equal(streamed.logits, resident.logits)


def test_a_long_prompt_reads_each_expert_once_at_most(checkpoint, tmp_path):
    model = checkpoint.write(tmp_path / "model.gguf")
    rows = output_of("bench", "-m", model, "-p", LENGTH, "-n", 0, "-r", 1, "-o", "json", *limits(model, 0.4, LENGTH))
    assert 0 < json.loads(rows)[0]["disk_reads"] <= 3 * 24


def test_mapping_runs_under_any_limit(checkpoint, tmp_path):
    model = checkpoint.write(tmp_path / "model.gguf")
    result = emtri("bench", "-m", model, "-p", 20, "-n", 2, "--mmap", *limits(model, 0.1, 8))
    assert result.returncode == 0
    assert b"read from disk as needed" in result.stderr


def test_a_read_error_ends_requests_with_its_cause(checkpoint, tmp_path):
    model = checkpoint.write(tmp_path / "model.gguf")
    with Server("-m", model, "--cache-ram", 0, *limits(model, 0.1, 64)) as server:
        body = {"prompt": list(range(100)), "max_tokens": 2}
        assert server.call("/v1/completions", body)["usage"]["prompt_tokens"] == 100
        assert server.is_healthy()
        os.truncate(model, model.stat().st_size // 2)
        for _ in range(2):
            reply = server.request("/v1/completions", body)
            assert reply.status == 500
            assert "model.gguf: the file shrank" in reply.json["error"]["message"]
        health = server.request("/health")
        assert health.status == 503
        assert "model.gguf" not in health.json["error"]["message"]


@pytest.mark.parametrize("mapping", [[], ["--mmap"]])
def test_a_file_may_be_replaced_while_in_use_but_not_overwritten(checkpoint, mapping, tmp_path):
    model = checkpoint.write(tmp_path / "model.gguf")
    other = random_checkpoint(1, **asdict(checkpoint.sizes)).write(tmp_path / "other.gguf")
    others_bytes = other.read_bytes()
    body = {"prompt": list(range(100)), "max_tokens": 8, "temperature": 0}
    with Server("-m", model, "--cache-ram", 0, *limits(model, 0.1, 64), *mapping) as server, model.open("r+b") as used:
        wanted = server.call("/v1/completions", body)["choices"]
        shutil.copy2(model, tmp_path / "backup")
        (tmp_path / "link").hardlink_to(model)
        model.chmod(0o400)
        other.replace(model)
        assert server.call("/v1/completions", body)["choices"] == wanted
        os.pwrite(used.fileno(), others_bytes, 0)
        reply = server.request("/v1/completions", body)
        assert reply.status >= 500
        assert "model.gguf: the file changed while it was in use" in reply.json["error"]["message"]
