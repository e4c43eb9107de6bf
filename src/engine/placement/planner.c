#include "engine/placement/planner.h"

#include "backend/cuda/cuda.h"
#include "base/error.h"
#include "engine/placement/search.h"
#include "model/draft_file.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_STEP_ROWS = 1 << 16, MAX_SEQUENCES = 1024, MAX_PAGES = 1 << 30 };

static emtri_status check_split(const emtri_placement *placement, int gpu_count, emtri_error *error) {
    if (placement->split_count == 0 || gpu_count == 0)
        return EMTRI_OK;
    if (placement->split_count < 0 || placement->split_count > gpu_count)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "--tensor-split has %d shares for %d GPUs", placement->split_count,
                       gpu_count);
    float total = 0;
    for (int gpu = 0; gpu < placement->split_count; gpu++)
        total += placement->split[gpu] >= 0 ? placement->split[gpu] : NAN;
    if (!(total > 0 && isfinite(total)))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the shares of --tensor-split cannot be negative or all 0");
    return EMTRI_OK;
}

static emtri_status check_input(const em_plan_input *input, emtri_error *error) {
    const emtri_engine_options *options = input->options;
    const emtri_placement *placement = &options->placement;
    if (options->context < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the context cannot be negative");
    if (options->step_rows < 0 || options->step_rows > MAX_STEP_ROWS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a step has from 1 to %d rows", MAX_STEP_ROWS);
    if (options->sequences < 0 || options->sequences > MAX_SEQUENCES)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "an engine has from 1 to %d sequences", MAX_SEQUENCES);
    if (options->key_cache > EMTRI_CACHE_Q4_0 || options->value_cache > EMTRI_CACHE_Q4_0 ||
        options->load_mode > EMTRI_LOAD_MAP || placement->pages > EMTRI_PAGES_IN_RAM ||
        placement->split_mode > EMTRI_SPLIT_TENSORS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "unknown cache type, load mode, split mode or place for pages");
    if (placement->gpu_layers < 0 || placement->cpu_expert_layers < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a number of layers cannot be negative");
    if (input->hardware->gpu_count < 0 || input->hardware->gpu_count > EMTRI_MAX_GPUS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "at most %d GPUs can be used", EMTRI_MAX_GPUS);
    const int longest = em_wanted_context(input, INT32_MAX);
    EM_TRY(em_model_check_context(input->model, longest, error));
    if (((int64_t)longest / input->model->sizes.block_tokens + 1) * input->demand.contexts > MAX_PAGES)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "too many cache pages; use fewer sequences or a smaller context");
    return check_split(placement, input->hardware->gpu_count, error);
}

static int wanted_gpu_layers(const em_plan_input *input) {
    const emtri_placement *placement = &input->options->placement;
    const int layers = input->model->sizes.layers;
    if (input->hardware->gpu_count == 0 || placement->device == EMTRI_DEVICE_CPU)
        return 0;
    return placement->gpu_layers > 0 ? EM_MIN(placement->gpu_layers, layers) : layers;
}

// A context beyond the wanted one is only what memory happened to be left for.
static int64_t wanted_tokens_held(const em_layout *layout, const em_plan_input *input) {
    return EM_MIN(layout->summary.cache_tokens,
                  (int64_t)em_wanted_context(input, EM_USUAL_CONTEXT) * input->demand.contexts);
}

static bool gives_up_nothing(const em_layout *layout, const em_layout *other, const em_plan_input *input) {
    return layout->choice.gpu_layers >= other->choice.gpu_layers &&
           wanted_tokens_held(layout, input) >= wanted_tokens_held(other, input) &&
           layout->summary.disk_bytes <= other->summary.disk_bytes;
}

// A draft that nobody asked for gets only memory that the model can spare.
static emtri_status search_beside_found_draft(em_layout *layout, const em_plan_input *input, int gpu_layers,
                                              emtri_error *error) {
    emtri_engine_options options = *input->options;
    options.draft_tokens = -1;
    em_plan_input without = *input;
    without.options = &options;
    EM_TRY(em_search_layout(layout, &without, gpu_layers, error));
    em_layout with;
    if (em_search_layout(&with, input, gpu_layers, NULL) == EMTRI_OK && gives_up_nothing(&with, layout, input))
        *layout = with;
    return EMTRI_OK;
}

emtri_status em_plan_layout(em_layout *layout, const em_plan_input *input, emtri_error *error) {
    EM_TRY(check_input(input, error));
    int gpu_layers = wanted_gpu_layers(input);
    if (gpu_layers > 0 && em_insists_on_gpus(&input->options->placement))
        EM_TRY(em_cuda_check_model(input->model, error));
    if (gpu_layers > 0 && em_cuda_check_model(input->model, NULL) != EMTRI_OK)
        gpu_layers = 0;
    const em_draft_file *draft = input->model->draft;
    EM_TRY(
        (draft && draft->was_found ? search_beside_found_draft : em_search_layout)(layout, input, gpu_layers, error));
    em_predict(layout, input);
    return EMTRI_OK;
}

static void warn_of_cpu_layers(const em_layout *layout, const em_plan_input *input) {
    const emtri_observer *observer = &input->options->observer;
    emtri_error cause;
    if (layout->choice.gpu_layers == wanted_gpu_layers(input))
        return;
    if (em_cuda_check_model(input->model, &cause) != EMTRI_OK)
        em_warn(observer, "the GPU is not used: %s", cause.message);
    else
        em_warn(observer, "VRAM has room for only %d of the %d layers, so the CPU computes the rest",
                layout->choice.gpu_layers, input->model->sizes.layers);
}

void em_warn_of_layout(const em_layout *layout, const em_plan_input *input) {
    const emtri_observer *observer = &input->options->observer;
    const emtri_plan *plan = &layout->summary;
    warn_of_cpu_layers(layout, input);
    if (input->model->draft && input->options->draft_tokens >= 0 && layout->draft_bytes == 0)
        em_warn(observer,
                "memory is short, so %s is not used; --draft FILE insists on it, and --draft lookup silences this",
                input->model->info.draft_path);
    if (plan->disk_bytes > 0)
        em_warn(observer, "%.3g GiB of the weights have no room in memory, and are read from disk as needed",
                (double)plan->disk_bytes / 0x1p30);
    if (plan->context < em_wanted_context(input, EM_USUAL_CONTEXT))
        em_warn(observer, "memory is short, so the context is %d tokens; -c sets another", plan->context);
    if (input->options->context && plan->cache_tokens < plan->context)
        em_warn(observer, "RAM has room for only %" PRId64 " of the context's %d tokens", plan->cache_tokens,
                plan->context);
}

emtri_status emtri_plan_create(emtri_plan *plan, const emtri_model *model, const emtri_engine_options *options,
                               const emtri_hardware *hardware, emtri_error *error) {
    static const emtri_engine_options defaults;
    if (!options)
        options = &defaults;
    emtri_hardware host;
    if (!hardware)
        EM_TRY(emtri_hardware_read(&host, &options->placement, &options->observer, error));
    const em_plan_input input = {
        model, options, hardware ? hardware : &host, {.contexts = EM_MAX(options->sequences, 1)}};
    em_layout layout;
    EM_TRY(em_plan_layout(&layout, &input, error));
    em_warn_of_layout(&layout, &input);
    *plan = layout.summary;
    return EMTRI_OK;
}
