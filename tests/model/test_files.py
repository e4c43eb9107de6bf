"""Dialects, split files, missing indexers, and files that must be refused."""

import os
import struct
import subprocess

import numpy as np
import pytest

from checkpoint import Checkpoint, random_checkpoint, random_tokens
from gguf_writer import Tensor, write_gguf
from hollow_model import write_hollow_model
from program import PROGRAM, emtri, evaluate, output_of, refusal, write_tokens
from reference_model import assert_matches_reference

TOKENS = random_tokens(100)
EXACT_TOKENS = 48  # where the small model's attention turns sparse
M3_TEMPLATE = "]<]minimax[>[ <mm:think>"
M31_TEMPLATE = f"{M3_TEMPLATE} <model_id>"


@pytest.fixture
def checkpoint():
    return random_checkpoint()


def without_indexer_tensors(checkpoint, prefix="blk."):
    return checkpoint.select(lambda name: not (name.startswith(prefix) and "indexer" in name))


def only_indexer(checkpoint, prefix="blk."):
    return checkpoint.select(lambda name: "indexer" in name and name.startswith((prefix, "minimax-m3.")))


def assert_runs_as(checkpoint, folder, model, *options, tokens=TOKENS):
    assert_matches_reference(evaluate(folder, model, tokens, "--exact", *options), checkpoint, tokens)


def refusal_to_load(path, *options):
    return refusal("run", "-m", path, "-p", "Hello", *options)


def refusal_to_evaluate(folder, model, tokens, *options):
    return refusal("eval", "-m", model, "--tokens", write_tokens(folder, tokens), *options)


@pytest.mark.parametrize(
    "names",
    [
        ["attn_index_q", "attn_index_k", "attn_index_q_norm", "attn_index_k_norm"],
        ["index_q_proj", "index_k_proj", "index_q_norm", "index_k_norm"],
    ],
)
def test_early_names_of_the_indexer(checkpoint, names, tmp_path):
    renamed = dict(checkpoint.weights)
    for mainline, early in zip(["q_proj", "k_proj", "q_norm", "k_norm"], names, strict=True):
        renamed = {name.replace(f"indexer.{mainline}", early): values for name, values in renamed.items()}
    model = Checkpoint(checkpoint.sizes, checkpoint.metadata, renamed).write(tmp_path / "early.gguf")
    assert_runs_as(checkpoint, tmp_path, model)
    assert names[0] in output_of("inspect", "model", "-m", model)


def test_an_indexer_without_its_keys_has_the_released_geometry(tmp_path):
    checkpoint = random_checkpoint(index_width=128).select(lambda name: "attention.indexer" not in name)
    assert "16 blocks of 128 tokens" in output_of("inspect", "model", "-m", checkpoint.write(tmp_path / "m.gguf"))


def test_a_split_model_by_any_shard_or_its_folder(checkpoint, tmp_path):
    folder = tmp_path / "a folder é"
    folder.mkdir()
    shards = checkpoint.write_split(folder, 4)
    (folder / "mmproj-F16.gguf").write_bytes(b"GGUF")
    for path in (shards[0], shards[2], folder):
        assert_runs_as(checkpoint, tmp_path, path)


def test_names_and_links_as_people_make_them(checkpoint, tmp_path):
    folder = tmp_path / "[Q4] *é? (1)"
    folder.mkdir()
    shards = [shard.rename(shard.with_name(shard.name.upper())) for shard in checkpoint.write_split(folder, 2)]
    shards[1].symlink_to(shards[1].rename(tmp_path / "blob"))
    (tmp_path / "latest.gguf").symlink_to(shards[1].relative_to(tmp_path))
    (tmp_path / "current").symlink_to(tmp_path / "latest.gguf")
    wanted = output_of("inspect", "model", "-m", shards[0])
    assert "files         2," in wanted
    for path in (shards[1], f"{folder}/", tmp_path / "latest.gguf", tmp_path / "current"):
        assert output_of("inspect", "model", "-m", path) == wanted


def test_a_shard_that_may_not_be_read(checkpoint, tmp_path):
    shard = checkpoint.write_split(tmp_path, 2)[1]
    shard.chmod(0)
    as_any_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    result = subprocess.run([*as_any_user, PROGRAM, "inspect", "model", "-m", shard], capture_output=True, check=False)
    assert (result.returncode, result.stderr.decode()) == (1, f"emtri: {shard}: Permission denied\n")


