"""Chooses the replies of emtri_scripted. tests/clients/scripted_tokens.c describes what they exchange."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from threading import Thread
from typing import NamedTuple

from server_process import Server


class Job(NamedTuple):
    reply: str
    prompt_tokens: int
    reply_tokens: int  # with the end token
    reused_tokens: int


@contextmanager
def serve(program: Path, folder: Path, reply_to: Callable[[str], str]) -> Iterator[tuple[str, list[Job]]]:
    """Yield the server's address, and a list of its jobs that is complete once the block has ended."""
    jobs: list[Job] = []

    class JobHandler(StreamRequestHandler):
        def handle(self) -> None:
            prompt = [int(token) for token in self.rfile.readline().split()]
            reply = reply_to(server.call("/detokenize", {"tokens": prompt})["content"])
            tokens = server.call("/tokenize", {"content": reply})["tokens"]
            self.wfile.write(f"{len(tokens)} {' '.join(map(str, tokens))}\n".encode())
            jobs.append(Job(reply, len(prompt), len(tokens), int(self.rfile.readline())))

    socket_path = str(folder / "script.socket")
    with ThreadingUnixStreamServer(socket_path, JobHandler) as listener:
        Thread(target=listener.serve_forever).start()
        try:
            with Server(program=program, environment={"EMTRI_SCRIPT_SOCKET": socket_path}) as server:
                yield server.url, jobs
        finally:
            listener.shutdown()
