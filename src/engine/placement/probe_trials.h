// The same seeded batches on two backends that have a model of one layer, and how far apart each step's results are.
#pragma once

#include "backend/backend.h"

// In the order in which a mistake spreads.
typedef enum {
    EM_PROBED_PAGES,
    EM_PROBED_EMBEDDING,
    EM_PROBED_BLOCKS,
    EM_PROBED_ATTENTION,
    EM_PROBED_EXPERTS,
    EM_PROBED_FFN,
    EM_PROBED_HEAD,
    EM_PROBED_STEPS,
} em_probed_step;

enum { EM_TRIALS = 4 };

typedef struct {
    int rows, position; // of its first batch
    // The worst row's, as a share of that row's length; or the share of the choices that differ.
    double differences[EM_PROBED_STEPS];
} em_trial_result;

// For a model of one layer: a small plan that takes the paths that the real one would.
em_plan em_trial_plan(const em_plan *real, const em_sizes *sizes);

// Both backends have that plan. `results` is [EM_TRIALS].
emtri_status em_run_trials(em_trial_result *results, const emtri_model *model, const em_plan *plan, em_backend *subject,
                           em_backend *reference, emtri_error *error);

// As a share of the length of `wanted`, and 0 if that is not finite.
double em_difference(const float *got, const float *wanted, size_t count);

// probe_tower.c: the same for the operations of the model's tower. It names the one that differs most.
emtri_status em_run_tower_trial(double *difference, const char **operation, const em_mmproj *mmproj,
                                em_backend *subject, em_backend *reference, emtri_error *error);
