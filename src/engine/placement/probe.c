// Which layers are tried, how the GPU is set up for them, and the verdict.
#include "engine/placement/probe.h"

#include "backend/cpu/cpu.h"
#include "backend/hybrid/dispatcher.h"
#include "base/error.h"
#include "engine/placement/probe_sample.h"
#include "engine/placement/probe_trials.h"

// Both sides round a product's inputs to 8 bits in groups of 32. That moves an input by at most 1.3 % of its length,
// or twice as much with AVX2, and a step has two products in a row. A wrong kernel is off by about all of its result.
static const double tolerance = 0.06;
// Some weights and a cache of 4 bits magnify rounding. So beyond that, a GPU may differ this many times as much as the
// CPU's own fast kernels do from its float32 ones.
static const double rounding_multiple = 3;

// With them a GPU uploads about half of the experts that it lacks, and never finds its link busy.
static const em_rates even_rates = {.upload_seconds_per_byte = 1e-18, .cpu_seconds_per_byte = 1e-18};

static const char *const step_names[EM_PROBED_STEPS] = {
    [EM_PROBED_PAGES] = "moving cache pages",
    [EM_PROBED_EMBEDDING] = "the embedding",
    [EM_PROBED_BLOCKS] = "the choice of blocks",
    [EM_PROBED_ATTENTION] = "attention",
    [EM_PROBED_EXPERTS] = "the choice of experts",
    [EM_PROBED_FFN] = "the FFN",
    [EM_PROBED_HEAD] = "the head",
};

typedef struct {
    const em_probe *probe;
    int layer;
    em_sample sample;
    em_plan plan;
    em_backend *cpu, *exact_cpu, *gpu;
    em_weights gpu_weights;
    em_expert_host host;
    em_dispatcher dispatcher;
} rig;

static emtri_status fetch_experts(rig *self, emtri_error *error) {
    const emtri_model *model = &self->sample.model;
    const em_weights *weights = &self->sample.weights;
    em_expert_host *host = &self->host;
    *host = (em_expert_host){.model = model, .cpu = self->cpu};
    EM_TRY(em_usage_create(&host->usage, &model->sizes, error));
    EM_TRY(em_store_create(&host->store, em_store_range(model, 0), weights, &host->usage, 0, error));
    const em_slot_range range = em_card_range(model, 0, 1);
    const uint64_t planned_bytes = EM_MAX(self->probe->expert_cache_bytes, em_slots_bytes(range, EM_LEAST_CLASS_SLOTS));
    const uint64_t cache_bytes = EM_MIN(planned_bytes, em_slots_bytes(range, model->sizes.experts_used + 1));
    EM_TRY(em_dispatcher_create(&self->dispatcher, host, self->gpu, 0, 1, cache_bytes, error));
    self->dispatcher.rates = even_rates;
    host->pinned = self->gpu->memory->pin(self->gpu, weights->arena, weights->arena_bytes);
    return EMTRI_OK;
}

static emtri_status set_up(rig *self, bool fetches, emtri_error *error) {
    const em_probe *probe = self->probe;
    const em_sample *sample = &self->sample;
    EM_TRY(em_sample_create(&self->sample, probe->model, self->layer, probe->threads, error));
    self->plan = em_trial_plan(probe->plan, &sample->model.sizes);
    EM_TRY(em_cpu_create(&self->cpu, &sample->model, &sample->weights, probe->threads, &self->plan, error));
    em_plan gpu_plan = self->plan;
    gpu_plan.first_resident_layer = fetches;
    EM_TRY(probe->create(&self->gpu, probe->number, &sample->model, &self->gpu_weights, &gpu_plan, error));
    EM_TRY(em_sample_upload(sample, &self->gpu_weights, self->gpu, !fetches, error));
    return fetches ? fetch_experts(self, error) : EMTRI_OK;
}

static void take_down(rig *self) {
    if (self->host.pinned)
        self->gpu->memory->unpin(self->gpu, self->sample.weights.arena);
    em_backend *const backends[] = {self->gpu, self->cpu, self->exact_cpu};
    for (size_t i = 0; i < EM_COUNT(backends); i++)
        if (backends[i])
            backends[i]->steps->free(backends[i]);
    em_dispatcher_free(&self->dispatcher);
    em_store_free(self->host.store);
    em_usage_free(&self->host.usage);
    em_weights_free(&self->gpu_weights);
    em_sample_free(&self->sample);
}

// ---- The verdict ----

