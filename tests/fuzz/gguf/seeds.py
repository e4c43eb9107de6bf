import tempfile
from pathlib import Path

from checkpoint import random_checkpoint
from draft_checkpoint import DSPARK, EAGLE3, random_draft
from file_bundle import bundle
from gguf_reader import GgufFile
from gguf_writer import Tensor, write_gguf
from vision_checkpoint import random_vision_checkpoint

MAX_BYTES = 12_000
RUNS = 4000
WORDS = [
    *(b"GGUF", b"general.alignment", b"general.name", b"split.count", b"tokenizer.chat_template", b"<model_id>"),
    *(b".scale", b".bias", b".input_scale", b"attn_index_q", b"index_q_proj", b"d2t", b"minimax_m3_vl", b"strata."),
    *(b"=int:", b"=float:", b"=bool:", b"=str:", b"swiglu_limit", b"rope.scaling.factor", b"<!DOCTYPE"),
]
# Sizes that differ, so that the mutator can change one of them wherever it stands.
TINY = {"vocabulary": 300, "layers": 2, "width": 96, "dense_width": 160, "expert_width": 192, "experts": 5}
WHOLE_BLOCKS = {"width": 256, "dense_width": 512, "expert_width": 256, "heads": 8, "experts": 3}
TYPE_IDS = [2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 29, 30, 35, 39, 40]


def header_of(path, type_ids=()):
    """Without the tokenizer and the data. All tensors lie at the start of the zeros that the target adds."""
    file = GgufFile(path)
    keys = {key: value for key, value in file.keys.items() if not key.startswith("tokenizer.") or "mask" in key}
    tensors = []
    for number, (name, tensor) in enumerate(file.tensors.items()):
        type_id = type_ids[number % len(type_ids)] if type_ids and tensor.type == "F16" else int(tensor.type == "F16")
        tensors.append(Tensor(name, tuple(tensor.shape[::-1]), type_id, 0, []))
    write_gguf(path, keys, tensors)
    return path.read_bytes()


def seeds():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        checkpoint = random_checkpoint(**TINY)
        model = {"model.gguf": header_of(checkpoint.write(path))}
        yield bundle(model)
        yield bundle(model | {"override": b"minimax-m3.attention.indexer.top_k=int:2"})
        yield bundle({shard.name: header_of(shard) for shard in checkpoint.write_split(Path(folder), 2)})

        wide = random_checkpoint(**TINY | WHOLE_BLOCKS)
        wide.weights["blk.1.ffn_up_exps.scale"] = wide.weights["blk.1.exp_probs_b.bias"]
        yield bundle({"model.gguf": header_of(wide.write(path), TYPE_IDS)})

        stripped = header_of(checkpoint.select(lambda name: "indexer" not in name).write(path))
        side = header_of(checkpoint.select(lambda name: "indexer" in name or "rope" in name).write(path))
        yield bundle({"model.gguf": stripped})
        yield bundle({"model.gguf": stripped, "indexer.gguf": side})

        tower = random_vision_checkpoint(layers=1, patch_side=2, text_width=TINY["width"])
        yield bundle(model | {"mmproj.gguf": header_of(tower.write(path))})
        for sizes in (DSPARK, EAGLE3):
            draft = random_draft(sizes, layers=1, width=TINY["width"], vocabulary=300, taps=(0, 1), mask_token=7)
            yield bundle(model | {"dspark.gguf": header_of(draft.write_gguf(path))})
