"""A stand-in for the hub on two loopback ports, which speaks as huggingface_hub 1.32 expects. The first port has the
API and redirects large files to the second, as the hub does to its CDN."""

import hashlib
import json
import os
import ssl
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

LOOPBACK = "127.0.0.1"
# Whatever could send a client to another host, or to another cache or token than the test's.
FOREIGN_VARIABLES = ("HF_", "HUGGING", "LLAMA_", "MODEL_ENDPOINT", "TRANSFORMERS_", "XDG_CACHE_HOME")


class HollowFile:
    """A file that is too large to hash or to hold, of which only ranges are served."""

    def __init__(self, path):
        self.path = path

    def __len__(self):
        return self.path.stat().st_size

    def __getitem__(self, part):
        with self.path.open("rb") as file:
            file.seek(part.start)
            return file.read(part.stop - part.start)


@dataclass
class File:
    data: bytes | HollowFile
    is_large: bool  # kept outside Git, and known by its SHA-256
    oid: str

    @classmethod
    def of(cls, path, data, is_large=None):
        if isinstance(data, HollowFile):
            return cls(data, True, hashlib.sha256(path.encode()).hexdigest())
        if is_large is None:
            is_large = not path.endswith(".json")
        digest = hashlib.sha256(data) if is_large else hashlib.sha1(b"blob %d\0" % len(data) + data)
        return cls(data, is_large, digest.hexdigest())

    def entry(self, path):
        entry = {"type": "file", "path": path, "size": len(self.data), "oid": self.oid[:40]}
        return entry | ({"lfs": {"oid": self.oid, "size": len(self.data), "pointerSize": 134}} if self.is_large else {})


@dataclass
class Repository:
    commit: str
    files: dict[str, File]
    token: str | None = None


@dataclass
class Request:
    on_cdn: bool
    path: str
    range: str | None
    authorization: str | None
    sent_bytes: int = 0


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # the connection is dropped after this many bytes of the body
    gate: threading.Event | None = None  # or the rest is sent once this is set


@dataclass
class Fault:
    applies: Callable[[Request], bool]
    change: Callable[[Answer], Answer]
    times: float


def json_answer(value, **headers):
    return Answer(200, json.dumps(value).encode(), {"Content-Type": "application/json", **headers})


