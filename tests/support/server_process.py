"""Starts `emtri serve` on a free loopback port, and talks to it with the standard library."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 120.0

Headers = Mapping[str, str] | None


def wait_until(condition: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.01)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as holder:
        return int(holder.getsockname()[1])


def read_events(lines: Iterable[bytes]) -> Iterator[Any]:
    """The data of each server-sent event: its JSON, or the string "[DONE]". An event's name must be its type."""
    name = None
    for raw_line in lines:
        field, _, value = raw_line.decode().rstrip("\n").partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            data = value if value == "[DONE]" else json.loads(value)
            if isinstance(data, dict) and name != data.get("type"):
                raise ValueError(f"the event {name} holds {value}")
            name = None
            yield data


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Client:
    """A client of a server on a loopback port. A request with a body is a POST; the body is JSON unless it is bytes."""

    def __init__(self, port: int, timeout: float = PATIENCE_SECONDS) -> None:
        self.port = port
        self.timeout = timeout

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(LOOPBACK, self.port, timeout=self.timeout)

    def send(
        self, path: str, body: Any = None, headers: Headers = None, method: str = ""
    ) -> http.client.HTTPConnection:
        """Sends a request, and leaves the answer to the caller, who closes the connection."""
        connection = self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, data, {"Content-Type": "application/json", **(headers or {})})
        return connection

    def request(self, path: str, body: Any = None, headers: Headers = None, method: str = "") -> Reply:
        connection = self.send(path, body, headers, method)
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def call(self, path: str, body: Any = None) -> Any:
        """The JSON of an answer that must be 200."""
        reply = self.request(path, body)
        if reply.status != 200:
            raise RuntimeError(f"{path} answered {reply.status}: {reply.body!r}")
        return reply.json

    def stream(self, path: str, body: dict[str, Any]) -> Iterator[Any]:
        """The events of a streamed answer that must be 200. Closing the iterator hangs up."""
        connection = self.send(path, body | {"stream": True})
        try:
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{path} answered {response.status}: {response.read()!r}")
            yield from read_events(response)
        finally:
            connection.close()

    def metrics(self) -> dict[str, float]:
        lines = self.request("/metrics").body.decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if not line.startswith("#")}

    def is_healthy(self) -> bool:
        try:
            return self.request("/health").status == 200
        except ConnectionError:
            return False


class Server(Client):
    """`with Server("-m", model) as server:` runs $EMTRI_PROGRAM, or `program`, until the block ends."""

    def __init__(
        self, *arguments: object, program: str | Path = "", environment: Headers = None, pipes: int | None = None
    ) -> None:
        """`pipes` is for its standard input and output."""
        command = [str(program or os.environ["EMTRI_PROGRAM"]), "serve", "--port", "0", *map(str, arguments)]
        variables = {name: value for name, value in os.environ.items() if "_API_KEY" not in name}
        variables |= environment or {}
        self._folder = tempfile.TemporaryDirectory(prefix="emtri-server-")
        self._log_path = Path(self._folder.name) / "log"
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=pipes, stdout=pipes, stderr=log, env=variables)
        try:
            super().__init__(int(self.wait_for_log(r"listening on http://\S+:(\d+)")[1]))
            self.wait_for_log("ready: ", 3600)
        except BaseException:
            self.close()
            raise

    @property
    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern: str, seconds: float = PATIENCE_SECONDS) -> re.Match[str]:
        wait_until(lambda: self.process.poll() is not None or re.search(pattern, self.log), pattern, seconds)
        found = re.search(pattern, self.log)
        if not found:
            raise RuntimeError(f"the server ended with {self.process.returncode}:\n{self.log}")
        return found

    def stop(self) -> None:
        """Asks it to drain and save, and fails unless it ends well, as it does not after a sanitizer's report."""
        self.process.send_signal(signal.SIGTERM)
        if self.process.wait(self.timeout) != 0:
            raise RuntimeError(f"the server ended with {self.process.returncode}:\n{self.log}")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.stop()
        finally:
            self.close()
