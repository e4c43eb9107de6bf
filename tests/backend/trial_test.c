// The trial at an engine's start, with tables that are broken on purpose.
#include "backend/cpu/attention_kernels.h"
#include "backend/cpu/trial.h"
#include "base/util.h"
#include "support/check.h"

static em_kernels sound;
static em_attention_kernels attention;
static em_screen_kernels screen;
static int broken_input_count;

// A copy of the best table, to be broken.
static em_kernels fresh_table(void) {
    em_kernels_best(&sound);
    if (!sound.attention) {
        skip();
        return sound;
    }
    attention = *sound.attention;
    screen = *attention.screen;
    attention.screen = &screen;
    em_kernels table = sound;
    table.attention = &attention;
    return table;
}

static void multiply_one_wrong(const em_strip *strip) {
    sound.types[strip->type->id].multiply(strip);
    if (strip->input_count == broken_input_count)
        strip->out[(strip->input_count - 1) * strip->out_stride + strip->rows - 1] *= -1;
}

static void decode_all_but_a_block(float *out, const void *blocks, size_t count) {
    sound.types[EM_Q8_0].decode(out, blocks, count - 32);
}

static void quantise_with_one_scale(em_input_chunk *out, const float *values, int count) {
    sound.quantise(out, values, count);
    out->scales[2] = out->scales[1];
}

static void activate_without_limit(float *gate, const float *up, int count, float alpha, float limit) {
    sound.activate(gate, up, count, alpha, 100 * limit);
}

static void score_swapping_queries(em_quad_scores *scores, const float *queries, int quads, em_run keys,
                                   em_lookahead next) {
    sound.attention->score(scores, queries, quads, keys, next);
    scores->of_key[0][0] = scores->of_key[0][1];
}

static void mix_all_but_halves(float *sums, const em_quad_softmax *softmax, const em_quad_scores *weights, int quads,
                               em_run values, em_lookahead next) {
    if (!values.halves)
        sound.attention->mix(sums, softmax, weights, quads, values, next);
}

static void mark_forgetting_a_query(uint32_t *marks, const em_screen_queries *queries, const em_screen_keys *keys,
                                    const float *margins, em_lookahead next) {
    sound.attention->screen->mark(marks, queries, keys, margins, next);
    for (int key = 0; key < keys->count; key++)
        marks[key] &= INT32_MAX;
}

static void assert_found(const em_kernels *table, em_type_id type, const char *cause) {
    emtri_error error;
    assert_int_equal(em_kernels_try(table, (em_type_set)1 << type, &error), EMTRI_ERROR_DEVICE);
    assert_contains(error.message, cause);
}

static void one_wrong_output_of_any_driver_is_found(void **state) {
    (void)state;
    static const int input_counts[] = {1, 7, 9, 33};
    static const em_type_id types[] = {EM_BF16, EM_Q8_0, EM_IQ2_XS};
    for (size_t i = 0; i < EM_COUNT(types) * EM_COUNT(input_counts); i++) {
        const em_type_id type = types[i % EM_COUNT(types)];
        em_kernels table = fresh_table();
        table.types[type].multiply = multiply_one_wrong;
        broken_input_count = input_counts[i / EM_COUNT(types)];
        assert_found(&table, type, em_weight_type_by_id(type)->name);
        emtri_error error;
        assert_ok(em_kernels_try(&table, 1 << EM_Q4_K, &error));
    }
}

static void every_other_kind_of_kernel_is_tried(void **state) {
    (void)state;
    em_kernels table = fresh_table();
    table.types[EM_Q8_0].decode = decode_all_but_a_block;
    assert_found(&table, EM_Q8_0, "decoding");
    table = fresh_table();
    table.quantise = quantise_with_one_scale;
    assert_found(&table, EM_F32, "quantising");
    table = fresh_table();
    table.activate = activate_without_limit;
    assert_found(&table, EM_F32, "activating");
    table = fresh_table();
    attention.score = score_swapping_queries;
    assert_found(&table, EM_F32, "score");
    table = fresh_table();
    attention.mix = mix_all_but_halves;
    assert_found(&table, EM_F32, "weighted sum");
    table = fresh_table();
    screen.mark = mark_forgetting_a_query;
    assert_found(&table, EM_F32, "the best key is marked");
}

static void only_a_broken_set_gives_way_to_the_next(void **state) {
    (void)state;
    em_kernels table = fresh_table();
    emtri_error warning;
    emtri_error error;
    assert_ok(em_kernels_prove(&table, 1 << EM_Q8_0, &warning, &error));
    assert_string_equal(table.name, sound.name);
    assert_string_equal(warning.message, "");

    em_kernels below = sound;
    em_kernels_step_down(&below);
    table.activate = activate_without_limit;
    assert_ok(em_kernels_prove(&table, 1 << EM_Q8_0, &warning, &error));
    assert_string_not_equal(table.name, sound.name);
    assert_ptr_equal(table.activate, below.activate);
    assert_contains(warning.message, sound.name);
    assert_contains(warning.message, below.name);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_wrong_output_of_any_driver_is_found),
        cmocka_unit_test(every_other_kind_of_kernel_is_tried),
        cmocka_unit_test(only_a_broken_set_gives_way_to_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