def refusal_answer(status, code, message):
    return Answer(status, json.dumps({"error": message}).encode(), {"X-Error-Code": code, "X-Error-Message": message})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_GET(self):
        hub = self.server.hub
        request = Request(self.server is hub.cdn, self.path, self.headers["Range"], self.headers["Authorization"])
        answer = hub.answer(request)
        self.send_response(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        self.send(request, answer.body[: answer.cut_at])
        if answer.gate:
            answer.gate.wait(120)
            self.send(request, answer.body[answer.cut_at :])
        elif answer.cut_at is not None:
            self.close_connection = True

    do_HEAD = do_GET

    def send(self, request, data):
        request.sent_bytes += len(data)
        self.wfile.write(data)


class Hub:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "home/.cache/huggingface/hub"
        self.repositories = {}
        self.requests = []
        self.faults = []
        self.page_size = 1000
        self.honours_ranges = True
        self._lock = threading.Lock()
        self.api, self.cdn = self._listen(), self._listen()
        self.url, self.cdn_url = (f"http://{LOOPBACK}:{server.server_port}" for server in (self.api, self.cdn))

    def _listen(self):
        server = ThreadingHTTPServer((LOOPBACK, 0), Handler, bind_and_activate=False)
        server.hub, server.block_on_close, server.request_queue_size = self, False, 64
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    def secure(self, server, certificate):
        """Gives the new address of the API or the CDN, which speaks TLS from now on."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        return f"https://{LOOPBACK}:{server.server_port}"

    def close(self):
        for server in (self.api, self.cdn):
            server.shutdown()
            server.server_close()

    def publish(self, name, files, token=None):
        """Makes a commit that holds just these files, each given as bytes or as a File."""
        stored = {path: data if isinstance(data, File) else File.of(path, data) for path, data in files.items()}
        commit = hashlib.sha1(repr([(path, file.oid) for path, file in stored.items()]).encode()).hexdigest()
        self.repositories[name] = Repository(commit, stored, token)
        return self.repositories[name]

    def break_on(self, applies, change, times=float("inf")):
        self.faults.append(Fault(applies, change, times))

    def sent_bytes(self, part=""):
        """By the CDN, of files whose path has `part`."""
        return sum(request.sent_bytes for request in self.requests if request.on_cdn and part in request.path)

    def answer(self, request):
        answer = self._serve_cdn(request) if request.on_cdn else self._serve_api(request)
        with self._lock:
            self.requests.append(request)
            for fault in self.faults:
                if fault.times > 0 and fault.applies(request):
                    fault.times -= 1
                    return fault.change(answer)
        return answer

    def _serve_api(self, request):
        url = urlsplit(request.path)
        parts = unquote(url.path).removeprefix("/api/models").split("/")[1:]
        name, route = "/".join(parts[:2]), parts[2:]
        repository = self.repositories.get(name)
        if not repository or (repository.token and request.authorization != f"Bearer {repository.token}"):
            return refusal_answer(401, "RepoNotFound", "Invalid username or password.")
        if route == ["refs"]:
            branches = [("dev", "0" * 40), ("main", repository.commit)]
            return json_answer({"branches": [{"name": name, "targetCommit": commit} for name, commit in branches]})
        if len(route) < 2 or route[1] not in ("main", repository.commit):
            return refusal_answer(404, "RevisionNotFound", "Invalid rev id")
        if route[0] == "revision":
            return json_answer({"id": name, "sha": repository.commit})
        if route[0] == "tree":
            return self._list(repository, url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        return self._resolve(request, name, "/".join(route[2:]))

    def _list(self, repository, url_path, start):
        folders = sorted({path.rpartition("/")[0] for path in repository.files} - {""})
        entries = [{"type": "directory", "path": folder, "oid": "0" * 40, "size": 0} for folder in folders]
        entries += [file.entry(path) for path, file in repository.files.items()]
        end = start + self.page_size
        link = {"Link": f'<{self.url}{url_path}?recursive=true&cursor={end}>; rel="next"'}
        return json_answer(entries[start:end], **(link if end < len(entries) else {}))

    def _resolve(self, request, name, path):
        repository = self.repositories[name]
        if not (file := repository.files.get(path)):
            return refusal_answer(404, "EntryNotFound", "Entry not found")
        if file.is_large:
            answer = Answer(302, b"Found", {"Location": f"{self.cdn_url}/{name}/{quote(path)}?signature=secret"})
            answer.headers |= {"X-Linked-Etag": f'"{file.oid}"', "X-Linked-Size": len(file.data)}
        else:
            answer = self._send_file(request, file)
        answer.headers["X-Repo-Commit"] = repository.commit
        return answer

    def _serve_cdn(self, request):
        owner, name, path = unquote(urlsplit(request.path).path)[1:].split("/", 2)
        repository = self.repositories[f"{owner}/{name}"]
        answer = self._send_file(request, repository.files[path])
        # The real client takes any port of the hub's host for the hub, and so asks this one too.
        answer.headers["X-Repo-Commit"] = repository.commit
        return answer

    def _send_file(self, request, file):
        size = len(file.data)
        headers = {"ETag": f'"{file.oid}"', "Accept-Ranges": "bytes"}
        if not request.range or not self.honours_ranges:
            return Answer(200, file.data, headers)
        first, last = request.range.removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or size) + 1, size)
        if start >= size:
            return Answer(416, headers={"Content-Range": f"bytes */{size}"})
        return Answer(206, file.data[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"})


@contextmanager
def private_hub(folder, monkeypatch):
    """The only way to a stand-in. Meanwhile every child process has it as its hub, no proxy, and a home in `folder`."""
    hub = Hub(folder)
    for name in list(os.environ):
        if name.startswith(FOREIGN_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for variable, name in [("HOME", "home"), ("TMPDIR", "tmp")]:
        (folder / name).mkdir()
        monkeypatch.setenv(variable, str(folder / name))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    try:
        yield hub
    finally:
        hub.close()
