// The planner: a pure function from a model, a machine and the caller's wishes to a layout.
#pragma once

#include "engine/placement/layout.h"

// Whether it is an error if none can be used.
static inline bool em_insists_on_gpus(const emtri_placement *placement) {
    return placement->device == EMTRI_DEVICE_CUDA || placement->gpu_count > 0;
}

emtri_status em_plan_layout(em_layout *layout, const em_plan_input *input, emtri_error *error);

// Warns of what the caller would not expect of it.
void em_warn_of_layout(const em_layout *layout, const em_plan_input *input);
