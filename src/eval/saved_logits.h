// The file that llama-perplexity saves with --kl-divergence-base: tokens in windows, and for the predictions in each
// window's second half the log-probability of every vocabulary entry, in 16 bits.
#pragma once

#include "base/file.h"

typedef struct {
    em_file file;
    int vocabulary, window, token_count;
    int first_row; // the position in a window of its first prediction; the last position has none
    const int32_t *tokens;
} em_saved_logits;

// Close it after a failure too.
emtri_status em_saved_logits_open(em_saved_logits *saved, const char *path, emtri_error *error);
// Does nothing to a zeroed struct.
void em_saved_logits_close(em_saved_logits *saved);

bool em_saved_logits_have(const em_saved_logits *saved, int position);
// Entries that are too unlikely for the file to tell apart get -INFINITY.
void em_saved_logits_read(const em_saved_logits *saved, int position, float *log_chances);
