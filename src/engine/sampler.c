// Draws tokens from logits. Nothing is sorted: top-k and top-p are both a selection, in linear time.
#include "engine/sampler.h"

#include "base/buffer.h"
#include "base/system.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

// How many candidates beyond twice top-k are gathered before the worst are dropped.
enum { GATHER_SLACK = 64 };

typedef struct {
    int32_t token;
    float logit;
    float weight; // 1 while counting for top-k, then the probability relative to the likeliest token
} candidate;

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
    float *adjusted;       // [vocabulary]: the logits after bias and penalties
    candidate *candidates; // [vocabulary]
    token_use *uses;       // [use_count]: one for each token ever drawn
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
        .adjusted = calloc(vocabulary, sizeof *made->adjusted),
        .candidates = calloc(vocabulary, sizeof *made->candidates),
        .uses = calloc(vocabulary, sizeof *made->uses),
        .use_numbers = calloc(vocabulary, sizeof *made->use_numbers),
    };
    made->options.biases = NULL;
    const bool allocated = made->adjusted && made->candidates && made->uses && made->use_numbers;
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
    free(sampler->candidates);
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

static void adjust_logits(emtri_sampler *sampler, const float *logits) {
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

// ---- Selection ----

// The lower id wins a tie.
static bool is_better(candidate a, candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

static void swap(candidate *a, candidate *b) {
    const candidate first = *a;
    *a = *b;
    *b = first;
}

// Puts the better candidates of [low, high) before the pivot and gives its new place, and their weight.
static int partition(candidate *candidates, int low, int high, int pivot, double *better_weight) {
    swap(&candidates[pivot], &candidates[high - 1]);
    int place = low;
    *better_weight = 0;
    for (int i = low; i < high - 1; i++) {
        if (is_better(candidates[i], candidates[high - 1])) {
            *better_weight += candidates[i].weight;
            swap(&candidates[i], &candidates[place++]);
        }
    }
    swap(&candidates[place], &candidates[high - 1]);
    return place;
}

// Moves to the front the fewest best candidates that weigh at least `wanted`, which is above 0, and gives their count.
// The worst of them comes last.
static int keep_best(candidate *candidates, int count, double wanted) {
    uint64_t pivots = 0; // scattered, so that ordered logits are no slow case
    int low = 0;
    int high = count;
    while (low < high) {
        double better_weight;
        const int pivot = low + (int)(em_random_next(&pivots) % (uint64_t)(high - low));
        const int place = partition(candidates, low, high, pivot, &better_weight);
        if (better_weight >= wanted) {
            high = place;
            continue;
        }
        wanted -= better_weight + candidates[place].weight;
        low = place + 1;
        if (wanted <= 0)
            break;
    }
    return low;
}

// Collects the best `limit` tokens that are not banned. Most logits cost one comparison, with the worst one kept.
static emtri_status gather(emtri_sampler *sampler, int limit, int *gathered, emtri_error *error) {
    const float *logits = sampler->adjusted;
    const int vocabulary = sampler->vocabulary;
    const int64_t crowded = 2 * (int64_t)limit + GATHER_SLACK;
    candidate *candidates = sampler->candidates;
    float threshold = -INFINITY;
    int count = 0;
    for (int32_t token = 0; token < vocabulary; token++) {
        if (__builtin_expect(logits[token] <= threshold, true))
            continue;
        if (isnan(logits[token]))
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                           "the logit of token %d is not a number; the model's weights may be damaged", token);
        candidates[count++] = (candidate){token, EM_MIN(logits[token], FLT_MAX), 1};
        if (count == crowded) {
            count = keep_best(candidates, count, limit);
            threshold = candidates[count - 1].logit;
        }
    }
    *gathered = count > limit ? keep_best(candidates, count, limit) : count;
    return EMTRI_OK;
}

// Sets the weights and gives their sum.
static double weigh(candidate *candidates, int count, double temperature) {
    float highest = -INFINITY;
    for (int i = 0; i < count; i++)
        highest = EM_MAX(highest, candidates[i].logit);
    double total = 0;
    for (int i = 0; i < count; i++) {
        candidates[i].weight = expf((float)(((double)candidates[i].logit - highest) / temperature));
        total += candidates[i].weight;
    }
    return total;
}

static int keep_from_weight(candidate *candidates, int count, double lightest) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (candidates[i].weight >= lightest)
            candidates[kept++] = candidates[i];
    return kept;
}

// Applies temperature, top-p and min-p, and gives the count that remains.
static int narrow(const emtri_sampling *options, candidate *candidates, int count) {
    const double total = weigh(candidates, count, options->temperature);
    // Lighter tokens cannot reach the share that top-p cuts off even all together, so they need not be selected from.
    const double negligible = (1.0 - options->top_p) * total / count;
    // Both filters keep a run of the best, so min-p may go first as long as top-p measures by the whole.
    count = keep_from_weight(candidates, count, EM_MAX(options->min_p, negligible));
    return options->top_p < 1 ? keep_best(candidates, count, options->top_p * total) : count;
}

static int32_t pick(const candidate *candidates, int count, uint64_t *random) {
    double total = 0;
    for (int i = 0; i < count; i++)
        total += candidates[i].weight;
    const double target = em_random_unit(random) * total;
    int chosen = 0;
    double reached = candidates[0].weight;
    while (reached <= target && chosen < count - 1)
        reached += candidates[++chosen].weight;
    return candidates[chosen].token;
}

static int candidate_limit(const emtri_sampler *sampler) {
    if (sampler->options.temperature == 0 || sampler->options.top_p == 0)
        return 1;
    return sampler->options.top_k > 0 ? sampler->options.top_k : sampler->vocabulary;
}

emtri_status emtri_sampler_draw(emtri_sampler *sampler, const float *logits, int32_t *token, emtri_error *error) {
    int count;
    adjust_logits(sampler, logits);
    EM_TRY(gather(sampler, candidate_limit(sampler), &count, error));
    if (count == 0 && sampler->bans_yield) {
        memcpy(sampler->adjusted, logits, sampler->vocabulary * sizeof *logits);
        EM_TRY(gather(sampler, candidate_limit(sampler), &count, error));
    }
    if (count == 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "every token is banned, so none can be drawn");
    if (count > 1)
        count = narrow(&sampler->options, sampler->candidates, count);
    *token = pick(sampler->candidates, count, &sampler->random);
    return has_penalties(&sampler->options) ? count_use(sampler, *token, error) : EMTRI_OK;
}
