#include "eval/tally.h"

#include "base/error.h"
#include "base/util.h"
#include "engine/logits.h"

#include <math.h>
#include <stdlib.h>

emtri_status em_tally_start(em_tally *tally, int vocabulary, int most_predictions, bool has_reference,
                            emtri_error *error) {
    *tally = (em_tally){.vocabulary = vocabulary};
    if (has_reference && !(tally->divergences = calloc(most_predictions, sizeof *tally->divergences)))
        return EM_OUT_OF_MEMORY(error);
    return EMTRI_OK;
}

void em_tally_free(em_tally *tally) {
    free(tally->divergences);
}

static int likeliest_of(const float *logits, int vocabulary) {
    const float just_below = nextafterf(em_highest_logit(logits, vocabulary), -INFINITY);
    return em_next_logit_above(logits, 0, vocabulary, just_below);
}

void em_normalise_logits(float *logits, int vocabulary) {
    const float log_total = em_log_sum_exp(logits, vocabulary);
    for (int token = 0; token < vocabulary; token++)
        logits[token] -= log_total;
}

static double divergence_of(const float *logits, float log_total, const float *reference, int vocabulary) {
    double divergence = 0;
    for (int token = 0; token < vocabulary; token++)
        if (reference[token] != -INFINITY)
            divergence += expf(reference[token]) * (reference[token] - (logits[token] - log_total));
    return divergence;
}

emtri_status em_tally_add(em_tally *tally, const float *logits, const float *reference, int32_t next_token,
                          emtri_error *error) {
    const int vocabulary = tally->vocabulary;
    const float log_total = em_log_sum_exp(logits, vocabulary);
    if (!isfinite(log_total))
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "a logit is not a number, so the weights are damaged or a device is faulty");
    tally->surprise += log_total - logits[next_token];
    if (reference) {
        const double divergence = divergence_of(logits, log_total, reference, vocabulary);
        if (isnan(divergence))
            return EM_FAIL(error, EMTRI_ERROR_FILE, "a logit of the reference is not a number, so it is damaged");
        tally->divergences[tally->predictions] = (float)divergence;
        tally->agreements += likeliest_of(logits, vocabulary) == likeliest_of(reference, vocabulary);
    }
    tally->predictions++;
    return EMTRI_OK;
}

static int compare_floats(const void *one, const void *other) {
    const float a = *(const float *)one;
    const float b = *(const float *)other;
    return (a > b) - (a < b);
}

void em_tally_finish(em_tally *tally, emtri_eval_scores *scores) {
    const int count = tally->predictions;
    scores->predictions = count;
    if (count == 0)
        return;
    scores->perplexity = exp(tally->surprise / count);
    if (!tally->divergences)
        return;
    qsort(tally->divergences, count, sizeof *tally->divergences, compare_floats);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += tally->divergences[i];
    // Rounding can take the divergence of equal distributions just below zero.
    scores->mean_divergence = EM_MAX(sum / count, 0);
    scores->median_divergence = EM_MAX(tally->divergences[count / 2], 0);
    scores->divergence_99th_percentile = EM_MAX(tally->divergences[(int64_t)count * 99 / 100], 0);
    scores->same_top = (double)tally->agreements / count;
}
