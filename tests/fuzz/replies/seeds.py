import schema_seeds
from schema_seeds import BEGIN_CALL, CASES, END_CALL, call, seed

MAX_BYTES = 1024
RUNS = 6_000
WORDS = schema_seeds.WORDS


def seeds():
    for schema, arguments in CASES:
        yield seed(0, schema, "<mm:think>So.</mm:think>Well." + call(arguments))
        yield seed(3, schema, call(arguments))
    yield seed(0, {}, BEGIN_CALL + '{"a": [1]}' + END_CALL)
