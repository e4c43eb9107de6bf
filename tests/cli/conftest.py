import pytest

from checkpoint import random_checkpoint


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A random one, whose tokens are bytes."""
    return random_checkpoint().write(tmp_path_factory.mktemp("models") / "model.gguf")
