"""Running the built program."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

PROGRAM = os.environ.get("EMTRI_PROGRAM", str(Path(__file__).parents[2] / "build/emtri"))


def emtri(*arguments, stdin=b""):
    return subprocess.run([PROGRAM, *map(str, arguments)], input=stdin, capture_output=True, timeout=900, check=False)


def shell(script, *arguments):
    """Runs a line of bash, in which "$@" is the program with these arguments."""
    command = ["bash", "-c", script, "bash", PROGRAM, *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=900, check=False)


def output_of(*arguments, stdin=b""):
    result = emtri(*arguments, stdin=stdin)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def refusal(*arguments, status=1, stdin=b""):
    """The one line with which the program fails."""
    result = emtri(*arguments, stdin=stdin)
    lines = result.stderr.decode(errors="replace").splitlines()
    assert (result.returncode, len(lines), result.stdout) == (status, 1, b""), result
    return lines[0]


class Evaluation(NamedTuple):
    """Each has a row for each position."""

    logits: np.ndarray
    experts: np.ndarray
    blocks: np.ndarray


def write_tokens(folder, tokens):
    path = folder / "tokens.i32"
    np.asarray(tokens, "<i4").tofile(path)
    return path


def evaluate(folder, model, tokens, *options):
    outputs = {"logits": "<f4", "experts": "<i4", "blocks": "<i4"}
    flags = [word for name in outputs for word in (f"--{name}", folder / name)]
    output_of("eval", "-m", model, "--tokens", write_tokens(folder, tokens), *flags, *options)
    return Evaluation(*(np.fromfile(folder / name, kind).reshape(len(tokens), -1) for name, kind in outputs.items()))


def row_errors(got, wanted):
    """Each position's largest absolute error. A NaN fails here, since it would pass some comparisons."""
    assert got.shape == wanted.shape
    assert np.isfinite(got).all()
    return np.abs(got - wanted).max(axis=1)


def relative_rms(got, wanted):
    assert np.isfinite(got).all()
    return np.sqrt(np.mean((got - wanted) ** 2)) / wanted.std()
