"""Train the demo model, write it as GGUF and print its accuracy on held-out chats."""

import argparse
from pathlib import Path
from random import Random

import torch

from demo.batches import train_tokenizer
from demo.evaluate import report
from demo.export import export, in_stored_types
from demo.train import train

SEED = 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m demo", description=__doc__)
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("--steps", type=int, default=3600, help="training steps (default: %(default)s)")
    parser.add_argument("--test-chats", type=int, default=600, help="chats for each test (default: %(default)s)")
    arguments = parser.parse_args()
    if not arguments.output.parent.is_dir():
        parser.error(f"{arguments.output.parent} is not a directory")

    torch.manual_seed(SEED)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # sharp attention makes many denormals, which are slow
    tokenizer = train_tokenizer(Random(f"tokenizer {SEED}"))
    stored = in_stored_types(train(Random(f"training {SEED}"), tokenizer, arguments.steps))
    export(arguments.output, tokenizer, stored)

    rounded = {name: tensor.float() for name, tensor in stored.items()}
    for unseen_wording in (False, True):
        report(Random(f"test {SEED}"), rounded, tokenizer, arguments.test_chats, unseen_wording)


if __name__ == "__main__":
    main()
