// The tokens that top-k, top-p and min-p leave, and the draw among them.
#pragma once

#include "emtri.h"

typedef struct {
    int32_t token;
    float logit;
    float weight; // 1 while counting for top-k, then the probability relative to the likeliest token
} em_candidate_token;

typedef struct {
    em_candidate_token *items; // with room for the whole vocabulary
    int count;
} em_candidates;

// None is left if every logit is -INFINITY. Fails if a logit is not a number.
emtri_status em_find_candidates(em_candidates *found, const emtri_sampling *options, const float *logits,
                                int vocabulary, emtri_error *error);
// There must be at least one.
int32_t em_pick_candidate(const em_candidates *found, uint64_t *random);
