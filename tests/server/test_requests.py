"""Which requests are taken and which are refused, and the endpoints that run no model."""

import gzip
import json
import re

import pytest
from scripts import ANSWER, CHAT, MESSAGES, PATHS, RESPONSES, reciting, request_for, user

from checkpoint import random_checkpoint
from server_process import Server


def calling(*ids, arguments="{}"):
    calls = [{"id": name, "type": "function", "function": {"name": "f", "arguments": arguments}} for name in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, content="Done"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def tool(name="f", **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


REFUSED = {
    "at least one message": {"messages": []},
    'needs "messages"': {"messages": "Hi"},
    "messages[0].role": {"messages": [{"role": "narrator", "content": "Hi"}]},
    "temperature": {"temperature": 5},
    "top_p must": {"top_p": 1.5},
    "top_p must be": {"top_p": -0.1},
    "max_tokens must": {"max_tokens": -1},
    "max_completion_tokens must": {"max_completion_tokens": 1.5},
    "answers no open call": {"messages": [user("Hi"), calling("a"), result("b")]},
    "has no result": {"messages": [user("Hi"), calling("a", "b"), result("a"), user("Well?")]},
    "arguments is not valid JSON": {"messages": [user("Hi"), calling("a", arguments="{"), result("a")]},
    "messages[2].content": {"messages": [user("Hi"), calling("a"), result("a", {"done": True})]},
    "takes only text": {"messages": [user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}])]},
    "string | number": {"tools": [tool(a={"type": "string | number"})]},
    "n is not supported": {"n": 2},
    "names token 9999": {"logit_bias": {"9999": 1}},
    "absent": {"tool_choice": {"type": "function", "function": {"name": "absent"}}},
    "limit of 2048 tools": {"tools": [tool()] * 2049},
    "limit of 256 levels": {"metadata": json.loads("[" * 300 + "]" * 300)},
}
TAKEN = {
    "root": {"messages": [{"role": "root", "content": "I"}, user("Hi")]},
    "several system messages": {"messages": [{"role": "system", "content": "S"}] * 2 + [user("Hi")]},
    "consecutive turns": {"messages": [user("Hi"), *[{"role": "assistant", "content": "A"}] * 2, user("Hi")]},
    "empty results": {"messages": [user("Hi"), calling("a", "b"), result("a", ""), result("b", None)]},
    "nulls": dict.fromkeys(["tools", "tool_choice", "temperature", "stop", "stream", "seed", "n", "response_format"]),
    "128 tools": {"tools": [{"type": "function", "function": {"name": f"f{number}"}} for number in range(128)]},
    "duplicate tools": {"tools": [tool(), tool()]},
    "a property named type": {"tools": [tool(type={"type": ["string", "null"], "default": {"type": "a b"}})]},
    "a huge limit": {"max_tokens": 943718},
    "unknown members": {"model": "whatever/name", "store": False, "frobnicate": {"a": 1}},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_request_gets_400_with_its_cause(server, cause):
    for stream in False, True:
        reply = server.request(CHAT, reciting(CHAT, "answer", stream=stream) | REFUSED[cause])
        error = reply.json["error"]
        assert (reply.status, error["type"]) == (400, "invalid_request_error")
        assert set(error) == {"message", "type", "param", "code"}
        assert cause in error["message"]


@pytest.mark.parametrize("name", TAKEN)
def test_an_odd_request_is_taken(server, name):
    answer = server.call(f"{CHAT}?beta=true", reciting(CHAT, "answer") | TAKEN[name])
    assert answer["choices"][0]["message"]["content"] == ANSWER


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"{}", b'{"a":"\xff"}', b'{"reasoning_effort":"x' + b"\xc3\xa9" * 200 + b'"}']
)
def test_a_malformed_body_gets_400_in_its_dialect(server, path, body):
    reply = server.request(path, body)
    assert (reply.status, reply.json["error"]["type"]) == (400, "invalid_request_error")
    assert reply.json.get("type") == ("error" if path == MESSAGES else None)


def test_a_body_may_be_gzipped_and_chunked(server):
    body = json.dumps(reciting(CHAT, "answer", padding="x" * 100_000)).encode()
    packed = gzip.compress(body[:50]) + gzip.compress(body[50:])
    zipped = {"Content-Encoding": "gzip"}
    for data, headers in (packed, zipped), (iter([packed[:7], packed[7:]]), zipped), (iter([body[:9], body[9:]]), {}):
        assert server.request(CHAT, data, headers).json["choices"][0]["message"]["content"] == ANSWER
    for damaged in packed[:-4], body:
        reply = server.request(CHAT, damaged, zipped)
        assert (reply.status, "gzip" in reply.json["error"]["message"]) == (400, True)
    assert server.request(CHAT, body, {"Content-Encoding": "br"}).status == 415


@pytest.mark.parametrize("path", PATHS)
def test_overflow_has_every_clients_wording(server, path):
    reply = server.request(path, request_for(path, "x" * 20000))
    message = reply.json["error"]["message"]
    assert reply.status == 400
    assert int(re.search(r"prompt is too long: (\d+) tokens > 16384", message)[1]) >= 20000
    for phrase in (
        "maximum context length is 16384 tokens",
        "exceeds the available context size",
        "context_length_exceeded",
    ):
        assert phrase in message
    assert path == MESSAGES or reply.json["error"]["code"] == "context_length_exceeded"


