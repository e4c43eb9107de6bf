// A sampler's options, and what it does to the logits before a draw: biases and penalties.
#include "engine/sampler.h"

#include "base/buffer.h"
#include "base/system.h"
#include "engine/candidates.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    int32_t token;
    int count; // inside the penalty window
} token_use;

struct emtri_sampler {
    emtri_sampling options; // without its biases
    emtri_logit_bias *biases;
    size_t bias_count, bias_capacity;
    bool bans_yield;
    int vocabulary;
    uint64_t random;
    float *adjusted; // [vocabulary]: the logits after bias and penalties
    em_candidates candidates;
    token_use *uses; // [use_count]: one for each token ever drawn
    int use_count;
    int *use_numbers; // [vocabulary]: 1 + the token's index in `uses`, or 0
    int32_t *window;  // a ring of the tokens last drawn, which grows up to penalty_window
    size_t window_capacity, drawn;
};

emtri_sampling emtri_sampling_defaults(void) {
    return (emtri_sampling){
        .temperature = 1, .top_k = 40, .top_p = 0.95F, .repeat_penalty = 1, .penalty_window = 64, .seed = -1};
}

// ---- Creation ----

static emtri_status check_biases(const emtri_sampling *options, int vocabulary, emtri_error *error) {
    if (options->bias_count < 0 || (options->bias_count > 0 && !options->biases))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "bias_count is %d, but there are not that many logit biases",
                       options->bias_count);
    for (int i = 0; i < options->bias_count; i++) {
        const emtri_logit_bias bias = options->biases[i];
        if (bias.token < 0 || bias.token >= vocabulary)
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a logit bias names token %d, but the ids run from 0 to %d",
                           bias.token, vocabulary - 1);
        if (!(bias.bias < INFINITY))
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the logit bias of token %d must be a number or -inf, not %g",
                           bias.token, bias.bias);
    }
    return EMTRI_OK;
}

static emtri_status check_options(const emtri_sampling *options, int vocabulary, emtri_error *error) {
    const struct {
        const char *name;
        double value, lowest, highest;
        const char *wanted;
    } ranges[] = {
        {"the vocabulary's size", vocabulary, 1, INFINITY, "1 or more"},
        {"the temperature", options->temperature, 0, FLT_MAX, "a number from 0 up"},
        {"top-k", options->top_k, 0, INFINITY, "0 (off) or more"},
        {"top-p", options->top_p, 0, 1, "from 0 to 1"},
        {"min-p", options->min_p, 0, 1, "from 0 to 1"},
        {"the repeat penalty", options->repeat_penalty, FLT_MIN, FLT_MAX, "a number above 0"},
        {"the presence penalty", options->presence_penalty, -FLT_MAX, FLT_MAX, "a finite number"},
        {"the frequency penalty", options->frequency_penalty, -FLT_MAX, FLT_MAX, "a finite number"},
        {"the penalty window", options->penalty_window, -1, INFINITY, "-1 (all) or more"},
    };
    for (size_t i = 0; i < EM_COUNT(ranges); i++)
        if (!(ranges[i].value >= ranges[i].lowest && ranges[i].value <= ranges[i].highest))
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s must be %s, not %g", ranges[i].name, ranges[i].wanted,
                           ranges[i].value);
    return check_biases(options, vocabulary, error);
}

static emtri_status add_bias(emtri_sampler *sampler, emtri_logit_bias bias, emtri_error *error) {
    emtri_logit_bias *biases = em_grow(sampler->biases, &sampler->bias_capacity, sampler->bias_count + 1, sizeof bias);
    if (!biases)
        return EM_OUT_OF_MEMORY(error);
    sampler->biases = biases;
    biases[sampler->bias_count++] = bias;
    return EMTRI_OK;
}

