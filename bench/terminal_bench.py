"""Time the commands outside the model: terminal_bench.py PROGRAM FOLDER, with the folder that workloads.py wrote.

Each figure is the best of a few runs on one thread. A whole command counts in processor time, ffmpeg's included.
Pictures and video use the demo model's tower, and are made by ffmpeg.
"""

import base64
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from server_process import Server

TAG = "]<]minimax[>["
REPEATS = 3
Row = tuple[str, list[float]]  # seconds at the usual size, and perhaps at ten times it


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Bench:
    def __init__(self, program: str, data: Path, scratch: Path) -> None:
        self.program = program
        self.scratch = scratch
        self.model = ["-m", str(data / "thin.gguf")]
        self.run = ["run", *self.model, "-t", "1", "--seed", "1", "--thinking", "disabled"]
        self.bodies = [(data / f"{name}.json").read_bytes() for name in ("1mb", "10mb")]
        self.text = "".join(message["content"] for message in json.loads(self.bodies[1])["messages"])

    def call(self, *arguments: object, stdin: bytes = b"", expected: str = "") -> str:
        """Gives all that it wrote. It must succeed, or else fail with the expected words."""
        result = subprocess.run([self.program, *map(str, arguments)], input=stdin, capture_output=True, check=False)
        notes = result.stderr.decode()
        if expected not in notes or bool(result.returncode) != bool(expected):
            raise RuntimeError(f"{arguments} ended with {result.returncode}: {notes}")
        return result.stdout.decode() + notes

    def seconds(self, *arguments: object, stdin: bytes = b"", expected: str = "", repeats: int = REPEATS) -> float:
        def once() -> float:
            start = children_seconds()
            self.call(*arguments, stdin=stdin, expected=expected)
            return children_seconds() - start

        return min(once() for _ in range(repeats))

    def until_the_model(self, *arguments: object, stdin: bytes) -> float:
        """A prompt that is too long is read, rendered and tokenized, and then refused."""
        return self.seconds(*self.run, "-c", 1, *arguments, stdin=stdin, expected="tokens are more than", repeats=1)

    def make(self, name: str, source: str, *options: str) -> Path:
        path = self.scratch / name
        subprocess.run(["ffmpeg", "-loglevel", "error", "-f", "lavfi", "-i", source, *options, path], check=True)
        return path


def starts(bench: Bench) -> Iterator[Row]:
    yield "`--help`", [bench.seconds("--help")]
    yield "`inspect model`", [bench.seconds("inspect", "model", *bench.model)]
    yield "`inspect tokens`, no text", [bench.seconds("inspect", "tokens", *bench.model)]
    yield "`plan --ram 128G`", [bench.seconds("plan", *bench.model, "--ram", "128G")]
    yield "`plan`, which measures the memory", [bench.seconds("plan", *bench.model, repeats=1)]
    yield "`run -p Hi -n 1`", [bench.seconds(*bench.run, "-p", "Hi", "-n", 1)]


def reply_case(text: str) -> bytes:
    tool = {"name": "write", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}
    call = f'{TAG}<tool_call>\n{TAG}<invoke name="write">{TAG}<text>{text}{TAG}</text>{TAG}</invoke>\n{TAG}</tool_call>'
    tools = [{"type": "function", "function": tool}]
    return json.dumps({"tools": tools, "prompt_end": "", "output": call, "ended_by": "eos"}).encode()


def long_inputs(bench: Bench) -> Iterator[Row]:
    texts = [bench.text[:count].encode() for count in (500_000, 5_000_000)]
    tools = [json.dumps(json.loads(body)["tools"]).encode() for body in bench.bodies]
    replies = [reply_case(bench.text[:count]) for count in (100_000, 1_000_000)]
    yield "`run -f`, 0.5 MB, up to the model", [bench.until_the_model("-f", "-", stdin=text) for text in texts]
    yield (
        "`run --tools`, 128, up to the model",
        [bench.until_the_model("-p", "Hi", "--tools", "-", stdin=declared) for declared in tools],
    )
    for subject, size, inputs in (
        ("tokens", "0.5 MB", texts),
        ("prompt", "1 MB", bench.bodies),
        ("reply", "a 100 KB argument", replies),
    ):
        seconds = [bench.seconds("inspect", subject, *bench.model, stdin=given, repeats=1) for given in inputs]
        yield f"`inspect {subject}`, {size}", seconds


