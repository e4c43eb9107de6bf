"""Runs one fuzz target: a short seeded run, or for $FUZZ_SECONDS on a corpus that is kept beside the program.

The target's seeds.py has `seeds()`, which yields inputs as bytes; `WORDS`, a dictionary of bytes; `MAX_BYTES`, the
longest input; and `RUNS`, the length of the short run. A finding is saved beside the program, which replays it.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path


def dictionary(words):
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words)


def main():
    program = Path(sys.argv[1])
    target = runpy.run_path(str(Path(__file__).parent / program.name.removeprefix("fuzz_") / "seeds.py"))
    with tempfile.TemporaryDirectory(prefix="emtri-fuzz-") as scratch:
        words, seeds = Path(scratch, "words"), Path(scratch, "seeds")
        words.write_text(dictionary(target["WORDS"]))
        seeds.mkdir()
        for number, seed in enumerate(target["seeds"]()):
            (seeds / str(number)).write_bytes(seed)

        flags = [f"-dict={words}", f"-max_len={target['MAX_BYTES']}", f"-artifact_prefix={program}-", "-timeout=60"]
        if seconds := os.environ.get("FUZZ_SECONDS"):
            corpus = program.with_suffix(".corpus")
            corpus.mkdir(exist_ok=True)
            flags += [f"-max_total_time={seconds}", "-print_final_stats=1", corpus]
        else:
            flags += ["-seed=1", f"-runs={target['RUNS']}"]
        return subprocess.run([program, *flags, seeds], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
