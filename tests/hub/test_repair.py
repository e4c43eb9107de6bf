"""Fetching the indexers that a file lacks, and finding them again."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from uploads import REPO, folder_of, last_words, pull, pulled

from checkpoint import random_tokens
from hub_server import Answer, HollowFile
from program import emtri, evaluate, output_of
from reference_model import assert_matches_reference
from released_checkpoint import LAYER, Stored, move_tensors_past_4_gib, random_release

M3, M31 = "MiniMaxAI/MiniMax-M3", "MiniMaxAI/MiniMax-M3.1-Flash"
M3_TEMPLATE = "]<]minimax[>[ <mm:think>"
M31_TEMPLATE = f"{M3_TEMPLATE} <model_id>"
TOKENS = random_tokens(100)


def small_release(layout="bf16", **changes):
    return random_release(layout, width=64, dense_width=64, expert_width=32, heads=4, **changes)


def files_of(release):
    with tempfile.TemporaryDirectory() as folder:
        return {path.name: path.read_bytes() for path in release.write(Path(folder) / "checkpoint", 3).iterdir()}


def write_stripped(release, path, prefix="", template=None):
    """Its GGUF file, without the indexer's tensors whose names start with `prefix`, and if that is empty its keys."""
    model = release.model.select(lambda name: not ("indexer" in name and name.startswith(prefix)))
    if template:
        model.metadata["tokenizer.chat_template"] = template
    path.parent.mkdir(exist_ok=True)
    return model.write(path)


SOURCE = small_release()
FLASH = small_release("flash", seed=1, first_sparse_layer=0, rope_base=1e7)
OFFICIAL = {M3: files_of(SOURCE), M31: files_of(FLASH)}


@pytest.fixture(autouse=True)
def official(hub):
    for name, files in OFFICIAL.items():
        hub.publish(name, files)


@pytest.fixture
def model(tmp_path):
    return write_stripped(SOURCE, tmp_path / "models/m3.gguf")


def repair(model, *arguments):
    return Path(output_of("pull", "--indexer", "-m", model, *arguments).strip())


def assert_is_whole(source, model, folder):
    assert_matches_reference(evaluate(folder, model, TOKENS, "--exact"), source.model, TOKENS)


def problems_of(model):
    return output_of("inspect", "model", "-m", model).splitlines()[-1]


def assert_is_refused(model, cause, *arguments):
    before = set(model.parent.iterdir())
    assert cause in last_words(pull("--indexer", "-m", model, *arguments))
    assert set(model.parent.iterdir()) == before
    assert not (model.parents[1] / "home/.cache/emtri").exists()


def test_a_repaired_file_is_the_trained_model_and_is_left_as_it_was(hub, model, tmp_path):
    assert "emtri pull --indexer -m" in problems_of(model)
    before = model.read_bytes(), model.stat().st_ctime_ns
    side = repair(model)
    assert set(model.parent.iterdir()) == {model, side}
    assert (model.read_bytes(), model.stat().st_ctime_ns) == before
    assert_is_whole(SOURCE, model.parent, tmp_path)

    shards = [data for name, data in OFFICIAL[M3].items() if name.endswith(".safetensors")]
    headers = sum(8 + int.from_bytes(data[:8], "little") for data in shards)
    needed = [part.array for name, part in SOURCE.tensors.items() if re.search(r"[12]\.(input_|self_attn.index)", name)]
    assert hub.sent_bytes() == headers + sum(array.nbytes for array in needed)

    hub.requests.clear()
    assert "has all its indexers, with its side file" in pulled("--indexer", "-m", model)
    assert not hub.requests


@pytest.mark.parametrize(
    ("prefix", "template"), [("blk.0.", M31_TEMPLATE), ("", M31_TEMPLATE), ("", None), ("", M3_TEMPLATE)]
)
def test_flash_gets_its_own_indexers_whatever_its_template_says(prefix, template, tmp_path):
    model = write_stripped(FLASH, tmp_path / "models/flash.gguf", prefix, template)
    repair(model)
    assert_is_whole(FLASH, model, tmp_path)


def test_equal_norms_do_not_hide_the_wrong_model(hub, tmp_path):
    twin = small_release(rope_base=1e7)
    stored, converted = f"{LAYER}.1.self_attn.index_k_proj.weight", "blk.1.indexer.k_proj.weight"
    twin.tensors[stored] = Stored("BF16", twin.tensors[stored].array[::-1])
    twin.model.weights[converted] = twin.model.weights[converted][::-1]
    hub.publish(M31, files_of(twin))
    model = write_stripped(twin, tmp_path / "models/twin.gguf", template=M3_TEMPLATE)
    repair(write_stripped(SOURCE, tmp_path / "models/m3.gguf"))
    repair(model)
    assert_is_whole(twin, model, tmp_path)


def test_one_bit_of_one_norm_is_enough_to_refuse(hub, tmp_path):
    tuned = small_release()
    tuned.model.weights["blk.2.attn_norm.weight"].view("u4")[-1] ^= 1
    model = write_stripped(tuned, tmp_path / "models/tuned.gguf")
    assert_is_refused(model, f"{M3}, whose norms are others, and it was not made from {M31}, whose RoPE base")


