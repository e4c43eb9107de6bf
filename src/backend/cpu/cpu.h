// The CPU backend.
#pragma once

#include "backend/backend.h"
#include "model/weights.h"

// The model, weights and threads must outlive it.
emtri_status em_cpu_create(em_backend **backend, const emtri_model *model, const em_weights *weights,
                           em_threads *threads, const em_plan *plan, emtri_error *error);