def tokens(bench: Bench) -> Iterator[Row]:
    def run_step(count: int) -> float:
        notes = bench.call(*bench.run, "-p", "Hi", "-n", count)
        return 1 / float(re.findall(r"generated at ([\d.]+)/s", notes)[-1])

    counts = (30, 300)
    options = ["-t", 1, "-p", 0, "-n", ",".join(map(str, counts)), "-d", 150, "-r", REPEATS, "-o", "json"]
    rows, _ = json.JSONDecoder().raw_decode(bench.call("bench", *bench.model, *options))
    yield "a step of `bench`, of 30", [1 / row["best_ts"] for row in rows]
    yield "a token of `run`, of 30", [min(run_step(count) for _ in range(REPEATS)) for count in counts]


def turns(bench: Bench) -> Iterator[Row]:
    pipe = subprocess.PIPE
    command = [bench.program, *bench.run, "-n", "1"]
    seconds = []
    with subprocess.Popen(command, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe, text=True, bufsize=1) as chat:
        assert chat.stdin and chat.stderr
        for turn in range(200 + REPEATS):
            start = time.perf_counter()
            chat.stdin.write(f"Turn {turn}: {' '.join(bench.text[:300].split())}.\n")
            next(line for line in chat.stderr if "generated at" in line)
            seconds.append(time.perf_counter() - start)
    for turn in 2, 20, 200:
        yield f"a chat's turn {turn}, with the model", [min(seconds[turn - 1 :][:REPEATS])]


def media(bench: Bench) -> Iterator[Row]:
    inspect = ["inspect", "media"]
    as_jpeg = ["-frames", "1", "-q", "5", "-pix_fmt", "yuvj420p"]
    photo = bench.make("photo.jpg", "testsrc2=s=4000x3000,noise=alls=12", *as_jpeg)
    screen = bench.make("screen.png", "testsrc2=s=3840x2160", "-frames", "1", "-pix_fmt", "rgba")
    small = bench.make("small.jpg", "testsrc2=s=1280x720,noise=alls=20", *as_jpeg)
    clips = [bench.make(f"{length}.mp4", f"testsrc2=s=640x360:d={length}", "-codec", "mpeg4") for length in (3, 30)]
    yield "`inspect media`, a JPEG of 12 megapixels", [bench.seconds(*inspect, "--image", photo)]
    yield "`inspect media`, a 4K PNG", [bench.seconds(*inspect, "--image", screen)]
    yield (
        "`inspect media`, 20 JPEGs of 1280 x 720",
        [bench.seconds(*inspect, *["--image", small] * count, repeats=1) for count in (20, 200)],
    )
    yield "`inspect media`, a clip of 3 s", [bench.seconds(*inspect, "--video", clip, repeats=1) for clip in clips]
    with Server("-t", 1, program=bench.program) as server:
        yield (
            f"counting a request's tokens, 20 known pictures of {small.stat().st_size // 1000} KB",
            [known_pictures_seconds(server, small.read_bytes(), count) for count in (20, 200)],
        )


def known_pictures_seconds(server: Server, picture: bytes, count: int) -> float:
    # Bytes after a JPEG's end make it another file.
    files = (base64.b64encode(picture + b"%d" % number).decode() for number in range(count))
    parts = [{"type": "image", "source": {"type": "base64", "data": data}} for data in files]
    body = json.dumps({"messages": [{"role": "user", "content": parts}]}).encode()
    seconds = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        server.call("/v1/messages/count_tokens", body)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main() -> None:
    program, data = sys.argv[1:]
    with tempfile.TemporaryDirectory(prefix="emtri-bench-") as scratch:
        bench = Bench(program, Path(data), Path(scratch))
        print("| Case | ms | At ten times the size |\n|---|--:|--:|")
        for group in starts, long_inputs, tokens, turns, media:
            for name, seconds in group(bench):
                cells = [f"{1000 * value:.{2 if value < 0.01 else 0}f}" for value in seconds]
                print(f"| {name} | {cells[0]} | {''.join(cells[1:])} |", flush=True)


if __name__ == "__main__":
    main()
