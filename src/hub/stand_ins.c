#include "hub/stand_ins.h"

#include "base/shared_folder.h"
#include "format/gguf.h"
#include "hub/cache.h"
#include "hub/fetch.h"

// The released tokenizer makes a header of 8 MB.
enum { FIRST_BYTES = 1 << 16, GROWTH = 4, MAX_HEADER_BYTES = 256 << 20 };

emtri_status em_stand_in_path(const em_stand_ins *set, size_t index, em_path *path, emtri_error *error) {
    return em_path_format(path, error, "%s/%s", set->folder.text, em_last_part(set->files[index].path));
}

typedef struct {
    em_open_file file;
    uint64_t bytes; // how much of its start is real
} stand_in;

static emtri_status store_piece(void *user, em_string piece, emtri_error *error) {
    stand_in *growing = user;
    growing->bytes += piece.length;
    return em_open_file_write(&growing->file, growing->bytes - piece.length, piece.data, piece.length, error);
}

// Zeros read as the shortest keys and tensors there are, so a header that is cut off parses, and ends beyond the cut.
// One that does not parse is damaged, which whoever opens the file will hear.
static emtri_status check_header(const stand_in *growing, bool *is_cut_off, emtri_error *error) {
    em_gguf gguf;
    const emtri_status status = em_gguf_open(&gguf, growing->file.path, NULL);
    *is_cut_off = status == EMTRI_OK && gguf.data_offset > growing->bytes;
    em_gguf_close(&gguf);
    return status == EMTRI_ERROR_MEMORY ? EM_OUT_OF_MEMORY(error) : EMTRI_OK;
}

static emtri_status fill(em_worker *worker, const em_hub_file *file, stand_in *growing, emtri_error *error) {
    const em_url url = em_hub_file_url(worker->hub, file->commit.text, file->path);
    EM_TRY(em_open_file_resize(&growing->file, file->bytes, error));
    for (uint64_t wanted = FIRST_BYTES; wanted <= MAX_HEADER_BYTES; wanted *= GROWTH) {
        const uint64_t more = EM_MIN(wanted, file->bytes) - growing->bytes;
        const em_range range = {url.text, file->path, growing->bytes, more, file->bytes, MAX_HEADER_BYTES};
        EM_TRY(em_fetch_range(worker, &range, store_piece, growing, error));
        bool is_cut_off;
        EM_TRY(check_header(growing, &is_cut_off, error));
        if (growing->bytes == file->bytes || !is_cut_off)
            return EMTRI_OK;
    }
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the header is longer than %d MiB", file->path, MAX_HEADER_BYTES >> 20);
}

static bool link_to_cache(const em_hub *hub, const em_hub_file *file, const char *path) {
    em_cache_paths paths;
    em_path target;
    if (em_cache_find_paths(hub, file, &paths, NULL) != EMTRI_OK || !em_cache_has_bytes(&paths, file))
        return false;
    const em_path *cached = em_cache_holds(&paths.snapshot, file) ? &paths.snapshot : &paths.blob;
    bool has_links;
    return em_path_resolve(&target, cached->text, NULL) == EMTRI_OK &&
           em_make_link(target.text, path, &has_links, NULL) == EMTRI_OK && has_links;
}

static emtri_status make_stand_in(em_worker *worker, void *job, size_t index, emtri_error *error) {
    const em_stand_ins *set = job;
    em_path path;
    stand_in growing = {0};
    EM_TRY(em_stand_in_path(set, index, &path, error));
    if (link_to_cache(worker->hub, &set->files[index], path.text))
        return EMTRI_OK;
    EM_TRY(em_open_file_open(&growing.file, path.text, error));
    const emtri_status status = fill(worker, &set->files[index], &growing, error);
    em_open_file_close(&growing.file);
    return status;
}

emtri_status em_stand_ins_fetch(em_stand_ins *set, const em_hub *hub, const em_hub_file *files, size_t count,
                                emtri_error *error) {
    *set = (em_stand_ins){0};
    em_path folder;
    EM_TRY(em_make_temporary_folder(&folder, error));
    *set = (em_stand_ins){folder, files, count};
    return em_run_errands(hub, (em_errands){.run = make_stand_in, .job = set, .count = count}, error);
}

void em_stand_ins_remove(const em_stand_ins *set) {
    em_path path;
    for (size_t i = 0; i < set->count; i++)
        if (em_stand_in_path(set, i, &path, NULL) == EMTRI_OK)
            em_remove(path.text);
    if (set->count > 0)
        em_remove(set->folder.text);
}

void em_stand_ins_hide(const em_stand_ins *set, emtri_error *error) {
    const size_t length = strlen(set->folder.text);
    if (error && length > 0 && strncmp(error->message, set->folder.text, length) == 0 && error->message[length] == '/')
        memmove(error->message, error->message + length + 1, strlen(error->message + length));
}
