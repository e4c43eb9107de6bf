import tempfile
from pathlib import Path

import numpy as np

from gguf_writer import float_tensor, write_gguf

MAX_BYTES = 4096
RUNS = 20_000
WORDS = [b"GGUF", b"general.alignment"]


def seeds():
    with tempfile.NamedTemporaryFile() as file:
        metadata = {"text": "a", "number": 1, "texts": ["b", "c"], "numbers": [0.5]}
        write_gguf(Path(file.name), metadata, [float_tensor("weight", np.ones((2, 4), np.float32))])
        yield file.read()
