"""Time Emtri beside llama.cpp on real-width slices, in turns, and print the table of docs/performance.md.

usage: PYTHONPATH=tools python3 bench/compare.py --llama-bench PATH --slices FOLDER
Each slice takes 4 to 10 GB of disk and of memory, and is written if the folder lacks it.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from architecture import Sizes
from synth_gguf import RECIPES, write_slice

SLICE = Sizes(vocabulary=6656, layers=2, dense_layers=0, first_sparse_layer=0)
PROMPT_TOKENS, GENERATED_TOKENS, DEPTH = 512, 64, 131072


class Run(NamedTuple):
    rates: list[float]  # tokens a second, the best repetition of each test
    peak_bytes: int
    rows: list[dict[str, float]]


def run_benchmark(command: list[object]) -> Run:
    with subprocess.Popen(
        [*map(str, command), "-o", "json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    rows = json.loads(output)
    return Run([row.get("best_ts") or max(row["samples_ts"]) for row in rows], usage.ru_maxrss * 1024, rows)


def compare(args: argparse.Namespace, recipe: str) -> str:
    model = args.slices / f"{recipe}.gguf"
    if not model.exists():
        write_slice(model, SLICE, RECIPES[recipe])
    common = ["-m", model, "-t", args.threads, "-p", PROMPT_TOKENS, "-n", GENERATED_TOKENS, "-r", args.repetitions]
    peer_flags = ["-fa", "on", "-lm", "none", "-b", 2048, "-ub", 2048, "--repack", int(recipe == "mxfp4")]
    peer_prefill, peer_decode = run_benchmark([args.llama_bench, *common, *peer_flags]).rates
    own = run_benchmark([args.emtri, "bench", *common, "-d", f"0,{DEPTH}"])
    prefill, decode, deep_prefill, deep_decode = own.rates
    weights_rate = own.rows[1]["weights_gb_s"] / own.rows[1]["avg_ts"] * decode
    cells = [
        recipe,
        f"{decode:.1f} / {peer_decode:.1f} = {decode / peer_decode:.2f}x",
        f"{weights_rate:.0f} of {own.rows[1]['host_gb_s']:.0f} GB/s",
        f"{prefill:.0f} / {peer_prefill:.0f} = {prefill / peer_prefill:.2f}x",
        f"{deep_decode:.1f} ({deep_decode / decode:.0%})",
        f"{deep_prefill:.0f} ({deep_prefill / prefill:.0%})",
        f"{(own.peak_bytes - model.stat().st_size) / 1e9:.2f} GB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--emtri", type=Path, default=Path("build/emtri"))
    parser.add_argument("--llama-bench", type=Path, required=True)
    parser.add_argument("--slices", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=["q4", "mxfp4", "iq3", "iq2"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repetitions", type=int, default=3)
    args = parser.parse_args()
    print("| Recipe | Decode | Weights read | Prefill 512 | Decode at 128K | Prefill at 128K | Peak beyond the file |")
    print("|---" * 7 + "|")
    for recipe in args.recipes:
        print(compare(args, recipe), flush=True)


if __name__ == "__main__":
    main()
