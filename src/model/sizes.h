// The sizes and constants of a model, from its metadata.
#pragma once

#include "format/gguf.h"

enum { EM_MAX_HEAD_WIDTH = 256, EM_MAX_VOCABULARY = 1 << 24 };

typedef struct {
    int vocabulary; // set when the embedding is bound
    int width, layers, trained_context;
    int heads, kv_heads, head_width, rotated_width;
    int dense_ffn_layers, dense_ffn_width;
    int experts, experts_used, expert_width, shared_experts;
    int index_width, block_tokens, chosen_blocks, local_blocks;
    double rope_base, norm_epsilon, routed_scale, swiglu_alpha, swiglu_limit;
    bool normalise_routing;
} em_sizes;

// Refuses a file of another architecture, by name where it is a known one.
emtri_status em_check_architecture(const em_gguf *gguf, emtri_error *error);

// `side` may be NULL. It supplies the indexer's keys where `gguf` lacks them.
emtri_status em_sizes_read(em_sizes *sizes, const em_gguf *gguf, const em_gguf *side, emtri_error *error);
