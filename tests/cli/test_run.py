"""emtri run, with the demo model and, for answers that never end, a random one."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from program import PROGRAM, emtri, output_of, refusal, shell

TOOLS = Path(__file__).parents[2] / "models/demo-tools.json"
ONLY_X = ["--thinking", "disabled", "--logit-bias", f"{ord('x')}+100"]


def test_the_demo_says_what_it_is_with_its_reasoning_set_apart():
    result = emtri("run", "-p", "Hello! What are you?", "--thinking", "enabled", "--temp", 0)
    assert result.returncode == 0
    assert b"Emtri" in result.stdout
    assert b"think" not in result.stdout
    assert b"thinking: " in result.stderr


def test_the_demo_calls_tools_and_answers_from_their_results():
    turns = b"What is the weather in Tromso?\nsnowy, -7 C\nWhat is 482 * 17?\n8194\n"
    weather_call, weather, sum_call, product = output_of("run", "--tools", TOOLS, "--temp", 0, stdin=turns).splitlines()
    assert re.fullmatch(r'get_weather\(\{"city": ?"Tromso"\}\)', weather_call)
    assert "snowy" in weather
    assert "-7" in weather
    assert re.fullmatch(r'calculator\(\{"expression": ?"482 \* 17"\}\)', sum_call)
    assert "8194" in product


def test_a_chat_evaluates_only_what_is_new_until_it_is_cleared(model):
    result = emtri("run", "-m", model, "-n", 3, *ONLY_X, stdin=b"one\r\n \ntwo\\\nlines\n/clear \nthree\n/exit\nfour\n")
    assert result.stdout == b"xxx\n" * 3
    first, second, third = (
        tuple(map(int, pair)) for pair in re.findall(rb"(\d+) prompt tokens \((\d+) ", result.stderr)
    )
    assert second[1] == first[0] + 2
    assert third[0] == first[0] + len("three") - len("one")


def test_a_seed_repeats_the_answer(model):
    def answer(seed):
        return output_of("run", "-m", model, "-p", "Hi", "-n", 30, "--thinking", "disabled", "--seed", seed)

    assert answer(1) == answer(1) != answer(2)


def test_the_context_bounds_the_prompt_and_the_answer(model):
    assert "more than the context of 100" in refusal("run", "-m", model, "-p", "Hi", "-c", 100)
    result = emtri("run", "-m", model, "-p", "Hi", "-c", 900, *ONLY_X)
    assert result.returncode == 0
    assert b"the answer is cut off" in result.stderr


def test_bad_inputs_are_named(model, tmp_path):
    assert "nowhere.txt" in refusal("run", "-m", model, "-f", tmp_path / "nowhere.txt")
    assert "empty" in refusal("run", "-m", model, "-f", "-", stdin=b"\r\n")
    (tmp_path / "tools.json").write_text("[{")
    assert "tools.json" in refusal("run", "-m", model, "-p", "Hi", "--tools", tmp_path / "tools.json")
    assert "999" in refusal("run", "-m", model, "-p", "Hi", "--logit-bias", "999+1", status=2)


def test_ctrl_c_ends_a_piped_chat(model):
    command = [PROGRAM, "run", "-m", model, *ONLY_X]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"one\ntwo\n")
        process.stdin.flush()
        assert process.stdout.read(1) == b"x"
        process.send_signal(signal.SIGINT)
        _, notes = process.communicate()
    assert (process.returncode, notes.count(b"generated")) == (130, 1)


def notes_of(result):
    """Without the progress that a slow machine shows."""
    return [line for line in result.stderr.decode().splitlines() if not line.endswith(" %")]


@pytest.mark.parametrize(
    ("ending", "last_words"),
    [
        (">/dev/full", "cannot write the output: No space left on device"),
        (">&-", "cannot write the output: Bad file descriptor"),
        ("<&-", "standard input: Bad file descriptor"),
    ],
)
def test_a_broken_stream_ends_an_endless_chat(model, ending, last_words):
    result = shell(f'yes | "$@" {ending}', "run", "-m", model, *ONLY_X)
    assert (result.returncode, notes_of(result)) == (1, [f"emtri: {last_words}"])


def test_a_reader_that_leaves_ends_the_answer_quietly(model):
    result = shell('"$@" | head -c 3; exit ${PIPESTATUS[0]}', "run", "-m", model, "-p", "Hi", *ONLY_X)
    assert (result.returncode, result.stdout, notes_of(result)) == (128 + signal.SIGPIPE, b"xxx", [])
