"""The model's formulas in float64, sharing nothing with the engine: masks over whole matrices, no cache."""

import numpy as np

from program import Evaluation


def norm(values, weights):
    return values / np.sqrt(np.mean(values**2, axis=-1, keepdims=True) + 1e-6) * weights


def rotate(heads, sizes):
    """`heads` is [position][head][channel]."""
    pairs = sizes.rotated_width // 2
    angles = np.arange(len(heads))[:, None, None] * sizes.rope_base ** (-np.arange(pairs) / pairs)
    first, second, rest = np.split(heads, [pairs, 2 * pairs], axis=-1)
    cosines, sines = np.cos(angles), np.sin(angles)
    return np.concatenate([first * cosines - second * sines, second * cosines + first * sines, rest], axis=-1)


def best_few(scores, count):
    """Their indices, ascending; the lower index wins a tie."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def choose_blocks(queries, keys, sizes):
    """[row][group][chosen], padded with -1. The queries are those of the last positions."""
    chosen = np.full((len(queries), sizes.kv_heads, sizes.chosen_blocks), -1)
    for row, group in np.ndindex(chosen.shape[:2]):
        position = len(keys) - len(queries) + row
        dots = keys[: position + 1, 0] @ queries[row, group]
        scores = np.maximum.reduceat(dots, np.arange(0, position + 1, sizes.block_tokens))
        scores[-sizes.local_blocks :] = np.inf
        blocks = best_few(scores, sizes.chosen_blocks)
        chosen[row, group, : len(blocks)] = blocks
    return chosen


class Layer:
    def __init__(self, checkpoint, index):
        prefix = f"blk.{index}."
        self.sizes = checkpoint.sizes
        self.tensors = {
            name.removeprefix(prefix).removesuffix(".weight"): values.astype(float)
            for name, values in checkpoint.weights.items()
            if name.startswith(prefix)
        }

    def matrix(self, name):
        weights = self.tensors[name]
        scales = self.tensors.get(f"{name}.scale", np.ones(1))
        return weights * scales.reshape(-1, *[1] * (weights.ndim - 1))

    def normed_heads(self, inputs, projection, norm_name):
        weights = self.tensors[norm_name]
        heads = (inputs @ self.matrix(projection).T).reshape(len(inputs), -1, len(weights))
        return rotate(norm(heads, weights), self.sizes)

    def attention(self, inputs, chosen_blocks, first=0):
        """For the positions from `first` on."""
        sizes, positions = self.sizes, np.arange(len(inputs))
        queries = self.normed_heads(inputs, "attn_q", "attn_q_norm")[first:]
        keys = self.normed_heads(inputs, "attn_k", "attn_k_norm")
        values = (inputs @ self.matrix("attn_v").T).reshape(keys.shape)
        visible = np.tile(positions[first:, None, None] >= positions, (1, sizes.kv_heads, 1))
        if "indexer.q_proj" in self.tensors:
            index_queries = self.normed_heads(inputs, "indexer.q_proj", "indexer.q_norm")[first:]
            blocks = choose_blocks(index_queries, self.normed_heads(inputs, "indexer.k_proj", "indexer.k_norm"), sizes)
            visible &= (blocks[..., None] == positions // sizes.block_tokens).any(axis=2)
            chosen_blocks.append(blocks.reshape(len(queries), -1))
        outputs = []
        for head in range(sizes.heads):
            group = head * sizes.kv_heads // sizes.heads
            scores = queries[:, head] @ keys[:, group].T / np.sqrt(sizes.head_width)
            weights = np.exp(scores - scores.max()) * visible[:, group]
            outputs.append(weights @ values[:, group] / weights.sum(axis=1, keepdims=True))
        return np.concatenate(outputs, axis=1) @ self.matrix("attn_output").T

    def ffn(self, inputs, suffix, expert=...):
        gate, up, down = (self.matrix(f"ffn_{part}{suffix}")[expert] for part in ("gate", "up", "down"))
        capped = np.minimum(inputs @ gate.T, 7)
        return (capped / (1 + np.exp(-1.702 * capped)) * (np.clip(inputs @ up.T, -7, 7) + 1)) @ down.T

    def feed_forward(self, inputs, chosen_experts):
        if "ffn_gate_inp" not in self.tensors:
            return self.ffn(inputs, "")
        scores = 1 / (1 + np.exp(-inputs @ self.matrix("ffn_gate_inp").T))
        chosen = np.array([best_few(row + self.tensors["exp_probs_b.bias"], self.sizes.experts_used) for row in scores])
        chosen_experts.append(chosen)
        totals = np.take_along_axis(scores, chosen, axis=1).sum(axis=1)
        output = self.ffn(inputs, "_shexp")
        for expert in range(self.sizes.experts):
            weights = (chosen == expert).any(axis=1) * self.sizes.routed_scale * scores[:, expert] / totals
            output += weights[:, None] * self.ffn(inputs, "_exps", expert)
        return output


def reference(checkpoint, tokens, first=0):
    """The results from position `first` on, which only a model of one layer may raise."""
    residual = checkpoint.weights["token_embd.weight"][tokens].astype(float)
    experts, blocks = [np.empty((len(tokens) - first, 0))], [np.empty((len(tokens) - first, 0))]
    for index in range(checkpoint.sizes.layers):
        layer = Layer(checkpoint, index)
        residual = residual[first:] + layer.attention(norm(residual, layer.tensors["attn_norm"]), blocks, first)
        residual += layer.feed_forward(norm(residual, layer.tensors["ffn_norm"]), experts)
    logits = norm(residual, checkpoint.weights["output_norm.weight"]) @ checkpoint.weights["output.weight"].T
    return Evaluation(logits, np.hstack(experts), np.hstack(blocks))


def assert_matches_reference(result, checkpoint, tokens):
    """For the exact path."""
    wanted = reference(checkpoint, tokens)
    np.testing.assert_array_equal(result.blocks, wanted.blocks)
    np.testing.assert_array_equal(result.experts, wanted.experts)
    np.testing.assert_allclose(result.logits, wanted.logits, rtol=0, atol=2e-4, equal_nan=False)
