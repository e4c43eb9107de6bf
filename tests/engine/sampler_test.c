// The sampler's draws against the distribution that a plain sort gives, and its penalties and errors.
#include "base/util.h"
#include "engine/logits.h"
#include "support/check.h"

#include <math.h>
#include <stdlib.h>

enum { VOCABULARY = 300, DRAWS = 4000 };

static emtri_sampler *create(emtri_sampling sampling, int vocabulary) {
    emtri_error error;
    emtri_sampler *sampler;
    assert_ok(emtri_sampler_create(&sampler, &sampling, vocabulary, &error));
    return sampler;
}

static int32_t draw(emtri_sampler *sampler, const float *logits) {
    emtri_error error;
    int32_t token;
    assert_ok(emtri_sampler_draw(sampler, logits, &token, &error));
    return token;
}

static int by_falling_logit(const void *a, const void *b, void *logits) {
    const int left = *(const int *)a;
    const int right = *(const int *)b;
    const float difference = ((float *)logits)[right] - ((float *)logits)[left];
    return difference != 0 ? (difference > 0) - (difference < 0) : left - right;
}

static void sorted_probabilities(const emtri_sampling *sampling, float *logits, double *probabilities) {
    int order[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++)
        order[i] = i;
    qsort_r(order, VOCABULARY, sizeof *order, by_falling_logit, logits);
    const int count = sampling->top_k > 0 ? EM_MIN(sampling->top_k, VOCABULARY) : VOCABULARY;
    double weights[VOCABULARY];
    double total = 0;
    for (int i = 0; i < count; i++) {
        weights[i] = exp((double)(logits[order[i]] - logits[order[0]]) / sampling->temperature);
        total += weights[i];
    }
    int kept = 0;
    double kept_weight = 0;
    while (kept < count && kept_weight < sampling->top_p * total && weights[kept] >= sampling->min_p)
        kept_weight += weights[kept++];
    for (int i = 0; i < VOCABULARY; i++)
        probabilities[order[i]] = i < kept ? weights[i] / kept_weight : 0;
}

static void check_distribution(const emtri_sampling *sampling, float *logits) {
    double probabilities[VOCABULARY];
    sorted_probabilities(sampling, logits, probabilities);
    int counts[VOCABULARY] = {0};
    emtri_sampler *sampler = create(*sampling, VOCABULARY);
    for (int i = 0; i < DRAWS; i++)
        counts[draw(sampler, logits)]++;
    emtri_sampler_free(sampler);
    for (int token = 0; token < VOCABULARY; token++) {
        const double expected = probabilities[token] * DRAWS;
        // Five standard deviations, and some more for rare tokens, whose counts are far from normal.
        const double allowed = expected > 0 ? 5 * sqrt(expected) + 3 : 0;
        if (!(fabs(counts[token] - expected) <= allowed))
            fail_msg("token %d was drawn %d times, not about %.1f", token, counts[token], expected);
    }
}

static void draws_follow_the_filtered_distribution(void **state) {
    (void)state;
    const struct {
        float temperature;
        int top_k;
        float top_p, min_p;
    } settings[] = {{1, 40, 0.95F, 0}, {1, 0, 1, 0},      {0.5F, 0, 0.8F, 0}, {2, 5, 1, 0},
                    {1, 0, 1, 0.2F},   {3, 10, 0.55F, 0}, {1, 0, 0.6F, 0.3F}, {1, 1000, 0.9F, 0}};
    uint64_t random = 1;
    for (size_t i = 0; i < EM_COUNT(settings); i++) {
        emtri_sampling sampling = emtri_sampling_defaults();
        sampling.temperature = settings[i].temperature;
        sampling.top_k = settings[i].top_k;
        sampling.top_p = settings[i].top_p;
        sampling.min_p = settings[i].min_p;
        sampling.seed = (int64_t)i;
        float scattered[VOCABULARY];
        float rising_with_ties[VOCABULARY];
        for (int token = 0; token < VOCABULARY; token++) {
            scattered[token] = -1.5F * logf((float)em_random_unit(&random));
            rising_with_ties[token] = floorf((float)token / 4) / 2;
        }
        check_distribution(&sampling, scattered);
        check_distribution(&sampling, rising_with_ties);
    }
}

static emtri_sampling greedy(void) {
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.temperature = 0;
    return sampling;
}

