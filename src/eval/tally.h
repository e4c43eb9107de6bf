// Perplexity, and the distance from a reference, summed over predictions.
#pragma once

#include "emtri/eval.h"

typedef struct {
    int vocabulary, predictions, agreements;
    double surprise;    // the sum, in nats
    float *divergences; // of each prediction; NULL without a reference
} em_tally;

// Free it after a failure too.
emtri_status em_tally_start(em_tally *tally, int vocabulary, int most_predictions, bool has_reference,
                            emtri_error *error);
void em_tally_free(em_tally *tally);

// `reference` is NULL or holds log-probabilities. Fails if a logit is not a number.
emtri_status em_tally_add(em_tally *tally, const float *logits, const float *reference, int32_t next_token,
                          emtri_error *error);
void em_tally_finish(em_tally *tally, emtri_eval_scores *scores);

// Turns logits into log-probabilities.
void em_normalise_logits(float *logits, int vocabulary);
