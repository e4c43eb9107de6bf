"""Whole commands, with each of their allocations failing in turn. A run that does without gives the same result."""

import json
import re

import numpy as np
import pytest

from faults import Faults
from media_files import encoded, noise, write_clip
from reciter import CHOICE_BIAS, WIDTH, Reciter
from small_memory import ram_for
from vision_checkpoint import random_vision_checkpoint

TAG = "]<]minimax[>["
CALL = [f"{TAG}<tool_call>\n", f'{TAG}<invoke name="look">', f"{TAG}<at>1{TAG}</at>", f"{TAG}</invoke>\n"]
RECITER = Reciter({"answer": ["Hm.", "</mm:think>", "Yes."], "call": ["</mm:think>", *CALL, f"{TAG}</tool_call>"]})
SCHEMA = {"type": "object", "properties": {"at": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
SMALL = ["-c", 4096, "-ub", 64, "-t", 1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return RECITER.write(tmp_path_factory.mktemp("models") / "model.gguf")


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    tower = random_vision_checkpoint(text_width=WIDTH).write(tmp_path_factory.mktemp("towers") / "tower.gguf")
    return ["--mmproj", tower, "--image-max-tokens", 4]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, model):
    """Gives the output of the run that no fault struck. With one ledger, what commands share is swept once."""
    faults = Faults("memory", tmp_path_factory.mktemp("faults"))

    def run(*arguments, stdin=b"", essence=output_and_prompts):
        *struck, clean = faults.sweep(*arguments, "-m", model, stdin=stdin)
        assert struck
        assert {essence(result) for result in struck if result.returncode == 0} <= {essence(clean)}
        return clean.stdout.decode()

    return run


def output_and_prompts(result):
    return result.stdout, *re.findall(rb"\d+ prompt tokens", result.stderr)


def reciting(script):
    return ["run", *SMALL, "--thinking", "enabled", "-l", f"{RECITER.first_tokens[script]}+{CHOICE_BIAS}"]


def test_inspect(sweep):
    assert "MiniMax-M3" in sweep("inspect", "model")
    assert json.loads(sweep("inspect", "tokens", "--plain", stdin="é!".encode())) == list("é!".encode())
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    assert "user\nHi" in sweep("inspect", "prompt", stdin=json.dumps(body).encode())
    output = {"tools": [], "prompt_end": "<mm:think>", "output": "Hm.</mm:think>Yes.", "ended_by": "eos"}
    assert json.loads(sweep("inspect", "reply", stdin=json.dumps(output).encode()))["content"] == "Yes."


def test_plan(sweep):
    assert json.loads(sweep("plan", "--ram", "1G", "--vram", "8G", "-c", 999, "-o", "json"))["context"] == 999


def test_one_answer(sweep):
    assert sweep(*reciting("answer"), "-t", 2, "-sys", "Be brief.", "-f", "-", stdin=b"Hi") == "Yes.\n"


def test_a_chat_with_tools(sweep, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    output = sweep(*reciting("call"), "--tools", tmp_path / "tools.json", stdin=b"Look\nnothing\n")
    assert output.replace(" ", "") == 'look({"at":1})\n' * 2


def test_a_picture(sweep, seeing):
    assert sweep(*reciting("answer"), *seeing, "--image", "-", "-p", "See", stdin=encoded(noise(50, 60))) == "Yes.\n"


def test_a_video(sweep, seeing, tmp_path):
    clip = write_clip(tmp_path / "clip.nut", np.zeros((1, 56, 56, 3)), 1, "-codec", "rawvideo")
    assert sweep(*reciting("answer"), *seeing, "--video", clip, "-p", "See") == "Yes.\n"


def test_bench(sweep, model):
    # With experts on disk it does not measure the memory's rate, which takes seconds.
    options = [*SMALL, "--ram", ram_for(model, 0.9, *SMALL), "-p", 4, "-n", 1, "-d", 20, "-r", 1, "-o", "json"]
    rows = json.loads(sweep("bench", *options, essence=lambda result: len(json.loads(result.stdout))))
    assert [(row["n_prompt"], row["n_gen"]) for row in rows] == [(4, 0), (0, 1)]
