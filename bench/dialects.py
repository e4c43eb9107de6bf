"""A chat-completions body of workloads.py, as the other APIs spell the same conversation."""

import json

from workloads import Json


def responses_items(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    if message["role"] != "assistant":
        return [message]
    return [
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": message["reasoning_content"]}]},
        {"role": "assistant", "content": message["content"]},
        *({"type": "function_call", "call_id": call["id"]} | call["function"] for call in message["tool_calls"]),
    ]


def as_responses(chat: Json) -> Json:
    items = [item for message in chat["messages"] for item in responses_items(message)]
    return {"input": items, "tools": [{"type": "function"} | tool["function"] for tool in chat["tools"]]}


def anthropic_message(message: Json) -> Json:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    if message["role"] != "assistant":
        return message
    blocks = [
        {"type": "thinking", "thinking": message["reasoning_content"], "signature": "none"},
        {"type": "text", "text": message["content"]},
    ]
    for call in message["tool_calls"]:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": "assistant", "content": blocks}


def as_messages(chat: Json) -> Json:
    system, *messages = chat["messages"]
    functions = [tool["function"] for tool in chat["tools"]]
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    return {"system": system["content"], "messages": [anthropic_message(m) for m in messages], "tools": tools}
