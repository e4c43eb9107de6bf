// Making an engine: the plan, the threads, the weights and the backend.
#include "engine/engine.h"

#include "backend/cpu/cpu.h"
#include "base/bandwidth.h"
#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_STEP_ROWS = 2048, MAX_STEP_ROWS = 1 << 16, MAX_SEQUENCES = 1024, MAX_SPARE_PAGES = 1 << 17 };

// What the pool of pages must hold.
typedef struct {
    int contexts;
    uint64_t spare_bytes;
} pool_size;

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

static emtri_status check_options(const emtri_model *model, const emtri_engine_options *options, emtri_error *error) {
    if (options->context < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the context cannot be negative");
    if (options->step_rows < 0 || options->step_rows > MAX_STEP_ROWS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a step has from 1 to %d rows", MAX_STEP_ROWS);
    if (options->sequences < 0 || options->sequences > MAX_SEQUENCES)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "an engine has from 1 to %d sequences", MAX_SEQUENCES);
    if (options->key_cache > EMTRI_CACHE_Q4_0 || options->value_cache > EMTRI_CACHE_Q4_0 ||
        options->load_mode > EMTRI_LOAD_MAP)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "unknown cache type or load mode");
    return emtri_check_context(model, options, 0, error);
}

static const em_weight_type *cache_type(emtri_cache_type wanted, bool exact) {
    static const em_type_id ids[] = {
        [EMTRI_CACHE_F16] = EM_F16, [EMTRI_CACHE_Q8_0] = EM_Q8_0, [EMTRI_CACHE_Q4_0] = EM_Q4_0};
    return em_weight_type_by_id(exact ? EM_F32 : ids[wanted]);
}

static uint64_t page_bytes(const emtri_model *model, const em_plan *plan) {
    const em_sizes *sizes = &model->sizes;
    const uint64_t head_bytes =
        em_row_bytes(plan->key_type, sizes->head_width) + em_row_bytes(plan->value_type, sizes->head_width);
    const uint64_t index_bytes = em_row_bytes(plan->index_type, sizes->index_width) * model->info.sparse_layers;
    return (head_bytes * sizes->kv_heads * sizes->layers + index_bytes) * sizes->block_tokens;
}

static emtri_status count_pages(emtri_engine *engine, pool_size pool, emtri_error *error) {
    engine->context_pages = EM_DIVIDE_UP(engine->info.context, engine->model->sizes.block_tokens);
    const uint64_t spare_pages = pool.spare_bytes / page_bytes(engine->model, &engine->plan);
    const uint64_t page_count = (uint64_t)engine->context_pages * pool.contexts + EM_MIN(spare_pages, MAX_SPARE_PAGES);
    if (page_count > INT32_MAX)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "too many cache pages; use fewer sequences or a smaller context");
    engine->plan.page_count = (int)page_count;
    return EMTRI_OK;
}

static void make_plan(emtri_engine *engine, const emtri_engine_options *options) {
    const em_sizes *sizes = &engine->model->sizes;
    engine->info.context = context_of(engine->model, options);
    engine->sequence_limit = EM_MAX(options->sequences, 1);
    const int step_rows = options->step_rows ? options->step_rows : DEFAULT_STEP_ROWS;
    engine->plan = (em_plan){
        .end_layer = sizes->layers,
        .batch_rows = EM_ROUND_UP(DEFAULT_STEP_ROWS, step_rows),
        .step_rows = step_rows,
        .key_type = cache_type(options->key_cache, options->exact),
        .value_type = cache_type(options->value_cache, options->exact),
        // Coarser index keys would change which blocks are read, so they never follow the keys' type.
        .index_type = cache_type(EMTRI_CACHE_F16, options->exact),
        .exact = options->exact,
    };
}

static emtri_status allocate_batch(emtri_engine *engine, emtri_error *error) {
    const em_sizes *sizes = &engine->model->sizes;
    engine->logs = calloc(engine->plan.batch_rows, sizeof *engine->logs);
    engine->last_logits = calloc(sizes->vocabulary, sizeof *engine->last_logits);
    engine->layer_backends = calloc(sizes->layers, sizeof(em_backend *));
    if (!engine->logs || !engine->last_logits || !engine->layer_backends)
        return EM_OUT_OF_MEMORY(error);
    for (int layer = 0; layer < sizes->layers; layer++)
        engine->layer_backends[layer] = engine->cpu;
    return em_work_create(&engine->work, engine->model, engine->layer_backends, &engine->plan, error);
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

static emtri_status start(emtri_engine *engine, const emtri_engine_options *options, pool_size pool,
                          emtri_error *error) {
    const emtri_model *model = engine->model;
    EM_TRY(check_options(model, options, error));
    make_plan(engine, options);
    EM_TRY(count_pages(engine, pool, error));
    EM_TRY(em_threads_create(&engine->threads, options->threads, error));
    // All that can fail quickly comes before the weights.
    EM_TRY(em_cpu_create(&engine->cpu, model, &engine->weights, engine->threads, &engine->plan, error));
    EM_TRY(em_page_pool_create(&engine->pool, engine->plan.page_count, engine->cpu->page_bytes, error));
    EM_TRY(allocate_batch(engine, error));
    EM_TRY(em_weights_load(&engine->weights, model, options->load_mode, engine->threads, &options->observer, error));
    engine->info.threads = em_threads_count(engine->threads);
    engine->info.step_rows = engine->plan.step_rows;
    engine->info.vocabulary = model->sizes.vocabulary;
    engine->info.kernels = engine->cpu->kernels;
    engine->info.mapped = !engine->weights.arena;
    engine->info.cache_bytes_per_token = engine->cpu->page_bytes / model->sizes.block_tokens;
    EM_TRY(warm_up(engine, error));
    engine->observer = options->observer;
    return EMTRI_OK;
}

static emtri_status create(emtri_engine **engine, const emtri_model *model, const emtri_engine_options *options,
                           pool_size pool, emtri_error *error) {
    *engine = calloc(1, sizeof **engine);
    if (!*engine)
        return EM_OUT_OF_MEMORY(error);
    (*engine)->model = model;
    const emtri_status status = start(*engine, options, pool, error);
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
    return create(engine, model, options, (pool_size){.contexts = EM_MAX(options->sequences, 1)}, error);
}

emtri_status em_engine_create_shared(emtri_engine **engine, const emtri_model *model,
                                     const emtri_engine_options *options, uint64_t spare_bytes, emtri_error *error) {
    return create(engine, model, options, (pool_size){.contexts = 1, .spare_bytes = spare_bytes}, error);
}

const emtri_engine_info *emtri_engine_describe(const emtri_engine *engine) {
    return &engine->info;
}

void emtri_engine_free(emtri_engine *engine) {
    if (!engine)
        return;
    if (engine->cpu)
        engine->cpu->steps->free(engine->cpu);
    em_page_pool_free(&engine->pool);
    em_weights_free(&engine->weights);
    em_threads_free(engine->threads);
    free(engine->layer_backends);
    em_work_free(&engine->work);
    free(engine->logs);
    free(engine->last_logits);
    free(engine);
}

emtri_status emtri_engine_measure_bandwidth(emtri_engine *engine, double *bytes_per_second, emtri_error *error) {
    return em_measure_bandwidth(engine->threads, bytes_per_second, error);
}
