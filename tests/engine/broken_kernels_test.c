// An engine in a build whose lowest fast set is broken: this program's own table takes the library's place.
#include "backend/cpu/instruction_sets.h"
#include "support/check.h"
#include "support/random_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void multiply_to_zero(const em_strip *strip) {
    for (int input = 0; input < strip->input_count; input++)
        memset(strip->out + input * strip->out_stride, 0, strip->rows * sizeof(float));
}

void em_add_kernels_avx2(em_kernels *kernels) {
    kernels->types[EM_F16].multiply = multiply_to_zero;
}

static void keep_warning(void *user, const char *message) {
    emtri_error *kept = user;
    snprintf(kept->message, sizeof kept->message, "%s", message);
}

static void last_logits(float *out, emtri_error *warning, const char *instruction_set) {
    enum { LENGTH = 60 };
    const emtri_engine_options options = {.threads = 1,
                                          .context = LENGTH,
                                          .instruction_set = instruction_set,
                                          .observer = {.warn = keep_warning, .user = warning}};
    emtri_model *model = random_model_open(0);
    int32_t *tokens = random_tokens(LENGTH, 0);
    emtri_error error;
    emtri_engine *engine;
    emtri_sequence *sequence;
    assert_ok(emtri_engine_create(&engine, model, &options, &error));
    assert_string_equal(emtri_engine_describe(engine)->kernels, "plain");
    assert_ok(emtri_sequence_create(&sequence, engine, &error));
    assert_ok(emtri_engine_evaluate(engine, &(emtri_feed){sequence, tokens, LENGTH, 1, .logits = out}, 1, &error));
    emtri_sequence_free(sequence);
    emtri_engine_free(engine);
    emtri_model_close(model);
    free(tokens);
}

static void it_warns_and_gives_the_plain_results(void **state) {
    (void)state;
    em_kernels kernels;
    if (em_kernels_up_to(&kernels, "avx2", NULL) != EMTRI_OK || strcmp(kernels.name, "avx2") != 0)
        skip();
    float wanted[RANDOM_MODEL_VOCABULARY];
    float got[RANDOM_MODEL_VOCABULARY];
    emtri_error warning = {0};
    last_logits(wanted, &warning, "plain");
    assert_string_equal(warning.message, "");
    last_logits(got, &warning, "avx2");
    assert_contains(warning.message, "the avx2 kernels give wrong results here, so the plain ones are used");
    assert_contains(warning.message, "F16");
    assert_floats_close(got, wanted, RANDOM_MODEL_VOCABULARY, 0, "logits");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_warns_and_gives_the_plain_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
