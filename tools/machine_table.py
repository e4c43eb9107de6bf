"""Print the table of which published file suits which machine. usage: machine_table.py PROGRAM

Each file is stood in for by a sparse one with the released sizes, the expert types that its publisher lists, and as
many layers of the larger types as give its size. `emtri plan` does the rest.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from architecture import Sizes, model_metadata, tensor_shapes
from byte_vocabulary import SMALLEST_SIZE, tokenizer_metadata
from gguf_writer import ALIGNMENT, Tensor, write_gguf
from synth_gguf import Recipe, quant_of, random_tensor

SIZES = Sizes()
ROUTED_LAYERS = SIZES.layers - SIZES.dense_layers
CONTEXT = 131072
CORES = 16
# Left to the system, and to each card's driver.
KEPT_RAM_GIB, KEPT_VRAM_GIB = 4, 1
Plan = dict[str, Any]


class Upload(NamedTuple):
    name: str
    gigabytes: int
    gate_and_up: tuple[str, str]  # the smaller type and the larger
    down: tuple[str, str]
    rest: str


# Unsloth's of M3, ascending. The types of the last four, and all of `rest`, are guesses.
UPLOADS = [
    Upload("UD-IQ2_XXS", 135, ("IQ2_XXS", "IQ2_S"), ("IQ3_XXS", "IQ4_XS"), "Q4_K"),
    Upload("UD-Q2_K_XL", 144, ("IQ2_XS", "IQ3_XXS"), ("IQ3_XXS", "IQ4_XS"), "Q5_K"),
    Upload("UD-IQ3_XXS", 160, ("IQ2_S", "IQ3_S"), ("IQ3_S", "IQ4_XS"), "Q6_K"),
    Upload("UD-IQ3_S", 176, ("IQ2_S", "IQ3_S"), ("IQ4_XS", "Q6_K"), "Q6_K"),
    Upload("UD-Q3_K_XL", 196, ("IQ3_XXS", "IQ4_XS"), ("IQ4_XS", "Q6_K"), "Q8_0"),
    Upload("UD-IQ4_XS", 209, ("IQ3_S", "IQ4_XS"), ("IQ4_XS", "Q6_K"), "Q8_0"),
    Upload("UD-Q4_K_XL", 266, ("Q4_K", "Q5_K"), ("Q5_K", "Q6_K"), "Q8_0"),
    Upload("UD-Q5_K_XL", 319, ("Q5_K", "Q6_K"), ("Q6_K", "Q8_0"), "Q8_0"),
    Upload("UD-Q6_K_XL", 387, ("Q6_K", "Q8_0"), ("Q8_0", "Q8_0"), "Q8_0"),
]


class Machine(NamedTuple):
    ram_gib: int
    cards: int = 0
    card_gib: int = 0

    def __str__(self) -> str:
        cards = f"{self.cards} cards of" if self.cards > 1 else "a card of"
        return f"{self.ram_gib} GB of RAM" + (f", {cards} {self.card_gib} GB" if self.cards else "")


MACHINES = [
    Machine(64),
    Machine(128, 1, 24),
    Machine(192),
    Machine(192, 1, 24),
    Machine(256),
    Machine(256, 1, 32),
    Machine(64, 2, 96),
    Machine(64, 4, 96),
]


def tensors_of(upload: Upload, larger_layers: int) -> list[Tensor]:
    def by_layer(types: tuple[str, str]) -> list[str]:
        return [types[layer < larger_layers] for layer in range(ROUTED_LAYERS)]

    recipe = Recipe(by_layer(upload.gate_and_up), by_layer(upload.down), upload.rest)
    return [
        random_tensor(name, shape, quant_of(name, shape, SIZES, recipe), 0)._replace(chunks=[])
        for name, shape in tensor_shapes(SIZES)
    ]


def write_hollow(path: Path, upload: Upload) -> Path:
    least, most = (sum(tensor.size_bytes for tensor in tensors_of(upload, count)) for count in (0, ROUTED_LAYERS))
    tensors = tensors_of(upload, round(ROUTED_LAYERS * (upload.gigabytes * 1e9 - least) / (most - least)))
    write_gguf(path, model_metadata(SIZES, upload.name) | tokenizer_metadata(SMALLEST_SIZE), tensors)
    os.truncate(path, path.stat().st_size + sum(tensor.size_bytes + ALIGNMENT for tensor in tensors))
    if not math.isclose(path.stat().st_size, upload.gigabytes * 1e9, rel_tol=0.03):
        sys.exit(f"the types of {upload.name} give {path.stat().st_size / 1e9:.0f} GB")
    return path


def plan_on(program: str, model: Path, machine: Machine) -> Plan:
    vram = ",".join([str(machine.card_gib - KEPT_VRAM_GIB)] * machine.cards) or "0"
    options = ["--vram", vram, "--ram", str(machine.ram_gib - KEPT_RAM_GIB), "-t", str(CORES), "-o", "json"]
    plan: Plan = json.loads(
        subprocess.check_output([program, "plan", "-m", model, *options], stderr=subprocess.DEVNULL)
    )
    return plan


def place_of_experts(plan: Plan) -> str:
    ram, *cards = plan["parts"]
    if plan["disk_bytes"]:
        return f"RAM, and {plan['disk_bytes'] / 1e9:.0f} GB on disk"
    if not ram["expert_bytes"]:
        return "VRAM"
    return "RAM and VRAM" if cards else "RAM"


def suits(plan: Plan, machine: Machine) -> bool:
    """Several cards are bought to hold all of the model."""
    if machine.cards > 1 and plan["parts"][0]["expert_bytes"]:
        return False
    return not plan["disk_bytes"] and plan["cache_tokens"] >= CONTEXT


def row_for(program: str, models: dict[Upload, Path], machine: Machine) -> str:
    """The largest file that suits the machine, or else the smallest."""
    plans = {upload: plan_on(program, path, machine) for upload, path in models.items()}
    upload = next((each for each in reversed(UPLOADS) if suits(plans[each], machine)), UPLOADS[0])
    plan = plans[upload]
    speeds = [f"{float(f'{plan[name]:.2g}'):,g}" for name in ("decode_speed", "prefill_speed")]
    cells = [machine, upload.name, upload.gigabytes, place_of_experts(plan), f"{plan['cache_tokens']:,}", *speeds]
    return f"| {' | '.join(map(str, cells))} |"


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        models = {upload: write_hollow(Path(folder, f"{upload.name}.gguf"), upload) for upload in UPLOADS}
        print("| Machine | File | GB | Experts in | Context | Decoding, tokens/s | Long prompt, tokens/s |")
        print("|---|---|---:|---|---:|---:|---:|")
        for machine in MACHINES:
            print(row_for(program, models, machine))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
