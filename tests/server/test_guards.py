"""Who may use the server, and its limits."""

import gzip
import re
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from scripts import CHAT, COMPLETIONS, MESSAGES, PATHS, reciting, request_for

from media_files import data_url
from server_process import LOOPBACK, Server, wait_until

MIB = 1 << 20
BODY_LIMIT = 64 * MIB
FRIEND = "https://friend.example"


@pytest.fixture(scope="module")
def guarded(reciter_model):
    options = ["--api-key", "first,second", "--cors-origins", FRIEND, "--allowed-hosts", "proxy.example"]
    with Server("-m", reciter_model, "-t", 1, *options) as running:
        yield running


def status_with_key(server, key):
    return server.request("/props", headers={"x-api-key": key}).status


def test_a_key_is_needed_in_either_header(guarded):
    for headers in {"Authorization": "Bearer first"}, {"Authorization": "bearer second"}, {"x-api-key": "second"}:
        assert guarded.request(CHAT, reciting(CHAT, "answer"), headers).status == 200
    for key in "", "firs", "firstfirst", "First", "first,second":
        assert status_with_key(guarded, key) == 401
    for path in "/v1/models", "/slots", "/metrics":
        assert guarded.request(path).status == 401
    assert guarded.request(MESSAGES, {}).json["error"]["type"] == "authentication_error"
    assert guarded.request("/health").status == 200


def test_a_refusal_reaches_a_client_that_is_still_sending(guarded):
    assert guarded.request(CHAT, b" " * (16 * MIB)).status == 401


def test_a_body_without_a_key_takes_no_memory(guarded):
    # More than the sockets hold, so the server has read some of it.
    with closing(guarded.send("/health", b" " * (32 * MIB), {"Content-Length": str(BODY_LIMIT)}, "GET")):
        assert b"\nemtri:body_bytes 0\n" in guarded.request("/metrics", headers={"x-api-key": "first"}).body


def test_keys_come_from_a_file_or_the_environment(reciter_model, tmp_path):
    def working_keys(*options, **environment):
        with Server("-m", reciter_model, "-t", 1, *options, environment=environment) as server:
            tried = ["one", "two", "two words", "last", "# team", "#", ""]
            return [key for key in tried if status_with_key(server, key) == 200]

    path = tmp_path / "clés d'équipe"
    path.write_bytes(b"\xef\xbb\xbfone\r\n# team\r\n\r\n two words \r\nlast")
    assert working_keys("--api-key-file", path) == ["one", "two words", "last"]
    assert working_keys(LLAMA_ARG_API_KEY_FILE=str(path)) == ["one", "two words", "last"]
    assert working_keys("--api-key", "one, two words") == ["one", "two words"]
    assert working_keys(EMTRI_API_KEY="one\r") == working_keys(LLAMA_API_KEY="one") == ["one"]
    with pytest.raises(RuntimeError, match="EMTRI_API_KEY is empty"):
        Server("-m", reciter_model, "-t", 1, environment={"EMTRI_API_KEY": ""})


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"\xef\xbb\xbf# none\r\n \r\n", "is empty"), ("secret".encode("utf-16-le"), "UTF-8")],
)
def test_a_key_file_without_keys_does_not_leave_it_open(reciter_model, tmp_path, content, cause):
    (tmp_path / "keys").write_bytes(content)
    with pytest.raises(RuntimeError, match=cause):
        Server("-m", reciter_model, "--api-key-file", tmp_path / "keys")


def test_keys_are_not_in_the_process_list(guarded):
    arguments = Path(f"/proc/{guarded.process.pid}/cmdline").read_text().split("\0")
    assert set(arguments[arguments.index("--api-key") + 1]) == {"*"}


def is_cached(server, path, key, **members):
    body = request_for(path, "A secret prompt. " * 20, max_tokens=1, **members)
    usage = server.request(path, body, {"x-api-key": key}).body
    return not re.search(rb'"(cached_tokens|cache_read_input_tokens)":0', usage)


@pytest.mark.parametrize("path", PATHS)
def test_keys_and_salts_share_no_cache(guarded, path):
    scopes = [("first", path), ("second", path), ("first", f"{path} 2")]
    for expected in False, True:
        assert [is_cached(guarded, path, key, cache_salt=salt) for key, salt in scopes] == [expected] * len(scopes)


def test_keys_share_no_decoded_pictures():
    picture = (Path(__file__).parents[2] / "models/demo-picture.png").read_bytes()
    body = request_for(CHAT, [{"type": "image_url", "image_url": {"url": data_url(picture)}}])
    with Server("-t", 1, "--api-key", "first,second") as server:
        for key in "first", "second", "first":
            assert server.request(f"{CHAT}/input_tokens", body, {"x-api-key": key}).status == 200
        assert b"\nemtri:media_decoded_total 2\n" in server.request("/metrics", headers={"x-api-key": "first"}).body