def test_a_fine_tuned_model_is_repaired_from_the_checkpoint_that_is_named(hub, tmp_path):
    tuned = small_release(seed=2)
    hub.publish("someone/Tuned", files_of(tuned))
    model = write_stripped(tuned, tmp_path / "models/tuned.gguf")
    assert_is_refused(model, "whose norms are others", M3)
    repair(model, "someone/Tuned")
    assert_is_whole(tuned, model, tmp_path)


def test_the_side_file_serves_its_model_under_any_name_and_no_other_under_its_name(model, tmp_path):
    repair(model)
    renamed = model.rename(model.with_name("renamed.gguf"))
    write_stripped(small_release(seed=2), model)
    assert_is_whole(SOURCE, renamed, tmp_path)
    assert "lacks the indexer tensors of 2 layers" in problems_of(model)


def test_a_damaged_side_file_is_named(model):
    side = repair(model)
    side.write_bytes(side.read_bytes()[:-100])
    line = last_words(emtri("inspect", "model", "-m", model))
    assert str(side) in line
    assert "delete this side file" in line


def test_tensors_past_4_gib(hub, model, tmp_path):
    shard = SOURCE.write(tmp_path / "checkpoint", 3) / "model-0.safetensors"
    move_tensors_past_4_gib(shard)
    hub.publish(M3, OFFICIAL[M3] | {shard.name: HollowFile(shard)})
    repair(model)
    assert_is_whole(SOURCE, model, tmp_path)
    assert any(request.range.startswith("bytes=5368") for request in hub.requests if request.on_cdn)


def test_passing_faults_and_a_server_without_ranges(hub, model, tmp_path):
    hub.honours_ranges = False
    hub.break_on(lambda request: request.on_cdn, lambda answer: replace(answer, cut_at=5), times=2)
    hub.break_on(lambda request: "index.json" in request.path, lambda _: Answer(503), times=1)
    pulled("--indexer", "-m", model)
    assert_is_whole(SOURCE, model, tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda values: ("BF16", np.full_like(values, 0x7FC0)), "no numbers"),
        (lambda values: ("BF16", values[:-1]), "layer 2 has no indexer.q_proj of 64 x 64"),
        (lambda values: ("F8_E4M3", values.astype("u1")), "scales are missing"),
    ],
)
def test_a_faulty_checkpoint_leaves_no_file(hub, model, change, cause):
    faulty = small_release()
    name = f"{LAYER}.2.self_attn.index_q_proj.weight"
    faulty.tensors[name] = Stored(*change(faulty.tensors[name].array))
    hub.publish(M3, files_of(faulty))
    assert_is_refused(model, cause)


def test_offline_or_without_access(hub, model):
    assert_is_refused(model, "cannot be read offline", "--offline")
    hub.publish(M3, OFFICIAL[M3], token="hf_token")
    assert_is_refused(model, "set HF_TOKEN")


# ---- With -hf ----


def evaluate_by_name(folder):
    tokens, logits = folder / "tokens.i32", folder / "logits.f32"
    TOKENS.astype("<i4").tofile(tokens)
    return emtri("eval", "-hf", REPO, "--tokens", tokens, "--logits", logits, "--exact")


def test_hf_repairs_by_itself_outside_the_snapshot(hub, model, tmp_path):
    repository = hub.publish(REPO, {"M-F16.gguf": model.read_bytes()})
    result = evaluate_by_name(tmp_path)
    assert result.returncode == 0
    assert result.stderr.index(b"lacks the indexers of 2 layers") < result.stderr.index(b"downloading")
    snapshot = folder_of(hub) / "snapshots" / repository.commit
    assert [path.name for path in snapshot.iterdir()] == ["M-F16.gguf"]
    assert len(list((folder_of(hub) / "emtri").iterdir())) == 1
    assert_is_whole(SOURCE, snapshot, tmp_path)


def test_a_plan_has_the_context_of_the_repaired_model(hub, model):
    hub.publish(REPO, {"M-F16.gguf": model.read_bytes()})
    result = emtri("plan", "-hf", REPO, "--ram", "8G", "--device", "cpu", "-c", 4000)
    assert b"context   4000 tokens" in result.stdout
    assert b"lacks the indexers of 2 layers" in result.stderr


def test_where_its_place_cannot_be_written_it_goes_to_the_users_cache(hub, model, tmp_path):
    hub.publish(REPO, {"M-F16.gguf": model.read_bytes()})
    folder_of(hub).mkdir(parents=True)
    (folder_of(hub) / "emtri").touch()  # which stops root too
    path = output_of("pull", f"{REPO}:F16").strip()
    assert len(list((tmp_path / "home/.cache/emtri").iterdir())) == 1
    assert_is_whole(SOURCE, path, tmp_path)


def test_hf_without_the_checkpoint_keeps_the_short_context(hub, model, tmp_path):
    del hub.repositories[M3]
    hub.publish(REPO, {"M-F16.gguf": model.read_bytes()})
    result = emtri("run", "-hf", REPO, "-p", "Hi", "-n", 1)
    assert result.returncode == 0
    assert b"without its indexers the model's context is 2048 tokens" in result.stderr
