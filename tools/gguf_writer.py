"""Write GGUF v3 files, for the demo model, the benchmark slices and the tests."""

import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

ALIGNMENT = 32
TYPE_F32, TYPE_F16 = 0, 1
VALUE_STRING, VALUE_ARRAY = 8, 9
SCALAR_TYPES = {"uint16": 2, "uint32": 4, "int32": 5, "float32": 6, "bool": 7}
PYTHON_SCALARS = {bool: "bool", int: "uint32", float: "float32"}


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # row length first, as GGUF lists it
    type_id: int
    size_bytes: int
    # May be a generator, so that a large file is never held whole. A number is so many zeros, which take no disk.
    chunks: Iterable[bytes | int]


def float_tensor(name: str, values: npt.NDArray[Any]) -> Tensor:
    """Store a float16 or float32 array as it is."""
    type_id = {"float32": TYPE_F32, "float16": TYPE_F16}[values.dtype.name]
    return Tensor(name, values.shape[::-1], type_id, values.nbytes, [values.tobytes()])


def encode_string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def encode_value(value: object) -> tuple[int, bytes]:
    """Return a value's GGUF type and bytes. Integers are u32 alone and i32 in lists; numpy scalars keep their type."""
    if isinstance(value, str):
        return VALUE_STRING, encode_string(value)
    if isinstance(value, list):
        items = [encode_value(np.int32(item) if isinstance(item, int) else item) for item in value]
        item_type = items[0][0] if items else VALUE_STRING
        return VALUE_ARRAY, struct.pack("<IQ", item_type, len(items)) + b"".join(data for _, data in items)
    scalar = np.array(value, dtype=PYTHON_SCALARS.get(type(value)))
    return SCALAR_TYPES[scalar.dtype.name], scalar.tobytes()


def write_gguf(path: Path, metadata: Mapping[str, object], tensors: Sequence[Tensor]) -> None:
    with path.open("wb") as out:
        out.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        for key, value in metadata.items():
            value_type, data = encode_value(value)
            out.write(encode_string(key) + struct.pack("<I", value_type) + data)
        offset = 0
        for tensor in tensors:
            rank = len(tensor.shape)
            out.write(encode_string(tensor.name))
            out.write(struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type_id, offset))
            offset += tensor.size_bytes + -tensor.size_bytes % ALIGNMENT
        for tensor in tensors:
            out.write(bytes(-out.tell() % ALIGNMENT))
            for chunk in tensor.chunks:
                if isinstance(chunk, int):
                    out.seek(chunk, os.SEEK_CUR)
                else:
                    out.write(chunk)
        out.truncate()


def write_shards(folder: Path, metadata: Mapping[str, object], tensors: Sequence[Tensor], count: int) -> list[Path]:
    """As llama-gguf-split does it, with no tensors in the first shard."""
    paths = [folder / f"model-{index + 1:05}-of-{count:05}.gguf" for index in range(count)]
    for index, path in enumerate(paths):
        split_keys = {
            "split.no": np.uint16(index),
            "split.count": np.uint16(count),
            "split.tensors.count": np.int32(len(tensors)),
        }
        if index == 0:
            write_gguf(path, {**metadata, **split_keys}, [])
        else:
            write_gguf(path, split_keys, tensors[index - 1 :: count - 1])
    return paths
