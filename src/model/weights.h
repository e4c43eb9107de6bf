// A model's weights in memory, laid out as in its files.
#pragma once

#include "base/threads.h"
#include "model/model.h"

typedef struct {
    const uint8_t **data; // by tensor index
    uint8_t *arena;       // NULL if the files' mappings serve
} em_weights;

// Free the weights after a failure too.
emtri_status em_weights_load(em_weights *weights, const emtri_model *model, emtri_load_mode mode, em_threads *threads,
                             const emtri_observer *observer, emtri_error *error);
void em_weights_free(em_weights *weights);
