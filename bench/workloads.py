"""Inputs for timing all that is not the model. As a script, it writes them: workloads.py VOCABULARY.gguf FOLDER

The text is the source of Python's standard library, with lines of other scripts. The conversations are made up.
"""

import json
import random
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from architecture import Sizes, model_metadata, tensor_shapes
from gguf_reader import GgufFile
from gguf_writer import write_gguf
from synth_gguf import random_tensor

Json = dict[str, Any]

# The released vocabulary, block size and context, around as little arithmetic as a model can have.
THIN = Sizes(
    width=32,
    layers=1,
    dense_layers=0,
    first_sparse_layer=0,
    heads=1,
    kv_heads=1,
    head_width=32,
    rotated_width=16,
    experts=8,
    experts_used=2,
    expert_width=32,
    index_width=32,
    chosen_blocks=2,
)
# Accented Latin, Cyrillic, Han and emoji.
SCRIPTS = [range(0xE0, 0xF7), range(0x430, 0x450), range(0x4E00, 0x5A00), range(0x1F600, 0x1F640)]
CONVERSATIONS = {"small": (2_000, 2), "100k-tokens": (350_000, 32), "1mb": (1_000_000, 128), "10mb": (10**7, 1280)}


def tokenizer_keys(vocabulary: Path) -> dict[str, object]:
    return {key: value for key, value in GgufFile(vocabulary).keys.items() if key.startswith("tokenizer.")}


def write_thin_model(path: Path, vocabulary: Path) -> Path:
    tensors = [random_tensor(name, shape, "F16", 0) for name, shape in tensor_shapes(THIN)]
    write_gguf(path, model_metadata(THIN, "thin") | tokenizer_keys(vocabulary), tensors)
    return path


class Writer:
    """A seeded source of text that does not repeat for about ten million characters."""

    def __init__(self, seed: int = 0) -> None:
        self.random = random.Random(seed)
        self._lines = self._read_lines()

    def _read_lines(self) -> Iterator[str]:
        paths = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
        while True:
            self.random.shuffle(paths)
            for path in paths:
                yield from path.read_text(errors="replace").splitlines(keepends=True)

    def _foreign_line(self) -> str:
        script = self.random.choice(SCRIPTS)
        words = ("".join(map(chr, self.random.choices(script, k=self.random.randint(2, 9)))) for _ in range(4))
        return " ".join(words) + "\n"

    def text(self, characters: int) -> str:
        lines = []
        while characters > 0:
            lines.append(self._foreign_line() if self.random.random() < 0.02 else next(self._lines))
            characters -= len(lines[-1])
        return "".join(lines)

    def tool(self, number: int) -> Json:
        edit = {"type": "object", "properties": {"line": {"type": "integer"}, "text": {"type": "string"}}}
        properties = {
            "path": {"type": "string", "description": self.text(60)},
            "content": {"type": "string", "description": self.text(60)},
            "mode": {"enum": ["append", "replace"]},
            "edits": {"type": "array", "items": edit},
        }
        parameters = {"type": "object", "properties": properties, "required": ["path"]}
        function = {"name": f"tool_{number}", "description": self.text(300), "parameters": parameters}
        return {"type": "function", "function": function}

    def tool_round(self, number: int, tool_count: int) -> list[Json]:
        arguments = {"path": f"src/file_{number}.py", "content": self.text(400), "edits": [{"line": number}]}
        function = {"name": f"tool_{self.random.randrange(tool_count)}", "arguments": json.dumps(arguments)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        return [
            {"role": "assistant", "reasoning_content": self.text(300), "content": self.text(80), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": self.text(self.random.randint(100, 5000))},
        ]

    def conversation(self, characters: int, tool_count: int) -> Json:
        """A coding agent's chat-completions body, of about this length."""
        tools = [self.tool(number) for number in range(tool_count)]
        messages: list[Json] = [{"role": "system", "content": self.text(300)}]
        messages.append({"role": "user", "content": self.text(100)})
        characters -= len(json.dumps([tools, messages], ensure_ascii=False))
        while characters > 0:
            messages += self.tool_round(len(messages), tool_count)
            characters -= len(json.dumps(messages[-2:], ensure_ascii=False))
        return {"messages": messages, "tools": tools}


def main() -> None:
    vocabulary, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    write_thin_model(folder / "thin.gguf", vocabulary)
    for name, size in CONVERSATIONS.items():
        (folder / f"{name}.json").write_text(json.dumps(Writer().conversation(*size), ensure_ascii=False))


if __name__ == "__main__":
    main()
