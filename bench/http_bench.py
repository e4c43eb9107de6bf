#!/usr/bin/env python3
"""Time each HTTP API on loopback, with models of next to no arithmetic, and print a Markdown table.

A time is the best of a few, from a request's first byte to its answer's last, on a connection that was used before.
Requests are encoded beforehand and answers checked afterwards, so that this client is not what is timed."""

import argparse
import base64
import dataclasses
import gzip
import json
import math
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from dialects import as_messages, as_responses
from server_bench import llama_server, note
from workloads import THIN, Json, Writer, tokenizer_keys

from architecture import model_metadata, tensor_shapes
from gguf_writer import write_gguf
from server_process import LOOPBACK, Client, Server
from synth_gguf import random_tensor

# A row's first two cells, and a function for its seconds at each size.
Row = tuple[str, list[Callable[[], float]]]
Figures = dict[str, list[float]]

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
APIS: dict[str, tuple[str, Callable[[Json], Json]]] = {
    "chat completions": (CHAT, dict),
    "Responses": ("/v1/responses", as_responses),
    "Messages": ("/v1/messages", as_messages),
}
MODES = {"plain": False, "streamed": True}
MODELS = Path(__file__).parents[1] / "models"
FLAGS = ["-t", "1", "-np", "1", "-c", "131072"]
MOST_REPETITIONS, ENOUGH_SECONDS = 10, 0.25
TOKEN_COUNTS, TOKEN_ROUNDS = [8, 80], 5
LONG_TOKEN = "abcdefgh" * 16
NORMAL_TOKEN = 1
PICTURE_BYTES = 100_000


def read_answer(connection: socket.socket) -> bytearray:
    answer = bytearray()

    def read_until(condition: Callable[[], bool]) -> None:
        while not condition():
            if not (piece := connection.recv(1 << 18)):
                raise RuntimeError(f"the connection was closed after {bytes(answer[-300:])!r}")
            answer.extend(piece)

    read_until(lambda: b"\r\n\r\n" in answer)
    body_start = answer.index(b"\r\n\r\n") + 4
    if length := re.search(rb"(?i)content-length: (\d+)", answer[:body_start]):
        end = body_start + int(length[1])
        read_until(lambda: len(answer) >= end)
    else:
        read_until(lambda: answer.endswith(b"\r\n0\r\n\r\n"))
    return answer


def encode(path: str, body: Json, zipped: bool = False) -> bytes:
    data = json.dumps(body, ensure_ascii=False).encode()
    data, encoding = (gzip.compress(data), "Content-Encoding: gzip\r\n") if zipped else (data, "")
    head = f"POST {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Type: application/json\r\n{encoding}"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def request_seconds(client: Client, request: bytes, at_least: int = 0) -> float:
    """NaN for a refusal, or for an answer of under `at_least` bytes."""
    with socket.create_connection((LOOPBACK, client.port), client.timeout) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(f"GET /health HTTP/1.1\r\nHost: {LOOPBACK}\r\n\r\n".encode())
        read_answer(connection)
        start = time.perf_counter()
        connection.sendall(request)
        answer = read_answer(connection)
        seconds = time.perf_counter() - start
    if not answer.startswith(b"HTTP/1.1 200") or b'"error":{' in answer or len(answer) < at_least:
        note(f"an answer ends in {bytes(answer[-300:])!r}")
        return math.nan
    return seconds


def best_of(times: list[float]) -> float:
    return math.nan if any(map(math.isnan, times)) else min(times)


def timed(client: Client, path: str, body: Json, zipped: bool = False, at_least: int = 0) -> Callable[[], float]:
    def best_seconds() -> float:
        request = encode(path, body, zipped)
        times: list[float] = []
        while len(times) < MOST_REPETITIONS and sum(times) < ENOUGH_SECONDS:
            times.append(request_seconds(client, request, at_least))
        return best_of(times)

    return best_seconds


def timed_when_cached(client: Client, path: str, body: Json, zipped: bool = False) -> Callable[[], float]:
    def best_seconds() -> float:
        request_seconds(client, encode(path, body, zipped))
        return timed(client, path, body, zipped)()

    return best_seconds


# ---- The cases ----


def request_rows(client: Client, folder: Path) -> Iterator[Row]:
    chats = [json.loads((folder / f"{name}.json").read_text()) for name in ("small", "100k-tokens")]
    apis = APIS | {"completions": (COMPLETIONS, lambda chat: client.call("/apply-template", chat))}
    one_token = {"max_tokens": 1, "max_output_tokens": 1}
    sizes = "small / 100K tokens"
    for api, (path, spell) in apis.items():
        for mode, stream in MODES.items():
            bodies = [spell(chat) | one_token | {"stream": stream} for chat in chats]
            yield f"Cached request, {api}, {mode} | {sizes}", [timed_when_cached(client, path, b) for b in bodies]
    cases = [timed_when_cached(client, CHAT, chat | one_token, zipped=True) for chat in chats]
    yield f"Cached request, chat completions, gzip | {sizes}", cases


