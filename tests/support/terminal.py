"""The program on a pseudo-terminal."""

import os
import pty
import select
import signal
from pathlib import Path

import pytest

from program import PROGRAM
from server_process import wait_until

PATIENCE_SECONDS = 120


class Terminal:
    def __init__(self, *arguments, **environment):
        self.unread = b""
        self.process, self.descriptor = pty.fork()
        if self.process == 0:
            os.execve(PROGRAM, [PROGRAM, *map(str, arguments)], {**os.environ, "TERM": "xterm", **environment})
        os.set_blocking(self.descriptor, False)

    def _exchange(self, keys=b""):
        """Waits until there is output to take in, or room for some of the keys. Gives those that are left."""
        readable, writable, _ = select.select(
            [self.descriptor], [self.descriptor] if keys else [], [], PATIENCE_SECONDS
        )
        if not readable and not writable:
            os.kill(self.process, signal.SIGKILL)
            pytest.fail(f"the program is stuck after {self.unread[-500:]!r}")
        if readable:
            self.unread += os.read(self.descriptor, 1 << 16)
        return keys[os.write(self.descriptor, keys[:1024]) :] if writable else keys

    def type(self, text):
        keys = text.encode()
        while keys:
            keys = self._exchange(keys)

    def paste(self, text):
        """As a terminal that was asked to mark pastes."""
        self.type(f"\x1b[200~{text}\x1b[201~")

    def read_until(self, text):
        while text.encode() not in self.unread:
            self._exchange()
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()

    def wait_until_idle(self):
        status = Path(f"/proc/{self.process}/status")
        wait_until(lambda: "(sleeping)" in status.read_text(), "the program waits for a key")

    def exit_status(self):
        status = os.waitstatus_to_exitcode(os.waitpid(self.process, 0)[1])
        os.close(self.descriptor)
        return status
