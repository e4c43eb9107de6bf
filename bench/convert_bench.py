"""Time opening and converting models at two sizes, or with --llama-quantize compare time, size and error with that.

usage: PYTHONPATH=tools python3 bench/convert_bench.py --folder FOLDER [--llama-quantize PATH]
It takes up to 3 GB in a temporary folder inside FOLDER. Emtri's time includes waiting until its output is on the disk.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from architecture import Shape, Sizes, model_metadata, stays_float32, tensor_shapes
from byte_vocabulary import tokenizer_metadata
from gguf_reader import read_tensors
from gguf_writer import TYPE_F16, Tensor, float_tensor, write_gguf

SLICE = Sizes(vocabulary=2048, layers=1, dense_layers=0, first_sparse_layer=0, heads=16, experts=2, experts_used=2)
THIN = replace(SLICE, width=1024, heads=8, expert_width=1024)
SUPPORT = Path(__file__).parents[1] / "tests/support"
POOL_ROWS = 256  # a matrix repeats this many random rows


class Cost(NamedTuple):
    seconds: float
    core_seconds: float
    peak_megabytes: float


def random_rows(shape: Shape, seed: int) -> Iterator[bytes]:
    """Trained weights have heavier tails than normal ones."""
    pool = (0.02 * np.random.default_rng(seed).standard_t(8, (POOL_ROWS, shape[-1]))).astype("<f2")
    rows = math.prod(shape[:-1])
    for done in range(0, rows, POOL_ROWS):
        yield pool[: rows - done].tobytes()


def write_source(path: Path, sizes: Sizes) -> None:
    tensors = [
        float_tensor(name, np.full(shape, len(shape) == 1, np.float32))
        if stays_float32(name, shape)
        else Tensor(name, shape[::-1], TYPE_F16, 2 * math.prod(shape), random_rows(shape, seed))
        for seed, (name, shape) in enumerate(tensor_shapes(sizes))
    ]
    write_gguf(path, model_metadata(sizes, "slice") | tokenizer_metadata(sizes.vocabulary), tensors)
    with path.open("rb") as written:
        os.fsync(written.fileno())


def run(*command: object) -> Cost:
    """GNU time measures, since a child of this process would start out with its peak of memory."""
    start = time.monotonic()
    timed = ["time", "--format", "%U %S %M", *map(str, command)]
    result = subprocess.run(timed, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    user, system, kibibytes = map(float, result.stderr.splitlines()[-1].split())
    return Cost(time.monotonic() - start, user + system, kibibytes * 1024 / 1e6)


def weight_error(emtri: Path, source: Path, quantised: Path) -> float:
    """The rms error of all weights, over their rms."""
    floats = source.with_name("floats.gguf")
    run(emtri, "convert", quantised, "-o", floats, "--type", "F32", "--allow-larger", "--force")
    decoded = read_tensors(floats)
    error = total = 0.0
    for name, tensor in read_tensors(source).items():
        if tensor.type == "F16":
            exact = tensor.floats()
            error += float(np.sum((decoded[name].floats() - exact) ** 2))
            total += float(np.sum(exact**2))
    return math.sqrt(error / total)


def compare(args: argparse.Namespace, folder: Path) -> None:
    source, output = folder / "source.gguf", folder / "output.gguf"
    write_source(source, SLICE)
    print("| Type | Program | Seconds | Core-seconds | Bytes | Relative error |\n|---|---|---|---|---|---|")
    for name in args.types:
        commands: dict[str, list[object]] = {
            "emtri convert": [args.emtri, "convert", source, "-o", output, "--type", name, "-t", args.threads],
            "llama-quantize": [args.llama_quantize, source, output, name, args.threads],
        }
        for program, command in commands.items():
            source.read_bytes()  # into the page cache
            cost = run(*command)
            outcome = f"{output.stat().st_size} | {weight_error(args.emtri, source, output):.5f}"
            print(f"| {name} | {program} | {cost.seconds:.2f} | {cost.core_seconds:.2f} | {outcome} |")
            output.unlink()


def growing_jobs(args: argparse.Namespace, folder: Path, times: int) -> Iterator[tuple[str, list[object]]]:
    """Writes each job's input, and gives its name and its arguments."""
    layers = 6 * times
    to_file = ["-o", folder / "output.gguf", "--force", "-t", args.threads]
    (folder / "hollow").mkdir()
    run(sys.executable, SUPPORT / "hollow_model.py", folder / "hollow", 10 * layers, 10 * times)
    yield f"open {10 * layers} real layers in {10 * times} shards", ["inspect", "model", "-m", folder / "hollow"]

    run(sys.executable, SUPPORT / "released_checkpoint.py", folder / "checkpoint", layers)
    yield f"convert {layers} layers of 128 tiny experts", ["convert", folder / "checkpoint", *to_file]

    source = folder / "source.gguf"
    write_source(source, replace(THIN, layers=2 * times))
    for name in args.types:
        yield f"quantise {source.stat().st_size / 1e6:.0f} MB to {name}", ["convert", source, *to_file, "--type", name]


def show_growth(args: argparse.Namespace, folder: Path) -> None:
    print("| Job | Seconds | Core-seconds | Peak MB |\n|---|---|---|---|")
    for times in (1, 10):
        (folder / str(times)).mkdir()
        for name, arguments in growing_jobs(args, folder / str(times), times):
            cost = run(args.emtri, *arguments)
            print(f"| {name} | {cost.seconds:.3f} | {cost.core_seconds:.2f} | {cost.peak_megabytes:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-quantize", type=Path)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--emtri", type=Path, default=Path("build/emtri"))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--types", nargs="+", default=["Q4_K_M"], help="names that mean the same to both")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        (compare if args.llama_quantize else show_growth)(args, Path(folder))


if __name__ == "__main__":
    main()
