#include "hub/listing.h"

#include "chat/json.h"
#include "hub/fetch.h"

#include <stdio.h>
#include <stdlib.h>

// A page of the hub has a thousand entries. The size keeps any sum of sizes from overflowing.
enum { MAX_PAGES = 1000, MAX_FILES = 10000 };
static const json_int_t max_file_bytes = (json_int_t)1 << 48;

emtri_status em_listing_add(em_listing *listing, em_hub_file file, emtri_error *error) {
    if (!em_has_extension(file.path, ".gguf"))
        return EMTRI_OK;
    if (listing->count == MAX_FILES)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "the repository has more than %d GGUF files", MAX_FILES);
    em_hub_file *files = em_grow(listing->files, &listing->capacity, listing->count + 1, sizeof *files);
    if (!files)
        return EM_OUT_OF_MEMORY(error);
    listing->files = files;
    if (!(file.path = strdup(file.path)))
        return EM_OUT_OF_MEMORY(error);
    files[listing->count++] = file;
    return EMTRI_OK;
}

void em_listing_free(em_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->files[i].path);
    free(listing->files);
    *listing = (em_listing){0};
}

// Empty if it is absent, no string, or holds a NUL.
static const char *text_member(const json_t *object, const char *key) {
    const em_string text = em_json_string(em_json_member(object, key));
    return text.data && strlen(text.data) == text.length ? text.data : "";
}

emtri_status em_fetch_commit(em_worker *worker, em_commit *commit, emtri_error *error) {
    const em_hub *hub = worker->hub;
    json_t *refs;
    EM_TRY(em_fetch_json(worker, em_hub_api_url(hub, "refs").text, hub->repository, &refs, NULL, error));
    *commit = (em_commit){0};
    const json_t *branches = em_json_member(refs, "branches");
    for (size_t i = 0; i < json_array_size(branches); i++) {
        const char *target = text_member(json_array_get(branches, i), "targetCommit");
        if (strcmp(text_member(json_array_get(branches, i), "name"), "main") == 0 && em_is_hex(target, EM_SHA1_DIGITS))
            memcpy(commit->text, target, EM_SHA1_DIGITS);
    }
    json_decref(refs);
    return *commit->text ? EMTRI_OK
                         : EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: the hub names no commit for the main branch",
                                   hub->repository);
}

static emtri_status add_entry(em_worker *worker, em_listing *listing, const em_commit *commit, const json_t *entry,
                              emtri_error *error) {
    if (strcmp(text_member(entry, "type"), "file") != 0)
        return EMTRI_OK;
    const char *path = text_member(entry, "path");
    const json_t *stored = em_json_member(entry, "lfs") ? em_json_member(entry, "lfs") : entry;
    const json_t *size = em_json_member(em_json_member(stored, "size") ? stored : entry, "size");
    const json_int_t bytes = json_is_integer(size) ? json_integer_value(size) : -1;
    if (!em_is_safe_path(path) || bytes < 0 || bytes > max_file_bytes) {
        em_worker_warn(worker, "%s: \"%.200s\" is passed over, as no file can have its name or size",
                       worker->hub->repository, path);
        return EMTRI_OK;
    }
    em_hub_file file = {.path = (char *)path, .commit = *commit, .bytes = (uint64_t)bytes};
    const char *oid = text_member(stored, "oid");
    if (em_is_hex(oid, stored == entry ? EM_SHA1_DIGITS : EM_SHA256_DIGITS))
        snprintf(file.oid, sizeof file.oid, "%s", oid);
    return em_listing_add(listing, file, error);
}

// Leaves the next page's address in `url`.
static emtri_status add_page(em_worker *worker, em_listing *listing, const em_commit *commit, em_url *url,
                             emtri_error *error) {
    const char *repository = worker->hub->repository;
    json_t *entries;
    EM_TRY(em_fetch_json(worker, url->text, repository, &entries, url, error));
    emtri_status status = json_is_array(entries)
                              ? EMTRI_OK
                              : EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: the hub's listing is no list", repository);
    for (size_t i = 0; i < json_array_size(entries) && status == EMTRI_OK; i++)
        status = add_entry(worker, listing, commit, json_array_get(entries, i), error);
    json_decref(entries);
    return status;
}

static emtri_status list_files(em_worker *worker, void *listing, size_t index, emtri_error *error) {
    (void)index;
    em_commit commit;
    EM_TRY(em_fetch_commit(worker, &commit, error));
    char route[EM_NAME_BYTES];
    snprintf(route, sizeof route, "tree/%s?recursive=true", commit.text);
    em_url url = em_hub_api_url(worker->hub, route);
    for (int page = 0; page < MAX_PAGES; page++) {
        EM_TRY(add_page(worker, listing, &commit, &url, error));
        if (!*url.text)
            return EMTRI_OK;
    }
    return EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: the listing has more than %d pages", worker->hub->repository,
                   MAX_PAGES);
}

emtri_status em_fetch_listing(const em_hub *hub, em_listing *listing, emtri_error *error) {
    *listing = (em_listing){0};
    return em_run_errands(hub, (em_errands){.run = list_files, .job = listing, .count = 1}, error);
}
