"""emtri run, with the demo model and, for answers that never end, a random one."""

import os
import pty
import re
import select
import signal
from pathlib import Path

import pytest

from checkpoint import random_checkpoint
from program import PROGRAM, emtri, output_of, refusal

TOOLS = Path(__file__).parents[2] / "models/demo-tools.json"
ONLY_X = ["--thinking", "disabled", "--logit-bias", f"{ord('x')}+100"]


@pytest.fixture
def model(tmp_path):
    return random_checkpoint().write(tmp_path / "model.gguf")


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
    result = emtri("run", "-m", model, "-n", 3, *ONLY_X, stdin=b"one\r\n\ntwo\\\nlines\n/clear\nthree\n/exit\nfour\n")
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


class Terminal:
    def __init__(self, *arguments):
        self.process, self.descriptor = pty.fork()
        if self.process == 0:
            os.execve(PROGRAM, [PROGRAM, *map(str, arguments)], {**os.environ, "TERM": "xterm"})

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def read_until(self, text):
        seen = b""
        while text.encode() not in seen:
            if not select.select([self.descriptor], [], [], 120)[0]:
                os.kill(self.process, signal.SIGKILL)
                pytest.fail(f"no {text!r} in {seen!r}")
            seen += os.read(self.descriptor, 1)
        return seen.decode()

    def exit_status(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.process, 0)[1])


def test_ctrl_c_stops_the_answer_and_not_the_chat(model):
    terminal = Terminal("run", "-m", model, *ONLY_X)
    terminal.read_until("> ")
    for _ in range(2):
        terminal.type("go\r")
        terminal.read_until("xxxx")
        terminal.type("\x03")
        terminal.read_until("generated")
        terminal.read_until("> ")
    # Ctrl-A moves to the start of the line.
    terminal.type("exit\x01/\r")
    assert terminal.exit_status() == 0


def test_the_models_escape_characters_do_not_reach_a_terminal(model):
    terminal = Terminal("run", "-m", model, "-p", "Hi", "-n", 3, "--thinking", "disabled", "--logit-bias", "27+100")
    assert terminal.read_until("generated").startswith("\ufffd" * 3)
    assert terminal.exit_status() == 0
