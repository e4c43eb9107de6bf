"""A chat on a terminal: keys, pastes, and text that must not act as escape sequences."""

import re

import pytest

from program import refusal
from terminal import Terminal

ONLY_X = ["--thinking", "disabled", "--logit-bias", f"{ord('x')}+100"]
BRACKETS_ON = "\x1b[?2004h"
CODE = "#define café \\\n\tsome(code) \\\n\n/exit\n"


@pytest.fixture
def cramped(model):
    """A chat that has room for no message, and so tells the length of each."""
    terminal = Terminal("run", "-m", model, "-c", 100, LC_ALL="C")
    assert BRACKETS_ON in terminal.read_until("> ")
    yield terminal
    terminal.read_until("> ")
    terminal.type("\x04")
    assert terminal.exit_status() == 0


def assert_sent(terminal, model, message):
    wanted = refusal("run", "-m", model, "-c", 100, "-f", "-", stdin=message.encode())
    assert re.findall(r"emtri: .*", terminal.read_until("anew"))[-1] == f"{wanted}; /clear starts the chat anew"


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n"])
def test_a_paste_is_kept_as_it_is_and_waits_for_enter(cramped, model, line_break):
    cramped.type("Read ")
    cramped.paste(CODE.replace("\n", line_break))
    cramped.read_until(BRACKETS_ON)
    cramped.type("Why?\r")
    assert_sent(cramped, model, f"Read {CODE}Why?")


@pytest.mark.parametrize("text", [CODE * 3_000, "word " * 20_000], ids=["lines", "one line"])
def test_a_huge_paste_is_one_message(cramped, model, text):
    cramped.paste(text)
    cramped.read_until(BRACKETS_ON)
    cramped.type("\r")
    assert_sent(cramped, model, text)


def test_a_short_paste_can_be_edited(cramped, model):
    cramped.paste("naïve\ttexté")
    cramped.type("\x7f\r")
    assert_sent(cramped, model, "naïve\ttext")


def test_an_unmarked_paste_is_one_message(cramped, model):
    cramped.type(CODE.replace("\n", "\r"))
    assert_sent(cramped, model, CODE)


def test_ctrl_c_discards_what_was_pasted(cramped, model):
    cramped.paste(CODE)
    cramped.read_until(BRACKETS_ON + "  ")
    cramped.wait_until_idle()
    cramped.type("\x03")
    cramped.read_until("> ")
    cramped.type("Hi\r")
    assert_sent(cramped, model, "Hi")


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
    assert "\ufffd" * 3 + "\r\n" in terminal.read_until("generated")
    assert terminal.exit_status() == 0


def test_nor_do_those_of_a_request(model):
    terminal = Terminal("inspect", "prompt", "-m", model)
    terminal.type('{"messages": [{"role": "user", "content": "a\\u001b[2J\\u009b2J\\u007f\\u00a0\\tb"}]}\n\x04')
    assert "user\r\na\ufffd[2J\ufffd2J\ufffd\u00a0\tb" in terminal.read_until("]~b]ai")
    assert terminal.exit_status() == 0


def test_nor_those_of_a_name():
    assert refusal("run", "-f", "a\x1b[2J\x9b2J\x7fb").startswith("emtri: a [2J  2J b: No such file")
