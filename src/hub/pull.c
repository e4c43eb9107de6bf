// A pull: which files make up the model that was asked for, and how much of them the cache lacks.
#include "base/file.h"
#include "base/staged_file.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/repository.h"
#include "hub/stand_ins.h"

#include <stdio.h>
#include <stdlib.h>

struct emtri_pull {
    em_repository repository;
    em_hub_file *files; // the shards and then any mmproj; their paths are the catalogs'
    bool is_current;    // they are of the commit that the hub calls main
    em_path quant, model_path, mmproj_path;
    emtri_pull_info info;
};

static emtri_status take_stock(emtri_pull *pull, emtri_error *error) {
    emtri_pull_info *info = &pull->info;
    info->bytes = info->missing_bytes = 0;
    info->complete = true;
    for (const em_hub_file *file = pull->files; file < pull->files + info->files; file++) {
        em_cache_paths paths;
        EM_TRY(em_cache_find_paths(&pull->repository.hub, file, &paths, error));
        if (file == pull->files)
            pull->model_path = paths.snapshot;
        pull->mmproj_path = paths.snapshot;
        info->bytes += file->bytes;
        if (em_cache_holds(&paths.snapshot, file))
            continue;
        if (!*file->oid)
            return EM_FAIL(error, EMTRI_ERROR_NETWORK,
                           "%s: the hub lists no checksum for it; if the repository is gated, accept its terms and set "
                           "HF_TOKEN",
                           file->path);
        info->complete = false;
        if (!em_cache_has_bytes(&paths, file))
            info->missing_bytes += file->bytes - em_cache_partial_bytes(&paths, file);
    }
    return EMTRI_OK;
}

static emtri_status take_files(emtri_pull *pull, const em_catalog *catalog, const em_catalog_entry *model,
                               bool wants_mmproj, emtri_error *error) {
    emtri_pull_info *info = &pull->info;
    if (!(pull->files = calloc((size_t)model->file_count + 1, sizeof *pull->files)))
        return EM_OUT_OF_MEMORY(error);
    for (; info->files < model->file_count; info->files++)
        pull->files[info->files] = model->files[info->files];
    const em_hub_file *mmproj = wants_mmproj ? em_catalog_mmproj(catalog, model) : NULL;
    if (mmproj) {
        pull->files[info->files++] = *mmproj;
        info->mmproj_path = pull->mmproj_path.text;
    }
    pull->is_current = catalog == &pull->repository.remote;
    info->quant = pull->quant.text;
    info->model_path = pull->model_path.text;
    info->offline = pull->repository.hub.offline;
    EM_TRY(em_path_format(&pull->quant, error, "%.*s", (int)model->name.length, model->name.data));
    return take_stock(pull, error);
}

// What the cache holds, from an earlier commit, of the hub's `current`. `chosen` is the cache's own answer to the
// request, which has the same quant if the publisher has only renamed the files.
static const em_catalog_entry *find_older(const em_repository *repository, const em_catalog_entry *current,
                                          const em_catalog_entry *chosen) {
    const em_catalog_entry *cached = em_catalog_find(&repository->cached, current->stem);
    if (!cached && chosen && em_strings_equal(chosen->name, current->name))
        cached = chosen;
    return cached && strcmp(cached->files->commit.text, current->files->commit.text) != 0 ? cached : NULL;
}

static bool lacks_mmproj(const em_repository *repository, const em_catalog_entry *current,
                         const em_catalog_entry *older) {
    const em_catalog_entry mmproj = {em_catalog_mmproj(&repository->remote, current), .file_count = 1};
    return mmproj.files && !(em_repository_has(repository, &mmproj) && em_catalog_mmproj(&repository->cached, older));
}

// The cached model that serves in place of `current`, or NULL. So a commit that changes none of its files writes
// nothing to the cache, which may be read-only.
static const em_catalog_entry *find_kept(const em_repository *repository, const emtri_pull_request *request,
                                         const em_catalog_entry *current, const em_catalog_entry *chosen) {
    const em_catalog_entry *older = request->keep_cached ? find_older(repository, current, chosen) : NULL;
    if (!older)
        return NULL;
    if (em_repository_has(repository, current))
        return !request->no_mmproj && lacks_mmproj(repository, current, older) ? NULL : older;
    em_warn(&repository->hub.observer, "the hub has a newer upload than the cache; `emtri pull %s:%.*s` fetches it",
            repository->hub.repository, EM_SHOW(current->name));
    return older;
}

static emtri_status choose_files(emtri_pull *pull, const emtri_pull_request *request, emtri_error *error) {
    em_repository *repository = &pull->repository;
    const char *name = repository->hub.repository;
    const char *quant = request->quant && *request->quant ? request->quant : NULL;
    char label[2 * EM_NAME_BYTES];
    snprintf(label, sizeof label, "offline, and the cache of %s", name);
    const em_catalog_entry *cached = NULL;
    const emtri_status cache_status = em_catalog_choose(&repository->cached, quant, label, &cached, error);
    EM_TRY(em_repository_ask_hub(repository, cache_status == EMTRI_OK, error));
    if (repository->hub.offline) {
        EM_TRY(cache_status);
        return take_files(pull, &repository->cached, cached, !request->no_mmproj, error);
    }

    const em_catalog_entry *current;
    emtri_error cause;
    const emtri_status status = em_catalog_choose(&repository->remote, quant, name, &current, &cause);
    if (status != EMTRI_OK && !(request->keep_cached && cached))
        return EM_FAIL(error, status, "%s", cause.message);
    if (status != EMTRI_OK)
        em_warn(&repository->hub.observer, "going on with the cached %.*s: %s", EM_SHOW(cached->name), cause.message);
    const em_catalog_entry *kept = status == EMTRI_OK ? find_kept(repository, request, current, cached) : cached;
    return kept ? take_files(pull, &repository->cached, kept, !request->no_mmproj, error)
                : take_files(pull, &repository->remote, current, !request->no_mmproj, error);
}

