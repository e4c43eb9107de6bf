// The files that an evaluation writes: logits, the router's choices and the indexer's.
#pragma once

#include "base/result_file.h"
#include "emtri/eval.h"

enum { EM_RESULT_LOGITS, EM_RESULT_EXPERTS, EM_RESULT_BLOCKS, EM_RESULT_KINDS };

typedef struct {
    em_result_file files[EM_RESULT_KINDS];
    size_t row_bytes[EM_RESULT_KINDS];
} em_results;

// Refuses a path that leads to any input. Close the results after a failure too.
emtri_status em_results_open(em_results *results, const emtri_model *model, const emtri_eval_options *options,
                             int token_count, emtri_error *error);
emtri_status em_results_append(em_results *results, const emtri_feed *feed, emtri_error *error);
emtri_status em_results_publish(em_results *results, emtri_error *error);
// Does nothing to a zeroed struct.
void em_results_close(em_results *results);
