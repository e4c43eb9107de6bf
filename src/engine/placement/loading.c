// Brings each tensor to where the layout has it.
#include "engine/placement/devices.h"

#include "backend/upload.h"
#include "base/error.h"
#include "engine/placement/stamps.h"
#include "engine/placement/tensors.h"
#include "engine/ranks/ranks.h"

#include <stdlib.h>

// Makes one progress out of the devices' own.
typedef struct {
    const emtri_observer *observer;
    double done_bytes, part_bytes, total_bytes;
} progress;

static bool report(void *user, emtri_stage stage, double fraction) {
    const progress *self = user;
    return em_progress(self->observer, stage, (self->done_bytes + fraction * self->part_bytes) / self->total_bytes);
}

static void choose_computed(const emtri_model *model, const emtri_plan_part *part, bool *wanted) {
    em_choose_part(model, EM_PART_LAYER, part->first_layer, part->end_layer, wanted);
    em_choose_part(model, EM_PART_EXPERTS, part->first_resident_layer, part->end_layer, wanted);
    if (part->end_layer == model->sizes.layers)
        em_choose_part(model, EM_PART_HEAD, 0, 0, wanted);
}

static void choose_for_ram(const em_devices *devices, bool *wanted) {
    const emtri_model *model = devices->held;
    const emtri_plan *plan = &devices->layout.summary;
    choose_computed(model, &plan->parts[0], wanted);
    em_choose_part(model, EM_PART_EMBEDDING, 0, 0, wanted);
    for (const emtri_plan_part *gpu = plan->parts + 1; gpu < plan->parts + plan->part_count; gpu++) {
        em_choose_part(model, EM_PART_EXPERT_SCALES, gpu->first_layer, gpu->first_resident_layer, wanted);
        if (!devices->experts.on_disk)
            em_choose_part(model, EM_PART_EXPERTS, gpu->first_layer, gpu->first_resident_layer, wanted);
    }
}

static emtri_status load_ram(em_devices *devices, em_tensor_choice choice, const emtri_observer *observer,
                             emtri_error *error) {
    const emtri_plan *plan = &devices->layout.summary;
    em_weights *weights = &devices->all[0].weights;
    if (!plan->mapped || plan->disk_bytes == 0)
        return em_weights_load(weights, choice, plan->mapped, devices->threads, observer, error);
    // Bringing in more than fits would only push out what came first.
    for (int i = 0; i < choice.count; i++)
        weights->data[i] = choice.all[i].file->data + choice.all[i].offset;
    return EMTRI_OK;
}

static void share_tensor(em_weights *to, const em_weights *from, const em_tensor *tensor) {
    if (!tensor)
        return;
    to->data[tensor->index] = from->data[tensor->index];
    to->types[tensor->index] = from->types[tensor->index];
}

static emtri_status load_part(em_devices *devices, int index, bool *wanted, const emtri_observer *observer,
                              emtri_error *error) {
    const emtri_model *model = devices->held;
    em_device *device = &devices->all[index];
    const em_tensor_choice choice = {model->tensors, model->tensor_count, wanted};
    memset(wanted, 0, model->tensor_count * sizeof *wanted);
    EM_TRY(em_weights_create(&device->weights, choice, error));
    if (index == 0) {
        choose_for_ram(devices, wanted);
        return load_ram(devices, choice, observer, error);
    }
    choose_computed(model, &devices->layout.summary.parts[index], wanted);
    share_tensor(&device->weights, &devices->all[0].weights, model->embedding.weights);
    share_tensor(&device->weights, &devices->all[0].weights, model->embedding.scales);
    return em_weights_upload(&device->weights, device->backend, choice, devices->threads, observer, error);
}

static emtri_status load_parts(em_devices *devices, bool *wanted, const emtri_observer *observer, emtri_error *error) {
    const emtri_plan *plan = &devices->layout.summary;
    progress overall = {.observer = observer};
    for (int index = 0; index < plan->part_count; index++)
        overall.total_bytes += (double)(plan->parts[index].weight_bytes + plan->parts[index].expert_bytes);
    for (int index = 0; index < plan->part_count; index++) {
        overall.part_bytes = (double)(plan->parts[index].weight_bytes + plan->parts[index].expert_bytes);
        EM_TRY(load_part(devices, index, wanted, &(emtri_observer){.progress = report, .user = &overall}, error));
        overall.done_bytes += overall.part_bytes;
    }
    em_progress(observer, EMTRI_STAGE_LOAD, 1);
    return EMTRI_OK;
}

static void pin_experts(em_devices *devices, const emtri_observer *observer) {
    em_backend *gpu = devices->all[1].backend;
    uint64_t bytes = devices->all[0].weights.arena_bytes;
    const uint8_t *memory = devices->all[0].weights.arena;
    if (devices->experts.on_disk)
        memory = em_store_cache(devices->experts.store, &bytes);
    devices->experts.pinned = memory && gpu->memory->pin(gpu, memory, bytes);
    if (devices->experts.pinned)
        devices->pinned = memory;
    else
        em_warn(observer, "%s, so the experts reach the GPU several times more slowly",
                memory ? "the system refuses to pin the weights' memory" : "mapped weights cannot be pinned");
}

static emtri_status prepare_gpus(em_devices *devices, const emtri_observer *observer, emtri_error *error) {
    bool is_first = true;
    for (int index = 1; index < devices->count; index++) {
        em_dispatcher *dispatcher = devices->all[index].backend->dispatcher;
        if (!dispatcher)
            continue;
        if (is_first)
            pin_experts(devices, observer);
        is_first = false;
        EM_TRY(em_dispatcher_prepare(dispatcher, devices->plan.ffn_rows, error));
    }
    return EMTRI_OK;
}

static emtri_status load_held(em_devices *devices, const emtri_engine_options *options, emtri_error *error) {
    const emtri_model *model = devices->held;
    bool *wanted = calloc(model->tensor_count, sizeof *wanted);
    if (!wanted)
        return EM_OUT_OF_MEMORY(error);
    const emtri_status status = load_parts(devices, wanted, &options->observer, error);
    free(wanted);
    EM_TRY(status);
    EM_TRY(em_stamps_check(devices->stamps, devices->model, error));
    // What the system read ahead would otherwise be in memory twice.
    for (int i = 0; !devices->layout.summary.mapped && i < model->files.shard_count; i++)
        em_file_drop_cache(&model->files.shards[i].file);
    return prepare_gpus(devices, &options->observer, error);
}

emtri_status em_devices_load(em_devices *devices, const emtri_engine_options *options, emtri_error *error) {
    em_ranks *ranks = devices->ranks;
    if (!ranks)
        return load_held(devices, options, error);
    if (ranks->rank == 0)
        em_ranks_order_loading(ranks);
    return em_cluster_agree(ranks->cluster, load_held(devices, options, error), error);
}
