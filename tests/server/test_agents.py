"""A tool round in the shape that each client gives its requests, with the edits that it makes to the turn it returns.

The texts and schemas are made up; the members and their forms are those that the clients were seen to send."""

import json
import re
from contextlib import closing

import pytest
from scripts import CHAT, MESSAGES, RECITER, RESPONSES, WEATHER_SCHEMA, user
from wire import answer_of, join

from server_process import Server, read_events

ODD_SCHEMA = {
    "type": "object",
    "properties": {
        "filename": {"type": ["string", "null"], "maxLength": 524288},
        "mode": {"oneOf": [{"const": "a"}, {"anyOf": [{"type": "integer"}]}]},
        "env": {"type": "object", "patternProperties": {"^.*$": {"type": "string"}}},
        "untyped": {},
    },
}
FUNCTIONS = [{"name": "weather", "parameters": WEATHER_SCHEMA}, {"name": "odd", "parameters": ODD_SCHEMA}]
USAGE = {"stream_options": {"include_usage": True}}


def parts(text, kind="text", **members):
    return [{"type": kind, "text": text} | members]


def chat_tools(**members):
    return [{"type": "function", "function": function | members} for function in FUNCTIONS]


def chat_round(body, edit=lambda turn: turn, result="Sunny"):
    def follow_up(answer):
        turn = edit(answer["choices"][0]["message"])
        results = [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in turn["tool_calls"]]
        return body | {"messages": [*body["messages"], turn, *results]}

    return CHAT, body, follow_up


def opencode():
    messages = [{"role": "system", "content": "S"}, user("Go")]
    return chat_round({"messages": messages, "tools": chat_tools(), "max_tokens": 32000, "tool_choice": "auto"})


def pi():
    messages = [{"role": "developer", "content": "S"}, user(parts("Go"))]
    options = {"max_completion_tokens": 943718, "store": False, "reasoning_effort": "medium"}
    return chat_round({"messages": messages, "tools": chat_tools(strict=False)} | options)


def qwen_code():
    def trim(turn):
        return turn | {"reasoning_content": turn["reasoning_content"].strip()}

    return chat_round({"messages": [user(parts("Go"))], "tools": chat_tools()}, trim, parts("Sunny"))


def openclaw():
    def rewrite_ids(turn):
        return turn | {"tool_calls": [call | {"id": f"call{at}"} for at, call in enumerate(turn["tool_calls"])]}

    return chat_round({"messages": [user("Go")], "tools": chat_tools(), "max_completion_tokens": 8192}, rewrite_ids)


def localai():
    def rename_reasoning(turn):
        return {"reasoning": turn.pop("reasoning_content")} | turn

    empty = dict.fromkeys(["file", "size", "instruction", "quality", "grammar", "backend", "reasoning_effort"], "")
    null = dict.fromkeys(["prompt", "input", "stop", "functions", "function_call", "metadata"])
    tools = json.loads(json.dumps(chat_tools(strict=False), sort_keys=True))
    body = {"messages": [user("Go")], "tools": tools, "logprobs": False, "step": 0}
    return chat_round(body | empty | null, rename_reasoning)


def claude_code():
    def system(checksum):
        return parts(f"x-anthropic-billing-header: cch={checksum};") + parts("S", cache_control={"type": "ephemeral"})

    body = {
        "system": system(1),
        "messages": [user(parts("Go")), {"role": "system", "content": parts("Late")}],
        "tools": [{"name": function["name"], "input_schema": function["parameters"]} for function in FUNCTIONS],
        "max_tokens": 64000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "metadata": {"user_id": "u"},
    }

    def follow_up(answer):
        calls = [block for block in answer["content"] if block["type"] == "tool_use"]
        for call in calls:
            call["input"] = dict(reversed(call["input"].items()))
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Sunny"} for call in calls]
        history = [user("Go"), {"role": "system", "content": "Late"}]
        turn = {"role": "assistant", "content": answer["content"]}
        return body | {"system": system(2), "messages": [*history, turn, user(results)]}

    return MESSAGES, body, follow_up


def codex():
    def item(role, text):
        return {"type": "message", "role": role, "content": parts(text, "input_text")}

    weather, odd = ({"type": "function", "strict": False} | function for function in FUNCTIONS)
    body = {
        "instructions": "S",
        "input": [item("developer", "Rules"), item("developer", "More"), item("user", "Go")],
        "tools": [weather, {"type": "namespace", "name": "more", "tools": [odd]}, {"type": "web_search"}],
        "tool_choice": "auto",
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "prompt_cache_key": "k",
        "client_metadata": {"a": "b"},
    }

    def follow_up(answer):
        calls = [item for item in answer["output"] if "call_id" in item]
        results = [{"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny"} for call in calls]
        return body | {"input": [*body["input"], *answer["output"], *results]}

    return RESPONSES, body, follow_up


def token_counts(usage):
    """All of the prompt, its cached part, and the output."""
    if "cache_read_input_tokens" in usage:
        cached = usage["cache_read_input_tokens"]
        return usage["input_tokens"] + cached, cached, usage["output_tokens"]
    if "input_tokens" in usage:
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]


@pytest.mark.parametrize("client", [opencode, pi, qwen_code, openclaw, localai, claude_code, codex])
def test_the_second_request_of_a_round_reuses_all_of_the_first(server, client):
    def ask(body, script):
        data = json.dumps(body | USAGE | {"model": "minimax-m3", "stream": True} | RECITER.choose(script)).encode()
        # LocalAI's bodies are chunked.
        connection = server.send(f"{path}?beta=true", iter([data]) if client is localai else data)
        with closing(connection):
            return join(path, read_events(connection.getresponse()))

    path, body, follow_up = client()
    first = ask(body, "calls")
    prompt, _, output = token_counts(first["usage"])
    _, cached, _ = token_counts(ask(follow_up(first), "answer")["usage"])
    assert cached >= prompt + output


@pytest.fixture(scope="module")
def demo():
    with Server("-t", 1, "--temp", 0) as running:
        yield running


CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CITY_TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY_SCHEMA}}]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_demo_model_calls_a_tool_and_reads_its_result(demo, streamed):
    body = {"messages": [user("What's the weather in Paris?")], "tools": CITY_TOOLS, "parallel_tool_calls": False}
    _, _, follow_up = chat_round(body, result="It is 31 C and humid")
    first = answer_of(demo, CHAT, body, streamed)
    (call,) = first["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("get_weather", {"city": "Paris"})
    assert re.search("humid.*31", answer_of(demo, CHAT, follow_up(first), streamed)["choices"][0]["message"]["content"])


def test_choices_and_formats_bind_the_model_in_each_dialect(demo):
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
    tool = {"name": "f", "strict": True}
    forced = {"input": "Hi", "tools": [tool | {"parameters": schema}], "tool_choice": "required", "max_tokens": 200}
    assert json.loads(demo.call(RESPONSES, forced | {"parallel_tool_calls": False})["output"][-1]["arguments"]) == {
        "a": 1
    }
    formatted = {"messages": [user("Hi")], "output_config": {"format": {"type": "json_schema", "schema": schema}}}
    assert json.loads(demo.call(MESSAGES, formatted)["content"][-1]["text"]) == {"a": 1}
    forbidden = {"messages": [user("What's the weather in Paris?")], "tools": CITY_TOOLS, "tool_choice": "none"}
    assert "tool_calls" not in demo.call(CHAT, forbidden | {"max_tokens": 80})["choices"][0]["message"]
