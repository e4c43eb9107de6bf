"""Checkpoints of every layout and spelling."""

import json

import numpy as np
import pytest
from conversions import assert_has_keys, assert_same_values, convert, decoded, release, types_of

from architecture import model_metadata, stays_float32, vision_metadata
from byte_vocabulary import SMALLEST_SIZE, tokenizer_metadata
from checkpoint import random_tokens
from gguf_reader import GgufFile
from program import evaluate, output_of, row_errors
from released_checkpoint import TEMPLATE, TOWER, f32, move_tensors_past_4_gib

FLASH = {"first_sparse_layer": 0, "rope_base": 1e7}
LAYOUTS = [("bf16", {}), ("mxfp8", {}), ("nvidia", {}), ("flash", FLASH)]


@pytest.mark.parametrize(("layout", "changes"), LAYOUTS)
def test_the_default_loses_nothing(tmp_path, layout, changes):
    source = release(layout, **changes)
    output, warnings = convert(source.write(tmp_path / "source"), tmp_path / "model.gguf")
    assert not warnings
    has_nvfp4 = layout in ("nvidia", "flash")
    for name, values in source.model.weights.items():
        is_nvfp4 = has_nvfp4 and "_exps" in name
        wanted = "F32" if stays_float32(name, values.shape) else "NVFP4" if is_nvfp4 else "BF16"
        assert output.tensors[name].type == wanted, name
        assert (f"{name.removesuffix('.weight')}.scale" in output.tensors) == is_nvfp4, name
    assert output.keys["general.file_type"] == (39 if has_nvfp4 else 32)
    assert_has_keys(output, model_metadata(source.model.sizes, "source"))
    assert_same_values(decoded(tmp_path / "model.gguf"), source.model.weights)


def test_the_engine_applies_the_scales_of_nvfp4_experts(tmp_path):
    source = release("flash", **FLASH)
    convert(source.write(tmp_path / "source"), tmp_path / "model.gguf")
    plain = source.model.write(tmp_path / "plain.gguf")
    got, wanted = (evaluate(tmp_path, path, random_tokens(8), "--exact") for path in (tmp_path / "model.gguf", plain))
    assert row_errors(got.logits, wanted.logits).max() < 1e-3


@pytest.mark.parametrize(("asked", "experts"), [("Q8_0", "NVFP4"), ("Q4_K", "NVFP4"), ("IQ4_XS", "IQ4_XS")])
def test_nvfp4_gives_way_only_to_a_smaller_type(tmp_path, asked, experts):
    output, warnings = convert(release("nvidia").write(tmp_path / "source"), tmp_path / "model.gguf", "--type", asked)
    types = types_of(output)
    assert (types["blk.1.ffn_up_exps.weight"], types["blk.1.attn_q.weight"]) == (experts, asked)
    assert ("blk.1.ffn_up_exps.scale" in types) == ("stays NVFP4" in warnings) == (experts == "NVFP4")


def test_tokenizer_template_and_sampling(tmp_path):
    source = release()
    source.text_config["swiglu_limit"] = 5
    output, _ = convert(source.write(tmp_path / "source"), tmp_path / "model.gguf")
    wanted = tokenizer_metadata(SMALLEST_SIZE)
    unused = range(SMALLEST_SIZE, source.model.sizes.vocabulary)
    wanted["tokenizer.ggml.tokens"] += [f"[PAD{token}]" for token in unused]
    wanted["tokenizer.ggml.token_type"] += [5] * len(unused)
    wanted |= {"tokenizer.chat_template": TEMPLATE, "minimax-m3.swiglu_limit": 5}
    wanted |= {"general.sampling.temp": 0.5, "general.sampling.top_p": 0.75, "general.sampling.top_k": 40}
    assert {key: output.keys[key] for key in wanted} == wanted
    assert json.loads(output_of("inspect", "tokens", "-m", tmp_path / "model.gguf", stdin=b" t[e~[")) == [256, 259]