// `rounding` is what the CPU's two ways of computing differ by.
static emtri_status judge(const rig *self, const em_trial_result *results, const em_trial_result *rounding,
                          emtri_error *error) {
    for (const em_trial_result *result = results; result < results + EM_TRIALS; result++, rounding++)
        for (int step = 0; step < EM_PROBED_STEPS; step++)
            if (result->differences[step] > tolerance + rounding_multiple * rounding->differences[step])
                return EM_FAIL(error, EMTRI_ERROR_DEVICE,
                               "GPU %d computes wrongly: %s differs from the CPU's by %.3g %% (layer %d, steps of %d "
                               "from position %d)",
                               self->probe->number, step_names[step], 100 * result->differences[step], self->layer,
                               result->rows, result->position);
    return EMTRI_OK;
}

static emtri_status check_layer(rig *self, emtri_error *error) {
    const emtri_model *model = &self->sample.model;
    em_trial_result results[EM_TRIALS];
    em_trial_result rounding[EM_TRIALS] = {0};
    EM_TRY(em_run_trials(results, model, &self->plan, self->gpu, self->cpu, error));
    if (judge(self, results, rounding, NULL) == EMTRI_OK)
        return EMTRI_OK;
    // Float32 is slow, so it is asked only before a user would lose the GPU.
    em_plan exact = self->plan;
    exact.exact = true;
    EM_TRY(em_cpu_create(&self->exact_cpu, model, &self->sample.weights, self->probe->threads, &exact, error));
    EM_TRY(em_run_trials(rounding, model, &self->plan, self->exact_cpu, self->cpu, error));
    return judge(self, results, rounding, error);
}

// A draft needs no such check: the model checks each of its guesses.
static emtri_status check_tower(const rig *self, emtri_error *error) {
    double difference;
    const char *operation;
    EM_TRY(em_run_tower_trial(&difference, &operation, self->probe->model->mmproj, self->gpu, self->cpu, error));
    if (difference <= tolerance)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_DEVICE,
                   "GPU %d computes wrongly: %s in the vision tower differs from the CPU's by %.3g %%",
                   self->probe->number, operation, 100 * difference);
}

static emtri_status probe_layer(const em_probe *probe, int layer, bool fetches, bool with_tower, emtri_error *error) {
    rig self = {.probe = probe, .layer = layer};
    emtri_status status = set_up(&self, fetches, error);
    if (status == EMTRI_OK)
        status = check_layer(&self, error);
    if (status == EMTRI_OK && with_tower)
        status = check_tower(&self, error);
    take_down(&self);
    return status;
}

// ---- The layers ----

// Each takes other kernels, or the same ones in another way.
typedef enum {
    DENSE_ATTENTION,
    SPARSE_ATTENTION,
    CHOOSING,
    DENSE_FFN,
    SHARED_EXPERT,
    RESIDENT_EXPERTS,
    FETCHED_EXPERTS,
    USES,
} use;

typedef struct {
    bool seen[USES][EM_TYPE_ID_LIMIT];
    bool has_grown;
} coverage;

static void cover(coverage *covered, use in, const em_matrix *matrix) {
    if (!matrix->weights)
        return;
    bool *seen = &covered->seen[in][matrix->weights->type->id];
    covered->has_grown |= !*seen;
    *seen = true;
}

static void cover_ffn(coverage *covered, use in, const em_ffn *ffn) {
    cover(covered, in, &ffn->gate);
    cover(covered, in, &ffn->up);
    cover(covered, in, &ffn->down);
}

// Whether the layer puts a weight type to a use that no earlier one did.
static bool brings_news(coverage *covered, const em_layer *layer, bool fetches) {
    const em_matrix *projections[] = {&layer->query, &layer->key, &layer->value, &layer->attention_output};
    covered->has_grown = false;
    for (size_t i = 0; i < EM_COUNT(projections); i++)
        cover(covered, layer->sparse ? SPARSE_ATTENTION : DENSE_ATTENTION, projections[i]);
    cover(covered, CHOOSING, &layer->index_query);
    cover(covered, CHOOSING, &layer->index_key);
    cover(covered, CHOOSING, &layer->router);
    cover_ffn(covered, layer->routed ? SHARED_EXPERT : DENSE_FFN, &layer->ffn);
    cover_ffn(covered, fetches ? FETCHED_EXPERTS : RESIDENT_EXPERTS, &layer->experts);
    return covered->has_grown;
}

emtri_status em_probe_gpu(const em_probe *probe, emtri_error *error) {
    const em_plan *plan = probe->plan;
    coverage covered = {0};
    for (int own = plan->first_layer; own < plan->end_layer; own++) {
        const int layer = probe->layer_offset + own;
        const bool fetches = probe->model->layers[layer].routed && own < plan->first_resident_layer;
        if (brings_news(&covered, &probe->model->layers[layer], fetches))
            EM_TRY(probe_layer(probe, layer, fetches, probe->has_tower && own == plan->first_layer, error));
    }
    return EMTRI_OK;
}
