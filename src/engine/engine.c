// Making an engine: its devices, its pool of pages and its batch.
#include "engine/engine.h"

#include "base/bandwidth.h"
#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

static const emtri_engine_options default_options;

emtri_status em_check_length(const emtri_model *model, int context, int64_t length, emtri_error *error) {
    EM_TRY(em_model_check_context(model, length, error));
    if (length > context)
        return EM_FAIL(error, EMTRI_ERROR_CONTEXT,
                       "%" PRId64 " tokens are more than the context of %d; raise it with -c", length, context);
    return EMTRI_OK;
}

static int context_of(const emtri_model *model, const emtri_engine_options *options) {
    return options->context ? options->context : model->info.context_limit;
}

emtri_status emtri_check_context(const emtri_model *model, const emtri_engine_options *options, int64_t tokens,
                                 emtri_error *error) {
    const int context = context_of(model, options ? options : &default_options);
    EM_TRY(em_model_check_context(model, context, error));
    return em_check_length(model, context, tokens, error);
}

static emtri_status allocate_batch(emtri_engine *engine, emtri_error *error) {
    const em_sizes *sizes = &engine->model->sizes;
    engine->logs = calloc(engine->devices.plan.batch_rows, sizeof *engine->logs);
    engine->last_logits = calloc(1 + EMTRI_MAX_DRAFT_TOKENS, sizes->vocabulary * sizeof *engine->last_logits);
    if (!engine->logs || !engine->last_logits)
        return EM_OUT_OF_MEMORY(error);
    return em_work_create(&engine->work, &engine->devices, error);
}

// One token through every layer, so that the first real one finds the scratch memory and the code in place.
static emtri_status warm_up(emtri_engine *engine, emtri_error *error) {
    emtri_sequence *sequence;
    EM_TRY(emtri_sequence_create(&sequence, engine, error));
    const float *logits;
    const emtri_status status = emtri_sequence_append(sequence, 0, &logits, error);
    emtri_sequence_free(sequence);
    return status;
}

static emtri_status start(emtri_engine *engine, const emtri_engine_options *options, em_page_demand demand,
                          emtri_error *error) {
    const emtri_model *model = engine->model;
    em_devices *devices = &engine->devices;
    // All that can fail quickly comes before the weights.
    EM_TRY(em_devices_create(devices, model, options, demand, error));
    engine->sequence_limit = devices->plan.sequences;
    engine->context_pages = EM_DIVIDE_UP(devices->plan.context, model->sizes.block_tokens);
    EM_TRY(em_page_pool_create(&engine->pool, devices->plan.page_count, devices->lazy_page_bytes, error));
    EM_TRY(allocate_batch(engine, error));
    // The plan keeps room for its weights, which wait for the first picture, since there may be none.
    if (model->mmproj)
        EM_TRY(em_tower_create(&engine->tower, devices, error));
    EM_TRY(em_devices_load(devices, options, error));
    em_devices_describe(devices, &engine->info);
    EM_TRY(em_speculator_create(&engine->speculator, devices, options, error));
    EM_TRY(em_work_tap(&engine->work, engine->speculator.drafts[EM_FROM_NETWORK], devices->plan.batch_rows, error));
    EM_TRY(warm_up(engine, error));
    engine->observer = options->observer;
    return EMTRI_OK;
}

static emtri_status create(emtri_engine **engine, const emtri_model *model, const emtri_engine_options *options,
                           em_page_demand demand, emtri_error *error) {
    *engine = calloc(1, sizeof **engine);
    if (!*engine)
        return EM_OUT_OF_MEMORY(error);
    (*engine)->model = model;
    const emtri_status status = start(*engine, options, demand, error);
    if (status != EMTRI_OK) {
        emtri_engine_free(*engine);
        *engine = NULL;
    }
    return status;
}

emtri_status emtri_engine_create(emtri_engine **engine, const emtri_model *model, const emtri_engine_options *options,
                                 emtri_error *error) {
    if (!options)
        options = &default_options;
    return create(engine, model, options, (em_page_demand){.contexts = EM_MAX(options->sequences, 1)}, error);
}

emtri_status em_engine_create_shared(emtri_engine **engine, const emtri_model *model,
                                     const emtri_engine_options *options, uint64_t spare_bytes, emtri_error *error) {
    return create(engine, model, options, (em_page_demand){.contexts = 1, .spare_bytes = spare_bytes}, error);
}

const emtri_engine_info *emtri_engine_describe(const emtri_engine *engine) {
    return &engine->info;
}

void emtri_engine_free(emtri_engine *engine) {
    if (!engine)
        return;
    em_speculator_free(&engine->speculator);
    em_tower_free(engine->tower);
    em_devices_free(&engine->devices);
    em_page_pool_free(&engine->pool);
    em_work_free(&engine->work);
    free(engine->logs);
    free(engine->last_logits);
    free(engine);
}

emtri_status emtri_engine_measure_bandwidth(emtri_engine *engine, double *bytes_per_second, emtri_error *error) {
    return em_measure_bandwidth(engine->devices.threads, bytes_per_second, error);
}
