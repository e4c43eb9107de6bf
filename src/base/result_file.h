// A result that is written from start to end. A file appears whole or not at all; a pipe or a device gets it at once.
#pragma once

#include "base/staged_file.h"

#include <stdio.h>

// A zeroed one is not wanted, and every call on it does nothing.
typedef struct {
    const char *path;
    FILE *stream;
    em_staged_file staged;
    uint64_t written_bytes;
} em_result_file;

// Refuses the name of a GGUF file, since a slip of the hand would cost a model.
emtri_status em_result_check_name(const char *path, emtri_error *error);

// `path` may be NULL, and must outlive the file. Close the file after a failure too.
emtri_status em_result_open(em_result_file *file, const char *path, uint64_t total_bytes, emtri_error *error);
emtri_status em_result_append(em_result_file *file, const void *data, size_t bytes, emtri_error *error);
// Waits until all is on the disk. Only then does publishing replace what was at the path.
emtri_status em_result_flush(em_result_file *file, emtri_error *error);
emtri_status em_result_publish(em_result_file *file, emtri_error *error);
void em_result_close(em_result_file *file);
