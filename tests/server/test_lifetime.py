"""Waiting, leaving, stopping and starting again."""

import fcntl
import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager, suppress
from http.client import IncompleteRead
from itertools import islice

import pytest
from scripts import CHAT, COMPLETIONS, MESSAGES, PATHS, RESPONSES, request_for
from wire import join

from program import PROGRAM
from server_process import Client, Server, free_port, read_events, wait_until

ENDLESS = {"ignore_eos": True}
USAGE = {"stream_options": {"include_usage": True}}


def start(model, *options, **keywords):
    return Server("-m", model, "-t", 1, "-np", 1, "--sse-ping-interval", 0.005, *options, **keywords)


@pytest.fixture(scope="module")
def narrow(random_model):
    """It runs one request at a time, and lets one more wait."""
    with start(random_model, "--max-waiting", 1, "-ub", 64) as running:
        yield running


def wait_for_load(server, running, waiting=0):
    def has_it():
        metrics = server.metrics()
        return (metrics["llamacpp:requests_processing"], metrics["llamacpp:requests_deferred"]) == (running, waiting)

    wait_until(has_it, f"{running} requests run and {waiting} wait")


@contextmanager
def occupied(server):
    """Its one place is taken by a plain request that ends only when its client leaves."""
    wait_for_load(server, 0)
    with closing(server.send(COMPLETIONS, request_for(COMPLETIONS, **ENDLESS))):
        wait_for_load(server, 1)
        yield


def cancel_all(server):
    server.process.send_signal(signal.SIGINT)
    server.wait_for_log("stopping after")
    server.process.send_signal(signal.SIGINT)


def is_empty_event(path, event):
    if path == RESPONSES:
        return event["type"] == "response.in_progress"
    if path == MESSAGES:
        return event["type"] in ("ping", "content_block_start") or event["delta"]["thinking"] == ""
    return event["choices"][0].get("delta") == {} or event["choices"][0].get("text") == ""


@pytest.mark.parametrize("path", PATHS)
def test_a_waiting_stream_gets_real_events_and_then_its_answer(narrow, path):
    with occupied(narrow):
        events = narrow.stream(path, request_for(path, max_tokens=8, **ENDLESS, **USAGE))
        early = list(islice(events, 40))
    assert all(is_empty_event(path, event) for event in early[1:])
    assert path != MESSAGES or [early[1]["type"], early[-1]["type"]] == ["ping", "content_block_delta"]
    usage = join(path, [*early, *events])["usage"]
    assert usage.get("completion_tokens", usage.get("output_tokens")) == 8


def test_a_plain_request_that_waits_long_gets_its_headers_and_spaces(narrow):
    with occupied(narrow):
        connection = narrow.send(CHAT, request_for(CHAT, max_tokens=8, **ENDLESS))
        response = connection.getresponse()
        assert (response.status, response.read(3)) == (200, b"   ")
    assert json.loads(response.read())["usage"]["completion_tokens"] == 8
    connection.close()


def test_a_plain_request_that_fails_after_its_headers_is_no_answer(random_model):
    with start(random_model) as server, closing(server.send(CHAT, request_for(CHAT, **ENDLESS))) as connection:
        response = connection.getresponse()
        cancel_all(server)
        with pytest.raises(IncompleteRead) as broken:
            response.read()
        assert (response.status, broken.value.partial.strip()) == (200, b"error: the server is shutting down")
        assert server.process.wait(server.timeout) == 0


