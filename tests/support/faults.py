"""Runs the program with one fault after another. tests/faults/faults.h says where they strike."""

import os
import signal
import subprocess
from pathlib import Path

from program import PROGRAM

FAULTY_PROGRAM = Path(PROGRAM).parent / "tests/emtri-faulty"


class Faults:
    """Faults of one kind: memory, full or kill. Work that shares a ledger passes over the sites already struck."""

    def __init__(self, kind, folder):
        self.kind = kind
        self.ledger = folder / f"{kind}.ledger"
        self.ledger.touch()
        self.environment = {"EMTRI_FAULT": kind, "EMTRI_FAULT_LEDGER": str(self.ledger)}

    @property
    def strikes(self):
        return self.ledger.read_text().splitlines()

    def last_site(self):
        offsets = self.strikes[-1].split()[1:]
        return subprocess.check_output(["addr2line", "-fipse", FAULTY_PROGRAM, *offsets], text=True)

    def sweep(self, *arguments, stdin=b"", environment=None):
        """Yields each run that a fault struck, if it ended properly, and last the run that none struck."""
        while True:
            before = len(self.strikes)
            result = subprocess.run(
                [FAULTY_PROGRAM, *map(str, arguments)],
                input=stdin,
                capture_output=True,
                env=os.environ | self.environment | (environment or {}),
                timeout=120,
                check=False,
            )
            if len(self.strikes) == before:
                assert result.returncode == 0, result.stderr.decode()
                yield result
                return
            assert self.ended_properly(result), f"{self.last_site()}{result}"
            yield result

    def ended_properly(self, result):
        """It was killed, or did without, or failed with a last line that names the cause."""
        if self.kind == "kill":
            return result.returncode == -signal.SIGKILL
        if result.returncode == 0:
            return True
        causes = {"memory": (b"memory", b"address space", b"thread"), "full": (b"No space left",)}[self.kind]
        last_line = result.stderr.rstrip().rpartition(b"\n")[2]
        return result.returncode == 1 and last_line.startswith(b"emtri") and any(c in last_line for c in causes)
