"""What each dialect makes of the model's output, streamed and plain."""

import json
import math

import pytest
from scripts import (
    ANSWER,
    CHAT,
    COMPLETIONS,
    CONVERSATION_PATHS,
    INSIDE_CITY,
    INSIDE_PATCH,
    MESSAGES,
    PATCH,
    PATHS,
    REASONING,
    RESPONSES,
    SCRIPTS,
    SPACED_REASONING,
    WEATHER,
    reciting,
)
from wire import answer_of

RAW_ANSWER = f"<mm:think>{REASONING}</mm:think>{ANSWER}"


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def ask(request, server):
    return lambda path, script, **members: answer_of(server, path, reciting(path, script, **members), request.param)


def assert_open_json(text):
    assert text.startswith('{"city"')
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)


def test_chat_keeps_reasoning_apart_and_counts_tokens(ask, server):
    ask(CHAT, "answer")
    answer = ask(CHAT, "answer")
    (choice,), usage = answer["choices"], answer["usage"]
    assert choice["message"] == {
        "role": "assistant",
        "content": ANSWER,
        "reasoning_content": REASONING,
        "refusal": None,
    }
    assert choice["finish_reason"] == "stop"
    assert usage["prompt_tokens"] == server.call(f"{CHAT}/input_tokens", reciting(CHAT, "answer"))["input_tokens"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
    assert usage["completion_tokens"] == len(SCRIPTS["answer"])
    assert 3 <= usage["completion_tokens_details"]["reasoning_tokens"] <= 5
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]


def test_chat_returns_declared_and_undeclared_calls_with_fresh_ids(ask):
    choices = [ask(CHAT, "calls")["choices"][0] for _ in range(2)]
    assert (choices[0]["finish_reason"], choices[0]["message"]["content"]) == ("tool_calls", "Looking.")
    ping, weather = (call["function"] for call in choices[0]["message"]["tool_calls"])
    assert ping == {"name": "ping", "arguments": "{}"}
    assert (weather["name"], json.loads(weather["arguments"])) == ("weather", WEATHER)
    ids = {call["id"] for choice in choices for call in choice["message"]["tool_calls"]}
    assert len(ids) == 4
    assert all(call_id.isalnum() and len(call_id) <= 40 for call_id in ids)


def test_chat_leaves_a_cut_call_open(ask):
    answer = ask(CHAT, "calls", max_tokens=INSIDE_CITY)
    (choice,) = answer["choices"]
    assert (choice["finish_reason"], answer["usage"]["completion_tokens"]) == ("length", INSIDE_CITY)
    assert_open_json(choice["message"]["tool_calls"][1]["function"]["arguments"])


def test_a_completion_is_raw_text(ask):
    answer = ask(COMPLETIONS, "answer")
    assert (answer["choices"][0]["text"], answer["choices"][0]["finish_reason"]) == (RAW_ANSWER, "stop")
    assert answer["usage"]["prompt_tokens"] == len("Hi")
    assert ask(COMPLETIONS, "answer", max_tokens=2)["choices"][0]["finish_reason"] == "length"


def test_llama_servers_own_completion(server):
    body = reciting("/completion", "answer", stop=[", w"])
    pieces = list(server.stream("/completion", body))
    assert [piece["stop"] for piece in pieces].index(True) == len(pieces) - 1
    for whole in server.call("/completion", body), pieces[-1] | {"content": "".join(p["content"] for p in pieces)}:
        assert whole["content"] == RAW_ANSWER.partition(", w")[0]
        assert (whole["stop_type"], whole["stopping_word"], whole["tokens_evaluated"]) == ("word", ", w", 2)


def test_responses_has_an_item_for_each_part(ask):
    response = ask(RESPONSES, "calls", model="any name")
    reasoning, message, ping, weather = response["output"]
    assert (response["status"], response["model"], response["error"]) == ("completed", "any name", None)
    assert reasoning["content"] == [{"type": "reasoning_text", "text": SPACED_REASONING}]
    assert (message["role"], message["content"][0]["text"]) == ("assistant", "Looking.")
    assert (ping["type"], ping["name"], ping["arguments"]) == ("function_call", "ping", "{}")
    assert json.loads(weather["arguments"]) == WEATHER
    assert response["usage"]["output_tokens"] == len(SCRIPTS["calls"])


def test_responses_returns_a_custom_tool_in_its_namespace(ask):
    (call,) = ask(RESPONSES, "patch")["output"]
    assert [call[key] for key in ("type", "namespace", "name", "input")] == [
        "custom_tool_call",
        "files",
        "patch",
        PATCH,
    ]