@pytest.mark.parametrize(
    ("options", "matrices", "kernels"), [([], "BF16", "F32"), (["--type", "Q4_K_M"], "F16", "F16")]
)
def test_the_vision_file(tmp_path, options, matrices, kernels):
    source = release()
    mmproj = tmp_path / "mmproj.gguf"
    convert(source.write(tmp_path / "source"), tmp_path / "model.gguf", "--mmproj", mmproj, *options)
    output = GgufFile(mmproj)
    assert_has_keys(output, vision_metadata(TOWER, "source"))
    assert output.tensors.keys() == source.tower.keys()
    head = [0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, 12, 13, 14, 15]
    rotated_order = [*head, *(16 + channel for channel in head)]
    for name, values in source.tower.items():
        wanted = values[rotated_order] if "attn_q" in name or "attn_k" in name else values
        assert output.tensors[name].type == {1: "F32", 2: matrices, 4: kernels}[values.ndim]
        assert np.array_equal(output.tensors[name].floats(), wanted), name
    output_of("inspect", "model", "-m", tmp_path / "model.gguf", "--mmproj", mmproj)


def saved_by_transformers(source, folder):
    text = source.text_config
    sparse = text.pop("sparse_attention_config")
    text["mlp_layer_types"] = ["sparse" if flag else "dense" for flag in text.pop("moe_layer_freq")]
    text["layer_types"] = ["minimax_m3_sparse" if on else "full_attention" for on in sparse["sparse_attention_freq"]]
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": float(text.pop("rope_theta"))}
    text |= {
        "index_n_heads": sparse["sparse_num_index_heads"],
        "index_head_dim": sparse["sparse_index_dim"],
        "index_topk_blocks": sparse["sparse_topk_blocks"],
        "index_block_size": sparse["sparse_block_size"],
        "index_local_blocks": sparse["sparse_local_block"],
        "hidden_act": "silu",
        "bos_token_id": 200034,
        "rope_scaling": None,
    }
    vision = source.files["config.json"]["vision_config"]
    vision |= vision.pop("img_token_compression_config")
    source.files["processor_config.json"] = {"image_processor": source.files.pop("preprocessor_config.json")}
    bpe = source.files["tokenizer.json"]["model"]
    bpe["merges"] = [merge.split(" ") for merge in bpe["merges"]]
    return source.write(folder / "source", shard_count=1)


def saved_on_windows(source, folder):
    path = source.write(folder / "source")
    for file in [*path.glob("*.json"), *path.glob("*.jinja")]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    return f"{path}/"


def in_the_hubs_cache(source, folder):
    blobs = source.write(folder / "models--owner--source/blobs")
    snapshot = blobs.parent / "snapshots/0123abcd"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
        file.rename(blobs / str(number))
    return snapshot


def with_settings_elsewhere(source, folder):
    source.files["tokenizer_config.json"] = {
        "chat_template": TEMPLATE,
        "model_max_length": int(1e30),
    }  # as transformers has it
    source.files["generation_config.json"] |= {"bos_token_id": 258, "eos_token_id": [259]}
    source.text_config["moe_layer_freq"] = [0.0, 1.0, 1.0]
    source.tensors["language_model.model.dspark.fc.weight"] = f32([[1]])
    path = source.write(folder / "source")
    (path / "chat_template.jinja").unlink()
    return path


def in_a_huge_shard(source, folder):
    path = source.write(folder / "source")
    move_tensors_past_4_gib(path / "model-0.safetensors")
    return path


@pytest.mark.parametrize(
    "write", [saved_by_transformers, saved_on_windows, in_the_hubs_cache, with_settings_elsewhere, in_a_huge_shard]
)
def test_the_same_checkpoint_gives_the_same_bytes(tmp_path, write):
    for name, source in {"a": release().write(tmp_path / "a/source"), "b": write(release(), tmp_path / "b")}.items():
        convert(source, tmp_path / f"{name}.gguf", "--mmproj", tmp_path / f"{name}.mmproj")
    for suffix in ("gguf", "mmproj"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()


def test_the_vision_file_alone(tmp_path):
    source = release().write(tmp_path / "source")
    output_of("convert", source, "--mmproj", tmp_path / "mmproj.gguf", "--model-name", "chosen")
    assert GgufFile(tmp_path / "mmproj.gguf").keys["general.name"] == "chosen"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mmproj.gguf", "source"]
