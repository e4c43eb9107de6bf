// The engine's and the sequences' state.
#pragma once

#include "engine/forward.h"
#include "engine/pages.h"
#include "model/weights.h"

struct emtri_engine {
    const emtri_model *model;
    emtri_engine_info info;
    emtri_observer observer;
    em_plan plan;
    em_threads *threads;
    em_weights weights;
    em_backend *cpu;
    em_backend **layer_backends;
    em_page_pool pool;
    int sequence_count, sequence_limit;

    // For the batch in hand: [plan.batch_rows].
    em_row *rows;
    int *output_rows;
    em_choice_log *logs;

    float *last_logits; // [vocabulary]
};

struct emtri_sequence {
    emtri_engine *engine;
    int32_t *tokens; // [context]
    int length;
    em_page_table table;
    bool in_batch;
};

// Gives the sequence pages for `length` tokens, if the context holds that many.
emtri_status em_sequence_reserve(emtri_sequence *sequence, int64_t length, emtri_error *error);
emtri_status em_check_length(const emtri_model *model, int context, int64_t length, emtri_error *error);
