"""Checkpoints that are damaged or of another model. Each is refused by its cause, and nothing is written."""

import numpy as np
import pytest
from conversions import refused, release

from program import refusal
from released_checkpoint import LAYER, Stored, bf16, f32

QUERY = f"{LAYER}.1.self_attn.q_proj.weight"
EXPERT = f"{LAYER}.2.block_sparse_moe.experts.1.w2.weight"
TOWER_BIAS = "vision_tower.vision_model.encoder.layers.1.mlp.fc2.bias"
SPARSE = "text_config.sparse_attention_config"


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("", "architectures", ["DSparkMiniMaxDraftModel"], "the architecture is DSparkMiniMaxDraftModel"),
        ("", "tie_word_embeddings", True, "tie_word_embeddings is true"),
        ("", "vision_config", None, "no vision_config"),
        ("text_config", "sparse_enable_kv_share", True, "M3.1-Pro"),
        (SPARSE, "sparse_enable_kv_share", True, "M3.1-Pro"),
        (SPARSE, "sparse_enable_vo_rope", True, "sparse_enable_vo_rope is true"),
        (SPARSE, "sparse_enable_estimate_lse", True, "sparse_enable_estimate_lse is true"),
        (SPARSE, "sparse_kvshare_value_drop_rope_dim", True, "value_drop_rope_dim is true"),
        (SPARSE, "sparse_init_block", 1, "sparse_init_block is 1"),
        (SPARSE, "sparse_attention_freq", [1, 1, 1], "layer 0 sparse attention"),
        (SPARSE, "sparse_attention_freq", [0, 1, 0], "layer 2 full attention"),
        ("text_config", "rope_scaling", {"rope_type": "yarn"}, 'rope_type is "yarn"'),
        ("text_config", "moe_layer_freq", [0, 1, 0], "layer 2 has a dense FFN after"),
        ("text_config", "moe_layer_freq", [0, 1], "for layer 2, moe_layer_freq"),
        ("text_config", "rotary_dim", 8, "partial_rotary_factor makes it 16"),
        ("text_config", "hidden_size", None, "hidden_size is missing"),
        ("text_config", "hidden_size", "256", "hidden_size must be a positive integer"),
        ("text_config", "hidden_size", 512, "the model's sizes make it 512"),
        ("text_config", "num_hidden_layers", 2, "blk.2."),
        ("vision_config", "rope_theta", 100, "rope_theta is 100"),
        ("vision_config", "num_hidden_layers", 1, "a place for only"),
        ("vision_config", "intermediate_size", 64, "mlp.fc1.weight has another shape"),
    ],
)
def test_configs(tmp_path, section, key, value, cause):
    source = release()
    settings = source.files["config.json"]
    for name in filter(None, section.split(".")):
        settings = settings[name]
    settings[key] = value
    assert cause in refused(source.write(tmp_path / "source"), tmp_path, "--mmproj", tmp_path / "outputs/mmproj.gguf")


def ending_in(value, shape, dtype=np.float32):
    array = np.zeros(shape, dtype)
    array[-1, -1] = value
    return array