def text_rows(client: Client, folder: Path) -> Iterator[Row]:
    chats = [json.loads((folder / f"{name}.json").read_text()) for name in ("1mb", "10mb")]
    counts = [timed(client, "/v1/messages/count_tokens", as_messages(chat)) for chat in chats]
    yield "count_tokens | 1 MB / 10 MB", counts
    yield "apply-template | 1 MB / 10 MB", [timed(client, "/apply-template", chat) for chat in chats]
    # Ten megabytes would be past the limit on the values of a request.
    text = Writer().text(700_000)
    tokens = client.call("/tokenize", {"content": text})["tokens"]
    yield "tokenize | 0.7 MB / 7 MB", [timed(client, "/tokenize", {"content": text * n}) for n in (1, 10)]
    yield "detokenize | 0.7 MB / 7 MB", [timed(client, "/detokenize", {"tokens": tokens * n}) for n in (1, 10)]


def step_seconds(*bench_command: object) -> float:
    """The best of `emtri bench` or llama-bench, which draw no tokens."""
    flags = ["-t", 1, "-p", 0, "-n", max(TOKEN_COUNTS), "-r", MOST_REPETITIONS, "-o", "json"]
    output = subprocess.run(list(map(str, [*bench_command, *flags])), capture_output=True, check=True).stdout
    (row,) = json.loads(output)
    return 1 / float(row.get("best_ts") or max(row["samples_ts"]))


def token_rows(client: Client, label: str, step: Callable[[], float]) -> Iterator[Row]:
    chat = {"messages": [{"role": "system", "content": "Go"}, {"role": "user", "content": "on"}], "tools": []}
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": max(TOKEN_COUNTS)}
    answer_format = {"type": "json_schema", "json_schema": {"name": "list", "schema": schema}}
    cases: dict[str, tuple[str, Json]] = {api: (path, spell(chat)) for api, (path, spell) in APIS.items()}
    cases |= {
        "completions": (COMPLETIONS, {"prompt": "Go on"}),
        "with 20 logprobs": (CHAT, chat | {"logprobs": True, "top_logprobs": 20}),
        "with a JSON schema": (CHAT, chat | {"response_format": answer_format}),
    }
    common = {"stream": True, "ignore_eos": True, "seed": 1, "chat_template_kwargs": {"enable_thinking": False}}

    requests = {
        (name, count): encode(path, body | common | {"max_tokens": count + 1, "max_output_tokens": count + 1})
        for name, (path, body) in cases.items()
        for count in (0, *TOKEN_COUNTS)
    }

    @cache
    def best() -> dict[tuple[str, int], float]:
        """In turns, since the step's speed drifts by more than what is sought."""
        rounds = [{key: request_seconds(client, data) for key, data in requests.items()} for _ in range(TOKEN_ROUNDS)]
        return {key: best_of([times[key] for times in rounds]) for key in requests}

    def cost(name: str, count: int) -> float:
        return (best()[name, count] - best()[name, 0]) / count - step()

    sizes = " / ".join(map(str, TOKEN_COUNTS))
    for name in cases:
        costs: list[Callable[[], float]] = [partial(cost, name, count) for count in TOKEN_COUNTS]
        yield f"A streamed token, {label}, {name} | {sizes} tokens", costs