def test_a_full_queue_gives_429_and_a_client_may_leave_it(narrow):
    with occupied(narrow):
        with closing(narrow.send(CHAT, request_for(CHAT))):
            wait_for_load(narrow, 1, 1)
            assert narrow.request(MESSAGES, request_for(MESSAGES)).json["error"]["type"] == "rate_limit_error"
        wait_for_load(narrow, 1)
        assert narrow.call("/slots")[0]["is_processing"]
    wait_for_load(narrow, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_in_its_prefill_is_noticed_and_keeps_it(random_model, stream):
    prompt = [token % 251 for token in range(400_000)]
    # Without pings, nothing is written that could fail.
    with start(random_model, "-ub", 64, "--sse-ping-interval", 3000, "--timeout", 3600) as server:
        with closing(server.send(COMPLETIONS, {"prompt": prompt, "stream": stream})) as connection:
            if stream:
                connection.getresponse()
            wait_until(lambda: server.call("/slots")[0]["n_prompt_tokens_processed"] > 256, "the prefill has begun")
        server.wait_for_log("the client left")
        wait_for_load(server, 0)
        assert server.metrics()["llamacpp:tokens_predicted_total"] == 0
        assert server.call(COMPLETIONS, {"prompt": prompt[:257], "max_tokens": 1})["timings"]["cache_n"] == 256


def test_tiny_pieces_are_joined(narrow):
    only_x = {"logit_bias": {str(ord("x")): 100}, "max_tokens": 200}
    texts = [chunk["choices"][0]["text"] for chunk in list(narrow.stream(COMPLETIONS, {"prompt": "a"} | only_x))[:-1]]
    assert "".join(texts) == "x" * 200
    assert max(map(len, texts)) == 5


def test_a_full_context_ends_the_reply(random_model):
    with start(random_model, "-c", 64) as server:
        answer = server.call(COMPLETIONS, {"prompt": "Hi", "max_tokens": 524288} | ENDLESS)
        assert answer["choices"][0]["finish_reason"] == "length"
        assert 64 <= answer["usage"]["total_tokens"] <= 65


def test_it_listens_while_it_loads(random_model):
    def page_is_served():
        with suppress(ConnectionError):
            return client.request("/").status == 200

    # Its log is a full pipe, so it stands still between listening and loading until that is read.
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    client = Client(free_port())
    process = subprocess.Popen([PROGRAM, "serve", "-m", random_model, "--port", str(client.port)], stderr=writing)
    try:
        wait_until(page_is_served, "it listens")
        for reply in client.request("/health"), client.request(CHAT, request_for(CHAT)):
            assert (reply.status, reply.json["error"]["message"]) == (503, "the server is loading the model")
        os.read(reading, 1 << 20)
        wait_until(client.is_healthy, "it is ready")
    finally:
        process.kill()
        process.wait()
        os.close(reading)
        os.close(writing)


def test_a_signal_lets_open_requests_finish_and_refuses_new_ones(random_model):
    with start(random_model) as server:
        with occupied(server):
            events = server.stream(CHAT, request_for(CHAT, max_tokens=8, **ENDLESS, **USAGE))
            first = next(events)
            server.process.send_signal(signal.SIGTERM)
            server.wait_for_log("stopping after")
            assert server.request("/health").status == server.request(CHAT, request_for(CHAT)).status == 503
        assert join(CHAT, [first, *events])["usage"]["completion_tokens"] == 8
        assert server.process.wait(server.timeout) == 0


def test_a_second_signal_cancels_with_each_dialects_error(random_model):
    with start(random_model) as server, occupied(server):
        connections = [server.send(path, request_for(path, stream=True)) for path in (CHAT, RESPONSES, MESSAGES)]
        responses = [connection.getresponse() for connection in connections]
        cancel_all(server)
        chat, response, message = (list(read_events(response))[-1] for response in responses)
        assert (response["type"], message["type"]) == ("response.failed", "error")
        for ending in chat, response["response"], message:
            assert "shutting down" in ending["error"]["message"]
        assert server.process.wait(server.timeout) == 0


def test_a_prompt_is_a_hit_after_a_restart(random_model, tmp_path):
    body = request_for(COMPLETIONS, "Remember this. " * 6, max_tokens=16, temperature=0, **ENDLESS)
    answers = []
    for _ in range(2):
        with start(random_model, "--exact", "--cache-dir", tmp_path / "cache") as server:
            answers.append(server.call(COMPLETIONS, body))
    cold, warm = answers
    assert (cold["timings"]["cache_n"], warm["choices"]) == (0, cold["choices"])
    assert warm["timings"]["prompt_n"] <= 16
    assert cold["id"] != warm["id"]
