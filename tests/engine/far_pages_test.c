// Pages that lie past 2^32 bytes and 2^32 elements in their planes. Only those that are written take memory.
#include "engine/engine.h"
#include "support/check.h"
#include "support/random_model.h"

#include <stdlib.h>

enum { LENGTH = 100, VOCABULARY = RANDOM_MODEL_VOCABULARY };
// The smallest plane has 512 elements in a page, so an offset in 32 bits would take this page for the first.
enum { FAR_PAGE = 1 << 23, CONTEXT = 1 << 20, SEQUENCES = FAR_PAGE / (CONTEXT / RANDOM_MODEL_BLOCK_TOKENS) + 1 };

static void sync_and_copy(float *out, emtri_sequence *sequence, const int32_t *tokens) {
    emtri_error error;
    const float *logits;
    assert_ok(emtri_sequence_sync(sequence, tokens, LENGTH, &logits, NULL, &error));
    memcpy(out, logits, VOCABULARY * sizeof *out);
}

static void they_hold_their_own_values(void **state) {
    (void)state;
    emtri_error error;
    emtri_model *model = random_model_open(0);
    const emtri_engine_options options = {.threads = 1, .context = CONTEXT, .sequences = SEQUENCES, .draft_tokens = -1};
    emtri_engine *engine;
    assert_ok(emtri_engine_create(&engine, model, &options, &error));
    emtri_sequence *near;
    emtri_sequence *far;
    assert_ok(emtri_sequence_create(&near, engine, &error));
    assert_ok(emtri_sequence_create(&far, engine, &error));
    int32_t *tokens[] = {random_tokens(LENGTH, 0), random_tokens(LENGTH, 1)};
    float wanted[2][VOCABULARY];
    float got[VOCABULARY];
    sync_and_copy(wanted[1], near, tokens[1]);
    emtri_sequence_truncate(near, 0);
    sync_and_copy(wanted[0], near, tokens[0]);
    sync_and_copy(wanted[0], near, tokens[0]); // the last row alone, as below

    engine->pool.touched_count = FAR_PAGE;
    sync_and_copy(got, far, tokens[1]);
    assert_int_equal(far->table.pages[0], FAR_PAGE);
    assert_floats_close(got, wanted[1], VOCABULARY, 0, "logits from the far pages");
    sync_and_copy(got, near, tokens[0]);
    assert_floats_close(got, wanted[0], VOCABULARY, 0, "logits from the near pages");

    free(tokens[0]);
    free(tokens[1]);
    emtri_sequence_free(near);
    emtri_sequence_free(far);
    emtri_engine_free(engine);
    emtri_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(they_hold_their_own_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
