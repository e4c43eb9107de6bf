#include "model/neighbours.h"

#include "base/file.h"

// Takes the best candidate out of the list, or gives NULL.
static const char *take_best(const em_search *search, char **paths, int *count) {
    int best = -1;
    int best_merit = -1;
    for (int i = 0; i < *count; i++) {
        const int merit = search->merit(search->user, paths[i]);
        if (merit > best_merit) {
            best = i;
            best_merit = merit;
        }
    }
    if (best < 0)
        return NULL;
    char *taken = paths[best];
    memmove(paths + best, paths + best + 1, (size_t)(*count - best - 1) * sizeof *paths);
    return paths[--*count] = taken;
}

static emtri_status try_candidates(em_search *search, char **paths, int count, const char *model_path) {
    for (const char *path; !search->found && (path = take_best(search, paths, &count));) {
        if (strcmp(em_last_part(path), em_last_part(model_path)) == 0)
            continue;
        const emtri_status status = search->try_file(search->user, path, search->refused_one ? NULL : &search->refusal);
        if (status == EMTRI_ERROR_MEMORY)
            return status;
        search->found = status == EMTRI_OK;
        search->refused_one |= !search->found;
    }
    return EMTRI_OK;
}

static emtri_status search_folder(em_search *search, const char *folder, const char *model_path, emtri_error *error) {
    char **paths;
    int count;
    emtri_status status = em_list_folder(folder, "", &paths, &count, NULL);
    if (status == EMTRI_OK) {
        status = try_candidates(search, paths, count, model_path);
        em_free_paths(paths, count);
    }
    return status == EMTRI_ERROR_MEMORY ? EM_OUT_OF_MEMORY(error) : EMTRI_OK;
}

// Publishers put each quantisation's shards into a folder whose name they repeat, and the other files above those.
emtri_status em_search_near(em_search *search, const char *model_path, emtri_error *error) {
    const em_path folder = em_path_parent(model_path);
    EM_TRY(search_folder(search, folder.text, model_path, error));
    em_path resolved;
    if (search->found || em_path_resolve(&resolved, folder.text, NULL) != EMTRI_OK ||
        !strcasestr(em_last_part(model_path), em_last_part(resolved.text)))
        return EMTRI_OK;
    return search_folder(search, em_path_parent(resolved.text).text, model_path, error);
}