emtri_status emtri_pull_create(emtri_pull **pull, const emtri_pull_request *request, const emtri_hub_options *options,
                               emtri_error *error) {
    if (!(*pull = calloc(1, sizeof **pull)))
        return EM_OUT_OF_MEMORY(error);
    emtri_status status = em_repository_open(&(*pull)->repository, request->repository, options, error);
    if (status == EMTRI_OK)
        status = choose_files(*pull, request, error);
    if (status != EMTRI_OK) {
        emtri_pull_free(*pull);
        *pull = NULL;
    }
    return status;
}

const emtri_pull_info *emtri_pull_describe(const emtri_pull *pull) {
    return &pull->info;
}

void emtri_pull_free(emtri_pull *pull) {
    if (!pull)
        return;
    em_repository_close(&pull->repository);
    free(pull->files);
    free(pull);
}

// The model and, if the pull has one, the vision file. Where the cache lacks some, they are those of `set`.
static emtri_status find_headers(const emtri_pull *pull, em_stand_ins *set, em_path *model, em_path *mmproj,
                                 emtri_error *error) {
    *model = pull->model_path;
    *mmproj = pull->mmproj_path;
    if (pull->info.complete)
        return EMTRI_OK;
    EM_TRY(em_stand_ins_fetch(set, &pull->repository.hub, pull->files, (size_t)pull->info.files, error));
    EM_TRY(em_stand_in_path(set, 0, model, error));
    return em_stand_in_path(set, set->count - 1, mmproj, error);
}

static emtri_status leave_out_mmproj(emtri_pull *pull, const char *cause, emtri_error *error) {
    em_warn(&pull->repository.hub.observer, "the vision file is left out: %s", cause);
    pull->info.mmproj_path = NULL;
    pull->info.files--;
    return take_stock(pull, error);
}

static emtri_status open_headers(emtri_pull *pull, em_stand_ins *set, emtri_file_options options, emtri_model **model,
                                 emtri_vocabulary **vocabulary, emtri_error *error) {
    em_path path;
    em_path mmproj_path;
    EM_TRY(find_headers(pull, set, &path, &mmproj_path, error));
    const bool takes_own_mmproj = pull->info.mmproj_path && !options.mmproj_path && !options.no_mmproj;
    if (takes_own_mmproj)
        options.mmproj_path = mmproj_path.text;
    emtri_error cause;
    const emtri_status status = emtri_model_open(model, path.text, &options, &cause);
    if (status != EMTRI_OK && (status != EMTRI_ERROR_FILE || !takes_own_mmproj))
        return EM_FAIL(error, status, "%s", cause.message);
    if (status != EMTRI_OK) {
        options.no_mmproj = true;
        EM_TRY(emtri_model_open(model, path.text, &options, error));
        em_stand_ins_hide(set, &cause);
        EM_TRY(leave_out_mmproj(pull, cause.message, error));
    }
    return vocabulary ? emtri_vocabulary_open(vocabulary, path.text, &options, error) : EMTRI_OK;
}

emtri_status emtri_pull_preview(emtri_pull *pull, const emtri_file_options *options, emtri_model **model,
                                emtri_vocabulary **vocabulary, emtri_error *error) {
    *model = NULL;
    if (vocabulary)
        *vocabulary = NULL;
    em_stand_ins set = {0};
    const emtri_status status =
        open_headers(pull, &set, options ? *options : (emtri_file_options){0}, model, vocabulary, error);
    if (status != EMTRI_OK) {
        emtri_model_close(*model);
        *model = NULL;
        em_stand_ins_hide(&set, error);
    }
    em_stand_ins_remove(&set);
    return status;
}

emtri_status emtri_pull_check_room(const emtri_pull *pull, emtri_error *error) {
    // What is still to be made of the way to the blobs will lie on the disk of the last folder that exists.
    em_path path;
    EM_TRY(em_path_format(&path, error, "%s/blobs", pull->repository.hub.folder.text));
    while (!em_exists(em_path_parent(path.text).text) && strchr(path.text, '/'))
        path = em_path_parent(path.text);
    emtri_error cause;
    if (em_check_room(path.text, pull->info.missing_bytes, &cause) == EMTRI_OK)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s, or set HF_HUB_CACHE to a folder on another disk", cause.message);
}

emtri_status emtri_pull_run(emtri_pull *pull, emtri_error *error) {
    const em_hub *hub = &pull->repository.hub;
    EM_TRY(take_stock(pull, error));
    if (!pull->info.complete) {
        EM_TRY(emtri_pull_check_room(pull, error));
        EM_TRY(em_download(hub, pull->files, (size_t)pull->info.files, error));
    }
    // Last, so that no program is sent to a snapshot that lacks the model.
    emtri_error cause;
    if (pull->is_current && em_cache_set_main(hub, &pull->files->commit, &cause) != EMTRI_OK)
        em_warn(&hub->observer, "other programs may not find the model offline: %s", cause.message);
    return take_stock(pull, error);
}