def test_responses_never_finishes_a_cut_call(ask, server):
    response = ask(RESPONSES, "calls", max_output_tokens=INSIDE_CITY)
    assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    assert response["output"][-1]["status"] == "incomplete"
    assert_open_json(response["output"][-1]["arguments"])
    assert ask(RESPONSES, "patch", max_output_tokens=INSIDE_PATCH)["output"] == []
    events = server.stream(RESPONSES, reciting(RESPONSES, "calls", max_output_tokens=INSIDE_CITY))
    done = [event["item"].get("name") for event in events if event["type"] == "response.output_item.done"]
    assert done == [None, None, "ping"]


def test_messages_has_a_block_for_each_part(ask, server):
    ask(MESSAGES, "calls")
    message = ask(MESSAGES, "calls")
    thinking, text, ping, weather = message["content"]
    assert (message["stop_reason"], message["model"]) == ("tool_use", "reciter")
    assert (thinking["thinking"], text) == (SPACED_REASONING, {"type": "text", "text": "Looking."})
    assert thinking["signature"]
    assert (ping["input"], weather["name"], weather["input"]) == ({}, "weather", WEATHER)
    counted = server.call(f"{MESSAGES}/count_tokens", reciting(MESSAGES, "calls"))["input_tokens"]
    assert (message["usage"]["input_tokens"], message["usage"]["cache_read_input_tokens"]) == (1, counted - 1)


def test_messages_never_finishes_a_cut_call(ask):
    message = ask(MESSAGES, "calls", max_tokens=INSIDE_CITY)
    assert message["stop_reason"] == "max_tokens"
    assert [block.get("name") for block in message["content"]] == [None, None, "ping"]


def test_stop_strings_end_the_text(ask):
    (choice,) = ask(CHAT, "answer", stop="o, w")["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hell", "stop")
    message = ask(MESSAGES, "answer", stop_sequences=["never", "o, w"])
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "o, w")


@pytest.mark.parametrize("path", PATHS)
def test_rubbish_from_the_model_is_no_failure(ask, path):
    assert "\\ufffd" in json.dumps(ask(path, "rubbish"))


def test_chat_logprobs_cover_the_answers_bytes(server):
    body = reciting(CHAT, "answer", logprobs=True, top_logprobs=3)
    plain = server.call(CHAT, body)["choices"][0]["logprobs"]["content"]
    logprobs = [chunk["choices"][0]["logprobs"] for chunk in list(server.stream(CHAT, body))[:-1]]
    assert plain == [entry for piece in logprobs if piece for entry in piece["content"]]
    assert bytes(byte for entry in plain for byte in entry["bytes"]) == ANSWER.encode()
    for entry in plain:
        best, second, _ = entry["top_logprobs"]
        assert best["bytes"] == entry["bytes"]
        assert math.isclose(entry["logprob"], 0, abs_tol=1e-4)
        assert second["logprob"] < -100


def test_completion_logprobs_have_offsets_in_characters(server):
    logprobs = server.call(COMPLETIONS, reciting(COMPLETIONS, "answer", logprobs=1))["choices"][0]["logprobs"]
    assert logprobs["tokens"][:3] == SCRIPTS["answer"][:3]
    assert logprobs["text_offset"][-1] == len(RAW_ANSWER) - 1
    assert logprobs["top_logprobs"][1] == {"Let": logprobs["token_logprobs"][1]}


def test_progress_and_timings_have_llama_servers_shapes(server):
    body = reciting(CHAT, "answer", messages=[{"role": "user", "content": "A new prompt"}])
    *chunks, last, _ = server.stream(CHAT, body | {"return_progress": True})
    progress = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    timings = last["timings"]
    assert set(progress[-1]) == {"total", "cache", "processed", "time_ms"}
    assert progress[-1]["total"] == timings["cache_n"] + timings["prompt_n"]
    assert timings["predicted_n"] == len(SCRIPTS["answer"])
    assert math.isclose(timings["prompt_per_second"] * timings["prompt_ms"], 1000 * timings["prompt_n"], rel_tol=1e-4)
    assert not any("prompt_progress" in chunk or "usage" in chunk for chunk in server.stream(CHAT, body))


@pytest.mark.parametrize("path", CONVERSATION_PATHS)
def test_a_reasoning_budget_closes_the_reasoning(server, path):
    text = json.dumps(server.call(path, reciting(path, "answer", reasoning_budget=2, max_tokens=4)))
    assert "Let" in text
    assert "think." not in text
    assert "Let me think." in json.dumps(server.call(path, reciting(path, "answer", max_tokens=4)))
