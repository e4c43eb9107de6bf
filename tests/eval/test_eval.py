"""emtri eval: its files, perplexity, and the distance from a second model or from saved logits."""

import struct
import subprocess

import numpy as np
import pytest

from checkpoint import SMALL, random_checkpoint, random_tokens
from faults import Faults
from program import PROGRAM, evaluate, output_of, refusal, write_tokens


@pytest.fixture
def model(tmp_path):
    return random_checkpoint().write(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "no tokens"), (b"12345", "32-bit ids"), (np.int32([1, 320]).tobytes(), "the id 320")]
)
def test_bad_ids_leave_an_old_result_alone(model, content, cause, tmp_path):
    (tmp_path / "ids").write_bytes(content)
    (tmp_path / "out").write_bytes(b"old")
    assert cause in refusal("eval", "-m", model, "--tokens", tmp_path / "ids", "--logits", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"old"


def test_results_that_cannot_be_written(model, tmp_path):
    command = ["eval", "-m", model, "--tokens", write_tokens(tmp_path, random_tokens(20)), "--logits"]
    assert "No space left" in refusal(*command, "/dev/full")
    assert "No such file" in refusal(*command, tmp_path / "nowhere/out")
    assert "of its own" in refusal(*command, tmp_path / "out", "--blocks", tmp_path / "out", status=2)
    assert "choose another name" in refusal(*command, model, status=2)


def scores(*arguments):
    lines = output_of("eval", *arguments).splitlines()
    return {line[:12].strip(): float(line[12:].removesuffix("%")) for line in lines}


def log_chances(folder, model, tokens):
    logits = evaluate(folder, model, tokens).logits[:-1].astype(float)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def expected_scores(own, reference, next_tokens):
    divergences = np.sort((np.exp(reference) * (reference - own)).sum(axis=1))
    return {
        "perplexity": np.exp(-own[np.arange(len(own)), next_tokens].mean()),
        "mean KL": divergences.mean(),
        "same top-1": 100 * np.mean(own.argmax(axis=1) == reference.argmax(axis=1)),
        "median KL": divergences[len(own) // 2],
        "99th pct KL": divergences[len(own) * 99 // 100],
    }


def test_perplexity_and_kl_follow_from_the_logits(model, tmp_path):
    text = b"Sphinx of black quartz,\njudge my vow."
    (tmp_path / "text").write_bytes(text)
    other = random_checkpoint(1).write(tmp_path / "other.gguf")
    own, reference = (log_chances(tmp_path, path, list(text)) for path in (model, other))
    wanted = {"tokens": len(text)} | expected_scores(own, reference, list(text[1:]))
    assert scores("-m", model, "-f", tmp_path / "text", "--kl-model", other) == pytest.approx(wanted, rel=1e-3)


def saved_logits(windows, rows):
    """As llama-perplexity saves them: `rows` are the log-probabilities in the second half of each window."""
    data = (
        b"_logits_"
        + struct.pack("<3i", windows.shape[1], rows.shape[1], len(windows))
        + windows.astype("<i4").tobytes()
    )
    for row in rows:
        lowest = max(row.min(), row.max() - 16)
        step = (row.max() - lowest) / 65535
        codes = np.rint(np.maximum(row - lowest, 0) / step).astype("<u2").tobytes()
        data += struct.pack("<2f", step, lowest) + codes + bytes(len(codes) % 4)
    return data


@pytest.mark.parametrize(("vocabulary", "window", "sharpness"), [(320, 80, 1), (321, 7, 8)])
def test_the_distance_from_saved_logits(vocabulary, window, sharpness, tmp_path):
    model = random_checkpoint(vocabulary=vocabulary).write(tmp_path / "model.gguf")
    other = random_checkpoint(1, vocabulary=vocabulary)
    other.weights["output_norm.weight"] *= sharpness
    other.write(tmp_path / "other.gguf")
    windows = np.random.default_rng(0).integers(ord("a"), ord("z"), (3, window))
    own, reference = (
        np.concatenate([log_chances(tmp_path, path, tokens)[window // 2 :] for tokens in windows])
        for path in (model, tmp_path / "other.gguf")
    )
    (tmp_path / "saved").write_bytes(saved_logits(windows, reference))
    command = ["-m", model, "--kl-divergence-base", tmp_path / "saved"]
    wanted = {"tokens": windows.size} | expected_scores(own, reference, windows[:, window // 2 + 1 :].ravel())
    assert scores(*command) == pytest.approx(wanted, rel=1e-3)

    text = bytes(windows.ravel().tolist())
    for content, same_tokens in ((text + b"more", len(text)), (text[:9] + b"!" + text[9:], 9)):
        (tmp_path / "text").write_bytes(content)
        assert scores(*command, "-f", tmp_path / "text")["same tokens"] == same_tokens


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "did llama-perplexity finish"),
        (lambda data: b"GGUF" + data[4:], "not a file that llama-perplexity"),
        (lambda data: data[:8] + struct.pack("<3i", 1 << 30, 320, 1 << 30) + data[20:], "header is damaged"),
        (lambda data: data[:12] + struct.pack("<i", 319) + data[16:], "vocabulary of 319"),
        (lambda data: data[:20] + struct.pack("<i", -5) + data[24:], "the id -5"),
        (lambda data: data[:36] + struct.pack("<f", np.nan) + data[40:], "not a number"),
    ],
)
def test_damaged_saved_logits(model, damage, cause, tmp_path):
    rows = np.linspace(-9, -5, SMALL.vocabulary)[None]
    (tmp_path / "saved").write_bytes(damage(saved_logits(np.array([[1, 2, 3, 4]]), rows)))
    assert cause in refusal("eval", "-m", model, "--kl-divergence-base", tmp_path / "saved")


def test_no_result_replaces_an_input(model, tmp_path):
    tokens = write_tokens(tmp_path, random_tokens(20))
    blob = model.rename(tmp_path / "blob")
    model.symlink_to(blob)
    before = tokens.read_bytes(), blob.read_bytes()
    command = ["eval", "-m", model, "--tokens", tokens, "--logits"]
    assert "replace this input" in refusal(*command, f"{tmp_path}/./{tokens.name}", status=2)
    assert "replace this input" in refusal(*command, blob)
    assert "of its own" in refusal(*command, tmp_path / "out", "--blocks", f"{tmp_path}/./out", status=2)
    assert (tokens.read_bytes(), blob.read_bytes()) == before


def test_results_go_through_links_and_to_standard_output(model, tmp_path):
    wanted = evaluate(tmp_path, model, random_tokens(20)).logits.tobytes()
    command = ["eval", "-m", model, "--tokens", tmp_path / "tokens.i32", "--logits"]
    (tmp_path / "old").write_bytes(b"old")
    (tmp_path / "link").symlink_to("old")
    output_of(*command, tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "old").read_bytes() == wanted
    with (tmp_path / "redirected").open("w+b") as file:
        subprocess.run([PROGRAM, *command, "/dev/stdout"], stdout=file, check=True)
        assert file.read() == wanted


@pytest.mark.parametrize("kind", ["memory", "full", "kill"])
def test_a_fault_leaves_each_result_old_or_whole(model, kind, tmp_path):
    right = evaluate(tmp_path, model, random_tokens(20))
    folder = tmp_path / "results"
    folder.mkdir()
    wanted = {folder / name: values.tobytes() for name, values in right._asdict().items()}
    flags = [word for path in wanted for word in (f"--{path.name}", path)]
    for path in wanted:
        path.write_bytes(b"old")
    faults = Faults(kind, tmp_path)
    for result in faults.sweep("eval", "-m", model, "--tokens", tmp_path / "tokens.i32", *flags):
        for path, content in wanted.items():
            assert path.read_bytes() in ([content] if result.returncode == 0 else [content, b"old"])
            path.write_bytes(b"old")
    assert len(faults.strikes) > 3
    assert set(folder.iterdir()) == set(wanted)


def test_a_text_is_taken_in_windows(model, tmp_path):
    (tmp_path / "text").write_bytes(b"abcdefgh" * 3)
    output_of("eval", "-m", model, "-f", tmp_path / "text", "-c", 8, "--logits", tmp_path / "out")
    windows = np.fromfile(tmp_path / "out", "<f4").reshape(3, -1)
    assert (windows == windows[0]).all()


def test_a_text_as_editors_save_it(model, tmp_path):
    path = tmp_path / "text"
    path.write_bytes(b"one\ntwo")
    clean = scores("-m", model, "-f", path)
    path.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert scores("-m", model, "-f", path) == clean
    path.write_text("one", "utf-16")
    assert "UTF-16" in refusal("eval", "-m", model, "-f", path)
    path.write_text("café au lait", "latin-1")
    assert "UTF-8" in refusal("eval", "-m", model, "-f", path)
