"""The smallest tokenizer that a model of this family can have: the bytes, one merge and the chat markers."""

CONTROL = ["]~!b[", "]~b]", "[e~[", "]<]image[>[", "]<]video[>[", "]<]start of image[>[", "]<]end of image[>["]
MARKUP = ["]<]minimax[>[", "<tool_call>", "</tool_call>", "<mm:think>", "</mm:think>"]
TYPE_NORMAL, TYPE_CONTROL, TYPE_USER_DEFINED = 1, 3, 4
SMALLEST_SIZE = 257 + len(CONTROL) + len(MARKUP)


def byte_spellings() -> list[str]:
    """Return the printable character that stands for each byte in a byte-level BPE."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]


def tokenizer_metadata(size: int) -> dict[str, object]:
    """Return the GGUF keys of a vocabulary of `size` tokens, filled up with tokens that no text encodes to."""
    tokens = byte_spellings()
    space = tokens[ord(" ")]
    tokens += [f"{space}t", *CONTROL, *MARKUP]
    types = [TYPE_NORMAL] * 257 + [TYPE_CONTROL] * len(CONTROL) + [TYPE_USER_DEFINED] * len(MARKUP)
    types += [TYPE_NORMAL] * (size - len(tokens))
    tokens += [f"{space}t{number}" for number in range(len(tokens), size)]
    keys = {
        "model": "gpt2",
        "pre": "minimax-m2",
        "tokens": tokens,
        "token_type": types,
        "merges": [f"{space} t"],
        "bos_token_id": tokens.index("]~b]"),
        "eos_token_id": tokens.index("[e~["),
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
