"""Files as people save them give what clean ones give, and one that is no text is refused with its cause and cure."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from program import shell

TOOLS = (Path(__file__).parents[2] / "models/demo-tools.json").read_text()
MESSAGE = "Un café\nau lait\n"
BODY = {"messages": [{"role": "user", "content": MESSAGE}]}
OUTPUT = {"tools": [], "prompt_end": "", "output": MESSAGE, "ended_by": "eos"}
# The draws depend on every token of the prompt.
RUN = "run -t 1 -n 4 --seed 1 --thinking disabled"

# A command, with {} for the file, and the clean text.
USES = {
    "prompt": (f"{RUN} -f {{}}", MESSAGE),
    "system": (f"{RUN} -p Hi -sysf {{}}", MESSAGE),
    "tools": (f"{RUN} -p Hi --tools {{}}", TOOLS.replace("weather", "météo", 3).replace("get_météo", "get_weather")),
    "template": (f"{RUN} -p Hi --chat-template-file {{}}", "{# É #}\n{{ messages }}\n"),
    "chat": (f"{RUN} < {{}}", f"/clear\n{MESSAGE}"),
    "body": ("inspect prompt < {}", json.dumps(BODY, indent=1, ensure_ascii=False) + "\n"),
    "output": ("inspect reply < {}", json.dumps(OUTPUT, indent=1, ensure_ascii=False) + "\n"),
}


def use_file(model, use, word, runner=""):
    return shell(f'{runner} "$1" {USES[use][0].format(word)} -m "$2"', model)


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content)
    return shlex.quote(str(folder / name))


def outcome(result):
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout, re.findall(rb"\d+ prompt tokens|warning.*", result.stderr)


def complaint(result):
    assert result.returncode == 1
    return result.stderr.decode().splitlines()[-1]


@pytest.mark.parametrize("use", USES)
def test_how_a_file_is_saved_makes_no_difference(model, tmp_path, use):
    text = USES[use][1]
    clean = saved(tmp_path, text.encode())
    wanted = outcome(use_file(model, use, clean))
    assert wanted[0]
    others = [
        saved(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"), "from Notepad"),
        saved(tmp_path, text.removesuffix("\n").encode(), "à l'été"),
        f"<(cat {clean})",
    ]
    assert [outcome(use_file(model, use, word)) for word in others] == [wanted] * len(others)


@pytest.mark.parametrize("use", USES)
def test_what_is_no_utf8_text_is_refused(model, tmp_path, use):
    command, text = USES[use]
    name = "standard input" if "<" in command else f"{tmp_path}/file"
    line = text[: re.search("[éÉ]", text).start()].count("\n") + 1
    causes = {
        text.encode("utf-16"): "the text is UTF-16",
        text.encode("utf-16-le"): "binary or UTF-16",
        text.encode("latin-1"): f"line {line} has the byte",
        b"\x7fELF\x02\x01\x01\0\0\n": "binary",
    }
    for content, cause in causes.items():
        message = complaint(use_file(model, use, saved(tmp_path, content)))
        assert re.fullmatch(f"emtri: {re.escape(name)}: .*{cause}.*; .* as UTF-8", message)
    assert "Is a directory; name a file" in complaint(use_file(model, use, tmp_path))


def test_a_file_that_may_not_be_read(model, tmp_path):
    word = saved(tmp_path, b"Hi")
    (tmp_path / "file").chmod(0)
    powerless = "setpriv --bounding-set -all --inh-caps -all" if os.geteuid() == 0 else ""
    if shell(f"{powerless} true && ! {powerless} cat {word}").returncode != 0:
        pytest.skip("this user cannot give up the right to read every file")
    assert "Permission denied; give" in complaint(use_file(model, "prompt", word, powerless))


def test_a_lone_carriage_return_ends_no_line_of_a_chat(model, tmp_path):
    word = saved(tmp_path, b"one\rtwo\n")
    assert outcome(use_file(model, "chat", word)) == outcome(use_file(model, "prompt", word))