@pytest.mark.parametrize(
    ("layout", "name", "tensor", "cause"),
    [
        ("bf16", QUERY, None, "blk.1.attn_q.weight is missing"),
        ("bf16", EXPERT, None, "expert 1 of blk.2.ffn_down_exps.weight is missing"),
        ("bf16", TOWER_BIAS, None, f"{TOWER_BIAS} is missing"),
        ("bf16", f"{LAYER}.1.self_attn.index_v_proj.weight", f32([[1]]), "index_v_proj.weight has no place"),
        ("bf16", EXPERT, bf16(np.zeros((128, 512))), "differ in shape or type"),
        ("bf16", QUERY, Stored("I32", np.zeros((256, 32), np.int32)), "is I32, which is none of the released"),
        ("bf16", EXPERT, bf16(ending_in(np.nan, (256, 256))), "ffn_down_exps.weight is infinite or not a number"),
        ("bf16", QUERY, bf16(ending_in(1e6, (256, 256))), "attn_q.weight is too large for F16"),
        ("mxfp8", f"{QUERY}_scale_inv", None, "its scales are missing"),
        ("mxfp8", f"{QUERY}_scale_inv", f32(np.ones((2, 2))), "FP8 but not MXFP8"),
        ("mxfp8", QUERY, Stored("F8_E4M3", ending_in(0xFF, (256, 256), np.uint8)), "not a number"),
        ("nvidia", f"{EXPERT}_scale_2", None, "needs one F32"),
        ("nvidia", f"{EXPERT}_scale", Stored("U8", np.ones((256, 8), np.uint8)), "packed but not NVFP4"),
        ("nvidia", f"{EXPERT}_scale", Stored("F8_E4M3", ending_in(0x7F, (256, 16), np.uint8)), "not a number"),
        ("flash", f"{EXPERT}_global_scale", f32([0]), "impossible global scale"),
    ],
)
def test_tensors(tmp_path, layout, name, tensor, cause):
    source = release(layout)
    source.tensors[name] = tensor
    if tensor is None:
        del source.tensors[name]
    folder = source.write(tmp_path / "source")
    assert cause in refused(folder, tmp_path, "--mmproj", tmp_path / "outputs/mmproj.gguf", "--type", "F16")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", None, "config.json is missing"),
        ("tokenizer.json", None, "tokenizer.json is missing"),
        ("chat_template.jinja", None, "chat_template.jinja is missing"),
        ("tokenizer_config.json", None, "names a bos_token"),
        ("model-1.safetensors", None, "model-1.safetensors: the shard is missing"),
        ("model-1.safetensors", lambda data: data[:-1], "cut off at"),
        ("model-1.safetensors", lambda data: data[:100], "cut off inside its header"),
        ("model-1.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model-1.safetensors", lambda data: data.replace(b"[256, 256]", b"[256, 257]", 1), "impossible shape"),
        ("model.safetensors.index.json", lambda data: data.replace(b"model-1", b"../model-1"), "no file of the folder"),
        ("config.json", lambda data: data[:-1], "config.json is not valid JSON"),
        ("chat_template.jinja", lambda _: b"Entry not found", "chat_template.jinja: this is a server's error"),
        ("model-1.safetensors", lambda _: b"<!doctype html>", "web page"),
        ("tokenizer.json", lambda _: b"", "tokenizer.json: the file is empty"),
        ("config.json", lambda data: data.decode().encode("utf-16"), "not UTF-8"),
        ("tokenizer.json", lambda data: data.replace(b"{1,3}", b"{1,2}"), "pre_tokenizer is not MiniMax-M3's"),
        ("tokenizer.json", lambda data: data.replace(b'"id": 260', b'"id": 320'), "and the model only 320"),
        ("tokenizer.json", lambda data: data.replace(b'"id": 260', b'"id": 261'), "two tokens have the id 261"),
        ("tokenizer.json", lambda data: data.replace(b'0 t"', b'0 u"'), "merge"),
    ],
)
def test_files(tmp_path, name, change, cause):
    path = release().write(tmp_path / "source") / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    assert cause in refused(path.parent, tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--type", "Q3_K_M"], "choose one of F32"),
        (["--expert-type", "Q4_K_M"], "the experts' type cannot be"),
        (["--split-max-size", "48"], "a size such as 48G"),
        (["--split-max-size", "0G"], "a size such as 48G"),
        (["another"], "unexpected argument"),
    ],
)
def test_usage(tmp_path, options, cause):
    assert cause in refused("source", tmp_path, *options, status=2)


def test_a_shard_that_aria2_is_still_filling(tmp_path):
    source = release().write(tmp_path / "source")
    (source / "model-1.safetensors.aria2").touch()
    assert "model-1.safetensors: aria2 has not finished" in refused(source, tmp_path)


def test_sources_that_are_none(tmp_path):
    assert "name the output" in refusal("convert", "source", status=2)
    assert "name a source" in refusal("convert", "-o", tmp_path / "model.gguf", status=2)
    assert "No such file" in refused(tmp_path / "absent", tmp_path)
    assert "name its folder" in refused(tmp_path / "model.safetensors", tmp_path)
