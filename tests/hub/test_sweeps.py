"""Pulls with a fault at each site in turn: the cache holds nothing wrong, and the same command completes it."""

import shutil

import pytest
from uploads import MMPROJ, QUICKLY, REPO, SHARDS, SPLIT, cached_files, folder_of, pulled

from faults import Faults
from program import output_of
from released_checkpoint import random_release


@pytest.fixture(scope="module", params=["memory", "full", "kill"])
def faults(request, tmp_path_factory):
    """Both kinds of pull share many of their sites."""
    return Faults(request.param, tmp_path_factory.mktemp("ledger"))


def test_pulling_a_model(faults, hub, repository, tmp_path):
    earlier_strikes = len(faults.strikes)
    for result in faults.sweep("pull", SPLIT, *QUICKLY, "--connections", 1):
        if faults.kind == "kill":
            for headers in (tmp_path / "tmp").iterdir():
                shutil.rmtree(headers)
        found = cached_files(hub)
        assert found == {*SHARDS, MMPROJ} or result.returncode != 0, faults.last_site()
        if faults.kind != "memory":
            pulled(SPLIT, "--no-check")
            assert cached_files(hub) == {*SHARDS, MMPROJ}
            assert {path.name for path in (folder_of(hub) / "blobs").iterdir()} == {
                repository.files[name].oid for name in {*SHARDS, MMPROJ}
            }
            assert {path.name: path.read_text() for path in (folder_of(hub) / "refs").iterdir()} == {
                "main": repository.commit
            }
        shutil.rmtree(hub.cache, ignore_errors=True)
    assert len(faults.strikes) > earlier_strikes


def test_pulling_indexers(faults, hub, tmp_path):
    release = random_release("mxfp8", width=64, dense_width=64, expert_width=32, layers=2)
    hub.publish(REPO, {path.name: path.read_bytes() for path in release.write(tmp_path / "checkpoint").iterdir()})
    (tmp_path / "models").mkdir()
    model = release.model.select(lambda name: "indexer" not in name).write(tmp_path / "models/model.gguf")
    command = ["pull", "--indexer", "-m", model, REPO, "--connections", 1]

    def take_side_files():
        paths = [path for folder in ("models", "home") for path in (tmp_path / folder).rglob("emtri-*")]
        found = [(path.name, path.read_bytes()) for path in paths]
        for path in paths:
            path.unlink()
        return found

    output_of(*command)
    wanted = take_side_files()
    assert len(wanted) == 1
    earlier_strikes = len(faults.strikes)
    for result in faults.sweep(*command):
        if faults.kind == "kill":
            output_of(*command)
        assert take_side_files() in ([[], wanted] if result.returncode == 1 else [wanted]), faults.last_site()
    assert len(faults.strikes) > earlier_strikes