def test_overflow_names_missing_indexers_as_its_cause(tmp_path):
    checkpoint = random_checkpoint().select(lambda name: "indexer" not in name)
    with Server("-m", checkpoint.write(tmp_path / "model.gguf")) as server:
        message = server.request(CHAT, request_for(CHAT, "x" * 3000)).json["error"]["message"]
    assert all(part in message for part in ("> 2048 maximum", "--indexer", "--dense-attention"))


def test_overflow_fails_a_streamed_response_as_codex_needs(server):
    *_, failed = server.stream(RESPONSES, request_for(RESPONSES, "x" * 20000))
    assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")
    assert server.request(CHAT, request_for(CHAT, "x" * 20000, stream=True)).status == 400


def test_a_failure_after_the_headers_ends_the_stream_with_an_error(server):
    vocabulary = server.call("/v1/models")["data"][0]["meta"]["n_vocab"]
    body = request_for(CHAT, logit_bias=dict.fromkeys(map(str, range(vocabulary)), -100))
    assert server.request(CHAT, body).status == 400
    assert list(server.stream(CHAT, body))[-1]["error"]["type"] == "invalid_request_error"


def test_tokens_go_to_text_and_back(server):
    tokens = server.call("/tokenize", {"content": "é[e~["})["tokens"]
    assert tokens[:2] == list("é".encode())
    assert len(tokens) == 3
    assert server.call("/tokenize", {"content": "[e~[", "parse_special": False})["tokens"] == list(b"[e~[")
    pieces = server.call("/tokenize", {"content": "aé", "with_pieces": True})["tokens"]
    assert pieces[:2] == [{"id": 97, "piece": "a"}, {"id": 0xC3, "piece": [0xC3]}]
    for ids, text in (tokens, "é[e~["), (tokens[1:], "\ufffd[e~["), ([], ""):
        assert server.call("/detokenize", {"tokens": ids}) == {"content": text}
    assert server.request("/detokenize", {"tokens": [-1]}).status == 400


def test_the_template_is_applied_to_a_conversation_that_ends_anywhere(server):
    assert server.call("/apply-template", request_for(CHAT))["prompt"].endswith("]~b]user\nHi[e~[\n]~b]ai\n")
    body = {"messages": [user("Hi"), calling("a")], "add_generation_prompt": False}
    assert server.call("/apply-template", body)["prompt"].endswith("</tool_call>[e~[\n")


def test_the_server_describes_itself(server):
    (model,) = server.call("/models")["data"]
    assert (model["id"], model["max_model_len"]) == ("reciter", 16384)
    assert server.call("/v1/models/any/name") == model
    assert server.call("/health") == {"status": "ok"}
    props = server.call("/props")
    assert props["default_generation_settings"]["params"]["top_p"] == 0.95
    assert [slot["id"] for slot in server.call("/slots")] == list(range(props["total_slots"]))


def test_the_metrics_count_what_usage_does(server):
    before = server.metrics()
    usage = server.call(CHAT, reciting(CHAT, "answer", messages=[user("Count this")]))["usage"]
    grown = {name: value - before[name] for name, value in server.metrics().items()}
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    assert (grown["emtri:requests_total"], grown["emtri:prompt_tokens_cached_total"]) == (1, cached)
    assert grown["llamacpp:prompt_tokens_total"] == usage["prompt_tokens"] - cached
    assert grown["llamacpp:tokens_predicted_total"] == usage["completion_tokens"] + 1  # the end of the turn


def test_unknown_paths_and_methods_are_refused(server):
    assert server.request("/v1/embeddings", {}).status == 404
    assert server.request("/v1").status == 404
    reply = server.request(CHAT)
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")


def test_one_connection_serves_many_requests(server):
    connection = server.connect()
    connection.connect()
    first_socket = connection.sock
    for members, status in ({}, 200), ({"stream": True}, 200), ({"n": 2}, 400), ({}, 200):
        connection.request("POST", CHAT, json.dumps(reciting(CHAT, "answer", **members)))
        response = connection.getresponse()
        response.read()
        assert (response.status, connection.sock) == (status, first_socket)
    connection.close()


def test_options_of_other_servers_are_refused_unless_they_are_off(server):
    usual = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
    off = {"samplers": usual, "top_n_sigma": -1, "adaptive_target": -1, "lora": [], "min_tokens": 0, "n_cmpl": 1}
    assert server.request(CHAT, reciting(CHAT, "answer", **off)).status == 200
    statuses = [
        server.request(CHAT, reciting(CHAT, "answer", samplers=order)).status for order in ("edskypmxt", "tkpm")
    ]
    assert statuses == [200, 400]
    changes = [("samplers", usual[::-1]), ("samplers", ["temperature"]), ("top_n_sigma", 1), ("lora", [{"id": 0}])]
    for name, value in [*changes, ("guided_choice", ["a"]), ("structured_outputs", {"regex": "a"}), ("cache_salt", 1)]:
        reply = server.request(CHAT, reciting(CHAT, "answer", **{name: value}))
        assert (reply.status, reply.json["error"]["message"].split()[0]) == (400, name)
