"""The agents: how to run each for one task, and how the model reads a file with its tools."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "clients.md"
MANUAL_ADDRESS = "http://127.0.0.1:8080"
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Client:
    section: str  # of the manual
    task_options: list[str]  # they come before the task
    tool: str
    arguments: dict[str, str]  # {path} is the file. They are out of the schema's order, which some clients restore.
    quiet: dict[str, str] = field(default_factory=dict)  # turns off the traffic that the manual's set-up leaves on


CLIENTS = {
    "opencode": Client(
        "opencode",
        ["run"],
        "read",
        {"limit": "5", "filePath": "{path}"},
        {
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",
        },
    ),
    "pi": Client("pi", ["--print"], "read", {"limit": "5", "path": "{path}"}, {"PI_OFFLINE": "1"}),
    "qwen": Client("qwen-code", [], "read_file", {"limit": "5", "file_path": "{path}"}),
    "claude": Client("Claude Code", ["--print"], "Read", {"limit": "5", "file_path": "{path}"}),
    "codex": Client(
        "Codex", ["exec", "--skip-git-repo-check"], "exec_command", {"login": "false", "cmd": "cat {path}"}
    ),
}


def set_up(client: Client, home: Path, address: str) -> str:
    """Write the files of the client's section in the manual, and return the command that the section gives."""
    section = MANUAL.read_text().split(f"\n## {client.section}\n")[1].split("\n## ")[0]
    section = section.replace(MANUAL_ADDRESS, address)
    for name, text in re.findall(r"^`~/(\S+)`:\n\n```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return section.split("```sh\n")[1].split("\n```")[0]


def run(client: Client, command: str, options: list[str], home: Path, project: Path) -> str:
    """Return the client's output. It inherits only PATH, so it sees none of the user's keys or settings."""
    result = subprocess.run(
        ["bash", "-c", f'{command} "$@"', "bash", *options],
        cwd=project,
        env={"PATH": os.environ["PATH"], "HOME": str(home), **client.quiet},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode != 0:
        raise RuntimeError(f"the client ended with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()
