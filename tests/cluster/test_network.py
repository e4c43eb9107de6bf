"""What the ranks open to the network."""

import os
from pathlib import Path

import pytest
from served import COMPLETIONS, served, stop

from ranks import MPIRUN, needs_mpi

pytestmark = needs_mpi
LISTENING = "0A"


def count_listening_sockets(pid):
    held = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for line in table.read_text().splitlines()]
    return sum(row[3] == LISTENING and f"socket:[{row[9]}]" in held for row in rows)


@pytest.mark.parametrize("asks_for_tcp", [False, True])
def test_ranks_on_one_host_listen_only_if_the_user_asks_for_tcp(asks_for_tcp, model, tmp_path):
    mpirun = MPIRUN if asks_for_tcp else " ".join(MPIRUN).replace("--mca btl tcp,self", "").split()
    with served(tmp_path, 2, model, mpirun=mpirun) as (server, pids):
        assert server.call(COMPLETIONS, {"prompt": "Hello", "max_tokens": 2})["usage"]["prompt_tokens"] > 0
        assert (count_listening_sockets(pids[1]) > 0) == asks_for_tcp
        stop(server, pids)