def test_a_folder_must_hold_one_model(checkpoint, tmp_path):
    assert "no GGUF model" in refusal_to_load(tmp_path)
    (tmp_path / "model.safetensors").touch()
    assert "give it to `emtri convert`" in refusal_to_load(tmp_path)
    checkpoint.write(tmp_path / "Q4-imatrix.gguf")
    assert "sparse in 2 layers" in output_of("inspect", "model", "-m", tmp_path)
    checkpoint.write(tmp_path / "a.gguf")
    checkpoint.write(tmp_path / "b.gguf")
    assert "a.gguf, b.gguf" in refusal_to_load(tmp_path)


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_missing_shard_is_named(checkpoint, lost, tmp_path):
    shards = checkpoint.write_split(tmp_path, 3)
    shards[lost].unlink()
    assert f"{shards[lost]}: shard {lost + 1} is missing" in refusal_to_load(shards[lost - 1])


def test_a_shard_that_aria2_is_still_filling(checkpoint, tmp_path):
    shard = checkpoint.write_split(tmp_path, 2)[1]
    shard.with_suffix(".gguf.aria2").touch()
    assert f"{shard}: aria2 has not finished" in refusal_to_load(tmp_path)


def test_a_shard_in_the_wrong_place_or_renamed(checkpoint, tmp_path):
    shards = checkpoint.write_split(tmp_path, 3)
    shards[2].write_bytes(shards[1].read_bytes())
    assert f"{shards[2]}: this is not shard 3" in refusal_to_load(shards[0])
    assert "one of 3 shards" in refusal_to_load(shards[0].rename(tmp_path / "renamed.gguf"))


@pytest.mark.parametrize("kept", [0.00003, 0.001, 0.02, 0.5, 0.99999])
def test_a_cut_off_download(checkpoint, kept, tmp_path):
    model = checkpoint.write(tmp_path / "model.gguf")
    data = model.read_bytes()
    model.write_bytes(data[: int(len(data) * kept)])
    assert f"{model}: the file is cut off" in refusal_to_load(model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\xef\xbb\xbf\r\n<HTML>", "web page"),
        (b'{"error":"Invalid credentials"}', "error message"),
        (b"Entry not found", "error message"),
        (struct.pack("<Q", 19) + b'{"__metadata__":{}}', "safetensors, not GGUF; give its folder to `emtri convert`"),
        (b"PK\3\4" + bytes(100), "not a GGUF file"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "damaged"),
    ],
)
def test_files_that_are_no_model(content, cause, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(content)
    line = refusal_to_load(path)
    assert str(path) in line
    assert cause in line


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.architecture", "llama\nx", '"llama x"'),
        ("general.architecture", "clip", "mmproj"),
        ("tokenizer.ggml.tokens", ["a"] * 321, "321 tokens and the model only 320"),
        ("strata.version", 1, "Sparsa"),
        ("minimax-m3.attention.head_count_kv", 0, "head_count_kv must be an integer"),
        ("minimax-m3.attention.head_count_kv", 3, "divide evenly"),
        ("minimax-m3.attention.value_length", 16, "M3.1-Pro"),
        ("minimax-m3.expert_count", 7, "blk.1.ffn_gate_inp.weight is 64 x 6"),
        ("minimax-m3.block_count", 4, "blk.3.attn_norm.weight is missing"),
        ("minimax-m3.rope.freq_base", float("nan"), "freq_base must be a positive number"),
    ],
)
def test_wrong_metadata(checkpoint, key, value, cause, tmp_path):
    checkpoint.metadata[key] = value
    assert cause in refusal_to_load(checkpoint.write(tmp_path / "model.gguf"))


@pytest.mark.parametrize(("type_id", "cause"), [(77, "type 77"), (161, "Sparsa"), (0x47565001, "vector-quantised")])
def test_an_unknown_weight_type(checkpoint, type_id, cause, tmp_path):
    model = tmp_path / "model.gguf"
    write_gguf(model, checkpoint.metadata, [Tensor("output.weight", (256, 2), type_id, 64, [bytes(64)])])
    line = refusal_to_load(model)
    assert "output.weight" in line
    assert cause in line


