#include "engine/placement/devices.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/error.h"
#include "engine/placement/planner.h"
#include "engine/placement/probe.h"
#include "engine/placement/stamps.h"
#include "engine/ranks/ranks.h"

#include <stdlib.h>

static emtri_status create_backends(em_devices *devices, const emtri_hardware *hardware, emtri_error *error) {
    const em_layout *layout = &devices->layout;
    for (int index = 0; index < layout->summary.part_count; index++) {
        em_device *device = &devices->all[devices->count++];
        const em_plan *plan = &layout->plans[index];
        if (index == 0)
            EM_TRY(em_cpu_create(&device->backend, devices->held, &device->weights, devices->threads, plan, error));
        else
            EM_TRY(em_cuda_create(&device->backend, hardware->gpus[layout->gpus[index]].number, devices->held,
                                  &device->weights, plan, error));
        devices->held_page_bytes += device->backend->page_bytes;
        for (int layer = plan->first_layer; layer < plan->end_layer; layer++)
            devices->layer_backends[layer] = device->backend;
    }
    devices->lazy_page_bytes = devices->all[0].backend->page_bytes;
    devices->vision_backend = devices->all[layout->vision_part].backend;
    return EMTRI_OK;
}

static emtri_status create_dispatchers(em_devices *devices, const emtri_placement *placement, emtri_error *error) {
    const emtri_model *model = devices->held;
    const em_layout *layout = &devices->layout;
    em_expert_host *host = &devices->experts;
    *host = (em_expert_host){.model = model, .cpu = devices->all[0].backend, .on_disk = layout->store_end_layer > 0};
    EM_TRY(em_usage_create(&host->usage, &model->sizes, error));
    EM_TRY(em_store_create(&host->store, em_store_range(model, layout->store_end_layer), &devices->all[0].weights,
                           &host->usage, layout->summary.parts[0].expert_cache_bytes, error));
    for (int index = 0; index < devices->count; index++) {
        const emtri_plan_part *part = &layout->summary.parts[index];
        em_device *device = &devices->all[index];
        if (em_fetched_bytes(model, part) == 0)
            continue;
        EM_TRY(em_dispatcher_create(&device->dispatcher, host, device->backend, part->first_layer,
                                    part->first_resident_layer, part->expert_cache_bytes, error));
        device->dispatcher.cache.keeps = placement->expert_cache_bytes >= 0;
    }
    return EMTRI_OK;
}

static emtri_status probe_gpus(const em_devices *devices, const emtri_hardware *hardware, emtri_error *error) {
    const em_layout *layout = &devices->layout;
    for (int index = 1; index < layout->summary.part_count; index++) {
        const em_probe probe = {.model = devices->model,
                                .plan = &layout->plans[index],
                                .layer_offset = devices->ranks ? em_own_share(devices->ranks)->layers.first : 0,
                                .expert_cache_bytes = layout->summary.parts[index].expert_cache_bytes,
                                .has_tower = devices->held->mmproj && index == layout->vision_part,
                                .threads = devices->threads,
                                .number = hardware->gpus[layout->gpus[index]].number,
                                .create = em_cuda_create};
        EM_TRY(em_probe_gpu(&probe, error));
    }
    return EMTRI_OK;
}

// If a GPU fails its probe, the plan is made again without any, unless the caller insists on them.
static emtri_status plan_for_sound_gpus(em_devices *devices, const em_plan_input *input, emtri_hardware *hardware,
                                        emtri_error *error) {
    const emtri_placement *placement = &input->options->placement;
    EM_TRY(em_plan_layout(&devices->layout, input, error));
    emtri_error cause;
    const emtri_status status = placement->skip_gpu_probe ? EMTRI_OK : probe_gpus(devices, hardware, &cause);
    if (status == EMTRI_OK)
        return EMTRI_OK;
    if (status != EMTRI_ERROR_DEVICE || em_insists_on_gpus(placement) || placement->strict)
        return EM_FAIL(error, status, "%s", cause.message);
    em_warn(&input->options->observer, "NO GPU IS USED, and the CPU computes everything: %s", cause.message);
    hardware->gpu_count = 0;
    return em_plan_layout(&devices->layout, input, error);
}

static emtri_status create_held(em_devices *devices, em_rank_input *own, emtri_error *error) {
    const em_plan_input input = {devices->held, &own->options, &own->hardware, own->demand};
    EM_TRY(em_stamps_take(&devices->stamps, devices->model, error));
    EM_TRY(em_threads_create(&devices->threads, own->options.threads, error));
    EM_TRY(plan_for_sound_gpus(devices, &input, &own->hardware, error));
    em_warn_of_layout(&devices->layout, &input);
    devices->layer_backends = calloc(devices->held->sizes.layers, sizeof(em_backend *));
    if (!devices->layer_backends)
        return EM_OUT_OF_MEMORY(error);
    EM_TRY(create_backends(devices, &own->hardware, error));
    em_cpu_warn(devices->all[0].backend, &own->options.observer);
    return create_dispatchers(devices, &own->options.placement, error);
}