// `wanted` has a digit for each draw.
static void check_draws(emtri_sampling sampling, const float logits[3], const char *wanted) {
    emtri_sampler *sampler = create(sampling, 3);
    char drawn[16] = {0};
    for (size_t i = 0; i < strlen(wanted); i++)
        drawn[i] = (char)('0' + draw(sampler, logits));
    emtri_sampler_free(sampler);
    assert_string_equal(drawn, wanted);
}

static void extreme_settings_take_the_likeliest(void **state) {
    (void)state;
    check_draws(greedy(), (float[]){1, 2, 2}, "1111");
    emtri_sampling sampling = emtri_sampling_defaults();
    check_draws(sampling, (float[]){1, INFINITY, -INFINITY}, "1111");
    sampling.temperature = 1e-40F;
    check_draws(sampling, (float[]){1, 2, 1.999F}, "11111111");
    sampling.temperature = 1;
    sampling.top_p = 0;
    check_draws(sampling, (float[]){1, 2, 1.999F}, "11111111");
}

static void biases_add_up_and_ban(void **state) {
    (void)state;
    emtri_sampling sampling = greedy();
    sampling.biases = (emtri_logit_bias[]){{0, -INFINITY}, {2, 1}, {2, 1}};
    sampling.bias_count = 3;
    check_draws(sampling, (float[]){9, 1.5F, 0}, "22");
}

static void penalties_count_the_tokens_in_the_window(void **state) {
    (void)state;
    emtri_sampling sampling = greedy();
    sampling.presence_penalty = 1;
    check_draws(sampling, (float[]){2, 1.6F, 1.2F}, "012000");
    sampling.penalty_window = 1;
    check_draws(sampling, (float[]){2, 1.6F, 1.2F}, "010101");
    sampling.penalty_window = 0;
    check_draws(sampling, (float[]){2, 1.6F, 1.2F}, "000");

    sampling = greedy();
    sampling.frequency_penalty = 1;
    sampling.penalty_window = -1;
    check_draws(sampling, (float[]){3, 1.5F, -9}, "001010");

    sampling = greedy();
    sampling.repeat_penalty = 2;
    check_draws(sampling, (float[]){4, 3, 1}, "0100");
    check_draws(sampling, (float[]){-2, -3, -5}, "0100");
}

static uint64_t draw_bits(int64_t seed) {
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.seed = seed;
    emtri_sampler *sampler = create(sampling, 2);
    uint64_t bits = 0;
    for (int i = 0; i < 64; i++)
        bits = bits << 1 | (uint64_t)draw(sampler, (float[]){0, 0});
    emtri_sampler_free(sampler);
    return bits;
}

static void only_a_fixed_seed_repeats(void **state) {
    (void)state;
    assert_int_equal(draw_bits(0), draw_bits(0));
    assert_int_not_equal(draw_bits(0), draw_bits(1));
    assert_int_not_equal(draw_bits(-1), draw_bits(-1));
}

// The tokens are those that version 0.2.0 draws.
static void a_seed_keeps_its_tokens(void **state) {
    (void)state;
    enum { ROWS = 5003, SEEDED_DRAWS = 5 };
    const struct {
        int top_k;
        float top_p, min_p;
        int32_t tokens[SEEDED_DRAWS];
    } cases[] = {
        {40, 0.95F, 0, {569, 761, 664, 1466, 2008}},
        {0, 0.9F, 0, {1094, 4116, 4990, 2179, 2240}},
        {0, 1, 0.05F, {2875, 3772, 4852, 2179, 2150}},
        {0, 1, 0, {2870, 3779, 4852, 2176, 2140}},
    };
    float *logits = calloc(ROWS, sizeof *logits);
    for (size_t i = 0; i < EM_COUNT(cases); i++) {
        emtri_sampling sampling = emtri_sampling_defaults();
        sampling.top_k = cases[i].top_k;
        sampling.top_p = cases[i].top_p;
        sampling.min_p = cases[i].min_p;
        sampling.seed = 1;
        emtri_sampler *sampler = create(sampling, ROWS);
        uint64_t random = 2;
        for (int step = 0; step < SEEDED_DRAWS; step++) {
            for (int token = 0; token < ROWS; token++)
                logits[token] = token % 9 ? 3 * em_random_unit_variance(&random) : -INFINITY;
            assert_int_equal(draw(sampler, logits), cases[i].tokens[step]);
        }
        emtri_sampler_free(sampler);
    }
    free(logits);
}

