// Evaluating given tokens: the logits and choices at every position, perplexity, and the distance from a reference.
#ifndef EMTRI_EVAL_H
#define EMTRI_EVAL_H

#include "emtri.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const int32_t *tokens;
    int token_count;
    const char *tokens_path; // may be NULL: the file that they came from, which messages name and no result replaces
    int window;              // this many tokens are taken at a time, each from an empty cache; 0: all

    // At most one reference. The file is what llama-perplexity saves with --kl-divergence-base. Its own tokens and
    // windows are evaluated, and as there only the second half of each is scored; `tokens` are then just compared.
    const emtri_model *reference_model;
    const char *reference_logits_path;

    // Each may be NULL. They are raw and row-major, with a row for each position as in emtri_feed. A file appears
    // whole when the call succeeds, and otherwise what was there stays. A pipe or a device is written through.
    const char *logits_path, *experts_path, *blocks_path;

    emtri_engine_options engine; // a context of 0 is the window
} emtri_eval_options;

typedef struct {
    int tokens, predictions; // the rest is 0 without predictions
    double perplexity;
    // With a reference: the KL divergence from it, in nats, and the share of predictions with the same likeliest token.
    double mean_divergence, median_divergence, divergence_99th_percentile;
    double same_top;
    int same_tokens; // with saved logits: for how many tokens from the start they agree with `tokens`
} emtri_eval_scores;

// Refuses, with EMTRI_ERROR_ARGUMENT, what is wrong whatever the model. emtri_eval does so too.
emtri_status emtri_eval_check_options(const emtri_eval_options *options, emtri_error *error);

// Whatever can be refused is, before any weights are loaded.
emtri_status emtri_eval(const emtri_model *model, const emtri_eval_options *options, emtri_eval_scores *scores,
                        emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
