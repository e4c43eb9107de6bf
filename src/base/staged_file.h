// A large file that is written out of sight, in any order, and then appears under its name whole or not at all.
#pragma once

#include "emtri.h"

// Where the file system allows, it has no name until it is published, so that even a killed writer leaves nothing.
// Elsewhere it is PATH.emtri-partial, which the next writer of PATH takes over.
typedef struct {
    char *path; // NULL while closed
    char *draft_path, *aside_path;
    int descriptor;
    bool has_draft_name, has_set_aside;
} em_staged_file;

// Refuses if the file system on which `path` would lie has less room than `bytes`.
emtri_status em_check_room(const char *path, uint64_t bytes, emtri_error *error);
// Refuses a path at which something stands, unless `overwrite` is set and it is a file or a link to one.
emtri_status em_check_vacant(const char *path, bool overwrite, emtri_error *error);
// True if both paths lead to one file, or would once it exists.
bool em_is_same_file(const char *path, const char *other_path);

// Sets `bytes` of the disk aside where that is possible. They read as zeros. Close the file after a failure too.
emtri_status em_staged_open(em_staged_file *file, const char *path, uint64_t bytes, emtri_error *error);
// Thread-safe.
emtri_status em_staged_write(const em_staged_file *file, uint64_t offset, const void *data, size_t bytes,
                             emtri_error *error);
// Waits until the data is on the disk.
emtri_status em_staged_flush(const em_staged_file *file, emtri_error *error);
// Gives flushed files their names, the first one last. If one fails, all is as it was. The old files of a set wait as
// PATH.emtri-old meanwhile, the first one first, so that a kill neither loses them nor lets a mixture pass for a set.
emtri_status em_staged_publish(em_staged_file *const *files, int count, bool overwrite, emtri_error *error);
// Discards the file unless it was published. Does nothing to a zeroed struct.
void em_staged_close(em_staged_file *file);
