"""Builds from a stream what its dialect's plain answer would be, and checks the order of the events on the way."""

import json

from scripts import CHAT, MESSAGES, RESPONSES


def join_choices(chunks, take_choice):
    """Gives the finish reason and the usage."""
    *chunks, usage_chunk, done = chunks
    assert done == "[DONE]"
    assert usage_chunk["choices"] == []
    assert len({(chunk["id"], chunk["created"], chunk["object"]) for chunk in [*chunks, usage_chunk]}) == 1
    assert not any("usage" in chunk for chunk in chunks)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert not any(choice["finish_reason"] for choice in choices[:-1])
    for choice in choices:
        take_choice(choice)
    return choices[-1]["finish_reason"], usage_chunk["usage"]


def join_chat(chunks):
    message = {}

    def take_choice(choice):
        assert sum(bool(choice["delta"].get(key)) for key in ("content", "reasoning_content", "tool_calls")) <= 1
        for key, value in choice["delta"].items():
            if key == "tool_calls":
                take_call(message.setdefault(key, []), *value)
            else:
                message[key] = value if message.get(key) is None else message[key] + value

    def take_call(calls, delta):
        index = delta.pop("index")
        if index == len(calls):
            assert (delta["type"], delta["function"]["arguments"]) == ("function", "")
            calls.append(delta)
        else:
            assert (index, list(delta)) == (len(calls) - 1, ["function"])
            calls[index]["function"]["arguments"] += delta["function"]["arguments"]

    reason, usage = join_choices(chunks, take_choice)
    return {"choices": [{"message": message | {"refusal": None}, "finish_reason": reason}], "usage": usage}


def join_completion(chunks):
    texts = []
    reason, usage = join_choices(chunks, lambda choice: texts.append(choice["text"]))
    return {"choices": [{"text": "".join(texts), "finish_reason": reason}], "usage": usage}


def join_response(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    ids, text, done = [], "", []
    for event in events[2:-1]:
        kind = event["type"].removeprefix("response.")
        if kind == "output_item.added":
            ids.append(event["item"]["id"])
            text = ""
        if kind != "in_progress":
            assert event["output_index"] == len(ids) - 1
            assert (event.get("item_id") or event["item"]["id"]) == ids[-1]
        if kind.endswith(".delta"):
            text += event["delta"]
        elif kind == "output_item.done":
            done.append(event["item"])
        elif kind.endswith(".done"):
            whole = event.get("part", event)
            assert [whole[key] for key in ("text", "arguments", "input") if key in whole] == [text]
    assert done == response["output"][: len(done)]
    assert all(item["status"] == "incomplete" for item in response["output"][len(done) :])
    return response


def join_message(events):
    start, *middle, ending, stop = (event for event in events if event["type"] != "ping")
    assert [event["type"] for event in (start, ending, stop)] == ["message_start", "message_delta", "message_stop"]
    message, block = start["message"], None
    for event in middle:
        assert event["index"] == len(message["content"])
        if event["type"] == "content_block_start":
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            ((key, text),) = (item for item in event["delta"].items() if item[0] != "type")
            block[key] = block.get(key, "") + text
        else:
            if block["type"] == "tool_use":
                block["input"] = json.loads(block.pop("partial_json"))
            message["content"].append(block)
    return message | ending["delta"] | {"usage": ending["usage"]}


def join(path, events):
    joiners = {CHAT: join_chat, RESPONSES: join_response, MESSAGES: join_message}
    return joiners.get(path, join_completion)(list(events))


def answer_of(server, path, body, streamed):
    if streamed:
        return join(path, server.stream(path, body | {"stream_options": {"include_usage": True}}))
    return server.call(path, body)
