#!/usr/bin/env python3
"""Compare `emtri serve` with llama-server on one model, one after the other, and print the figures as JSON.

1. The time to the first token of a long prefix and a few new tokens, sent once a restarted server is ready.
   llama-server is measured as it is, and also with its slot saved and restored by hand.
2. The tokens that several users get in a second, together, behind one deep prefix that is already cached.

Both servers get the same raw token ids, and read their saved caches through a warm page cache."""

import argparse
import json
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from server_process import LOOPBACK, Client, Server, free_port, wait_until

HOUR = 3600
NEW_TOKENS = 8
# Its sparse attention needs flash attention and a cache for each slot. Its cache in RAM would clear idle slots.
LLAMA_NEEDS = "-fa on --no-kv-unified --cache-ram 0 --chat-template chatml"


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def random_tokens(seed: int, count: int) -> list[int]:
    """Printable bytes, which every vocabulary of this family has."""
    return random.Random(seed).choices(range(33, 127), k=count)


def complete(client: Client, prefix: list[int], seed: int, count: int, cached: bool, slot: int = 0) -> None:
    """Generates `count` tokens behind the prefix and some new ones. Fails unless the cache was used as expected."""
    body = {"prompt": prefix + random_tokens(seed, NEW_TOKENS), "n_predict": count, "ignore_eos": True, "seed": seed}
    sampling = {"temperature": 1, "top_k": 40, "top_p": 0.95, "min_p": 0}
    timings = client.call("/completion", body | sampling | {"id_slot": slot})["timings"]
    if timings["predicted_n"] != count or (timings["cache_n"] >= len(prefix)) != cached:
        raise RuntimeError(f"wanted {count} tokens {'with' if cached else 'without'} a cache hit, and got {timings}")


def first_token_seconds(client: Client, prefix: list[int], seed: int, cached: bool) -> float:
    start = time.perf_counter()
    complete(client, prefix, seed, 1, cached)
    return time.perf_counter() - start


def users_rate(client: Client, prefix: list[int], args: argparse.Namespace) -> float:
    """The best of the repetitions."""
    rates = []
    for repetition in range(1, args.repetitions + 1):
        start = time.perf_counter()
        with ThreadPoolExecutor(args.users) as pool:
            seeds = [1000 * repetition + user for user in range(args.users)]
            runs = [pool.submit(complete, client, prefix, seed, args.tokens, True, at) for at, seed in enumerate(seeds)]
        rates.append(args.users * args.tokens / (time.perf_counter() - start))
        for run in runs:
            run.result()
    return float(max(rates))


def shared_flags(args: argparse.Namespace) -> list[str]:
    context = args.users * (args.prefix + NEW_TOKENS + args.tokens + 256)
    return [str(word) for word in ("-m", args.model, "-t", args.threads, "-np", args.users, "-c", context)]


def measure_emtri(args: argparse.Namespace, prefix: list[int], folder: Path) -> dict[str, float]:
    def start() -> Server:
        flags = [*shared_flags(args), "--cache-dir", folder / "emtri", *shlex.split(args.emtri_flags)]
        server = Server(*flags, program=args.emtri)
        server.timeout = HOUR
        return server

    with start() as server:
        cold = first_token_seconds(server, prefix, 1, cached=False)
    with start() as server:
        restarted = first_token_seconds(server, prefix, 2, cached=True)
        rate = users_rate(server, prefix[: args.depth], args)
    return {"cold_seconds": cold, "restarted_seconds": restarted, "users_tokens_per_second": rate}


@contextmanager
def llama_server(command: list[str], folder: Path) -> Iterator[Client]:
    client = Client(free_port(), HOUR)
    command = [*command, "--host", LOOPBACK, "--port", str(client.port)]
    log_path = folder / "llama.log"
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: process.poll() is not None or client.is_healthy(), "llama-server is ready", HOUR)
            if process.poll() is not None:
                raise RuntimeError(f"llama-server ended:\n{log_path.read_text(errors='replace')}")
            yield client
        finally:
            process.terminate()
    if "DENSE attention" in log_path.read_text(errors="replace"):
        raise RuntimeError("llama-server fell back to dense attention, which is another model")


def move_slot(client: Client, action: str, slot: int, name: str) -> None:
    client.call(f"/slots/{slot}?action={action}", {"filename": name})


def measure_llama(args: argparse.Namespace, prefix: list[int], folder: Path) -> dict[str, float]:
    command = [args.llama_server, *shared_flags(args), "--slot-save-path", str(folder)]
    command += shlex.split(f"{LLAMA_NEEDS} {args.llama_flags}")
    # By itself it keeps nothing across a restart, so its first run is also its figure for one.
    with llama_server(command, folder) as client:
        cold = first_token_seconds(client, prefix, 1, cached=False)
        move_slot(client, "save", 0, "prefix")
    with llama_server(command, folder) as client:
        start = time.perf_counter()
        move_slot(client, "restore", 0, "prefix")
        complete(client, prefix, 2, 1, cached=True)
        restored = time.perf_counter() - start
        # Its slots share nothing, so each gets a copy.
        complete(client, prefix[: args.depth], 3, 1, cached=True)
        move_slot(client, "save", 0, "depth")
        for slot in range(1, args.users):
            move_slot(client, "restore", slot, "depth")
        rate = users_rate(client, prefix[: args.depth], args)
    return {"restarted_seconds": cold, "restored_by_hand_seconds": restored, "users_tokens_per_second": rate}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("emtri")
    parser.add_argument("llama_server")
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prefix", type=int, default=16384, help="tokens of the prefix for the restart")
    parser.add_argument("--depth", type=int, default=8192, help="how many of them the users share")
    parser.add_argument("--users", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=192, help="generated for each user")
    parser.add_argument("--repetitions", type=int, default=2, help="of the users' run")
    parser.add_argument("--emtri-flags", default="")
    parser.add_argument("--llama-flags", default="-lm none -b 2048 -ub 2048 --no-repack", help="default: %(default)s")
    args = parser.parse_args()
    if min(args.depth, args.users, args.tokens, args.repetitions) < 1 or args.depth > args.prefix:
        parser.error("the counts must be above 0, and --depth at most --prefix")
    return args


def main() -> None:
    args = parse_arguments()
    prefix = random_tokens(0, args.prefix)
    with tempfile.TemporaryDirectory(prefix="emtri-server-bench-") as folder:
        ours = measure_emtri(args, prefix, Path(folder))
        note(f"emtri: {ours}")
        theirs = measure_llama(args, prefix, Path(folder))
    ratios = {
        "restart": theirs["restarted_seconds"] / ours["restarted_seconds"],
        "restart_against_restoring_by_hand": theirs["restored_by_hand_seconds"] / ours["restarted_seconds"],
        "users": ours["users_tokens_per_second"] / theirs["users_tokens_per_second"],
    }
    results: dict[str, Any] = {"settings": vars(args), "emtri": ours, "llama_server": theirs, "times_better": ratios}
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
