import struct

MAX_BYTES = 1024
RUNS = 10_000
WORDS = [b"EMTRIPGE", b"EMTRITRN", struct.pack("<QQ", 1, 2), struct.pack("<i", -2)]

# As in target.c.
IDENTITY, BLOCK_TOKENS, PLANES, CHECKSUM = struct.pack("<QQ", 1, 2), 3, b"01234567", bytes(16)
SEAL, NAME, CHAIN, TURN = 1, 2, 4, 8


def entry(flags, file):
    return bytes([flags, len(file)]) + file


def page(block, *tokens):
    version = 2 if min(tokens) < -1 else 1
    header = b"EMTRIPGE" + struct.pack("<4IQ", version, block, BLOCK_TOKENS, len(tokens), len(PLANES)) + 2 * IDENTITY
    slots = struct.pack(f"<{len(tokens)}i", *tokens).ljust(4 * BLOCK_TOKENS, b"\0")
    marks = bytes(4) + bytes(range(16)) * BLOCK_TOKENS if version == 2 else b""
    return entry(SEAL | NAME | (CHAIN if block else 0), header + slots + marks + PLANES + CHECKSUM)


def turn(*tokens):
    file = b"EMTRITRN" + struct.pack(f"<II32s{len(tokens)}i", 1, len(tokens), bytes(range(32)), *tokens) + CHECKSUM
    return entry(SEAL | NAME | TURN, file)


def seeds():
    for cap in (2, 255):
        yield bytes([cap]) + page(0, 1, 2, 3) + page(1, 4, -2, -3) + page(2, 5)
        yield bytes([cap]) + page(0, 1, 2) + page(0, 1, 2, 3) + page(0, 1, -2)
    yield b"\xff" + turn(1, 2, 3)
