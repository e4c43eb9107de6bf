// The files of one kind in a cache folder, whoever wrote them. Each is named by a digest, and together they are kept
// under a size.
#pragma once

#include "base/digest.h"
#include "emtri.h"

#include <limits.h>

// Set the first four, and zero the rest. One thread at a time may use the totals.
typedef struct {
    char *folder; // prepared with em_private_folder_prepare
    const char *suffix;
    uint64_t cap_bytes;
    uint64_t least_file_bytes; // a smaller file counts as this much, which bounds their number
    uint64_t total_bytes, unsurveyed_bytes;
} em_shelf;

typedef struct {
    char text[PATH_MAX];
} em_shelf_path;

em_shelf_path em_shelf_path_of(const em_shelf *shelf, em_digest name);

// These go by the last survey and by this process's changes since.
bool em_shelf_has_room(const em_shelf *shelf, uint64_t file_bytes);
bool em_shelf_needs_survey(const em_shelf *shelf, uint64_t file_bytes);

emtri_status em_shelf_write(em_shelf *shelf, em_digest name, const void *data, size_t bytes, emtri_error *error);
void em_shelf_remove(em_shelf *shelf, em_digest name, uint64_t file_bytes);

typedef struct {
    em_digest name;
    uint64_t bytes;
    // A reader may fill these in. A file counts as used when one that follows it is, and is deleted after that one.
    em_digest follows;
    uint32_t depth;
    void *note;
} em_shelved_file;

// Hears of each file while `head` holds its beginning, and of the notes of those that are then deleted.
typedef struct {
    void *head;
    size_t head_bytes;
    void (*found)(void *user, em_shelved_file *file);
    void (*deleted)(void *user, void *note);
    void *user;
} em_shelf_reader;

// Counts the files. If there is no room for one more of `file_bytes`, which is 0 or within the cap, it deletes the
// least recently used. `reader` may be NULL, and hears nothing if this fails.
emtri_status em_shelf_survey(em_shelf *shelf, uint64_t file_bytes, const em_shelf_reader *reader, emtri_error *error);
