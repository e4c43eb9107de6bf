"""Have each coding agent on PATH read a file through a tool call, and check the answer and the cache's reuse."""

import argparse
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from agents import clients, scripted_model
from demo.prompt import CALLS_END, CALLS_START, TAG, THINK_END, THINK_START, TURN_END

TASK = "What is the code word in note.txt?"


def turn(thought: str, text: str) -> str:
    # Some clients trim the reasoning that they send back, which must not cost the cache.
    return f"{THINK_START}\n{thought}\n{THINK_END}{text}{TURN_END}"


def call_block(client: clients.Client, path: Path) -> str:
    arguments = "".join(
        f"{TAG}<{name}>{value.format(path=path)}{TAG}</{name}>" for name, value in client.arguments.items()
    )
    return f'{TAG}{CALLS_START}\n{TAG}<invoke name="{client.tool}">{arguments}{TAG}</invoke>\n{TAG}{CALLS_END}'


def describe_reuse(first: scripted_model.Job, second: scripted_model.Job) -> str:
    # The token that ends the first reply is drawn but never evaluated.
    known = first.prompt_tokens + first.reply_tokens - 1
    report = f"reused {second.reused_tokens} of {known} known tokens, in a prompt of {second.prompt_tokens}"
    if second.reused_tokens < known:
        raise RuntimeError(f"the second request {report}")
    return report


def run_round(client: clients.Client, program: Path, scratch: Path) -> str:
    home, project = scratch / "home", scratch / "project"
    home.mkdir()
    project.mkdir()
    word = secrets.token_hex(8)
    (project / "note.txt").write_text(f"{word}\n")
    answer = f"The code word is {word}."
    call_turn = turn("I need the file.", "I will read it." + call_block(client, project / "note.txt"))
    answer_turn = turn("I have the word.", answer)

    def reply_to(prompt: str) -> str:
        with (scratch / "prompts.txt").open("a") as prompts:
            print(prompt, "=" * 120, sep="\n", file=prompts)
        if word in prompt:
            return answer_turn
        if f'"name": "{client.tool}"' in prompt and "<response>" not in prompt:
            return call_turn
        # A side request, as for a title, or a call that failed.
        return f"No code word{TURN_END}"

    with scripted_model.serve(program, scratch, reply_to) as (address, jobs):
        command = clients.set_up(client, home, address)
        version = clients.run(client, command, ["--version"], home, project)
        output = clients.run(client, command, [*client.task_options, TASK], home, project)
    if answer not in output:
        raise RuntimeError(f"the client did not print the answer, but: {output}")
    first, second = (next(job for job in jobs if job.reply == reply) for reply in (call_turn, answer_turn))
    return f"{version}, {len(jobs)} requests; the one with the result {describe_reuse(first, second)}"


def check(name: str, program: Path) -> bool:
    scratch = Path(tempfile.mkdtemp(prefix=f"emtri-{name}-"))
    try:
        print(f"ok   {name}: {run_round(clients.CLIENTS[name], program, scratch)}", flush=True)
    except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
        print(f"FAIL {name}: {error}\nIts prompts and files are in {scratch}", flush=True)
        return False
    shutil.rmtree(scratch)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="agents", description=__doc__)
    parser.add_argument("program", type=Path, help="the emtri_scripted of a build with tests")
    parser.add_argument("--only", action="append", choices=list(clients.CLIENTS), help="a client to run (default: all)")
    options = parser.parse_args()
    results = [check(name, options.program.resolve()) for name in options.only or clients.CLIENTS]
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
