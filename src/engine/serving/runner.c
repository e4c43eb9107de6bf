// Making a runner, and its account of itself.
#include "engine/serving/runner.h"

#include "base/error.h"
#include "base/private_file.h"
#include "engine/serving/identity.h"

#include <stdlib.h>

enum { DEFAULT_SLOTS = 4 };
static const int64_t default_ram_bytes = (int64_t)8 << 30;
static const double least_pause_seconds = 0.2;

static emtri_status start_engine(em_runner *runner, const emtri_model *model, const emtri_service_options *options,
                                 emtri_error *error) {
    emtri_engine_options engine_options = options->engine;
    if (engine_options.sequences == 0)
        engine_options.sequences = DEFAULT_SLOTS;
    runner->stats.slots = engine_options.sequences;
    const int64_t ram_bytes = options->cache_ram_bytes ? options->cache_ram_bytes : default_ram_bytes;
    return em_engine_create_shared(&runner->engine, model, &engine_options, EM_MAX(ram_bytes, 0), error);
}

// Reading its weights later would hold every stream up.
static emtri_status prepare_tower(em_runner *runner, const emtri_observer *observer, emtri_error *error) {
    const emtri_engine *engine = runner->engine;
    if (!engine->tower)
        return EMTRI_OK;
    EM_TRY(em_tower_load(engine->tower, observer, error));
    return em_identify_tower(engine->model->mmproj, &runner->tower_identity, error);
}

static emtri_status allocate(em_runner *runner, const emtri_service_options *options, emtri_error *error) {
    emtri_engine *engine = runner->engine;
    const em_sizes *sizes = &engine->model->sizes;
    runner->running = calloc(runner->stats.slots, sizeof(em_job *));
    runner->logits = calloc(runner->stats.slots + EM_MAX_STEP_GUESSES, sizes->vocabulary * sizeof(float));
    runner->span.residual = calloc(engine->devices.plan.ffn_rows, sizes->width * sizeof(float));
    if (!runner->running || !runner->logits || !runner->span.residual)
        return EM_OUT_OF_MEMORY(error);
    EM_TRY(em_work_create(&runner->span.work, &engine->devices, error));
    const em_draft *network = engine->speculator.drafts[EM_FROM_NETWORK];
    EM_TRY(em_work_tap(&runner->span.work, network, engine->devices.plan.batch_rows, error));
    // A limit that the user chose is strict. The default must not cut a long conversation short at every turn.
    return em_trie_create(&runner->cache.trie, engine, options->cache_ram_bytes == 0, error);
}

emtri_status em_runner_create(em_runner *runner, const emtri_model *model, const emtri_service_options *options,
                              em_bell *bell, emtri_error *error) {
    *runner = (em_runner){.bell = bell};
    if (options->cache_dir_bytes < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the cache folder's size limit cannot be negative");
    if (options->cache_dir)
        EM_TRY(em_private_folder_prepare(options->cache_dir, error));
    EM_TRY(start_engine(runner, model, options, error));
    EM_TRY(prepare_tower(runner, &options->engine.observer, error));
    EM_TRY(allocate(runner, options, error));
    runner->cache.devices = &runner->engine->devices;
    runner->pace =
        (em_pace){.step_rows = runner->engine->devices.plan.ffn_rows, .least_pause_seconds = least_pause_seconds};
    if (!options->cache_dir)
        return EMTRI_OK;
    return em_disk_create(&runner->cache.disk, runner->engine, options->cache_dir, em_folder_bytes(options), bell,
                          error);
}

void em_runner_free(em_runner *runner) {
    em_disk_free(runner->cache.disk);
    em_trie_free(&runner->cache.trie);
    em_work_free(&runner->span.work);
    free(runner->span.residual);
    free(runner->logits);
    free(runner->running);
    emtri_engine_free(runner->engine);
}

static emtri_slot slot_of(const em_job *job) {
    return (emtri_slot){.busy = true,
                        .prompt_tokens = job->prompt_count,
                        .reused_tokens = job->reused,
                        .evaluated_tokens = job->evaluated,
                        .generated_tokens = job->path.count - job->prompt_count};
}

emtri_service_stats em_runner_read_stats(const em_runner *runner, emtri_slot *slots) {
    const em_cache *cache = &runner->cache;
    emtri_service_stats stats = runner->stats;
    stats.running = runner->running_count;
    stats.pool_tokens = (int64_t)cache->trie.used_limit * cache->trie.block_tokens;
    stats.used_tokens = cache->trie.used_tokens;
    stats.cached_tokens = cache->trie.idle_tokens;
    stats.disk_tokens = cache->disk ? em_page_folder_tokens(em_disk_folder(cache->disk)) : 0;
    for (int i = 0; i < stats.slots; i++)
        slots[i] = i < runner->running_count ? slot_of(runner->running[i]) : (emtri_slot){0};
    return stats;
}
