"""emtri run with pictures and video, which the demo model really looks at."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from media_files import write_clip
from program import PROGRAM, emtri, output_of, shell

RED_CIRCLE = Path(__file__).parents[2] / "models/demo-picture.png"
RUN = ["run", "--temp", 0, "-t", 1]


def triangle(colour, left=20):
    picture = Image.new("RGB", (140, 112), "white")
    ImageDraw.Draw(picture).polygon([(left, 95), (left + 80, 95), (left + 40, 20)], colour)
    return picture


def test_a_picture_and_a_video_are_described(tmp_path):
    assert output_of(*RUN, "--image", RED_CIRCLE, "-p", "What is this?") == "I see a red circle.\n"
    frames = [np.asarray(triangle("blue", left)) for left in range(10, 40)]
    clip = write_clip(tmp_path / "clip.webm", frames, 10, "-codec", "libvpx")
    assert output_of(*RUN, "--video", clip, "-p", "What is this?") == "I see a blue triangle.\n"


def test_pipes_serve_as_files(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [np.asarray(triangle("blue"))] * 2, 1, "-codec", "mpeg4")
    answer = shell(f'"$@" --video <(cat {clip})', *RUN, "-p", "What is this?")
    assert answer.stdout == b"I see a blue triangle.\n"
    assert output_of(*RUN, "--image", "-", "-p", "What?", stdin=RED_CIRCLE.read_bytes()) == "I see a red circle.\n"


def test_a_chat_attaches_files_however_their_paths_are_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "my photo.jpg"
    triangle("green").save(path)
    turns = [f"/image {typed}\nAnd this?\n" for typed in (path, f"'{path}' ", r"~/my\ photo.jpg")]
    answers = output_of(*RUN, "--image", RED_CIRCLE, stdin="".join(["What is this?\n", *turns]).encode())
    assert answers == "I see a red circle.\n" + "I see a green triangle.\n" * 3


def test_a_typed_path_runs_no_command(tmp_path):
    result = emtri(*RUN, stdin=f"/image $(touch {tmp_path}/made)\n".encode())
    assert (result.returncode, b"No such file" in result.stderr) == (1, True)
    assert not (tmp_path / "made").exists()


def test_a_tower_that_is_overwritten_before_its_first_picture_is_not_used(tmp_path):
    tower = Path(shutil.copy(RED_CIRCLE.with_name("demo-mmproj.gguf"), tmp_path))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PROGRAM, *map(str, RUN), "--mmproj", tower], bufsize=0, **pipes) as chat:
        chat.stdin.write(b"Hello!\n")
        assert chat.stdout.readline()
        tower.write_bytes(tower.read_bytes()[::-1])
        _, log = chat.communicate(f"/image {RED_CIRCLE}\nWhat is this?\n".encode())
    assert (chat.returncode, b"changed while it was in use" in log) == (1, True)
