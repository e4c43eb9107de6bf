// Files that only their owner may read, in a folder that other processes may be using too. All calls are thread-safe.
#pragma once

#include "base/file.h"

typedef struct {
    uint64_t bytes;
    int64_t modified_ns;
    int64_t changed_ns; // any write moves it, and no program can set it back
} em_file_facts;

emtri_status em_file_read_facts(const em_file *file, em_file_facts *facts, emtri_error *error);

// Makes the folder and its missing parents with mode 0700, and tries writing in it. A folder that exists keeps its
// mode.
emtri_status em_private_folder_prepare(const char *folder, emtri_error *error);
// Removes the drafts of writers that were killed.
void em_private_folder_tidy(const char *folder);

// `path` is in `folder`. The file appears whole, with mode 0600, or not at all.
emtri_status em_private_write(const char *folder, const char *path, const void *data, size_t bytes, emtri_error *error);
// Reads up to `bytes` from the start. False if it cannot, or the path is not a plain file of this user.
bool em_private_read(const char *path, void *out, size_t bytes, em_file_facts *facts);
// Sets the time of modification to now. False if the file is gone.
bool em_private_touch(const char *path);
// False if the file is still there.
bool em_private_remove(const char *path);
