"""Takes one sequence to the last of 1,048,576 positions, on a narrow model of one sparse layer and one KV group.

usage: PYTHONPATH=tools:tests/support python3 bench/full_context.py [POSITIONS]

The index scan grows with the depth, as the model demands. To time all else, the sequence is run again with every
chosen block a local one, which leaves nothing to scan: once through `eval`, and once through `serve`.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from checkpoint import random_checkpoint, random_tokens
from program import PROGRAM, refusal, row_errors, write_tokens
from reference_model import reference
from server_process import Server

GEOMETRY = {"layers": 1, "dense_layers": 0, "first_sparse_layer": 0, "width": 32, "heads": 1, "kv_heads": 1}
GEOMETRY |= {"rotated_width": 32, "block_tokens": 128, "chosen_blocks": 16}
NO_SCAN = ["--override-kv", "minimax-m3.attention.indexer.local_blocks=int:16"]
PARTS, CHECKED_ROWS = 8, 32


class Run(NamedTuple):
    seconds: list[float]  # of processor time, for each part of the sequence
    logits: npt.NDArray[np.float32]  # of the last rows
    blocks: npt.NDArray[np.int32]


def processor_seconds(process: subprocess.Popen[bytes]) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def run_eval(folder: Path, sizes: Any, tokens: npt.NDArray[np.int64], *options: str) -> Run:
    """The logits come through a pipe, which shows how far the program has got."""
    command = [PROGRAM, "eval", "-t", "1", "-m", folder / "model.gguf", "--tokens", write_tokens(folder, tokens)]
    command += ["--logits", "/dev/stdout", "--blocks", folder / "blocks", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        totals = [0.0]
        for _ in range(PARTS):
            part = process.stdout.read(len(tokens) // PARTS * sizes.vocabulary * 4)
            totals.append(processor_seconds(process))
    assert process.returncode == 0
    logits = np.frombuffer(part, "<f4").reshape(-1, sizes.vocabulary)
    blocks = np.fromfile(folder / "blocks", "<i4").reshape(len(tokens), -1)
    return Run(list(np.diff(totals)), logits[-CHECKED_ROWS:], blocks[-CHECKED_ROWS:])


def judge(run: Run, wanted: Any) -> None:
    """Index keys are stored in 16 bits, so a near tie may give one other block."""
    strangers = [len(set(got) - set(right)) for got, right in zip(run.blocks, wanted.blocks, strict=True)]
    same = np.equal(strangers, 0)
    error = row_errors(run.logits, wanted.logits)[same].max()
    print(f"{same.sum()} of the last {CHECKED_ROWS} rows chose numpy's blocks; their logits are within {error:.1e}")
    assert max(strangers) <= 1
    assert same.mean() >= 0.75
    assert error < 0.005


def seconds_by_part(server: Server, events: Iterator[Any], length: int) -> tuple[list[float], float]:
    """Also gives the log-probability of the token that was drawn."""
    totals, logprobs = [processor_seconds(server.process)], []
    for event in (event for event in events if event != "[DONE]"):
        if event.get("prompt_progress", {}).get("processed", 0) >= length * len(totals) / PARTS:
            totals.append(processor_seconds(server.process))
        for choice in event["choices"]:
            logprobs += (choice["logprobs"] or {}).get("token_logprobs", [])
    totals = [*totals[:PARTS], processor_seconds(server.process)]
    return list(np.diff(totals)), logprobs[0]


def run_serve(folder: Path, tokens: list[int], logits: npt.NDArray[np.float32]) -> list[float]:
    """`logits` are those before the last token, which the server draws for itself."""
    body = {"prompt": tokens[:-1], "temperature": 0, "logprobs": 1, "ignore_eos": True, "return_progress": True}
    with Server("-m", folder / "model.gguf", "-t", 1, *NO_SCAN) as server:
        seconds, logprob = seconds_by_part(server, server.stream("/v1/completions", body), len(tokens))
        assert abs(logprob - (logits.max() - np.log(np.exp(logits).sum()))) < 0.005
        start = processor_seconds(server.process)
        again = server.call("/v1/completions", body)
        print(f"serve: again in {processor_seconds(server.process) - start:.2f} s, with {again['usage']}")
        assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == len(tokens) - 2
        assert again["choices"][0]["finish_reason"] == "length"
        refused = server.request("/v1/completions", body | {"prompt": [*tokens, 0]})
        print("serve:", refused.json["error"]["message"])
        assert refused.status == 400
    return seconds


def main() -> None:
    length = int(sys.argv[1]) if sys.argv[1:] else 1 << 20
    checkpoint, tokens = random_checkpoint(context=length, **GEOMETRY), random_tokens(length)
    # Sharp attention, so that the logits depend on which blocks were read.
    checkpoint.weights["blk.0.attn_q_norm.weight"] *= 3
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = checkpoint.write(folder / "model.gguf")
        print("eval:", refusal("eval", "-m", model, "--tokens", write_tokens(folder, [*tokens, 0])))
        local = run_eval(folder, checkpoint.sizes, tokens, *NO_SCAN)
        served = run_serve(folder, tokens.tolist(), local.logits[-2])
        whole = run_eval(folder, checkpoint.sizes, tokens)
    print("\n| Positions up to | Index scan, s | All else in eval, s | All else in serve, s |\n|---|---|---|---|")
    for part, (total, rest, rest_served) in enumerate(zip(whole.seconds, local.seconds, served, strict=True), 1):
        print(f"| {length * part // PARTS:,} | {total - rest:.2f} | {rest:.2f} | {rest_served:.2f} |")
    print(f"\nOther blocks move the logits by {np.median(row_errors(local.logits, whole.logits)):.2f}")
    judge(whole, reference(checkpoint, tokens, length - CHECKED_ROWS))


if __name__ == "__main__":
    main()
