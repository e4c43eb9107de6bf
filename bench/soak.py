#!/usr/bin/env python3
"""Run many clients that hang up at random against an `emtri serve` of its own, on loopback.

It prints the server's resident memory over time, and fails on a 5xx or another wrong answer, on a hang, on memory that
keeps growing, and if the server does not go idle and end well. Arguments after `--` go to the server."""

import argparse
import json
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from server_process import Client, Server, read_events, wait_until

# The pool and the cache are small, so that requests are preempted and prefixes evicted, and memory levels off early.
SERVER_FLAGS = ["-np", "8", "-c", "2048", "--cache-ram", "4", "-ub", "64", "--sse-ping-interval", "0.25"]
PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/completions"]
QUESTIONS = ["Hi", "What can you do?", "What's the weather in Paris?", "What is 12 * 34?"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
LAST_EVENTS = ["message_stop", "response.completed", "response.incomplete"]
GOOD_OUTCOMES = {"finished", "left while sending", "left while waiting", "left in the stream", "status 429"}


def random_body(random: Random, path: str) -> dict[str, Any]:
    """Prompts share prefixes of many lengths."""
    text = (
        f"Note {random.randrange(8)}. " * random.randrange(20) + f"{random.randrange(100)} {random.choice(QUESTIONS)}"
    )
    body: dict[str, Any] = {"max_tokens": random.randint(1, 48), "stream": random.random() < 0.7}
    if path == "/v1/completions":
        return body | {"prompt": text, "ignore_eos": True}
    if random.random() < 0.3:
        schema_key = "input_schema" if path == "/v1/messages" else "parameters"
        body["tools"] = [{"name": "get_weather", schema_key: SCHEMA}]
        body["tool_choice"] = random.choice(["auto", "required", "none"])
    return body | {"input" if path == "/v1/responses" else "messages": [{"role": "user", "content": text}]}


def read_answer(connection: HTTPConnection, is_stream: bool, most_events: int | None) -> str:
    response = connection.getresponse()
    if response.status != 200:
        return f"status {response.status}"
    if not is_stream:
        return "finished" if json.load(response).get("usage") else "ended with an error"
    events = list(islice(read_events(response), most_events))
    if len(events) == most_events:
        return "left in the stream"
    return "finished" if events[-1] == "[DONE]" or events[-1].get("type") in LAST_EVENTS else "ended with an error"


def make_request(client: Client, random: Random) -> str:
    path = random.choice(PATHS)
    body = random_body(random, path)
    fate = random.random()
    if fate < 0.05:
        client.send(path, b"{", {"Content-Length": "100"}).close()
        return "left while sending"
    with closing(client.send(path, body)) as connection:
        if fate < 0.25:
            time.sleep(random.random())
            return "left while waiting"
        return read_answer(connection, body["stream"], random.randint(1, 20) if fate < 0.5 else None)


def run_client(client: Client, seed: int, end: float) -> Counter[str]:
    random = Random(seed)
    outcomes: Counter[str] = Counter()
    while time.monotonic() < end:
        try:
            outcomes[make_request(client, random)] += 1
        except (OSError, HTTPException, ValueError) as error:
            outcomes["hung" if isinstance(error, TimeoutError) else repr(error)] += 1
            break
    return outcomes


def resident_mib(server: Server) -> float:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
    if not found:
        raise RuntimeError(f"the server has ended:\n{server.log[-8000:]}")
    return int(found[1]) / 1024


def watch_memory(server: Server, seconds: float) -> list[float]:
    samples = []
    for tenth in range(1, 11):
        time.sleep(seconds / 10)
        samples.append(resident_mib(server))
        print(f"{tenth * seconds / 10:6.0f} s {samples[-1]:8.1f} MiB", flush=True)
    return samples


def is_idle(client: Client) -> bool:
    metrics = client.metrics()
    held = ["llamacpp:requests_processing", "llamacpp:requests_deferred", "emtri:pool_used_tokens", "emtri:body_bytes"]
    return not any(metrics[name] for name in held) and metrics["emtri:connections"] == 1


def soak(server: Server, args: argparse.Namespace) -> list[str]:
    """Gives what went wrong."""
    end = time.monotonic() + args.seconds
    with ThreadPoolExecutor(args.clients) as pool:
        runs = [pool.submit(run_client, server, seed, end) for seed in range(args.clients)]
        memory = watch_memory(server, args.seconds)
        # A request that gets pings for ever would not time out.
        try:
            wait_until(lambda: all(run.done() for run in runs), "the last requests have ended", args.patience)
        except TimeoutError:
            server.process.kill()
            raise
    outcomes = sum((run.result() for run in runs), Counter[str]())
    wait_until(lambda: is_idle(server), "the server is idle", args.patience)
    growth = 100 * (memory[-1] / max(memory[:5]) - 1)
    print(dict(outcomes.most_common()), f"{server.metrics()['emtri:preemptions_total']:.0f} preemptions")
    print(f"memory at the end, against the first half's most: {growth:+.1f} %")
    faults = [f"{count} times: {outcome}" for outcome, count in outcomes.items() if outcome not in GOOD_OUTCOMES]
    faults += ["no request finished"] * (outcomes["finished"] == 0)
    return faults + ["memory keeps growing"] * (growth > args.growth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("emtri")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--patience", type=float, default=120, help="seconds after which a request counts as hung")
    parser.add_argument("--growth", type=float, default=10, help="percent that memory may grow in the second half")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    if not 1 <= args.clients <= 256 or not 0 < args.seconds <= 86400:
        parser.error("it takes 1 to 256 clients, for up to a day")
    with Server(*SERVER_FLAGS, *sys.argv[split + 1 :], program=args.emtri) as server:
        server.timeout = args.patience
        faults = soak(server, args)
    sys.exit("\n".join(faults) if faults else 0)


if __name__ == "__main__":
    main()