static emtri_status create_alone(em_devices *devices, em_rank_input *own, emtri_error *error) {
    emtri_engine_options *options = &own->options;
    EM_TRY(emtri_hardware_read(&own->hardware, &options->placement, &options->observer, error));
    if (options->placement.split_mode == EMTRI_SPLIT_TENSORS && own->hardware.gpu_count > 1)
        em_warn(&options->observer, "one process splits layers; to split tensors, start one for each GPU with mpirun");
    if (options->placement.rank_split_count > 0)
        em_warn(&options->observer, "--rank-split counts only under mpirun; --tensor-split shares layers among GPUs");
    EM_TRY(create_held(devices, own, error));
    devices->plan = devices->layout.whole;
    return EMTRI_OK;
}

static emtri_status create_on_rank(em_devices *devices, em_rank_input *own, emtri_error *error) {
    EM_TRY(em_ranks_create(&devices->ranks, devices->model, own, error));
    devices->held = &devices->ranks->view;
    const emtri_status status = create_held(devices, own, error);
    EM_TRY(em_ranks_settle(devices->ranks, &devices->layout, devices->layer_backends, own, status, error));
    devices->plan = devices->ranks->plan;
    return EMTRI_OK;
}

emtri_status em_devices_create(em_devices *devices, const emtri_model *model, const emtri_engine_options *options,
                               em_page_demand demand, emtri_error *error) {
    *devices = (em_devices){.model = model, .held = model};
    em_rank_input own = {.options = *options, .demand = demand};
    EM_TRY((options->placement.cluster ? create_on_rank : create_alone)(devices, &own, error));
    devices->page_bytes = em_page_bytes(model, &devices->plan);
    return EMTRI_OK;
}

void em_devices_describe(const em_devices *devices, emtri_engine_info *info) {
    const em_sizes *sizes = &devices->model->sizes;
    *info = (emtri_engine_info){
        .threads = em_threads_count(devices->threads),
        .context = devices->plan.context,
        .step_rows = devices->plan.step_rows,
        .vocabulary = sizes->vocabulary,
        .kernels = devices->all[devices->count - 1].backend->kernels,
        .mapped = devices->layout.summary.mapped,
        .cache_bytes_per_token = devices->page_bytes / sizes->block_tokens,
    };
}

emtri_status em_devices_check(const em_devices *devices, emtri_error *error) {
    for (int i = 0; i < devices->count; i++)
        EM_TRY(em_backend_check(devices->all[i].backend, error));
    EM_TRY(em_store_check(devices->experts.store, error));
    if (devices->experts.on_disk || devices->layout.summary.mapped)
        EM_TRY(em_stamps_check(devices->stamps, devices->model, error));
    return devices->ranks ? em_cluster_check(devices->ranks->cluster, error) : EMTRI_OK;
}

bool em_ranks_report_failure(const em_devices *devices) {
    emtri_error cause;
    if (em_devices_check(devices, &cause) == EMTRI_OK)
        return false;
    em_cluster_fail(devices->ranks->cluster, cause.message);
    return true;
}

int em_devices_stages(const em_devices *devices) {
    return devices->ranks && !devices->ranks->by_tensor ? devices->ranks->count : 1;
}

int em_devices_chunk_rows(const em_devices *devices, int64_t prompt_rows) {
    return devices->ranks ? em_ranks_chunk_rows(devices->ranks, prompt_rows) : devices->plan.batch_rows;
}

// Uploads may still be reading RAM, so the GPUs come to rest first and the CPU's weights go last.
void em_devices_free(em_devices *devices) {
    for (int index = 1; index < devices->count; index++) {
        em_backend *gpu = devices->all[index].backend;
        if (gpu)
            gpu->memory->wait_for(gpu, gpu->memory->mark(gpu, EM_COPY_QUEUE));
    }
    em_backend *first_gpu = devices->all[1].backend;
    if (first_gpu && devices->pinned)
        first_gpu->memory->unpin(first_gpu, devices->pinned);
    for (int index = devices->count - 1; index >= 0; index--) {
        em_device *device = &devices->all[index];
        if (device->backend)
            device->backend->steps->free(device->backend);
        em_dispatcher_free(&device->dispatcher);
        em_weights_free(&device->weights);
    }
    em_store_free(devices->experts.store);
    em_usage_free(&devices->experts.usage);
    em_threads_free(devices->threads);
    free(devices->layer_backends);
    free(devices->stamps);
    em_ranks_free(devices->ranks);
}
