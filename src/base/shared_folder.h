// Changing a folder that other programs and users work in too. Modes are left to the umask. All calls are thread-safe.
#pragma once

#include "base/path.h"

// False unless the path leads to a plain file.
bool em_file_size(const char *path, uint64_t *bytes);

// Makes the folders above `path` that are missing.
emtri_status em_make_parents(const char *path, emtri_error *error);
// A new folder in $TMPDIR or /tmp, for this user alone.
emtri_status em_make_temporary_folder(em_path *folder, emtri_error *error);

// Both replace what is at `path`. Where the file system has no links, the second only says so.
emtri_status em_move(const char *old_path, const char *path, emtri_error *error);
emtri_status em_make_link(const char *target, const char *path, bool *has_links, emtri_error *error);
// A file or an empty folder, if it can.
void em_remove(const char *path);

// A file that is written in place. Unlike a staged file, it keeps its name and contents whatever becomes of its writer.
typedef struct {
    const char *path; // borrowed; NULL while closed
    int descriptor;
} em_open_file;

// Makes the file and its folders if they are missing.
emtri_status em_open_file_open(em_open_file *file, const char *path, emtri_error *error);
emtri_status em_open_file_write(const em_open_file *file, uint64_t offset, const void *data, size_t bytes,
                                emtri_error *error);
// What is added reads as zeros, and on most file systems takes no room.
emtri_status em_open_file_resize(const em_open_file *file, uint64_t bytes, emtri_error *error);
// Waits until the data is on the disk.
emtri_status em_open_file_flush(const em_open_file *file, emtri_error *error);
// Takes flock's lock until the file is closed. False while another holds it; true where the file system has no locks.
bool em_open_file_try_lock(const em_open_file *file);
// Does nothing to a zeroed struct.
void em_open_file_close(em_open_file *file);
