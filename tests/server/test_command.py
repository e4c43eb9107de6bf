"""The command line of `emtri serve`."""

import pytest
from scripts import CHAT, reciting, request_for

from program import refusal
from server_process import Server

# A user's line for llama-server, but for its -hf.
USERS_LINE = (
    "--host 0.0.0.0 --alias minimax-m3 --jinja --cache-type-k q4_0 --cache-type-v q4_0 --cache-prompt "
    "--cache-reuse 256 --cache-ram 40960 --metrics --log-prefix -np 2 --ctx-size 262144 --kv-unified --fit on"
)
OTHER_FLAGS = (
    "-ngl 99 --flash-attn on --batch-size 2048 --ubatch_size 512 --threads 1 --no-mmap --no-mmproj --no-mmproj-offload "
    "--image-min-tokens 1024 --parallel 3 --temp 0.5 --top-p 0.9 --top-k 7 --min-p 0.1 --reasoning-budget 0 -n 2"
)


def test_a_users_line_for_llama_server_works(reciter_model):
    with Server("-m", reciter_model, "-t", 1, *USERS_LINE.split()) as server:
        assert server.call(CHAT, reciting(CHAT, "answer"))["model"] == "minimax-m3"
        props = server.call("/props")
        assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (2, 262144)
        assert "--cache-reuse is ignored: " in server.log
        assert "warning: anyone who can reach" in server.log
        assert server.request("/health", headers={"Host": "workstation.example"}).status == 200


def test_options_set_the_defaults_of_requests(reciter_model):
    with Server("-m", reciter_model, *OTHER_FLAGS.split(), "--cache-ram", 0, "--host", "localhost") as server:
        assert "warning" not in server.log
        params = server.call("/props")["default_generation_settings"]["params"]
        assert [params[name] for name in ("temperature", "top_p", "top_k", "min_p")] == [0.5, 0.9, 7, 0.1]
        assert server.call("/apply-template", request_for(CHAT))["prompt"].endswith("</mm:think>")
        assert server.call("/apply-template", request_for(CHAT, thinking=True))["prompt"].endswith("<mm:think>")
        usages = [server.call(CHAT, reciting(CHAT, "answer", max_tokens=limit))["usage"] for limit in (None, 3)]
        assert [usage["completion_tokens"] for usage in usages] == [2, 3]
        assert usages[1]["prompt_tokens_details"]["cached_tokens"] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rpc", "worker:50052"], "MPI"),
        (["--ssl-key-file", "key.pem"], "unknown option"),
        (["--lora", "adapter.gguf"], "unknown option"),
        (["--grammar", "root ::= [a-z]"], "unknown option"),
        (["--samplers", "temperature"], "unknown option"),
        (["--cache-ramm", "1"], "did you mean --cache-ram?"),
        (["--api-key", ""], "--api-key is empty"),
        (["-fa", "--api-key=secret"], "--flash-attn needs a value"),
        (["--port", "70000"], "0 to 65535"),
        (["--timeout", "1"], "shorter than --timeout"),
    ],
)
def test_a_bad_option_is_a_usage_error(arguments, cause):
    assert cause in refusal("serve", *arguments, status=2)


def test_a_port_that_is_taken_is_named(server, reciter_model):
    assert f"port {server.port}: Address already in use" in refusal("serve", "-m", reciter_model, "--port", server.port)
