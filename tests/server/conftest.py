import pytest
from scripts import RECITER

from checkpoint import random_checkpoint
from server_process import Server


@pytest.fixture(scope="session")
def reciter_model(tmp_path_factory):
    return RECITER.write(tmp_path_factory.mktemp("models") / "reciter.gguf")


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    return random_checkpoint().write(tmp_path_factory.mktemp("models") / "random.gguf")


@pytest.fixture(scope="session")
def server(reciter_model):
    """It recites the scripts."""
    with Server("-m", reciter_model, "-t", 1, "-c", 16384, "--alias", "reciter") as running:
        yield running
