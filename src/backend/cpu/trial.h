// A short trial of an instruction set on this very processor, before any result depends on it.
#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

// Bit `id` stands for the weight type of that id.
typedef uint64_t em_type_set;

// Those of the model, its vision and draft files, and the cache.
em_type_set em_types_in_use(const emtri_model *model, const em_plan *plan);

// To the next set that the processor has, from any but the plain one. It is in instruction_sets.c.
void em_kernels_step_down(em_kernels *kernels);

// EMTRI_ERROR_DEVICE if a kernel disagrees with the plain one.
emtri_status em_kernels_try(const em_kernels *kernels, em_type_set types, emtri_error *error);

// Replaces the kernels by those of lower sets until they pass. `warning` says why, or is left empty.
emtri_status em_kernels_prove(em_kernels *kernels, em_type_set types, emtri_error *warning, emtri_error *error);
