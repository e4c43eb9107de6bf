// The cache's planes in RAM. Each is reserved whole and takes memory page by page, as it is written.
#include "backend/cpu/state.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>

static bool reserve_plane(em_cpu *cpu, em_plane *plane, const em_weight_type *type, int groups, int width) {
    *plane = (em_plane){.type = type, .groups = groups, .width = width, .entry_bytes = em_row_bytes(type, width)};
    plane->group_bytes = plane->entry_bytes * cpu->sizes->block_tokens;
    plane->page_bytes = plane->group_bytes * groups;
    plane->data = em_reserve(plane->page_bytes * cpu->plan.page_count);
    cpu->backend.page_bytes += plane->page_bytes;
    return plane->data != NULL;
}

emtri_status em_cpu_cache_create(em_cpu *cpu, emtri_error *error) {
    const em_sizes *sizes = cpu->sizes;
    const em_plan *plan = &cpu->plan;
    cpu->cache = calloc(sizes->layers, sizeof *cpu->cache);
    if (!cpu->cache)
        return EM_OUT_OF_MEMORY(error);
    for (int layer = plan->first_layer; layer < plan->end_layer; layer++) {
        em_layer_cache *cache = &cpu->cache[layer];
        bool reserved = reserve_plane(cpu, &cache->keys, plan->key_type, sizes->kv_heads, sizes->head_width) &&
                        reserve_plane(cpu, &cache->values, plan->value_type, sizes->kv_heads, sizes->head_width);
        if (reserved && cpu->model->layers[layer].sparse)
            reserved = reserve_plane(cpu, &cache->index_keys, plan->index_type, 1, sizes->index_width);
        if (!reserved)
            return EM_FAIL(error, EMTRI_ERROR_MEMORY,
                           "the system refuses the address space for the cache; choose a smaller context with -c");
    }
    return EMTRI_OK;
}

static void release_plane(const em_cpu *cpu, const em_plane *plane) {
    em_unreserve(plane->data, plane->page_bytes * cpu->plan.page_count);
}

void em_cpu_cache_free(em_cpu *cpu) {
    for (int layer = 0; cpu->cache && layer < cpu->sizes->layers; layer++) {
        release_plane(cpu, &cpu->cache[layer].keys);
        release_plane(cpu, &cpu->cache[layer].values);
        release_plane(cpu, &cpu->cache[layer].index_keys);
    }
    free(cpu->cache);
}

void em_plane_store(const em_plane *plane, int32_t page, int slot, const float *entries) {
    for (int group = 0; group < plane->groups; group++)
        plane->type->encode(em_plane_entry(plane, page, group, slot), entries + group * plane->width, plane->width);
}

typedef struct {
    const em_cpu *cpu;
    int32_t page;
    int first_slot;
} random_job;

static void randomise_plane(const random_job *job, const em_plane *plane, uint64_t *random) {
    const float unit_variance_span = 3.4641F;
    for (int group = 0; plane->data && group < plane->groups; group++) {
        for (int slot = job->first_slot; slot < job->cpu->sizes->block_tokens; slot++) {
            float entry[EM_MAX_HEAD_WIDTH];
            for (int i = 0; i < plane->width; i++)
                entry[i] = ((float)em_random_unit(random) - 0.5F) * unit_variance_span;
            plane->type->encode(em_plane_entry(plane, job->page, group, slot), entry, plane->width);
        }
    }
}

static void randomise_layer(void *argument, int layer, int thread) {
    (void)thread;
    const random_job *job = argument;
    const em_layer_cache *cache = &job->cpu->cache[layer];
    uint64_t random = (uint64_t)job->page << 32 | (uint64_t)layer;
    randomise_plane(job, &cache->keys, &random);
    randomise_plane(job, &cache->values, &random);
    randomise_plane(job, &cache->index_keys, &random);
}

void em_cpu_randomise_page(em_backend *backend, int32_t page, int first_slot) {
    random_job job = {(em_cpu *)backend, page, first_slot};
    em_threads_run(job.cpu->threads, randomise_layer, &job, job.cpu->sizes->layers);
}
