// One layer of a model as a model of its own, with few experts and few tokens, so that it is quickly read.
//
// Its matrices are the model's. Its norms and its router's bias are made up: real norms enlarge some channels so much
// that two right ways of rounding give results far apart.
#pragma once

#include "backend/backend.h"

typedef struct {
    emtri_model model;
    em_weights weights; // in RAM
    bool *wanted;       // [tensor_count]
} em_sample;

// Free it after a failure too.
emtri_status em_sample_create(em_sample *sample, const emtri_model *model, int layer, em_threads *threads,
                              emtri_error *error);
void em_sample_free(em_sample *sample);

// Makes the weights of a GPU's backend. Free them after a failure too.
emtri_status em_sample_upload(const em_sample *sample, em_weights *weights, em_backend *gpu, bool with_experts,
                              emtri_error *error);
