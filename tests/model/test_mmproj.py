"""Vision files that must be refused when they are named, and passed over when they are only found."""

import math

import numpy as np
import pytest

from architecture import VisionSizes, vision_metadata, vision_shapes
from checkpoint import SMALL, random_checkpoint
from gguf_writer import TYPE_F32, Tensor, write_gguf
from program import emtri, output_of, refusal
from vision_checkpoint import random_vision_checkpoint


def changed(keys=None, rename=None, without=None, more=None, **sizes):
    def write(path):
        tower = random_vision_checkpoint(**sizes)
        tower.metadata |= keys or {}
        old, new = rename or ("", "")
        tower.weights = {name.replace(old, new): values for name, values in tower.weights.items() if name != without}
        tower.weights |= more or {}
        tower.write(path)

    return write


def cut_off(path):
    path.write_bytes(random_vision_checkpoint().write(path).read_bytes()[:-100])


FAULTS = [
    (
        changed(rename=("mm.merger.", "mm.merge.")),
        "before llama.cpp merged MiniMax-M3 (it has the tensor mm.merge.fc1)",
    ),
    (changed(keys={"clip.projector_type": "minimaxm3vl"}), "(it has the projector type minimaxm3vl)"),
    (changed(keys={"clip.projector_type": "gemma3"}), 'another model\'s vision file, of the projector type "gemma3"'),
    (changed(keys={"general.architecture": "minimax-m3"}), "not a vision file"),
    (changed(text_width=96), "does not match the model: its embeddings are 96 wide, and the model's 64"),
    (changed(width=48), "heads' width must be a multiple of 16"),
    (changed(patch_side=7), "multiples of 4"),
    (changed(keys={"clip.vision.temporal_patch_size": 1}), "temporal_patch_size"),
    (changed(keys={"clip.vision.image_std": [0.2, 0.0, 0.2]}), "image_std"),
    (changed(keys={"clip.vision.image_mean": [0.5]}), "image_mean"),
    (changed(keys={"clip.vision.patch_size": 16}), "is 14 x 14 x 3 x 32, but the model's sizes make it 16 x 16"),
    (changed(keys={"clip.vision.block_count": 1}), "has no place"),
    (changed(without="v.patch_embd.weight.1"), "v.patch_embd.weight.1 is missing"),
    (changed(without="mm.2.weight"), "mm.2.weight is missing"),
    (changed(more={"v.patch_embd.bias": np.zeros(32)}), "v.patch_embd.bias has no place"),
    (cut_off, "mmproj.gguf"),
]


@pytest.mark.parametrize(("write", "reason"), FAULTS)
def test_a_file_that_will_not_do(write, reason, tmp_path):
    model = random_checkpoint().write(tmp_path / "model.gguf")
    write(tmp_path / "mmproj.gguf")
    assert reason in refusal("inspect", "model", "-m", model, "--mmproj", tmp_path / "mmproj.gguf")
    found = emtri("inspect", "model", "-m", model)
    assert found.returncode == 0
    assert reason in found.stderr.decode()
    assert emtri("inspect", "model", "-m", model, "--no-mmproj").stderr == b""


M3 = "]<]minimax[>[ <mm:think>"
M31 = f"{M3} <model_id>"


@pytest.mark.parametrize(
    ("template", "name", "towers", "chosen"),
    [
        (M3, "MiniMax-M3-Q8_0", {"mmproj-BF16": "", "mmproj-MiniMax-M3.1-Flash-F16": ""}, "mmproj-BF16"),
        (M3, "MiniMax-M3.Q8_0", {"MiniMax-M3.1-Flash.mmproj": "", "MiniMax-M3.mmproj": ""}, "MiniMax-M3.mmproj"),
        (M3, "model", {"mmproj-F16": "MiniMax M3 1 Flash", "mmproj-F32": "tower"}, "mmproj-F32"),
        (M31, "MiniMax-M3.1-Flash", {"mmproj-MiniMax-M3": ""}, None),
        (M31, "flash", {"mmproj-m3-F16": "MiniMax-M3"}, None),
        (M31, "flash", {"mmproj-m3.1": "MiniMax-M3"}, "mmproj-m3.1"),
    ],
)
def test_the_other_models_file_is_passed_over(template, name, towers, chosen, tmp_path):
    checkpoint = random_checkpoint()
    checkpoint.metadata["tokenizer.chat_template"] = template
    command = ["inspect", "model", "-m", checkpoint.write(tmp_path / f"{name}.gguf")]
    for file_name, inner_name in towers.items():
        changed(keys={"general.name": inner_name})(tmp_path / f"{file_name}.gguf")
    found = emtri(*command)
    assert f"vision        {f'{chosen}.gguf' if chosen else 'none'}\n" in found.stdout.decode()
    if not chosen:
        doubt = b"this vision file is for MiniMax-M3, and the model is MiniMax-M3.1-Flash"
        named = emtri(*command, "--mmproj", next(tmp_path.glob("mmproj*")))
        assert doubt in found.stderr
        assert (named.returncode, doubt in named.stderr) == (0, True)


@pytest.mark.parametrize(
    ("template", "picture_side", "chosen"),
    [(M3, 2016, "mmproj.gguf"), (M3, 672, "none"), (M31, 2016, "none"), (M31, 672, "mmproj.gguf")],
)
def test_a_file_without_a_name_is_told_by_its_picture_size(template, picture_side, chosen, tmp_path):
    checkpoint = random_checkpoint()
    checkpoint.metadata["tokenizer.chat_template"] = template
    sizes = VisionSizes(text_width=SMALL.width)
    holes = [(name, shape[::-1], 4 * math.prod(shape)) for name, shape in vision_shapes(sizes)]
    keys = vision_metadata(sizes, "") | {"clip.vision.image_size": picture_side}
    write_gguf(
        tmp_path / "mmproj.gguf", keys, [Tensor(name, shape, TYPE_F32, size, [size]) for name, shape, size in holes]
    )
    assert f"vision        {chosen}\n" in output_of("inspect", "model", "-m", checkpoint.write(tmp_path / "model.gguf"))
