"""The reference checkpoints' text cases, within the limits that come with them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from program import evaluate, output_of, refusal, relative_rms, row_errors, write_tokens

DATA = Path(os.environ.get("EMTRI_TEST_DATA", Path(__file__).parents[3] / "shared"))
FIXTURES = DATA / "model/fixtures"
pytestmark = pytest.mark.skipif(
    not FIXTURES.is_dir() and "EMTRI_REQUIRE_TEST_DATA" not in os.environ,
    reason=f"no reference data at {DATA}; set EMTRI_TEST_DATA",
)

FILES = {
    "safe-q4km": "split/{name}-Q4_K_M-00001-of-00003.gguf",
    "safe-nvfp4": "{name}-NVFP4.gguf",
}


class Case:
    def __init__(self, label):
        self.checkpoint, self.name = label.split("/")
        root = FIXTURES / self.checkpoint
        self.golden = root / "golden"
        self.entry = json.loads((self.golden / "index.json").read_text())["cases"][self.name]
        self.model = root / "gguf" / FILES.get(self.name, "{name}-F16.gguf").format(name=self.checkpoint)
        overrides = self.entry.get("override", {}).items()
        self.options = [f"--override-kv=minimax-m3.attention.indexer.{key}=int:{value}" for key, value in overrides]

    def array(self, name):
        entry = self.entry["arrays"][name]
        kind = "<f4" if entry["file"].endswith("f32") else "<i4"
        return np.fromfile(self.golden / entry["file"], kind).reshape(entry["shape"])

    def run(self, folder, *options, model=None):
        """The result, and its logits at the golden positions."""
        result = evaluate(folder, model or self.model, self.array("tokens"), *self.options, *options)
        return result, result.logits[self.array("logit_positions")]

    def assert_equal_choices(self, result):
        for name in {"experts", "blocks"} & self.entry["arrays"].keys():
            wanted = self.array(name)
            np.testing.assert_array_equal(getattr(result, name)[: len(wanted)], wanted.reshape(len(wanted), -1))

    def assert_exact(self, folder, *options, model=None):
        """The greedy continuation, if the case has one, is run behind the prompt."""
        prompt = self.array("tokens")
        greedy = self.array("greedy_tokens") if "greedy_tokens" in self.entry["arrays"] else []
        result = evaluate(folder, model or self.model, [*prompt, *greedy], "--exact", *self.options, *options)
        assert row_errors(result.logits[self.array("logit_positions")], self.array("logits")).max() < 1e-3
        self.assert_equal_choices(result)
        if len(greedy):
            logits = result.logits[len(prompt) - 1 : -1]
            assert row_errors(logits, self.array("greedy_logits")).max() < 1e-3
            np.testing.assert_array_equal(logits.argmax(axis=1), greedy)


def without_indexer(case, folder):
    """A copy in which the indexer's keys and tensors have other names, and so are not there for the loader."""
    data = case.model.read_bytes()
    path = folder / "no-indexer.gguf"
    path.write_bytes(data.replace(b".indexer.", b".unknown."))
    return path


SAFE = ["tiny-a/safe", "tiny-a/long", "tiny-a31/safe"]
CHATS = ["tiny-a/chat", "tiny-a31/chat"]
QUANTISED = ["tiny-a/safe-q4km", "tiny-a31/safe-nvfp4"]


@pytest.mark.parametrize("label", SAFE + CHATS + QUANTISED)
def test_the_exact_path_gives_the_golden_logits_choices_and_greedy_tokens(label, tmp_path):
    Case(label).assert_exact(tmp_path)


@pytest.mark.parametrize("step_rows", [1, 7, 100])
def test_any_step_size_does(step_rows, tmp_path):
    Case("tiny-a31/safe").assert_exact(tmp_path, "-ub", step_rows)


@pytest.mark.parametrize("step_rows", [1, 512])
@pytest.mark.parametrize("label", SAFE)
def test_the_fast_path_stays_within_the_limits_of_a_16_bit_cache(label, step_rows, tmp_path):
    case = Case(label)
    result, logits = case.run(tmp_path, "-ub", step_rows)
    assert row_errors(logits, case.array("logits")).max() < 0.06
    case.assert_equal_choices(result)


@pytest.mark.parametrize("label", CHATS)
def test_chats_from_messages_to_logits(label, tmp_path):
    case = Case(label)
    body = json.dumps({"messages": case.entry["messages"]}).encode()
    ids = json.loads(output_of("inspect", "prompt", "--ids", "-m", case.model, stdin=body))
    assert ids == case.array("tokens").tolist()
    assert np.median(row_errors(case.run(tmp_path)[1], case.array("logits"))) < 0.08


@pytest.mark.parametrize("step_rows", [1, 512])
@pytest.mark.parametrize("label", QUANTISED)
def test_8_bit_activations(label, step_rows, tmp_path):
    case = Case(label)
    logits, wanted = case.run(tmp_path, "-ub", step_rows)[1], case.array("logits")
    assert relative_rms(logits, wanted) < 0.15
    assert np.mean(logits.argmax(axis=1) == wanted.argmax(axis=1)) >= 0.8


def test_a_q8_0_cache(tmp_path):
    case = Case("tiny-a/safe")
    logits = case.run(tmp_path, "--cache-type-k", "q8_0", "--cache-type-v", "q8_0")[1]
    assert relative_rms(logits, case.array("logits")) < 0.08


def test_a_file_without_an_indexer_attends_densely(tmp_path):
    case = Case("tiny-a/safe-dense")
    model = without_indexer(case, tmp_path)
    case.assert_exact(tmp_path, model=model)
    assert row_errors(case.run(tmp_path, model=model)[1], case.array("logits")).max() < 0.06


def test_a_side_file_makes_it_the_trained_model_again(tmp_path):
    case = Case("tiny-a/safe")
    case.assert_exact(tmp_path, "--indexer", case.model, model=without_indexer(case, tmp_path))


def test_an_mmproj_is_refused_as_the_model(tmp_path):
    mmproj = FIXTURES / "tiny-a/gguf/mmproj-tiny-a-F16.gguf"
    line = refusal("eval", "-m", mmproj, "--tokens", write_tokens(tmp_path, [1]))
    assert mmproj.name in line
    assert "vision file" in line


def test_the_model_is_found_in_a_folder_with_its_mmproj():
    assert "sparse in 2 layers" in output_of("inspect", "model", "-m", FIXTURES / "tiny-a/gguf")
