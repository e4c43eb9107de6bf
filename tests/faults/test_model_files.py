"""Converting and opening a model, with a fault at each site in turn."""

import shutil

import pytest

from checkpoint import random_checkpoint
from draft_checkpoint import DSPARK, random_draft
from faults import Faults
from program import emtri, output_of
from released_checkpoint import random_release
from vision_checkpoint import random_vision_checkpoint

SMALLEST = {"layers": 1, "dense_layers": 0, "heads": 1, "kv_heads": 1, "experts": 2, "expert_width": 64}
SET = ["--split-max-size", "250K", "--mmproj", "outputs/mmproj.gguf"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    release = random_release("nvidia", **SMALLEST)
    return release.write(tmp_path_factory.mktemp("checkpoint") / "source")


@pytest.fixture(scope="module")
def memory_faults(tmp_path_factory):
    """The jobs share most of their sites."""
    return Faults("memory", tmp_path_factory.mktemp("ledger"))


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "outputs"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fill(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)


def assert_nothing_is_lost_or_mixed(left, old, new):
    """What a kill may leave. The file that one opens is there only with all the others of its set."""
    named = {name: data for name, data in left.items() if name in new}
    assert all(data in (old.get(name), new[name]) for name, data in named.items())
    if min(name for name in new if name.startswith("model")) in named:
        assert named in (old, new)
    assert named == new or set(old.values()) <= set(left.values())


@pytest.fixture
def model(tmp_path):
    """In shards, and with every kind of file that can go with it."""
    checkpoint = random_checkpoint()
    checkpoint.select(lambda name: "indexer" in name).write(tmp_path / "indexer.gguf")
    random_vision_checkpoint().write(tmp_path / "mmproj.gguf")
    random_draft(DSPARK).write_safetensors(tmp_path / "dspark")
    return checkpoint.select(lambda name: "indexer" not in name).write_split(tmp_path, 3)[0]


def test_opening_without_memory_drops_no_part(model, tmp_path, memory_faults):
    command = ["inspect", "model", "-m", model.parent, "--indexer", tmp_path / "indexer.gguf"]
    command += ["--override-kv", "general.name=str:other"]
    wanted = emtri(*command)
    assert b"mmproj.gguf" in wanted.stdout and not wanted.stderr
    for result in memory_faults.sweep(*command):
        assert result.returncode == 1 or (result.stdout, result.stderr) == (wanted.stdout, b"")


def test_converting_a_gguf_without_memory(model, outputs, memory_faults):
    command = ["convert", model, "--indexer", "indexer.gguf", "-o", "outputs/model.gguf", "--type", "Q8_0", "-t", 1]
    fill(outputs, {})
    output_of(*command)
    new = contents(outputs)
    fill(outputs, {})
    for result in memory_faults.sweep(*command):
        assert contents(outputs) == ({} if result.returncode else new)
        fill(outputs, {})


@pytest.mark.parametrize(
    ("kind", "options", "has_old_files"),
    [
        ("memory", SET, True),
        ("full", [], True),
        ("full", SET, True),
        ("kill", [], True),
        ("kill", SET, False),
        ("kill", SET, True),
    ],
)
def test_converting_a_checkpoint(kind, options, has_old_files, source, outputs, memory_faults):
    command = ["convert", source, "-o", "outputs/model.gguf", "-t", 2, *options]
    fill(outputs, {})
    output_of(*command)
    new = contents(outputs)
    old = {name: name.encode() for name in new if has_old_files}
    fill(outputs, old)
    faults = memory_faults if kind == "memory" else Faults(kind, outputs.parent)
    for result in faults.sweep(*command, *["--force"] * has_old_files):
        if kind == "kill":
            assert_nothing_is_lost_or_mixed(contents(outputs), old, new)
            output_of(*command, "--force")
        assert contents(outputs) == (old if result.returncode == 1 else new), faults.last_site()
        fill(outputs, old)
    assert len(faults.strikes) >= 4
