// The inner loops have a fixed length and no branch, so that the compiler vectorises them for any processor.
#include "engine/logits.h"

#include "base/util.h"

#include <math.h>

enum { RUN = 32, BLOCK = 32 * RUN, LINE = 16, AHEAD = 1024 };

static bool run_exceeds(const float *logits, float threshold) {
    int within = 0;
    for (int i = 0; i < RUN; i++)
        within += logits[i] <= threshold;
    return within < RUN;
}

// From the start of a run to that of the first which exceeds the threshold or is not whole.
static int skip_runs(const float *logits, int token, int count, float threshold) {
    for (; count - token >= RUN && !run_exceeds(logits + token, threshold); token += RUN) {
        // The processor's own prefetching stops at the end of each page.
        for (int i = AHEAD; i < AHEAD + RUN && count - token > i; i += LINE)
            __builtin_prefetch(logits + token + i);
    }
    return token;
}

int em_next_logit_above(const float *logits, int first, int count, float threshold) {
    int token = first;
    while (token < count && logits[token] <= threshold)
        if (++token % RUN == 0)
            token = skip_runs(logits, token, count, threshold);
    return token;
}

float em_highest_logit(const float *logits, int count) {
    float highest = -INFINITY;
    for (int token = 0; !isnan(highest) && (token = em_next_logit_above(logits, token, count, highest)) < count;)
        highest = logits[token];
    return highest;
}

typedef union {
    float value;
    int32_t bits;
} float_bits;

// e^-x, within ten parts in a million and no less than e^-80. It takes a fraction of expf's time.
static inline float decay(float x) {
    // Positive floats are ordered as their bits are, and the compiler turns only a choice of integers into vectors.
    const float_bits given = {fabsf(x)};
    const float_bits most = {80};
    const float_bits capped = {.bits = EM_MIN(given.bits, most.bits)};
    const float power = capped.value * (float)-M_LOG2E;
    const int32_t whole = (int32_t)(power - 0.5F);
    const float rest = (power - (float)whole) * (float)M_LN2;
    const float series = 1 + rest * (1 + rest * (1.F / 2 + rest * (1.F / 6 + rest * (1.F / 24 + rest * (1.F / 120)))));
    const float_bits two_to_the_whole = {.bits = (whole + 127) << 23};
    return series * two_to_the_whole.value;
}

// Floats add faster than doubles, and over one block they lose at most two parts in a million.
static inline __attribute__((always_inline)) double sum_block(const float *logits, int count, float highest) {
    float sums[RUN] = {0};
    int token = 0;
    for (; count - token >= RUN; token += RUN)
        for (int i = 0; i < RUN; i++)
            sums[i] += decay(highest - logits[token + i]);
    double total = 0;
    for (; token < count; token++)
        total += decay(highest - logits[token]);
    for (int i = 0; i < RUN; i++)
        total += sums[i];
    return total;
}

#ifdef __x86_64__
// The same steps in wider vectors, so the sum is the same.
__attribute__((target("avx2"))) static double sum_block_avx2(const float *logits, int count, float highest) {
    return sum_block(logits, count, highest);
}
#endif

static double sum_block_fastest(const float *logits, int count, float highest) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return sum_block_avx2(logits, count, highest);
#endif
    return sum_block(logits, count, highest);
}

float em_log_sum_exp(const float *logits, int count) {
    const float highest = em_highest_logit(logits, count);
    double total = 0;
    for (int first = 0; first < count; first += BLOCK)
        total += sum_block_fastest(logits + first, EM_MIN(count - first, BLOCK), highest);
    return (float)(highest + log(total));
}
