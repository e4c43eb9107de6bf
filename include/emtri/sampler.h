// Part of emtri.h: from logits to a token.
#ifndef EMTRI_SAMPLER_H
#define EMTRI_SAMPLER_H

#include "basics.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emtri_sampler emtri_sampler;

typedef struct {
    int32_t token;
    float bias; // -INFINITY bans the token
} emtri_logit_bias;

// Start from emtri_sampling_defaults. The order is bias, penalties, top-k, temperature, top-p, min-p.
typedef struct {
    float temperature;       // 0: always the likeliest token
    int top_k;               // 0: off
    float top_p;             // 1: off
    float min_p;             // 0: off
    float repeat_penalty;    // 1: off
    float presence_penalty;  // 0: off
    float frequency_penalty; // 0: off
    int penalty_window;      // how many of the tokens last sampled are penalised; -1: all
    const emtri_logit_bias *biases;
    int bias_count;
    int64_t seed; // negative: a fresh one
} emtri_sampling;

// Temperature 1, top-p 0.95, top-k 40, no penalties, a fresh seed.
emtri_sampling emtri_sampling_defaults(void);
emtri_status emtri_sampler_create(emtri_sampler **sampler, const emtri_sampling *sampling, int vocabulary,
                                  emtri_error *error);
// Draws a token and counts it for the penalties. Fails if a logit is not a number or every token is banned.
emtri_status emtri_sampler_draw(emtri_sampler *sampler, const float *logits, int32_t *token, emtri_error *error);
void emtri_sampler_free(emtri_sampler *sampler);

#ifdef __cplusplus
}
#endif

#endif
