// The backends among which a model is shared out, with their weights.
#pragma once

#include "backend/hybrid/dispatcher.h"
#include "engine/forward.h"
#include "engine/placement/layout.h"

typedef struct {
    em_backend *backend;
    em_weights weights;
    em_dispatcher dispatcher; // in use if the backend points to it
} em_device;

typedef struct {
    const emtri_model *model;
    em_plan plan;            // as if one backend had every layer
    em_ranks *ranks;         // NULL if this process has all of the model
    const emtri_model *held; // the model, or this rank's view of it; the layout and all devices are for this
    em_layout layout;
    uint64_t *stamps; // of the model's files, from before any weights were read
    em_threads *threads;
    em_expert_host experts;
    const void *pinned;                // the experts' RAM, if the GPUs know it
    em_device all[1 + EMTRI_MAX_GPUS]; // in the order of their layers. The first is the CPU, which may have none.
    int count;
    em_backend **layer_backends; // [layers]
    em_backend *vision_backend;
    uint64_t page_bytes;      // over all backends of all ranks
    uint64_t held_page_bytes; // over these
    uint64_t lazy_page_bytes; // the part that takes RAM only when it is first written
} em_devices;

// Plans, probes the GPUs, and does all else that can fail quickly. With a cluster, every rank makes this call and the
// next. Free them after a failure too.
emtri_status em_devices_create(em_devices *devices, const emtri_model *model, const emtri_engine_options *options,
                               em_page_demand demand, emtri_error *error);
emtri_status em_devices_load(em_devices *devices, const emtri_engine_options *options, emtri_error *error);
void em_devices_describe(const em_devices *devices, emtri_engine_info *info);
void em_devices_free(em_devices *devices);

// The first failure of any of them, or a change to a file that they still read. What was read from them since the last
// success means nothing.
emtri_status em_devices_check(const em_devices *devices, emtri_error *error);
// On a rank other than 0, before it sends what it read from them: makes that failure the cluster's. True if there is
// one.
bool em_ranks_report_failure(const em_devices *devices);

// How many batches can be computed at once, each by another rank.
int em_devices_stages(const em_devices *devices);
// The most rows of such a prompt that a batch should have.
int em_devices_chunk_rows(const em_devices *devices, int64_t prompt_rows);

// The steps of the same names, over all backends of all ranks.
void em_devices_copy_page(const em_devices *devices, int32_t to, int32_t from, int slots);
void em_devices_read_page(const em_devices *devices, int32_t page, int slots, void *out);
void em_devices_write_page(const em_devices *devices, int32_t page, int slots, const void *bytes);
void em_devices_randomise_page(const em_devices *devices, int32_t page, int first_slot);
// The same over this process's.
void em_held_copy_page(const em_devices *devices, int32_t to, int32_t from, int slots);
void em_held_read_page(const em_devices *devices, int32_t page, int slots, void *out);
void em_held_write_page(const em_devices *devices, int32_t page, int slots, const void *bytes);
void em_held_randomise_page(const em_devices *devices, int32_t page, int first_slot);
