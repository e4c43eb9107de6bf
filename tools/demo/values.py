"""Random names, numbers and sentences. Most names are made up, so the model has to copy them, not recall them."""

import re
import string
from collections.abc import Callable
from random import Random

from demo import phrases, prompt

ONSETS: list[str] = [
    *"bcdfghjklmnprstvwyzbdklmnprst",
    "",
    "",
    "",
    "qu",
    "x",
    "ch",
    "sh",
    "th",
    "br",
    "st",
    "tr",
    "gr",
    "ph",
]
VOWELS: list[str] = [*"aeiouaeiouaeiouaeoy", "ou", "ai", "ea", "ia", "ee", "oo"]
ACCENTED_VOWELS = "áãäéèíóöøúü"
CODAS: list[str] = [*"nnrrlsstmkdg", "ng", "ll", "nd", "rt", "ck", "ss", "nt"] + [""] * 20
NAME_PREFIXES = ["New", "San", "Port", "Saint", "Fort", "La", "El", "Santa", "North"]
OPERATOR_WORDS = {"+": ["plus"], "-": ["minus"], "*": ["times", "multiplied by", "x"], "/": ["divided by", "over"]}
# Names borrow pieces of these words, so that every token that a name can contain is practised in copying.
KNOWN_WORDS: list[str] = sorted(
    set(re.findall("[a-z]{3,}", " ".join([*phrases.COMMON_WORDS, prompt.IDENTITY, prompt.THINKING_INSTRUCTIONS])))
    | set(re.findall("[A-Z]?[a-z]{2,}", " ".join([*phrases.WEATHER, *phrases.OFF_TOPIC, *phrases.GREETING])))
    | set(re.findall("[A-Z]?[a-z]{2,}", " ".join([*phrases.IDENTITY, *phrases.ARITHMETIC, prompt.TOOLS_EXAMPLE])))
)


def syllable(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.25:
        source = rng.choice(KNOWN_WORDS).lower()
        start = rng.choice([0, rng.randrange(len(source) - 1)])
        return source[start : start + rng.randint(2, 5)]
    if kind < 0.3:
        return rng.choice(string.ascii_lowercase)
    vowel = rng.choice(ACCENTED_VOWELS if kind < 0.32 else VOWELS)
    return rng.choice(ONSETS) + vowel + rng.choice(CODAS)


def made_up_word(rng: Random) -> str:
    return "".join(syllable(rng) for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4])))


def name(rng: Random) -> str:
    return made_up_word(rng).capitalize()


def word(rng: Random) -> str:
    return rng.choice(phrases.COMMON_WORDS) if rng.random() < 0.7 else made_up_word(rng)


def city(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.12:
        return rng.choice(phrases.CITIES)
    if kind < 0.15:
        return f"{rng.choice(phrases.CITIES)}, {rng.choice([*phrases.COUNTRIES, name(rng)])}"
    if kind < 0.22:
        return f"{rng.choice(NAME_PREFIXES)} {name(rng)}"
    if kind < 0.34:
        return name(rng) + rng.choice("    -") + name(rng)
    made_up = name(rng)
    return city(rng) if made_up in phrases.UNSEEN_CITIES else made_up


def number(rng: Random, max_digits: int = 5) -> str:
    digits = min(rng.randint(1, max_digits), rng.randint(1, max_digits + 1))
    whole = str(rng.randrange(10**digits))
    kind = rng.random()
    if kind < 0.12:
        return f"{whole}.{rng.randrange(100)}"
    if kind < 0.17:
        return str(int(whole[:2]) * 10 ** rng.randint(1, 3))
    return whole


def arithmetic(rng: Random) -> tuple[str, str]:
    """Return a sum as the user says it and as the calculator takes it."""
    operands = [number(rng) for _ in range(rng.choice([2, 2, 2, 2, 3, 3, 4]))]
    in_words = len(operands) < 4 and rng.random() < 0.2
    if len(operands) > 2 and not in_words and rng.random() < 0.4:
        first = rng.randrange(len(operands) - 1)
        operands[first] = "(" + operands[first]
        operands[first + 1] += ")"
    elif rng.random() < 0.04:
        operands[0] = "-" + operands[0]
    space = " " if in_words or rng.random() < 0.65 else ""
    said = expression = operands[0]
    for operand in operands[1:]:
        operator = rng.choice("+-*/" if in_words else "+++--***//^")
        said += space + (rng.choice(OPERATOR_WORDS[operator]) if in_words else operator) + space + operand
        expression += space + operator + space + operand
    return said, expression


def word_salad(rng: Random, max_words: int) -> str:
    words = [word(rng) if rng.random() < 0.95 else number(rng) for _ in range(rng.randint(1, max_words))]
    return " ".join(item + rng.choice([""] * 30 + list(",.:\n()_")) for item in words).capitalize()


def sentence(rng: Random, templates: list[str]) -> str:
    """Expand one template of `phrases`, except for CITY and SUM, whose values the caller needs to know."""
    fillers: dict[str, Callable[[Random], str]] = {"NAME": name, "WORD": word, "NUMBER": number}

    def choose(braces: re.Match[str]) -> str:
        choices: list[str] = braces[1].split("|")
        return rng.choice(choices)

    def fill(slot: re.Match[str]) -> str:
        return fillers[slot[0]](rng)

    return re.sub("NAME|WORD|NUMBER", fill, re.sub(r"\{(.*?)\}", choose, rng.choice(templates)))