def test_tensors_that_would_change_the_model_are_not_left_out(checkpoint, tmp_path):
    partial = checkpoint.select(lambda name: name != "blk.2.indexer.q_proj.weight")
    assert "blk.2.indexer.q_proj.weight is missing" in refusal_to_load(partial.write(tmp_path / "partial.gguf"))
    checkpoint.weights["blk.0.attn_q.bias"] = np.ones(128, np.float32)
    assert "blk.0.attn_q.bias" in refusal_to_load(checkpoint.write(tmp_path / "biased.gguf"))


def test_a_weight_that_is_no_number_is_an_error(checkpoint, tmp_path):
    checkpoint.weights["blk.1.attn_v.weight"][3, 5] = np.nan
    model = checkpoint.write(tmp_path / "model.gguf")
    assert "not a number" in refusal_to_load(model, "--cache-type-v", "q8_0")
    assert "not a number" in refusal_to_evaluate(tmp_path, model, TOKENS)


def test_a_damaged_header_never_crashes(checkpoint, tmp_path):
    model = checkpoint.write(tmp_path / "model.gguf")
    sound = model.read_bytes()
    # The long list of tokens in the middle of the header is mostly text.
    keys_end, tensors_start = sound.index(b"tokenizer.ggml.tokens"), sound.index(b"token_embd.weight")
    places = [*range(keys_end + 60), *range(tensors_start - 200, tensors_start + 1500)]
    random = np.random.default_rng(0)
    tokens = write_tokens(tmp_path, TOKENS[:60])
    for place in random.choice(places, 150):
        model.write_bytes(sound[:place] + bytes([random.choice([0, 1, 127, 255])]) + sound[place + 1 :])
        result = emtri("eval", "-m", model, "--tokens", tokens)
        assert result.returncode in (0, 1), place
        assert all(line.startswith(b"emtri: ") for line in result.stderr.splitlines()), result.stderr


def test_without_an_indexer_a_model_runs_only_as_far_as_it_is_exact(checkpoint, tmp_path):
    model = without_indexer_tensors(checkpoint).write(tmp_path / "model.gguf")
    complete = checkpoint.write(tmp_path / "complete.gguf")
    short = TOKENS[:EXACT_TOKENS]
    wanted = evaluate(tmp_path, complete, short, "--exact").logits
    np.testing.assert_array_equal(evaluate(tmp_path, model, short, "--exact").logits, wanted)
    for line in (
        refusal_to_evaluate(tmp_path, model, TOKENS[: EXACT_TOKENS + 1]),
        refusal_to_evaluate(tmp_path, model, short, "-c", EXACT_TOKENS + 1),
        refusal_to_load(model),
        output_of("inspect", "model", "-m", model),
    ):
        assert all(part in line for part in ("lacks the indexer", "48 tokens", "--indexer", "--dense-attention"))


def test_dense_attention_is_the_other_model(checkpoint, tmp_path):
    dense = without_indexer_tensors(checkpoint)
    assert_runs_as(dense, tmp_path, dense.write(tmp_path / "model.gguf"), "--dense-attention")


def test_dense_attention_never_turns_an_indexer_off(checkpoint, tmp_path):
    assert_runs_as(checkpoint, tmp_path, checkpoint.write(tmp_path / "model.gguf"), "--dense-attention")


def test_a_side_file_supplies_the_tensors_and_their_keys(checkpoint, tmp_path):
    model = checkpoint.select(lambda name: "indexer" not in name).write(tmp_path / "model.gguf")
    assert "context of 2048 tokens" in output_of("inspect", "model", "-m", model)
    assert_runs_as(checkpoint, tmp_path, model, "--indexer", only_indexer(checkpoint).write(tmp_path / "side.gguf"))


def test_the_second_model_of_a_comparison_gets_the_side_file_too(checkpoint, tmp_path):
    complete = checkpoint.write(tmp_path / "complete.gguf")
    model = without_indexer_tensors(checkpoint).write(tmp_path / "model.gguf")
    options = ["--kl-model", model, "--indexer", complete, "--tokens", write_tokens(tmp_path, TOKENS)]
    assert "mean KL     0.000000" in output_of("eval", "-m", model, *options)


