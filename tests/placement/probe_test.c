// The probe of a GPU, with a CPU backend in its place that gets one step wrong.
#include "backend/cpu/cpu.h"
#include "engine/engine.h"
#include "engine/placement/probe.h"
#include "support/check.h"
#include "support/random_model.h"
#include "support/random_tower.h"

#include <math.h>

typedef enum {
    NOTHING,
    PAGE_COPY,
    EMBEDDING,
    DEEP_BLOCKS,
    ONE_ROW_OF_MANY,
    THIRD_LONE_ROW,
    DENSE_FFN,
    ROUTER,
    UPLOADED_EXPERT,
    CPU_EXPERTS,
    LOGIT,
    TOWER_ROTATION,
} mistake;

static struct {
    emtri_engine *engine;
    emtri_model *model;
    mistake wrong;
    const em_steps *right;
    em_steps steps;
    em_operations operations;
    int lone_rows, backends;
} test;

static void copy_page(em_backend *backend, int32_t to, int32_t from, int slots) {
    test.right->copy_page(backend, to, from, slots - (test.wrong == PAGE_COPY));
}

static void embed(em_backend *backend) {
    if (test.wrong != EMBEDDING)
        test.right->embed(backend);
}

// Always the first blocks, as from a scan that scores nothing.
static void select_blocks(em_backend *backend, em_step step) {
    test.right->select_blocks(backend, step);
    int32_t *blocks = (int32_t *)test.right->read_blocks(backend, step);
    for (int i = 0; test.wrong == DEEP_BLOCKS && i < step.row_count * test.model->sizes.kv_heads; i++) {
        if (blocks[2] >= RANDOM_MODEL_CHOSEN_BLOCKS)
            blocks[0] = 0, blocks[1] = 1;
        blocks += RANDOM_MODEL_CHOSEN_BLOCKS;
    }
}

static void attend(em_backend *backend, em_step step) {
    test.right->attend(backend, step);
    const int width = test.model->sizes.width;
    float *last_row = test.right->open_update(backend).rows + (size_t)(step.row_count - 1) * width;
    test.lone_rows += step.row_count == 1;
    if ((test.wrong == ONE_ROW_OF_MANY && step.row_count > 16) || (test.wrong == THIRD_LONE_ROW && test.lone_rows == 3))
        memset(last_row, 0, width / 4 * sizeof *last_row);
}

static void dense_ffn(em_backend *backend, em_step step) {
    if (test.wrong != DENSE_FFN)
        test.right->dense_ffn(backend, step);
}

static void route(em_backend *backend, em_step step) {
    test.right->route(backend, step);
    int32_t *experts = (int32_t *)test.right->read_routing(backend, step, false).experts;
    for (int i = 0; test.wrong == ROUTER && i < step.row_count * test.model->sizes.experts_used; i++)
        experts[i] = i % test.model->sizes.experts_used;
}

static void add_experts(em_backend *backend, em_step step, const em_expert *experts, int count) {
    test.right->add_experts(backend, step, experts, count - (test.wrong == UPLOADED_EXPERT && count > 0));
}

static void end_experts(em_backend *backend, em_step step, const float *others) {
    test.right->end_experts(backend, step, test.wrong == CPU_EXPERTS ? NULL : others);
}

static void head(em_backend *backend, int first_row, int row_count, float *logits) {
    test.right->head(backend, first_row, row_count, logits);
    if (test.wrong == LOGIT)
        logits[5] = NAN;
}

static void leave_unturned(em_backend *backend, const em_rotation *rotation) {
    (void)backend, (void)rotation;
}

static emtri_status create(em_backend **backend, int number, const emtri_model *model, const em_weights *weights,
                           const em_plan *plan, emtri_error *error) {
    (void)number;
    assert_int_equal(em_cpu_create(backend, model, weights, test.engine->devices.threads, plan, error), EMTRI_OK);
    test.right = (*backend)->steps;
    test.steps = *test.right;
    test.steps.copy_page = copy_page;
    test.steps.embed = embed;
    test.steps.select_blocks = select_blocks;
    test.steps.attend = attend;
    test.steps.dense_ffn = dense_ffn;
    test.steps.route = route;
    test.steps.add_experts = add_experts;
    test.steps.end_experts = end_experts;
    test.steps.head = head;
    (*backend)->steps = &test.steps;
    test.operations = *(*backend)->operations;
    if (test.wrong == TOWER_ROTATION)
        test.operations.rotate = leave_unturned;
    (*backend)->operations = &test.operations;
    test.backends++;
    return EMTRI_OK;
}

// Of the three layers, the first is dense and the second fetches its experts.
static emtri_status probe(mistake wrong, int context, emtri_error *error) {
    em_plan plan = test.engine->devices.plan;
    plan.first_resident_layer = 2;
    plan.context = context;
    test.wrong = wrong;
    test.lone_rows = test.backends = 0;
    const em_probe of = {test.model,  &plan,           .has_tower = true, .threads = test.engine->devices.threads,
                         .number = 7, .create = create};
    return em_probe_gpu(&of, error);
}

static void a_right_backend_passes_at_any_context(void **state) {
    (void)state;
    emtri_error error;
    for (int context = 1; context < 150; context += 1 + context / 8) {
        assert_ok(probe(NOTHING, context, &error));
        assert_int_equal(test.backends, 3);
    }
}

static void each_mistake_is_found_and_named(void **state) {
    (void)state;
    const struct {
        mistake wrong;
        const char *step, *place;
    } cases[] = {
        {PAGE_COPY, "moving cache pages", "layer 0"},
        {EMBEDDING, "the embedding", "layer 0"},
        {DEEP_BLOCKS, "the choice of blocks", "layer 1, steps of 16 from position 96"},
        {ONE_ROW_OF_MANY, "attention", "layer 0, steps of 25 from position 0"},
        {THIRD_LONE_ROW, "attention", "layer 0, steps of 1 from position 25"},
        {DENSE_FFN, "the FFN", "layer 0"},
        {ROUTER, "the choice of experts", "layer 1"},
        {UPLOADED_EXPERT, "the FFN", "layer 1"},
        {CPU_EXPERTS, "the FFN", "layer 1"},
        {LOGIT, "the head", "layer 0"},
        {TOWER_ROTATION, "rotation", "the vision tower"},
    };
    for (size_t i = 0; i < EM_COUNT(cases); i++) {
        emtri_error error;
        if (probe(cases[i].wrong, 4096, &error) != EMTRI_ERROR_DEVICE)
            fail_msg("mistake %d passes", cases[i].wrong);
        assert_contains(error.message, "GPU 7 computes wrongly");
        assert_contains(error.message, cases[i].step);
        assert_contains(error.message, cases[i].place);
    }
}

static int set_up(void **state) {
    (void)state;
    emtri_error error;
    test.model = random_model_open_seeing(0, 0);
    const emtri_engine_options options = {.threads = 1, .context = 4096, .placement.device = EMTRI_DEVICE_CPU};
    assert_ok(emtri_engine_create(&test.engine, test.model, &options, &error));
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    emtri_engine_free(test.engine);
    emtri_model_close(test.model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_right_backend_passes_at_any_context),
        cmocka_unit_test(each_mistake_is_found_and_named),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
