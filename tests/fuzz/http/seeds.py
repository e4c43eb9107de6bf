import gzip
import json

MAX_BYTES = 1024
RUNS = 2500
KEY = "x-api-key: open-sesame"
HEADERS = [
    "Authorization: Bearer open-sesame-too",
    "Host: localhost:80",
    "Host: [::1]",
    "Origin: https://friend.example",
    "Origin: http://localhost:80",
    "Access-Control-Request-Headers: x-api-key",
]
WORDS = [word.encode() for word in [*HEADERS, "HEAD ", "/v1", "%00", '"stream":true,', '"cache_salt":"a",', '"stop":']]


def request(line, body=b"", *headers):
    return "\n".join([line, KEY, *headers, "", ""]).encode() + body


def seeds():
    messages = [{"role": "root", "content": "a"}, {"role": "system", "content": "b"}, {"role": "user", "content": "c"}]
    bodies = {
        "/v1/chat/completions": {"messages": messages, "logprobs": True, "top_logprobs": 2, "return_progress": True},
        "/v1/responses": {"input": messages},
        "/v1/messages": {"messages": messages},
        "/v1/completions": {"prompt": "a", "logprobs": 2, "stream_options": {"include_usage": True}},
        "/completion": {"prompt": [97], "stop": ["a"]},
    }
    for path, body in bodies.items():
        for stream in False, True:
            yield request(f"POST {path}", json.dumps(body | {"stream": stream, "seed": 1}).encode())
    for path in "/apply-template", "/messages/count_tokens":
        yield request(f"POST {path}", json.dumps({"messages": messages}).encode())
    yield request("POST /detokenize", b'{"tokens": [195, 169, 255]}')
    halves = [gzip.compress(half, 0, mtime=0) for half in ('{"content": "é"'.encode(), b', "with_pieces": true}')]
    yield request("POST /tokenize", b"".join(halves), "Content-Encoding: gzip")
    for path in "/", "/app.js", "/health", "/v1/models", "/models/any", "/props", "/slots", "/metrics":
        yield request(f"GET {path}")
    yield request("OPTIONS /props", b"", *HEADERS)
    for header in HEADERS:
        yield request("GET /props", b"", header)
