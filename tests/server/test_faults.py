"""A failed allocation at each site in turn gives a 500, an error event or a broken connection, or changes nothing."""

import gzip
import json
import re
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPException
from pathlib import Path
from unittest.mock import patch

import pytest
from scripts import CHAT, COMPLETIONS, MESSAGES, RESPONSES, reciting
from wire import join

from faults import Faults
from program import PROGRAM
from server_process import Server, read_events

SWITCHED_PROGRAM = Path(PROGRAM).with_name("emtri_switched")
KEY = {"x-api-key": "first"}
OPTIONS = ["-t", 1, "--draft", "none", "--api-key", "first,second", "--sse-ping-interval", 100]
# Ids, times and what was cached differ from one answer to the next.
FRESH = re.compile(r'[0-9a-f]{24,}|"(created\w*|\w+_ms|\w+_second|cache\w+|prompt_n|input_tokens)": [-+.e\d]+(?=,|})')


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    with patch("faults.FAULTY_PROGRAM", SWITCHED_PROGRAM):
        yield Faults("memory", tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def faulty(reciter_model, faults):
    environment = faults.environment | {"EMTRI_FAULT": "later"}
    with Server(
        "-m", reciter_model, *OPTIONS, program=SWITCHED_PROGRAM, environment=environment, pipes=subprocess.PIPE
    ) as running:
        yield running


def switch(server, order):
    """Gives whether the fault had struck."""
    server.process.stdin.write(order)
    server.process.stdin.flush()
    return server.process.stdout.read(1) == b"1"


def content_of_stream(path, events):
    """All but where its deltas are cut, which depends on time."""
    objects = [event for event in events if event != "[DONE]"]
    shapes = sorted({(event.get("type", ""), *event) for event in objects})
    choices = [choice for event in objects for choice in event.get("choices", [])]
    logprobs = [entry for choice in choices for entry in (choice["logprobs"] or {}).get("content", [])]
    return [join(path, events), shapes, logprobs]


def ask(server, path, body, headers):
    """The answer without what is fresh in it, or None for a failure that no client can miss."""
    try:
        with closing(server.send(path, body, KEY | headers)) as connection:
            response = connection.getresponse()
            is_stream = response.headers.get_content_type() == "text/event-stream"
            text = response.read()
    except (ConnectionError, HTTPException):
        return None
    answer = list(read_events(text.splitlines())) if is_stream else json.loads(text)
    ending = json.dumps(answer[-1] if is_stream else answer)
    if response.status != 200 or (is_stream and '"error": {' in ending):
        assert response.status in (200, 500), ending
        assert "memory" in ending
        return None
    return FRESH.sub("", json.dumps(content_of_stream(path, answer) if is_stream else answer))


@contextmanager
def naming_the_site(server, faults):
    try:
        yield
    except Exception as error:
        error.add_note(faults.last_site() + server.log[-2000:])
        raise


@pytest.fixture
def sweep(faulty, faults):
    def run(path, body=None, headers=None):
        right = ask(faulty, path, body, headers or {})
        assert right
        has_struck = True
        with naming_the_site(faulty, faults):
            while has_struck:
                switch(faulty, b"a")
                answer = ask(faulty, path, body, headers or {})
                has_struck = switch(faulty, b"d")
                assert answer == right or (has_struck and answer is None)

    return run


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(
    ("path", "script", "members"),
    [
        (CHAT, "answer", {"logprobs": True, "top_logprobs": 2, "cache_salt": "pepper"}),
        (CHAT, "calls", {}),
        (COMPLETIONS, "answer", {"logprobs": 2}),
        (RESPONSES, "patch", {}),
        (RESPONSES, "calls", {}),
        (MESSAGES, "calls", {}),
    ],
)
def test_an_answer_is_whole_or_fails(sweep, path, script, members, stream):
    sweep(path, reciting(path, script, stream=stream, stream_options={"include_usage": True}, **members))


def test_the_other_endpoints_are_right_or_fail(sweep):
    sweep("/completion", reciting("/completion", "answer"))
    sweep("/tokenize", {"content": "aé", "with_pieces": True})
    sweep("/tokenize", gzip.compress(json.dumps({"content": "a" * 300}).encode()), {"Content-Encoding": "gzip"})
    sweep("/detokenize", {"tokens": [97] * 300})
    for path in "/apply-template", f"{CHAT}/input_tokens":
        sweep(path, reciting(CHAT, "answer"))
    for path in "/health", "/v1/models", "/props", "/slots":
        sweep(path)