def test_wrong_side_files(checkpoint, tmp_path):
    model = without_indexer_tensors(checkpoint).write(tmp_path / "model.gguf")
    assert "none of the indexer tensors" in refusal_to_load(model, "--indexer", model)
    other = random_checkpoint(rope_base=1e7).write(tmp_path / "other.gguf")
    assert "another model's" in refusal_to_load(model, "--indexer", other)
    partial = only_indexer(checkpoint, "blk.1.").write(tmp_path / "partial.gguf")
    assert "lacks the indexer tensors of 1 layers" in refusal_to_load(model, "--indexer", partial)


def test_m31_of_other_sizes_is_told_by_its_template(tmp_path):
    checkpoint = random_checkpoint(first_sparse_layer=0, rope_base=1e7)
    stock = without_indexer_tensors(checkpoint, "blk.0.")
    assert_runs_as(stock, tmp_path, stock.write(tmp_path / "m3.gguf"))

    stock.metadata["tokenizer.chat_template"] = M31_TEMPLATE
    model = stock.write(tmp_path / "m31.gguf")
    assert "lacks the indexer tensors of 1 layers" in refusal_to_evaluate(tmp_path, model, TOKENS)
    side = only_indexer(checkpoint, "blk.0.").write(tmp_path / "side.gguf")
    assert_runs_as(checkpoint, tmp_path, model, "--indexer", side)
    assert_runs_as(stock, tmp_path, model, "--dense-attention")


@pytest.mark.parametrize(
    ("rope_base", "template", "options", "family", "context"),
    [
        (1e7, "", [], "MiniMax-M3.1-Flash", 2048),
        (1e7, "someone's own", [], "MiniMax-M3.1-Flash", 2048),
        (1e7, M3_TEMPLATE, [], "MiniMax-M3.1-Flash", 2048),
        (5e6, M31_TEMPLATE, [], "MiniMax-M3", 1 << 20),
        (2e7, M31_TEMPLATE, [], "MiniMax-M3.1-Flash", 2048),
        (5e6, "", [], "MiniMax-M3", 1 << 20),
        (5e6, M3_TEMPLATE, ["--override-kv", "minimax-m3.rope.freq_base=float:1e7"], "MiniMax-M3", 1 << 20),
    ],
)
def test_the_rope_base_tells_the_family_before_the_template(rope_base, template, options, family, context, tmp_path):
    keys = {"tokenizer.chat_template": template}
    model = write_hollow_model(tmp_path / "model.gguf", "q4", keys, rope_base=rope_base)
    description = output_of("inspect", "model", "-m", model, *options)
    assert f"family        {family}\n" in description
    assert f"context       {context}\n" in description


def test_the_other_models_template_is_warned_of(tmp_path):
    model = write_hollow_model(tmp_path / "model.gguf", "q4", {"tokenizer.chat_template": M31_TEMPLATE}, rope_base=5e6)
    warning = b"the RoPE base of MiniMax-M3 and the chat template of MiniMax-M3.1-Flash"
    assert warning in emtri("inspect", "model", "-m", model).stderr


@pytest.mark.parametrize("template", ["", "someone's own"])
@pytest.mark.parametrize(("rope_base", "identity"), [(5e6, "MiniMax-M3,"), (1e7, "MiniMax-M3.1,")])
def test_without_a_known_template_the_rope_base_chooses_the_prompt(rope_base, identity, template, tmp_path):
    keys = {"tokenizer.chat_template": template}
    model = write_hollow_model(tmp_path / "model.gguf", "q4", keys, rope_base=rope_base)
    body = b'{"messages": [{"role": "user", "content": "Hi"}]}'
    assert identity in output_of("inspect", "prompt", "-m", model, stdin=body)


def test_m3_takes_no_first_indexers_from_a_side_file_without_keys(checkpoint, tmp_path):
    checkpoint.metadata["tokenizer.chat_template"] = M3_TEMPLATE
    side = only_indexer(random_checkpoint(first_sparse_layer=0), "blk.0.").write(tmp_path / "side.gguf")
    line = refusal_to_load(checkpoint.write(tmp_path / "model.gguf"), "--indexer", side)
    assert "another model's: MiniMax-M3 has none in layer 0" in line
