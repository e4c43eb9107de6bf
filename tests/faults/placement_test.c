// Each allocation of planning, loading, probing a GPU and bringing experts to it fails in turn.
#include "backend/cpu/cpu.h"
#include "backend/upload.h"
#include "engine/engine.h"
#include "engine/placement/probe.h"
#include "faults/faults.h"
#include "support/check.h"
#include "support/random_model.h"

#include <stdlib.h>

enum { LENGTH = 60, VOCABULARY = RANDOM_MODEL_VOCABULARY };

static const emtri_engine_options in_ram = {
    .threads = 2, .context = LENGTH, .step_rows = 20, .exact = true, .placement.device = EMTRI_DEVICE_CPU};

static struct {
    emtri_model *model;
    emtri_engine *engine;
    int32_t *tokens;
    float wanted[VOCABULARY];
} test;

static emtri_status evaluate(emtri_engine *engine, float *logits, emtri_error *error) {
    emtri_sequence *sequence;
    emtri_status status = emtri_sequence_create(&sequence, engine, error);
    if (status != EMTRI_OK)
        return status;
    emtri_feed feed = {.sequence = sequence, .tokens = test.tokens, .count = LENGTH, .logit_rows = 1};
    feed.logits = logits;
    status = emtri_engine_evaluate(engine, &feed, 1, error);
    emtri_sequence_free(sequence);
    return status;
}

// The work checks its own result if it succeeds.
static void sweep(emtri_status (*work)(const void *, emtri_error *), const void *argument, int least_failures) {
    int failures = 0;
    for (bool struck = true; struck;) {
        emtri_error error = {""};
        arm_fault(FAULT_MEMORY);
        const emtri_status status = work(argument, &error);
        struck = disarm_fault();
        if (status != EMTRI_OK && (!struck || status != EMTRI_ERROR_MEMORY || !error.message[0]))
            fail_msg("status %d: %s", status, error.message);
        failures += status != EMTRI_OK;
    }
    assert_true(failures >= least_failures);
}

static emtri_status start_and_evaluate(const void *options, emtri_error *error) {
    emtri_engine *engine;
    emtri_status status = emtri_engine_create(&engine, test.model, options, error);
    if (status != EMTRI_OK)
        return status;
    float logits[VOCABULARY];
    status = evaluate(engine, logits, error);
    if (status == EMTRI_OK)
        assert_memory_equal(logits, test.wanted, sizeof logits);
    emtri_engine_free(engine);
    return status;
}

static void an_engine_with_experts_on_disk(void **state) {
    (void)state;
    emtri_error error;
    emtri_engine_options options = in_ram;
    emtri_plan plan = *emtri_engine_plan(test.engine);
    options.placement.ram_bytes = plan.parts[0].total_bytes - plan.parts[0].expert_bytes / 4;
    assert_ok(emtri_plan_create(&plan, test.model, &options, NULL, &error));
    assert_true(plan.disk_bytes > 0);
    sweep(start_and_evaluate, &options, 30);
}

static emtri_status create_card(em_backend **backend, int number, const emtri_model *model, const em_weights *weights,
                                const em_plan *plan, emtri_error *error) {
    (void)number;
    return em_cpu_create(backend, model, weights, test.engine->devices.threads, plan, error);
}

static emtri_status probe(const void *plan, emtri_error *error) {
    const em_probe of = {test.model, plan, .threads = test.engine->devices.threads, .create = create_card};
    return em_probe_gpu(&of, error);
}

static void the_probe_blames_no_gpu_for_a_lack_of_memory(void **state) {
    (void)state;
    em_plan plan = test.engine->devices.plan;
    plan.first_resident_layer = 2;
    sweep(probe, &plan, 30);
}

static emtri_status load_card(const void *unused, emtri_error *error) {
    (void)unused;
    const emtri_model *model = test.model;
    em_devices *devices = &test.engine->devices;
    const em_tensor_choice all = {model->tensors, model->tensor_count, NULL};
    const uint64_t cache_bytes = em_slots_bytes(em_card_range(model, 0, model->sizes.layers), 4);
    em_device card = {0};
    emtri_status status = create_card(&card.backend, 0, model, &card.weights, &devices->plan, error);
    if (status != EMTRI_OK)
        return status;
    status = em_dispatcher_create(&card.dispatcher, &devices->experts, card.backend, 0, model->sizes.layers,
                                  cache_bytes, error);
    if (status == EMTRI_OK)
        status = em_weights_create(&card.weights, all, error);
    if (status == EMTRI_OK)
        status = em_weights_upload(&card.weights, card.backend, all, devices->threads, &in_ram.observer, error);
    if (status == EMTRI_OK)
        status = em_dispatcher_prepare(&card.dispatcher, devices->plan.ffn_rows, error);
    if (status == EMTRI_OK)
        assert_int_not_equal(em_slots_find(&card.dispatcher.cache.slots, 1, 0), EM_NO_SLOT);
    card.backend->steps->free(card.backend);
    em_dispatcher_free(&card.dispatcher);
    em_weights_free(&card.weights);
    return status;
}

static void a_card_that_fetches_its_experts(void **state) {
    (void)state;
    sweep(load_card, NULL, 10);
}

static int set_up(void **state) {
    (void)state;
    emtri_error error;
    test.model = random_model_open(0);
    test.tokens = random_tokens(LENGTH, 0);
    assert_ok(emtri_engine_create(&test.engine, test.model, &in_ram, &error));
    assert_ok(evaluate(test.engine, test.wanted, &error));
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    free(test.tokens);
    emtri_engine_free(test.engine);
    emtri_model_close(test.model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_engine_with_experts_on_disk),
        cmocka_unit_test(the_probe_blames_no_gpu_for_a_lack_of_memory),
        cmocka_unit_test(a_card_that_fetches_its_experts),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
