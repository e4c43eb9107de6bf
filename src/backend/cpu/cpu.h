// The CPU backend.
#pragma once

#include "backend/backend.h"

// The model, weights and threads must outlive it. `weights` may be filled in later, before the first step.
emtri_status em_cpu_create(em_backend **backend, const emtri_model *model, const em_weights *weights,
                           em_threads *threads, const em_plan *plan, emtri_error *error);

// Says so if the best instruction set failed its trial, and a lower one took its place.
void em_cpu_warn(const em_backend *backend, const emtri_observer *observer);

// About the most that it takes besides weights and pages.
uint64_t em_cpu_scratch_bytes(const emtri_model *model, const em_plan *plan);

// For computing some of the experts of another backend's step. The first call stands in for route and begin_experts,
// without the shared expert; add_experts and end_experts follow, and the second gives their sum, [row_count][width].
void em_cpu_take_routing(em_backend *backend, em_step step, const em_routing *routing);
const float *em_cpu_read_update(em_backend *backend);
