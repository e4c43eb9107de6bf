import json
import tempfile
from pathlib import Path

from draft_checkpoint import DSPARK, EAGLE3, random_draft
from file_bundle import bundle
from released_checkpoint import random_release

MAX_BYTES = 24_000
RUNS = 4000
WORDS = [
    *(b'"F32"', b'"F16"', b'"BF16"', b'"U8"', b'"F8_E4M3"', b'"F8_E8M0"', b"_packed", b"_scale_inv", b"_scale_2"),
    *(b"null", b"true", b"-1", b"1e39", b"2147483648", b"9223372036854775807", b"1" + b"0" * 30, b"\\u0000", b"../"),
    *(b'"layer_types":["full_attention"],', b'"rope_parameters":{"rope_type":"yarn"},', b'"pad_token":"a",', b"mtp."),
    *(b'"chat_template":"a",', b'"eos_token_id":[1],', b'["a","b"]', b"\r\n", b"\xef\xbb\xbf"),
]
TINY = {"width": 64, "dense_width": 32, "expert_width": 64, "heads": 2, "kv_heads": 1, "experts": 2, "layers": 1}
ROUTED = {"dense_layers": 0, "first_sparse_layer": 0}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def shortened(path):
    """A shard is only its header's JSON, and all its tensors lie at the start of the data that the target adds."""
    data = path.read_bytes()
    if path.suffix != ".safetensors":
        return compact(json.loads(data)) if path.suffix == ".json" else data
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    for entry in header.values():
        if offsets := entry.get("data_offsets"):
            entry["data_offsets"] = [0, offsets[1] - offsets[0]]
    return compact(header)


def bundle_of(folder):
    return bundle({path.name: shortened(path) for path in sorted(folder.iterdir())})


def seeds():
    with tempfile.TemporaryDirectory() as scratch:
        for layout, shards, changes in [("bf16", 1, {}), ("nvidia", 2, ROUTED), ("flash", 1, ROUTED)]:
            release = random_release(layout, **TINY | changes)
            release.tensors = {name: tensor for name, tensor in release.tensors.items() if "language_model" in name}
            del release.files["preprocessor_config.json"]
            yield bundle_of(release.write(Path(scratch, layout), shards))

        tower = random_release(layers=1)
        tower.tensors = {name: tensor for name, tensor in tower.tensors.items() if "language_model" not in name}
        del tower.files["tokenizer.json"]
        yield bundle_of(tower.write(Path(scratch, "tower"), 1))

        for sizes in (DSPARK, EAGLE3):
            yield bundle_of(random_draft(sizes, layers=1).write_safetensors(Path(scratch, sizes.kind), mxfp8=True))
