import json

import schema_seeds
from schema_seeds import CASES, markup, seed

MAX_BYTES = 1024
RUNS = 3_000
WORDS = schema_seeds.WORDS


def seeds():
    for schema, arguments in CASES:
        yield seed(0, schema, json.dumps(arguments))
        yield seed(1, schema, markup(arguments))
