"""Options, eval, bench and inspect."""

import json

import pytest

from checkpoint import random_checkpoint, random_tokens
from program import emtri, output_of, refusal, write_tokens


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "--help"),
        (["walk"], '"walk"'),
        (["inspect"], "inspect model"),
        (["-m", "model.gguf", "run"], "name a command before -m"),
        (["run", "-sys", "a", "-sysf", "b"], "not both"),
        (["run", "--temprature", "1"], "did you mean --temperature?"),
        (["run", "hello"], '"hello"'),
        (["run", "-t"], "needs a value"),
        (["run", "--exact=1"], "takes no value"),
        (["run", "-c", "12x"], '"12x"'),
        (["run", "--top-p", "nan"], "from 0 to 1"),
        (["run", "--cache-type-k", "q5_1"], "f16|q8_0|q4_0"),
        (["run", "--logit-bias", "12"], "ID+BIAS"),
        (["run", "--device", "vulkan0"], "CUDA0,CUDA1"),
        (["run", "--vram", "24X"], "such as 24G"),
        (["run", "--ram", "0"], "such as 128G"),
        (["run", "-ts", "1,-1"], "such as 3,1"),
        (["run", "-ot", "exps=CPU"], "emtri plan"),
        (["bench", "-p", "1,,2"], "commas"),
        (["bench", "-p", "0", "-n", "0"], "nothing to time"),
        (["eval"], "--tokens"),
    ],
)
def test_usage_errors(arguments, advice):
    assert advice in refusal(*arguments, status=2)


def test_help_lists_commands_and_options():
    assert "inspect tokens" in output_of("--help")
    assert "--cache-type-k" in output_of("bench", "--help")
    assert output_of("help", "inspect", "tokens") == output_of("inspect", "tokens", "-h")


def test_options_as_people_spell_them(model, tmp_path):
    tokens = write_tokens(tmp_path, random_tokens(20))
    for spelling in (["-c", "19"], ["--ctx-size=19"], ["--ctx_size", "19"]):
        assert "20 tokens are more than the context of 19" in refusal(
            "eval", "-m", model, "--tokens", tokens, *spelling
        )


def test_overrides(model):
    key = "minimax-m3.attention.indexer.top_k"
    assert "7 blocks of 16" in output_of("inspect", "model", "-m", model, "--override-kv", f"{key}=int:7")
    assert "KEY=TYPE:VALUE" in refusal("inspect", "model", "-m", model, "--override-kv", f"{key}=7")
    assert b"check its spelling" in emtri("inspect", "model", "-m", model, "--override-kv", "top_k=int:7").stderr


def test_bench_runs_every_combination(model):
    rows = json.loads(output_of("bench", "-m", model, "-p", "8,20", "-n", 4, "-d", "0,70", "-r", 2, "-o", "json"))
    tests = [(row["n_prompt"], row["n_gen"], row["n_depth"]) for row in rows]
    assert tests == [(8, 0, 0), (20, 0, 0), (0, 4, 0), (8, 0, 70), (20, 0, 70), (0, 4, 70)]
    assert all(row["avg_ts"] > 0 and row["host_gb_s"] > 0 for row in rows)
    read_bytes = sum(
        values.nbytes * (2 / 6 if "_exps" in name else name != "token_embd.weight")
        for name, values in random_checkpoint().weights.items()
    )
    assert rows[2]["weights_gb_s"] == pytest.approx(rows[2]["avg_ts"] * read_bytes / 1e9, abs=0.001)


def test_the_last_position_of_the_full_context(tmp_path):
    sizes = {"layers": 1, "dense_layers": 0, "first_sparse_layer": 0, "kv_heads": 1, "block_tokens": 128}
    model = random_checkpoint(**sizes).write(tmp_path / "model.gguf")
    options = ["bench", "-m", model, "-p", 0, "-n", 2, "-r", 1, "-d"]
    assert "| 1048574 |" in output_of(*options, (1 << 20) - 2)
    assert "context of 1048576" in refusal(*options, (1 << 20) - 1)


def test_inspect_tokens_and_prompt(model):
    assert json.loads(output_of("inspect", "tokens", "-m", model, stdin=b"a\0[e~[")) == [97, 0, 259]
    assert json.loads(output_of("inspect", "tokens", "-m", model, "--plain", stdin=b"[e~[")) == list(b"[e~[")
    assert output_of("inspect", "tokens", "-m", model) == "[]\n"
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    assert output_of("inspect", "prompt", "-m", model, stdin=body).endswith("]~b]user\nHi[e~[\n]~b]ai\n")
    assert "messages" in refusal("inspect", "prompt", "-m", model, stdin=b"{}")


def test_inspect_reply(model):
    body = {"tools": [], "prompt_end": "<mm:think>", "output": "Hm.</mm:think>Yes.", "ended_by": "eos"}
    reply = json.loads(output_of("inspect", "reply", "-m", model, stdin=json.dumps(body).encode()))
    assert (reply["reasoning_content"], reply["content"], reply["finish_reason"]) == ("Hm.", "Yes.", "stop")