def argument_rows(client: Client) -> Iterator[Row]:
    """The grammar opens a call, and a bias fills its argument with the long token."""
    parameters = {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]}
    tool = {"type": "function", "function": {"name": "write", "description": "", "parameters": parameters}}
    chat = {"messages": [{"role": "system", "content": "Go"}, {"role": "user", "content": "on"}], "tools": [tool]}
    long_token = client.call("/v1/models")["data"][0]["meta"]["n_vocab"] - 1
    members = {"stream": True, "thinking": False, "tool_choice": "required", "logit_bias": {long_token: 100}}
    for api, (path, spell) in APIS.items():
        bodies = {size: spell(chat) | members | {"max_tokens": size // len(LONG_TOKEN)} for size in (10**5, 10**6)}
        cases = [timed(client, path, body, at_least=size) for size, body in bodies.items()]
        yield f"A streamed tool argument, with the model's steps, {api} | 100 KB / 1 MB", cases


def picture_rows(client: Client) -> Iterator[Row]:
    """Bytes after a PNG's end make each file large and unlike the others."""
    picture = (MODELS / "demo-picture.png").read_bytes()
    files = (base64.b64encode(picture + random.Random(seed).randbytes(PICTURE_BYTES)).decode() for seed in range(200))
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{file}"}} for file in files]
    bodies = [{"messages": [{"role": "user", "content": parts[:count]}], "max_tokens": 1} for count in (20, 200)]
    yield "Cached pictures of 100 KB | 20 / 200", [timed_when_cached(client, CHAT, body) for body in bodies]


# ---- The servers ----


def write_long_token_model(path: Path) -> Path:
    """The thin model with the demo's small vocabulary, and one long token at its end."""
    keys: Json = tokenizer_keys(MODELS / "demo.gguf")
    tokens = keys["tokenizer.ggml.tokens"]
    # Random tensors come in blocks of eight such rows.
    added = [*(f"unused{number}" for number in range(7 - len(tokens) % 8)), LONG_TOKEN]
    tokens += added
    keys["tokenizer.ggml.token_type"] += [NORMAL_TOKEN] * len(added)
    sizes = dataclasses.replace(THIN, vocabulary=len(tokens))
    tensors = [random_tensor(name, shape, "F16", 0) for name, shape in tensor_shapes(sizes)]
    write_gguf(path, model_metadata(sizes, "long token") | keys, tensors)
    return path


def measure(rows: Iterable[Row], only: str) -> Figures:
    return {name: [seconds() for seconds in cases] for name, cases in rows if re.search(only, name)}


def thin_model_rows(client: Client, folder: Path, start_seconds: float, bench_command: list[object]) -> Iterator[Row]:
    yield "Start until ready | once", [lambda: start_seconds]
    step = cache(partial(step_seconds, *bench_command))
    yield "The engine's step | 1 token", [step]
    yield from token_rows(client, "less that step", step)
    yield from request_rows(client, folder)
    yield from text_rows(client, folder)


def measure_emtri(args: argparse.Namespace, scratch: Path) -> Figures:
    model = args.folder / "thin.gguf"
    bench = [args.emtri, "bench", "-m", model]
    start = time.perf_counter()
    with Server("-m", model, *FLAGS, "--draft", "none", program=args.emtri) as server:
        figures = measure(thin_model_rows(server, args.folder, time.perf_counter() - start, bench), args.only)
    model = write_long_token_model(scratch / "long-token.gguf")
    with Server("-m", model, *FLAGS, "--draft", "none", program=args.emtri) as server:
        # Without the cost of a large vocabulary, the server's own share is not lost in noise.
        figures |= measure(token_rows(server, "small vocabulary, with its step", lambda: 0), args.only)
        figures |= measure(argument_rows(server), args.only)
    with Server(*FLAGS, "--image-min-tokens", 4, "--image-max-tokens", 4, program=args.emtri) as server:
        return figures | measure(picture_rows(server), args.only)


def measure_llama(args: argparse.Namespace, scratch: Path) -> Figures:
    model = args.folder / "thin.gguf"
    bench = [args.llama_server.with_name("llama-bench"), "-m", model, "-fa", "on"]
    start = time.perf_counter()
    with llama_server([str(args.llama_server), "-m", str(model), *FLAGS, "-fa", "on"], scratch) as server:
        rows = thin_model_rows(server, args.folder, time.perf_counter() - start, bench)
        return measure(rows, args.only)


def print_table(columns: dict[str, Figures]) -> None:
    def cell(times: list[float]) -> str:
        return " / ".join("refused" if math.isnan(t) else f"{1000 * t:.{2 if t < 0.01 else 0}f}" for t in times)

    print("| Case | Sizes |", *(f"{name}, ms |" for name in columns))
    print("|---|---|" + "--:|" * len(columns))
    for name in columns["Emtri"]:
        print(f"| {name} |", *(f"{cell(figures.get(name, []))} |" for figures in columns.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("emtri", type=Path)
    parser.add_argument("folder", type=Path, help="what workloads.py wrote")
    parser.add_argument(
        "--llama-server", type=Path, help="also time this one, which takes minutes for the long prompts"
    )
    parser.add_argument("--only", default="", help="a regular expression that chooses rows")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="emtri-http-bench-") as scratch:
        columns = {"Emtri": measure_emtri(args, Path(scratch))}
        if args.llama_server:
            columns["llama-server"] = measure_llama(args, Path(scratch))
    print_table(columns)
    if any(math.isnan(seconds) for times in columns["Emtri"].values() for seconds in times):
        sys.exit("Emtri refused a request")


if __name__ == "__main__":
    main()
