// Each allocation of making an engine, a sequence and its tokens fails in turn.
#include "faults/faults.h"
#include "support/check.h"
#include "support/random_model.h"

#include <stdlib.h>
#include <string.h>

enum { VOCABULARY = RANDOM_MODEL_VOCABULARY, PROMPT = 50, REPLY = 12 };

typedef struct {
    float logits[REPLY][VOCABULARY];
    int count;
} reply;

static bool take_likeliest(void *user, float *logits, int32_t *token) {
    reply *self = user;
    memcpy(self->logits[self->count++], logits, sizeof self->logits[0]);
    *token = 0;
    for (int32_t other = 1; other < VOCABULARY; other++)
        if (logits[other] > logits[*token])
            *token = other;
    return self->count < REPLY;
}

static emtri_status generate(reply *out, emtri_engine *engine, const int32_t *prompt, emtri_error *error) {
    emtri_sequence *sequence;
    emtri_status status = emtri_sequence_create(&sequence, engine, error);
    const float *logits;
    if (status == EMTRI_OK)
        status = emtri_sequence_sync(sequence, prompt, PROMPT - 1, &logits, NULL, error);
    const emtri_generator generator = {.next_token = take_likeliest, .user = out};
    out->count = 0;
    if (status == EMTRI_OK)
        status = emtri_sequence_generate(sequence, prompt[PROMPT - 1], &generator, NULL, error);
    emtri_sequence_free(sequence);
    return status;
}

static void assert_clear_failure(emtri_status status, const emtri_error *error) {
    assert_int_equal(status, EMTRI_ERROR_MEMORY);
    assert_true(strlen(error->message) > 0);
}

// True if it has the reply. An engine that could be made must give it, at the latest when it is asked again.
static bool run(reply *out, const emtri_model *model, const int32_t *prompt, int *failures) {
    const emtri_engine_options options = {.threads = 2, .context = PROMPT + REPLY, .step_rows = 16};
    emtri_error error = {0};
    emtri_engine *engine;
    emtri_status status = emtri_engine_create(&engine, model, &options, &error);
    if (status == EMTRI_OK)
        status = generate(out, engine, prompt, &error);
    if (status != EMTRI_OK) {
        assert_clear_failure(status, &error);
        ++*failures;
    }
    if (status != EMTRI_OK && engine)
        assert_ok(status = generate(out, engine, prompt, &error));
    emtri_engine_free(engine);
    return status == EMTRI_OK;
}

// A site is struck only in the first sweep that reaches it.
static void sweep(const char *draft_path, int least_failures) {
    emtri_error error;
    emtri_model *model;
    assert_ok(emtri_model_open(&model, random_model_path(0), &(emtri_file_options){.draft_path = draft_path}, &error));
    int32_t *prompt = random_tokens(PROMPT, 0);
    static reply wanted;
    static reply got;
    int failures = 0;
    assert_true(run(&wanted, model, prompt, &failures));
    do {
        arm_fault(FAULT_MEMORY);
        if (run(&got, model, prompt, &failures))
            assert_floats_close(got.logits[0], wanted.logits[0], (size_t)REPLY * VOCABULARY, 1e-3, "logits");
    } while (disarm_fault());
    assert_true(failures >= least_failures);
    free(prompt);
    emtri_model_close(model);
}

static void with_lookup_alone(void **state) {
    (void)state;
    sweep(NULL, 50);
}

static void with_a_draft_network(void **state) {
    (void)state;
    sweep(EMTRI_TEST_BUILD_DIR "/random-draft.gguf", 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(with_lookup_alone), cmocka_unit_test(with_a_draft_network)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