static void passes_over_a_row_miss_no_logit(void **state) {
    (void)state;
    uint64_t random = 3;
    float logits[VOCABULARY];
    for (int count = 1; count <= VOCABULARY; count++) {
        for (int token = 0; token < count; token++)
            logits[token] = token % 5 == 1 ? -INFINITY : 4 * em_random_unit_variance(&random);
        const int best = (int)(em_random_next(&random) % (uint64_t)count);
        logits[best] = 8;
        assert_int_equal(em_next_logit_above(logits, 0, count, 7), best);
        assert_int_equal(em_next_logit_above(logits, best + 1, count, 7), count);
        assert_true(em_highest_logit(logits, count) == 8);
        double total = 0;
        for (int token = 0; token < count; token++)
            total += exp((double)logits[token]);
        // The series is right to ten parts in a million.
        assert_true(fabs(em_log_sum_exp(logits, count) - log(total)) < 1e-5);
        logits[best] = NAN;
        assert_true(isnan(em_highest_logit(logits, count)));
    }
}

// With the larger gaps, each of the other tokens is too light to change a float that holds the first one's weight.
static void a_long_rows_light_tokens_add_up(void **state) {
    (void)state;
    enum { ROWS = 200003 };
    float *logits = calloc(ROWS, sizeof *logits);
    for (int gap = 0; gap <= 20; gap++) {
        logits[0] = (float)gap;
        assert_true(fabs(em_log_sum_exp(logits, ROWS) - log(exp(gap) + ROWS - 1)) < 1e-5);
    }
    free(logits);
}

static void bad_logits_fail_the_draw(void **state) {
    (void)state;
    emtri_error error;
    int32_t token;
    emtri_sampler *sampler = create(greedy(), VOCABULARY);
    float logits[VOCABULARY] = {[0] = 5, [VOCABULARY - 1] = NAN};
    assert_int_not_equal(emtri_sampler_draw(sampler, logits, &token, &error), EMTRI_OK);
    assert_contains(error.message, "token 299 is not a number");
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] = -INFINITY;
    assert_int_not_equal(emtri_sampler_draw(sampler, logits, &token, &error), EMTRI_OK);
    assert_contains(error.message, "banned");
    emtri_sampler_free(sampler);
}

static void bad_options_are_named(void **state) {
    (void)state;
    const struct {
        emtri_sampling sampling;
        const char *cause;
    } requests[] = {
        {{.repeat_penalty = 1, .temperature = -1}, "temperature"},
        {{.repeat_penalty = 1, .temperature = NAN}, "temperature"},
        {{.repeat_penalty = 1, .top_k = -1}, "top-k"},
        {{.repeat_penalty = 1, .top_p = 1.5F}, "top-p"},
        {{.repeat_penalty = 1, .min_p = 2}, "min-p"},
        {{.repeat_penalty = 0}, "repeat penalty"},
        {{.repeat_penalty = 1, .presence_penalty = INFINITY}, "presence penalty"},
        {{.repeat_penalty = 1, .frequency_penalty = NAN}, "frequency penalty"},
        {{.repeat_penalty = 1, .penalty_window = -2}, "penalty window"},
        {{.repeat_penalty = 1, .bias_count = 1}, "bias_count"},
        {{.repeat_penalty = 1, .bias_count = 1, .biases = &(emtri_logit_bias){3, 1}}, "token 3"},
        {{.repeat_penalty = 1, .bias_count = 1, .biases = &(emtri_logit_bias){1, INFINITY}}, "token 1"},
    };
    for (size_t i = 0; i < EM_COUNT(requests); i++) {
        emtri_error error;
        emtri_sampler *sampler;
        assert_int_equal(emtri_sampler_create(&sampler, &requests[i].sampling, 3, &error), EMTRI_ERROR_ARGUMENT);
        assert_contains(error.message, requests[i].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_filtered_distribution),
        cmocka_unit_test(extreme_settings_take_the_likeliest),
        cmocka_unit_test(biases_add_up_and_ban),
        cmocka_unit_test(penalties_count_the_tokens_in_the_window),
        cmocka_unit_test(only_a_fixed_seed_repeats),
        cmocka_unit_test(a_seed_keeps_its_tokens),
        cmocka_unit_test(passes_over_a_row_miss_no_logit),
        cmocka_unit_test(a_long_rows_light_tokens_add_up),
        cmocka_unit_test(bad_logits_fail_the_draw),
        cmocka_unit_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
