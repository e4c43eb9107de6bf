#include "engine/serving/shelf.h"

#include "base/error.h"
#include "base/private_file.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// A survey is due, and trims by as much, each time that this part of the cap has been written.
enum { SURVEYS_PER_CAP = 16 };
enum { HALF_DIGITS = 16 };

typedef struct {
    em_shelved_file file;
    const char *path;
    int64_t used_ns;
} listed_file;

typedef struct {
    listed_file *files;
    int count;
} listing;

// ---- Single files ----

em_shelf_path em_shelf_path_of(const em_shelf *shelf, em_digest name) {
    em_shelf_path path;
    snprintf(path.text, sizeof path.text, "%s/%016" PRIx64 "%016" PRIx64 "%s", shelf->folder, name.high, name.low,
             shelf->suffix);
    return path;
}

static uint64_t read_half(const char *digits) {
    char half[HALF_DIGITS + 1] = {0};
    memcpy(half, digits, HALF_DIGITS);
    return strtoull(half, NULL, 16);
}

static bool read_name(const em_shelf *shelf, const char *path, em_digest *name) {
    const char *text = strrchr(path, '/') + 1;
    const size_t digits = strspn(text, "0123456789abcdef");
    if (digits != 2 * HALF_DIGITS || strcmp(text + digits, shelf->suffix) != 0)
        return false;
    *name = (em_digest){read_half(text), read_half(text + HALF_DIGITS)};
    return true;
}

static uint64_t charge(const em_shelf *shelf, uint64_t file_bytes) {
    return EM_MAX(file_bytes, shelf->least_file_bytes);
}

bool em_shelf_has_room(const em_shelf *shelf, uint64_t file_bytes) {
    return shelf->total_bytes + charge(shelf, file_bytes) <= shelf->cap_bytes;
}

bool em_shelf_needs_survey(const em_shelf *shelf, uint64_t file_bytes) {
    return !em_shelf_has_room(shelf, file_bytes) || shelf->unsurveyed_bytes >= shelf->cap_bytes / SURVEYS_PER_CAP;
}

emtri_status em_shelf_write(em_shelf *shelf, em_digest name, const void *data, size_t bytes, emtri_error *error) {
    const em_shelf_path path = em_shelf_path_of(shelf, name);
    EM_TRY(em_private_write(shelf->folder, path.text, data, bytes, error));
    shelf->total_bytes += charge(shelf, bytes);
    shelf->unsurveyed_bytes += charge(shelf, bytes);
    return EMTRI_OK;
}

void em_shelf_remove(em_shelf *shelf, em_digest name, uint64_t file_bytes) {
    const em_shelf_path path = em_shelf_path_of(shelf, name);
    if (em_exists(path.text) && em_private_remove(path.text))
        shelf->total_bytes -= EM_MIN(charge(shelf, file_bytes), shelf->total_bytes);
}

// ---- The survey ----

// False for a file that is not ours.
static bool read_file(const em_shelf *shelf, const em_shelf_reader *reader, const char *path, listed_file *listed) {
    em_digest name;
    em_file_facts facts;
    if (!read_name(shelf, path, &name) || !em_private_read(path, reader->head, reader->head_bytes, &facts))
        return false;
    *listed = (listed_file){{.name = name, .bytes = facts.bytes}, path, facts.modified_ns};
    if (reader->found)
        reader->found(reader->user, &listed->file);
    return true;
}

static int by_name(const void *a, const void *b) {
    return em_digest_compare(((const listed_file *)a)->file.name, ((const listed_file *)b)->file.name);
}

// Of equally stale ones, the deepest.
static int stalest_first(const void *a_file, const void *b_file) {
    const listed_file *a = a_file;
    const listed_file *b = b_file;
    if (a->used_ns != b->used_ns)
        return a->used_ns < b->used_ns ? -1 : 1;
    return (a->file.depth < b->file.depth) - (a->file.depth > b->file.depth);
}

static listed_file *parent_of(listing by_names, const listed_file *child) {
    const listed_file wanted = {.file.name = child->file.follows};
    return bsearch(&wanted, by_names.files, by_names.count, sizeof wanted, by_name);
}

// So a prefix is deleted from its end. Taking the freshest first, no file is updated twice.
static void pass_use_to_parents(listing list, listed_file *by_age) {
    memcpy(by_age, list.files, list.count * sizeof *by_age);
    qsort(by_age, list.count, sizeof *by_age, stalest_first);
    qsort(list.files, list.count, sizeof *list.files, by_name);
    for (int i = list.count - 1; i >= 0; i--)
        for (listed_file *parent = parent_of(list, &by_age[i]); parent && parent->used_ns < by_age[i].used_ns;
             parent = parent_of(list, parent))
            parent->used_ns = by_age[i].used_ns;
}

static void trim(em_shelf *shelf, const em_shelf_reader *reader, listing list, uint64_t goal_bytes) {
    qsort(list.files, list.count, sizeof *list.files, stalest_first);
    for (int i = 0; i < list.count && shelf->total_bytes > goal_bytes; i++) {
        if (!em_private_remove(list.files[i].path))
            continue;
        shelf->total_bytes -= charge(shelf, list.files[i].file.bytes);
        if (list.files[i].file.note)
            reader->deleted(reader->user, list.files[i].file.note);
    }
}

static emtri_status survey_paths(em_shelf *shelf, uint64_t room_bytes, const em_shelf_reader *reader,
                                 char *const *paths, int count, emtri_error *error) {
    // The second half is for sorting.
    listing list = {.files = calloc((size_t)count + 1, 2 * sizeof *list.files)};
    if (!list.files)
        return EM_OUT_OF_MEMORY(error);
    shelf->total_bytes = shelf->unsurveyed_bytes = 0;
    for (int i = 0; i < count; i++)
        if (read_file(shelf, reader, paths[i], &list.files[list.count]))
            shelf->total_bytes += charge(shelf, list.files[list.count++].file.bytes);
    if (shelf->total_bytes + room_bytes > shelf->cap_bytes) {
        pass_use_to_parents(list, list.files + count);
        trim(shelf, reader, list, shelf->cap_bytes - EM_MAX(room_bytes, shelf->cap_bytes / SURVEYS_PER_CAP));
    }
    free(list.files);
    return EMTRI_OK;
}

emtri_status em_shelf_survey(em_shelf *shelf, uint64_t file_bytes, const em_shelf_reader *reader, emtri_error *error) {
    static const em_shelf_reader no_reader;
    em_private_folder_tidy(shelf->folder);
    char **paths;
    int count;
    EM_TRY(em_list_folder(shelf->folder, shelf->suffix, &paths, &count, error));
    const uint64_t room_bytes = file_bytes ? charge(shelf, file_bytes) : 0;
    const emtri_status status = survey_paths(shelf, room_bytes, reader ? reader : &no_reader, paths, count, error);
    for (int i = 0; i < count; i++)
        free(paths[i]);
    free(paths);
    return status;
}
