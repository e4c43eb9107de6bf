#include "hub/cache.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/scan.h"
#include "base/shared_folder.h"
#include "base/staged_file.h"

enum { MAX_DEPTH = 16 }; // which also ends a loop of links

emtri_status em_cache_find_paths(const em_hub *hub, const em_hub_file *file, em_cache_paths *paths,
                                 emtri_error *error) {
    const char *folder = hub->folder.text;
    EM_TRY(em_path_format(&paths->snapshot, error, "%s/snapshots/%s/%s", folder, file->commit.text, file->path));
    EM_TRY(em_path_format(&paths->blob, error, "%s/blobs/%s", folder, file->oid));
    EM_TRY(em_path_format(&paths->partial, error, "%s.downloadInProgress", paths->blob.text));
    return em_path_format(&paths->lock, error, "%s/%s.lock", hub->lock_folder.text, file->oid);
}

bool em_cache_holds(const em_path *path, const em_hub_file *file) {
    uint64_t bytes;
    return em_file_size(path->text, &bytes) && bytes == file->bytes;
}

bool em_cache_has_bytes(const em_cache_paths *paths, const em_hub_file *file) {
    return em_cache_holds(&paths->snapshot, file) || em_cache_holds(&paths->blob, file);
}

uint64_t em_cache_partial_bytes(const em_cache_paths *paths, const em_hub_file *file) {
    uint64_t bytes;
    return em_file_size(paths->partial.text, &bytes) && bytes <= file->bytes ? bytes : 0;
}

emtri_status em_cache_link(const em_cache_paths *paths, const em_hub_file *file, emtri_error *error) {
    EM_TRY(em_make_parents(paths->snapshot.text, error));
    em_buffer target = {0};
    for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
        em_buffer_append_text(&target, "../");
    em_buffer_append_text(&target, "../../blobs/");
    em_buffer_append_text(&target, file->oid);
    emtri_status status = em_buffer_status(&target, error);
    bool has_links = true;
    if (status == EMTRI_OK)
        status = em_make_link(target.data, paths->snapshot.text, &has_links, error);
    // Where there are none, as on exFAT, the other programs too move the blob into the snapshot.
    if (!has_links)
        status = em_move(paths->blob.text, paths->snapshot.text, error);
    em_buffer_free(&target);
    return status;
}

static emtri_status find_main(const em_hub *hub, em_path *path, emtri_error *error) {
    return em_path_format(path, error, "%s/refs/main", hub->folder.text);
}

static bool main_names(const em_hub *hub, const char *commit) {
    em_path path;
    em_file file;
    if (find_main(hub, &path, NULL) != EMTRI_OK || em_file_open(&file, path.text, NULL) != EMTRI_OK)
        return false;
    const bool same = em_string_is(em_trim((em_string){(const char *)file.data, file.bytes}), commit);
    em_file_close(&file);
    return same;
}

static emtri_status write_commit(em_staged_file *file, const char *path, const em_commit *commit, emtri_error *error) {
    EM_TRY(em_make_parents(path, error));
    EM_TRY(em_staged_open(file, path, EM_SHA1_DIGITS, error));
    EM_TRY(em_staged_write(file, 0, commit->text, EM_SHA1_DIGITS, error));
    EM_TRY(em_staged_flush(file, error));
    return em_staged_publish(&file, 1, true, error);
}

emtri_status em_cache_set_main(const em_hub *hub, const em_commit *commit, emtri_error *error) {
    if (main_names(hub, commit->text))
        return EMTRI_OK;
    em_path path;
    EM_TRY(find_main(hub, &path, error));
    em_staged_file file = {0};
    const emtri_status status = write_commit(&file, path.text, commit, error);
    em_staged_close(&file);
    // Another pull may have been doing the same.
    return main_names(hub, commit->text) ? EMTRI_OK : status;
}

typedef struct {
    const em_hub *hub;
    em_listing *listing;
    size_t prefix_length; // of the path of snapshots/, with its slash
    int snapshots;        // how many have been seen
    em_hub_file file;     // with the commit and age of the one that is being read
} walk;

static emtri_status add_folder(walk *at, const char *folder, int depth, emtri_error *error);

static emtri_status add_path(walk *at, char *path, int depth, emtri_error *error) {
    char *name = path + at->prefix_length;
    if (depth == 0) {
        if (!em_is_hex(name, EM_SHA1_DIGITS))
            return EMTRI_OK;
        memcpy(at->file.commit.text, name, EM_SHA1_DIGITS);
        at->file.age = main_names(at->hub, name) ? 0 : ++at->snapshots;
    }
    if (em_is_folder(path))
        return depth < MAX_DEPTH ? add_folder(at, path, depth + 1, error) : EMTRI_OK;
    if (depth == 0)
        return EMTRI_OK;
    at->file.path = name + EM_SHA1_DIGITS + 1;
    const bool is_usable = em_is_safe_path(at->file.path) && em_file_size(path, &at->file.bytes);
    return is_usable ? em_listing_add(at->listing, at->file, error) : EMTRI_OK;
}

static emtri_status add_folder(walk *at, const char *folder, int depth, emtri_error *error) {
    char **paths;
    int count;
    EM_TRY(em_list_folder(folder, "", &paths, &count, error));
    emtri_status status = EMTRI_OK;
    for (int i = 0; i < count && status == EMTRI_OK; i++)
        status = add_path(at, paths[i], depth, error);
    em_free_paths(paths, count);
    return status;
}

emtri_status em_cache_list(const em_hub *hub, em_listing *listing, emtri_error *error) {
    *listing = (em_listing){0};
    em_path snapshots;
    EM_TRY(em_path_format(&snapshots, error, "%s/snapshots/", hub->folder.text));
    walk at = {.hub = hub, .listing = listing, .prefix_length = strlen(snapshots.text)};
    return em_is_folder(snapshots.text) ? add_folder(&at, snapshots.text, 0, error) : EMTRI_OK;
}
