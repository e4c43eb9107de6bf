// Weights are read for minutes at the start, and may be read for good. A file that is overwritten meanwhile would give
// wrong results and no error, so the files' stamps are compared.
#pragma once

#include "model/model.h"

// The caller frees them.
emtri_status em_stamps_take(uint64_t **stamps, const emtri_model *model, emtri_error *error);
// Fails if one of the model's files has changed since. Thread-safe.
emtri_status em_stamps_check(const uint64_t *stamps, const emtri_model *model, emtri_error *error);