emtri_status emtri_sampler_create(emtri_sampler **sampler, const emtri_sampling *sampling, int vocabulary,
                                  emtri_error *error) {
    *sampler = NULL;
    const emtri_sampling options = sampling ? *sampling : emtri_sampling_defaults();
    EM_TRY(check_options(&options, vocabulary, error));
    emtri_sampler *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (emtri_sampler){
        .options = options,
        .vocabulary = vocabulary,
        .random = options.seed < 0 ? em_fresh_seed() : (uint64_t)options.seed,
        .adjusted = malloc(vocabulary * sizeof *made->adjusted),
        .candidates.items = malloc(vocabulary * sizeof *made->candidates.items),
        .uses = malloc(vocabulary * sizeof *made->uses),
        .use_numbers = calloc(vocabulary, sizeof *made->use_numbers),
    };
    made->options.biases = NULL;
    const bool allocated = made->adjusted && made->candidates.items && made->uses && made->use_numbers;
    emtri_status status = allocated ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
    for (int i = 0; i < options.bias_count && status == EMTRI_OK; i++)
        status = add_bias(made, options.biases[i], error);
    if (status == EMTRI_OK)
        *sampler = made;
    else
        emtri_sampler_free(made);
    return status;
}

emtri_status em_sampler_ban(emtri_sampler *sampler, int32_t token, emtri_error *error) {
    return add_bias(sampler, (emtri_logit_bias){token, -INFINITY}, error);
}

void em_sampler_let_bans_yield(emtri_sampler *sampler) {
    sampler->bans_yield = true;
}

void emtri_sampler_free(emtri_sampler *sampler) {
    if (!sampler)
        return;
    free(sampler->biases);
    free(sampler->adjusted);
    free(sampler->candidates.items);
    free(sampler->uses);
    free(sampler->use_numbers);
    free(sampler->window);
    free(sampler);
}

// ---- Bias and penalties ----

static bool has_penalties(const emtri_sampling *options) {
    return options->penalty_window != 0 &&
           (options->repeat_penalty != 1 || options->presence_penalty != 0 || options->frequency_penalty != 0);
}

static float penalise(const emtri_sampling *options, double logit, int count) {
    const double scaled = logit > 0 ? logit / options->repeat_penalty : logit * options->repeat_penalty;
    return (float)(scaled - options->presence_penalty - (double)count * options->frequency_penalty);
}

static const float *adjusted_logits(emtri_sampler *sampler, const float *logits) {
    if (sampler->bias_count == 0 && sampler->use_count == 0)
        return logits;
    const emtri_sampling *options = &sampler->options;
    float *adjusted = sampler->adjusted;
    memcpy(adjusted, logits, sampler->vocabulary * sizeof *logits);
    for (size_t i = 0; i < sampler->bias_count; i++)
        adjusted[sampler->biases[i].token] += sampler->biases[i].bias;
    for (int i = 0; i < sampler->use_count; i++) {
        const token_use use = sampler->uses[i];
        if (use.count > 0)
            adjusted[use.token] = penalise(options, adjusted[use.token], use.count);
    }
    return adjusted;
}

static token_use *use_of(emtri_sampler *sampler, int32_t token) {
    if (sampler->use_numbers[token] == 0) {
        sampler->uses[sampler->use_count++] = (token_use){token, 0};
        sampler->use_numbers[token] = sampler->use_count;
    }
    return &sampler->uses[sampler->use_numbers[token] - 1];
}

static emtri_status count_use(emtri_sampler *sampler, int32_t token, emtri_error *error) {
    if (sampler->options.penalty_window > 0) {
        const size_t window_tokens = sampler->options.penalty_window;
        const size_t slot = sampler->drawn % window_tokens;
        int32_t *window = em_grow(sampler->window, &sampler->window_capacity, slot + 1, sizeof *window);
        if (!window)
            return EM_OUT_OF_MEMORY(error);
        sampler->window = window;
        if (sampler->drawn++ >= window_tokens)
            use_of(sampler, window[slot])->count--;
        window[slot] = token;
    }
    use_of(sampler, token)->count++;
    return EMTRI_OK;
}

// ---- A draw ----

emtri_status emtri_sampler_draw(emtri_sampler *sampler, const float *logits, int32_t *token, emtri_error *error) {
    em_candidates *found = &sampler->candidates;
    EM_TRY(em_find_candidates(found, &sampler->options, adjusted_logits(sampler, logits), sampler->vocabulary, error));
    if (found->count == 0 && sampler->bans_yield)
        EM_TRY(em_find_candidates(found, &sampler->options, logits, sampler->vocabulary, error));
    if (found->count == 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "every token is banned, so none can be drawn");
    *token = em_pick_candidate(found, &sampler->random);
    return has_penalties(&sampler->options) ? count_use(sampler, *token, error) : EMTRI_OK;
}
