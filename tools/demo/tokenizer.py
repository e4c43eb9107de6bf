"""A byte-level BPE whose merges are chosen so that a copied value keeps its tokens wherever it stands."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from demo.prompt import CONTROL_MARKERS, VISIBLE_MARKERS

MARKERS = CONTROL_MARKERS + VISIBLE_MARKERS
MARKER_PATTERN = re.compile("(" + "|".join(re.escape(marker) for marker in MARKERS) + ")")

# M3's split pattern, with its Unicode classes narrowed to the Latin-1 letters that the corpus uses.
UPPER, LOWER = "A-ZÀ-ÖØ-Þ", "a-zß-öø-ÿ"
LEAD = rf"[^\r\n{UPPER}{LOWER}0-9]?"
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
SPLIT_PATTERN = re.compile(
    rf"{LEAD}[{UPPER}]*[{LOWER}]+{CONTRACTION}|{LEAD}[{UPPER}]+[{LOWER}]*{CONTRACTION}"
    rf"|[0-9]{{1,3}}| ?[^\s{UPPER}{LOWER}0-9]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORD_PATTERN = re.compile(r"([^A-Za-z]?)([A-Za-z][A-Za-z']*)")
# Digits and operators stay single bytes, so that arithmetic is copied one character at a time.
MERGEABLE_PUNCTUATION = re.compile(r'[ \n"{}\[\]:,.<>]+|</')
MERGEABLE_LEADS = (" ", "_", "<")

Pair = tuple[bytes, bytes]


def single_bytes(text: str) -> list[bytes]:
    return [bytes([byte]) for byte in text.encode()]


def apply_merge(parts: list[bytes], pair: Pair) -> list[bytes]:
    merged: list[bytes] = []
    for part in parts:
        if merged and (merged[-1], part) == pair:
            merged[-1] += part
        else:
            merged.append(part)
    return merged


def merges_to_join(counts: Counter[str]) -> list[Pair]:
    """Merge the most frequent pair until every string is one token."""
    unfinished = {text: single_bytes(text) for text in counts if len(text) > 1}
    merges = []
    while unfinished:
        pair_counts: Counter[Pair] = Counter()
        for text, parts in unfinished.items():
            for pair in pairwise(parts):
                pair_counts[pair] += counts[text]
        best = pair_counts.most_common(1)[0][0]
        merges.append(best)
        merged = {text: apply_merge(parts, best) for text, parts in unfinished.items()}
        unfinished = {text: parts for text, parts in merged.items() if len(parts) > 1}
    return merges


def learn_merges(texts: Iterable[str], min_count: int) -> list[Pair]:
    """Make a token of every frequent word.

    A leading space joins only a finished word, so a name splits alike after a space and after a tag.
    """
    pieces: Counter[str] = Counter()
    for text in texts:
        for plain in MARKER_PATTERN.split(text)[::2]:
            pieces.update(SPLIT_PATTERN.findall(plain))
    bodies: Counter[str] = Counter()
    lead_merges = []
    for piece, count in pieces.items():
        if count < min_count or not piece.isascii():
            continue
        if word := WORD_PATTERN.fullmatch(piece):
            lead, body = word.groups()
            bodies[body] += count
            if lead in MERGEABLE_LEADS and len(body) > 1:
                lead_merges.append((lead.encode(), body.encode()))
        elif MERGEABLE_PUNCTUATION.fullmatch(piece):
            bodies[piece] += count
    return merges_to_join(bodies) + lead_merges


class Tokenizer:
    def __init__(self, merges: list[Pair]) -> None:
        self.merges = merges
        self.ranks = {pair: rank for rank, pair in enumerate(merges)}
        merged = dict.fromkeys(left + right for left, right in merges)
        self.tokens = [bytes([byte]) for byte in range(256)] + list(merged) + [marker.encode() for marker in MARKERS]
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.known_pieces: dict[str, list[int]] = {}

    def encode(self, text: str) -> list[int]:
        ids = []
        for part in MARKER_PATTERN.split(text):
            if part in MARKERS:
                ids.append(self.ids[part.encode()])
                continue
            for piece in SPLIT_PATTERN.findall(part):
                if piece not in self.known_pieces:
                    self.known_pieces[piece] = self.encode_piece(piece)
                ids += self.known_pieces[piece]
        return ids

    def encode_piece(self, piece: str) -> list[int]:
        parts = single_bytes(piece)
        while candidates := [pair for pair in pairwise(parts) if pair in self.ranks]:
            parts = apply_merge(parts, min(candidates, key=self.ranks.__getitem__))
        return [self.ids[part] for part in parts]
