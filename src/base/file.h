// Read-only files, mapped whole.
#pragma once

#include "emtri.h"

typedef struct {
    char *path; // NULL while closed
    int descriptor;
    const uint8_t *data;
    uint64_t bytes;
} em_file;

emtri_status em_file_open(em_file *file, const char *path, emtri_error *error);
// Does nothing to a zeroed file.
void em_file_close(em_file *file);

// Copies a range. Thread-safe.
emtri_status em_file_read(const em_file *file, uint64_t offset, size_t bytes, void *out, emtri_error *error);
// The same, but drops it from the page cache, so that it is never in memory twice.
emtri_status em_file_read_once(const em_file *file, uint64_t offset, size_t bytes, void *out, emtri_error *error);
// Drops what the system read ahead around such ranges.
void em_file_drop_cache(const em_file *file);
// Brings a range of the mapping into memory. Thread-safe.
void em_file_touch(const em_file *file, uint64_t offset, size_t bytes);

bool em_exists(const char *path);
bool em_is_folder(const char *path);

// The paths of a folder's entries whose names end in `suffix` in any case, sorted, and without the hidden ones.
emtri_status em_list_folder(const char *folder, const char *suffix, char ***paths, int *count, emtri_error *error);
void em_free_paths(char **paths, int count);
// Whether that list would have any.
bool em_folder_has(const char *folder, const char *suffix);
