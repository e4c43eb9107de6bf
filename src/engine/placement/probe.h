// Before a GPU is trusted with a model, it must compute a few of the model's layers as the CPU does.
#pragma once

#include "backend/backend.h"

typedef struct {
    const emtri_model *model; // all of it, on a rank too
    const em_plan *plan;      // that the GPU is going to get
    int layer_offset;         // from the plan's layers to the model's
    uint64_t expert_cache_bytes;
    bool has_tower;
    em_threads *threads;
    int number;
    emtri_status (*create)(em_backend **backend, int number, const emtri_model *model, const em_weights *weights,
                           const em_plan *plan, emtri_error *error);
} em_probe;

// It makes small backends of its own, so it comes before the real one. EMTRI_ERROR_DEVICE says that the GPU has failed
// or has given a wrong result, and in which step.
emtri_status em_probe_gpu(const em_probe *probe, emtri_error *error);
