// Nothing is sorted: top-k and top-p are both a selection, in linear time. The order in which that leaves the
// candidates decides which token a seed draws, so it must stay as it is.
#include "engine/candidates.h"

#include "base/error.h"
#include "base/util.h"
#include "engine/logits.h"

#include <float.h>
#include <math.h>

// How many candidates beyond twice top-k are gathered before the worst are dropped.
enum { GATHER_SLACK = 64 };

typedef em_candidate_token candidate;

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

// Collects the best `limit` tokens whose logits are above `threshold`.
static emtri_status gather(em_candidates *found, const float *logits, int vocabulary, int limit, float threshold,
                           emtri_error *error) {
    const int64_t crowded = 2 * (int64_t)limit + GATHER_SLACK;
    candidate *candidates = found->items;
    int count = 0;
    for (int token = 0; (token = em_next_logit_above(logits, token, vocabulary, threshold)) < vocabulary; token++) {
        if (isnan(logits[token]))
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                           "the logit of token %d is not a number; the model's weights may be damaged", token);
        candidates[count++] = (candidate){token, EM_MIN(logits[token], FLT_MAX), 1};
        if (count == crowded) {
            count = keep_best(candidates, count, limit);
            threshold = candidates[count - 1].logit;
        }
    }
    found->count = count > limit ? keep_best(candidates, count, limit) : count;
    return EMTRI_OK;
}

// ---- Weights ----

// The tokens that top-k leaves, of which top-p takes its share.
typedef struct {
    double weight;
    int count;
} token_pool;

static float weight_of(float logit, float highest, double temperature) {
    return expf((float)(((double)logit - highest) / temperature));
}

static token_pool weigh(em_candidates *found, double temperature) {
    candidate *candidates = found->items;
    float highest = -INFINITY;
    for (int i = 0; i < found->count; i++)
        highest = EM_MAX(highest, candidates[i].logit);
    token_pool pool = {.count = found->count};
    for (int i = 0; i < found->count; i++) {
        candidates[i].weight = weight_of(candidates[i].logit, highest, temperature);
        pool.weight += candidates[i].weight;
    }
    return pool;
}

static token_pool weigh_row(const float *logits, int vocabulary, float highest, double temperature) {
    token_pool pool = {0};
    for (int token = 0; token < vocabulary; token++) {
        if (logits[token] > -INFINITY) {
            pool.weight += weight_of(EM_MIN(logits[token], FLT_MAX), highest, temperature);
            pool.count++;
        }
    }
    return pool;
}

static double least_weight(const emtri_sampling *options, token_pool pool) {
    // Lighter tokens cannot reach the share that top-p cuts off even all together, so they need not be selected from.
    const double negligible = pool.count > 0 ? (1.0 - options->top_p) * pool.weight / pool.count : 0;
    return EM_MAX(options->min_p, negligible);
}

// Both filters keep a run of the best, so min-p may go first as long as top-p measures by the whole pool.
static void narrow(em_candidates *found, const emtri_sampling *options, token_pool pool) {
    const double lightest = least_weight(options, pool);
    int kept = 0;
    for (int i = 0; i < found->count; i++)
        if (found->items[i].weight >= lightest)
            found->items[kept++] = found->items[i];
    found->count = options->top_p < 1 ? keep_best(found->items, kept, options->top_p * pool.weight) : kept;
}

// Without top-k the pool is the whole row, but only the tokens that may be heavy enough are gathered.
static emtri_status find_in_whole_row(em_candidates *found, const emtri_sampling *options, const float *logits,
                                      int vocabulary, emtri_error *error) {
    const double rounding_margin = 0.001;
    const float top = em_highest_logit(logits, vocabulary);
    const float highest = top < FLT_MAX ? top : FLT_MAX;
    const token_pool pool =
        options->top_p < 1 ? weigh_row(logits, vocabulary, highest, options->temperature) : (token_pool){0};
    const double least_logit = highest + options->temperature * (log(least_weight(options, pool)) - rounding_margin);
    EM_TRY(gather(found, logits, vocabulary, vocabulary, nextafterf((float)least_logit, -INFINITY), error));
    weigh(found, options->temperature);
    narrow(found, options, pool);
    return EMTRI_OK;
}

emtri_status em_find_candidates(em_candidates *found, const emtri_sampling *options, const float *logits,
                                int vocabulary, emtri_error *error) {
    const int limit = options->temperature == 0 || options->top_p == 0 ? 1 : options->top_k;
    if (limit == 0)
        return find_in_whole_row(found, options, logits, vocabulary, error);
    EM_TRY(gather(found, logits, vocabulary, limit, -INFINITY, error));
    if (found->count > 1)
        narrow(found, options, weigh(found, options->temperature));
    return EMTRI_OK;
}

int32_t em_pick_candidate(const em_candidates *found, uint64_t *random) {
    const candidate *candidates = found->items;
    double total = 0;
    for (int i = 0; i < found->count; i++)
        total += candidates[i].weight;
    const double target = em_random_unit(random) * total;
    int chosen = 0;
    double reached = candidates[0].weight;
    while (reached <= target && chosen < found->count - 1)
        reached += candidates[++chosen].weight;
    return candidates[chosen].token;
}
