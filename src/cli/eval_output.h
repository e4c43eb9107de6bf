// A result file that appears whole or not at all.
#pragma once

#include <stdio.h>

typedef struct {
    const char *path; // NULL: not wanted, and every call does nothing
    char *partial_path;
    FILE *file;
} em_output;

// These report a failure and give an exit status.
int em_output_open(em_output *output);
int em_output_write(em_output *output, const void *data, size_t bytes);
// Keeps the file if `status` is success, and otherwise leaves what was there before. Gives the resulting status.
int em_output_close(em_output *output, int status);
