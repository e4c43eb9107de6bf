import json
import re
from pathlib import Path

MAX_BYTES = 2048
RUNS = 10_000
CHAT, COMPLETION, RESPONSES, MESSAGES, TOKENIZE, DETOKENIZE = range(6)
PROMPT_ONLY, M31 = 8, 16

SOURCES = Path(__file__).parents[3] / "src/chat"
NAMES = {
    name
    for source in sorted(SOURCES.glob("dialects/*.c"))
    for path in re.findall(r'"([a-zA-Z_.$]+)"', source.read_text())
    for name in path.split(".")
}
MARKERS = re.findall(r'#define \w+ "(.+?)"', (SOURCES / "markers.h").read_text())
VALUES = ["null", "true", "-1", "0.5", "1e300", "12345678901234567890", "[]", "{}"]
ESCAPES = [r"\u0000", r"\ud83d", r"\ude42", "\u0301", "\u0338", "\u1161"]
MEMBERS = [f'"{name}":1,' for name in sorted(NAMES)]
WORDS = [word.encode() for word in [*filter(None, sorted(NAMES)), *MEMBERS, *MARKERS, *VALUES, *ESCAPES]]

TEXT = "e\u0301 [e~[\n"
SCHEMA = {"type": "object", "properties": {"a": {"anyOf": [{"type": ["string"]}], "minimum": 10**20}}}
ARGUMENTS = {"filename": "]<]minimax[>[", "b": [None, 1.5, {"c": True}]}
USER = {"role": "user", "content": TEXT}
OPTIONS = [
    {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "stop": ["x"], "max_tokens": 5},
    {"temperature": 0.5, "top_k": 3, "seed": 7, "logit_bias": {"1": -100}, "logprobs": True, "top_logprobs": 2},
    {"logit_bias": [[1, False]], "n_predict": 4, "stop_sequences": "y", "n": 1, "samplers": ["top_k"]},
    {"thinking": {"type": "enabled", "budget_tokens": 9}, "reasoning": {"effort": "low"}},
    {"chat_template_kwargs": {"model_identity": TEXT, "enable_thinking": False}, "add_generation_prompt": False},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}, "json_schema": {}},
    {"text": {"format": {"type": "json_object"}}, "output_config": {"format": {"type": "json_schema", "schema": {}}}},
    {"tool_choice": {"type": "function", "namespace": "n", "name": "f"}, "parallel_tool_calls": False},
]


def chat_bodies():
    calls = [{"id": name, "function": {"name": name, "arguments": json.dumps(ARGUMENTS)}} for name in "fg"]
    results = [{"role": "tool", "tool_call_id": name, "content": TEXT} for name in "gf"]
    yield {"messages": [{"role": "assistant", "reasoning": TEXT, "tool_calls": calls}, *results]}
    yield {"messages": [USER], "tools": [{"function": {"name": "f", "parameters": SCHEMA}}]}
    yield {"messages": [{"role": "root", "content": "r", "current_date": TEXT}, {"role": "system", "content": 1}]}
    picture = {"type": "image_url", "image_url": {"url": "u", "detail": "low"}}
    yield {"messages": [{"role": "user", "content": [picture, {"type": "video", "data": "d", "fps": 1}, TEXT]}]}
    yield {"messages": [{"role": "assistant", "content": ["<mm:think>a", picture, "</mm:think>b"]}]}


def responses_bodies():
    custom = {"type": "custom", "name": "g", "format": {"definition": TEXT}}
    group = {"type": "namespace", "name": "n", "description": "d", "tools": [{"name": "f"}, custom]}
    yield {"instructions": TEXT, "input": "u", "tools": [group, {"type": "web_search"}]}
    reasoning = {"type": "reasoning", "summary": [{"text": TEXT}]}
    call = {"type": "function_call", "call_id": "1", "namespace": "n", "name": "f", "arguments": "{}"}
    yield {"input": [reasoning, call, {"type": "function_call_output", "call_id": "1", "output": [TEXT]}]}
    yield {"input": [{"type": "custom_tool_call", "name": "g", "input": TEXT}, {"type": "custom_tool_call_output"}]}


def messages_bodies():
    system = [{"text": "x-anthropic-billing-header: a\nb"}]
    yield {"system": system, "messages": [USER], "tools": [{"name": "f", "strict": True, "input_schema": SCHEMA}]}
    turn = [{"type": "thinking", "thinking": TEXT}, {"type": "tool_use", "id": "1", "name": "f", "input": ARGUMENTS}]
    document = {"type": "document", "source": {"type": "text", "data": TEXT}}
    answer = [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}, document]
    yield {"messages": [{"role": "assistant", "content": turn}, {"role": "user", "content": answer}]}


def bodies():
    for dialect, made in {CHAT: chat_bodies, RESPONSES: responses_bodies, MESSAGES: messages_bodies}.items():
        yield from ((dialect, body) for body in made())
    for options in OPTIONS:
        yield from ((dialect, {"messages": [USER]} | options) for dialect in (CHAT, MESSAGES))
        yield RESPONSES, {"input": "u"} | options
        yield COMPLETION, {"prompt": TEXT} | options
    yield COMPLETION, {"prompt": [[1, 2]]}
    yield TOKENIZE, {"content": TEXT, "parse_special": False, "with_pieces": True}
    yield DETOKENIZE, {"tokens": [1, 2]}


def seeds():
    for dialect, body in bodies():
        yield bytes([dialect]) + json.dumps(body, separators=(",", ":")).encode()
        yield bytes([dialect | PROMPT_ONLY | M31]) + json.dumps(body, ensure_ascii=False).encode()