def test_stored_pages_stay_with_their_key(random_model, tmp_path):
    def hits(keys, *requests):
        with Server("-m", random_model, "-t", 1, "--cache-dir", tmp_path / "cache", *keys) as server:
            return [is_cached(server, COMPLETIONS, key, cache_salt=salt) for key, salt in requests]

    assert hits([], ("", None), ("", "a")) == [False, False]
    assert hits(["--api-key", "a"], ("a", None), ("a", ""), ("a", "a")) == [True, True, True]
    assert hits(["--api-key", "a,b"], ("a", None)) == [False]
    assert hits(["--api-key", "c,a"], ("c", None), ("a", None)) == [False, True]


def test_a_foreign_origin_is_refused(server):
    for origin in FRIEND, "null", f"http://{LOOPBACK}:1", f"{server.url}.example":
        for method in "POST", "OPTIONS":
            reply = server.request(CHAT, reciting(CHAT, "answer"), {"Origin": origin}, method)
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert server.request("/props", headers={"Origin": server.url}).status == 200


def test_an_allowed_origin_gets_cors_headers(guarded):
    asking = {"Origin": FRIEND, "Access-Control-Request-Headers": "x-api-key"}
    preflight = guarded.request(CHAT, headers=asking, method="OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "x-api-key")
    for reply in preflight, guarded.request("/props", headers={"Origin": FRIEND}):
        assert reply.headers["Access-Control-Allow-Origin"] == FRIEND
    assert guarded.request("/health", headers={"Origin": f"{FRIEND}.example"}).status == 403


def test_a_foreign_host_name_is_refused(server, guarded):
    for host in "localhost", "LOCALHOST:80", "[::1]:8080", "127.0.0.2":
        assert server.request("/health", headers={"Host": host}).status == 200
    for host in "proxy.example", "localhost.example", "127.0.0.1.example:8080", "[", "x" * 1000:
        assert server.request("/", headers={"Host": host}).status == 403
    assert guarded.request("/health", headers={"Host": "proxy.example:443"}).status == 200


def test_the_page_needs_no_key_and_has_a_strict_policy(guarded):
    types = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
    web = Path(__file__).parents[2] / "web"
    for path, file in [("/", web / "index.html"), *((f"/{file.name}", file) for file in web.iterdir())]:
        reply = guarded.request(path)
        assert (reply.body, reply.headers.get_content_type()) == (file.read_bytes(), types[file.suffix])
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'self'; img-src 'self' data: blob:;")
    assert guarded.request("/", method="HEAD").status == 200
    assert guarded.request("/../CMakeLists.txt").status == 404


def test_no_text_of_a_request_is_logged_or_shown(server):
    secret = "swordfish"
    server.call(CHAT, reciting(CHAT, "answer", model=secret, messages=[{"role": "user", "content": secret}]))
    server.request(CHAT, secret.encode())
    server.request(CHAT, request_for(CHAT, reasoning_effort=secret))
    server.request(f"/{secret}")
    assert f"{CHAT.removeprefix('/v1')}: 400" in server.log
    assert secret not in server.log + "".join(str(server.request(path).body) for path in ("/slots", "/props"))


def test_a_large_body_is_refused_however_it_comes(server):
    announced = server.request(CHAT, b"", {"Content-Length": str(BODY_LIMIT + 1)})
    chunked = server.request(CHAT, iter([b" " * MIB] * 65))
    zipped = server.request(CHAT, gzip.compress(b" " * MIB) * 1000, {"Content-Encoding": "gzip"})
    for reply in announced, chunked, zipped:
        assert (reply.status, "limit of 64 MiB" in reply.json["error"]["message"]) == (413, True)


def test_all_bodies_together_are_bounded(server):
    nearly_whole = gzip.compress(b" " * MIB) * 60
    headers = {"Content-Encoding": "gzip", "Content-Length": str(len(nearly_whole) + 1)}
    padded = gzip.compress(b" " * MIB) * 40 + gzip.compress(b'{"content": ""}')

    def status():
        return server.request("/tokenize", padded, {"Content-Encoding": "gzip"}).status

    with ExitStack() as stack:
        for held in range(1, 9):
            stack.enter_context(closing(server.send(CHAT, nearly_whole, headers)))
            wait_until(lambda held=held: server.metrics()["emtri:body_bytes"] == held * 60 * MIB, "the body is held")
        assert status() == 429
    wait_until(lambda: server.metrics()["emtri:body_bytes"] == 0, "the bodies are freed")
    assert status() == 200


def test_connections_are_limited(server):
    with ExitStack() as stack:
        for _ in range(512):
            stack.enter_context(socket.create_connection((LOOPBACK, server.port)))
        reply = server.request("/health")
        assert (reply.status, "512 connections" in reply.json["error"]["message"]) == (429, True)
        assert reply.headers["Retry-After"]
    wait_until(server.is_healthy, "the connections are gone")


def test_a_silent_connection_is_closed(reciter_model):
    with (
        Server("-m", reciter_model, "-t", 1, "--timeout", 1, "--sse-ping-interval", 0.1) as server,
        socket.create_connection((LOOPBACK, server.port), server.timeout) as silent,
    ):
        silent.sendall(b"POST /tokenize HTTP/1.1\r\n")
        assert silent.recv(1) == b""
