"""A model that recites: each token's logits depend on that token alone, and name the next piece of a fixed script.

Every script can begin after any token of a prompt, so a request picks one with a logit bias on its first piece."""

import numpy as np

from byte_vocabulary import SMALLEST_SIZE, byte_spellings
from checkpoint import random_checkpoint

WIDTH = 64
CHEAP = {"layers": 1, "dense_layers": 0, "first_sparse_layer": 0, "heads": 1, "kv_heads": 1, "chosen_blocks": 2}
# Far enough apart that sampling never strays, and that the bias counts only at the start.
NEXT_LOGIT, CHOICE_BIAS = 150, 50


class Reciter:
    def __init__(self, scripts):
        """`scripts` maps names to lists of pieces, as text or bytes. The end of the turn follows each script."""
        self.pieces = [piece for script in scripts.values() for piece in script]
        starts = np.cumsum([SMALLEST_SIZE, *map(len, scripts.values())]).tolist()
        self.first_tokens = dict(zip(scripts, starts, strict=False))
        self.last_tokens = {start - 1 for start in starts[1:]}

    def choose(self, name):
        """The members of a request that make the model recite this script."""
        return {"logit_bias": {str(self.first_tokens[name]): CHOICE_BIAS}}

    def write(self, path):
        size = SMALLEST_SIZE + len(self.pieces)
        checkpoint = random_checkpoint(vocabulary=size, width=WIDTH, **CHEAP)
        spellings = byte_spellings()
        tokens = checkpoint.metadata["tokenizer.ggml.tokens"]
        for token, piece in enumerate(self.pieces, SMALLEST_SIZE):
            tokens[token] = "".join(spellings[byte] for byte in (piece.encode() if isinstance(piece, str) else piece))

        # The layers add nothing, each piece has a dimension of its own, and all other tokens share the last.
        weights = checkpoint.weights
        for name, values in weights.items():
            values[...] = name.endswith("norm.weight")
        embeddings, head = weights["token_embd.weight"], weights["output.weight"]
        embeddings[:SMALLEST_SIZE, -1] = 1
        for dimension, token in enumerate(range(SMALLEST_SIZE, size)):
            embeddings[token, dimension] = 1
            following = tokens.index("[e~[") if token in self.last_tokens else token + 1
            head[following, dimension] = NEXT_LOGIT / np.sqrt(WIDTH)
        return checkpoint.write(path)
