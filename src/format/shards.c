#include "format/shards.h"

#include "base/path.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
enum { NUMBER_DIGITS = 5, MAX_SHARDS = 99999, MAX_LINKS = 8, SUFFIX_BYTES = sizeof "00001-of-00002.gguf" - 1 };

bool em_is_shard_name(const char *path) {
    return fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".gguf", path, FNM_CASEFOLD) == 0;
}

static void set_shard_number(char *path, int number) {
    char digits[16];
    snprintf(digits, sizeof digits, "%0*d", NUMBER_DIGITS, number);
    memcpy(path + strlen(path) - SUFFIX_BYTES, digits, NUMBER_DIGITS);
}

bool em_is_companion_name(const char *path) {
    static const char *const words[] = {"mmproj", "imatrix", "indexer", "mtp-", "eagle3", "dflash", "dspark"};
    const char *name = em_last_part(path);
    if (em_is_shard_name(name) || strcasestr(name, "noindexer") || strcasestr(name, "no-indexer"))
        return false;
    for (size_t i = 0; i < EM_COUNT(words); i++)
        if (strcasestr(name, words[i]))
            return true;
    return false;
}

// Picks the one model among sorted paths, turning each shard's name into that of its first shard.
static emtri_status choose_model(const char *folder, char **paths, int count, const char **chosen, emtri_error *error) {
    *chosen = NULL;
    for (int i = 0; i < count; i++) {
        if (count > 1 && em_is_companion_name(paths[i]))
            continue;
        if (em_is_shard_name(paths[i]))
            set_shard_number(paths[i], 1);
        if (*chosen && strcmp(*chosen, paths[i]) != 0)
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s holds several models (%s, %s); name one", folder,
                           em_last_part(*chosen), em_last_part(paths[i]));
        *chosen = paths[i];
    }
    if (*chosen)
        return EMTRI_OK;
    if (em_folder_has(folder, ".safetensors"))
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: the folder holds safetensors, not GGUF; give it to `emtri convert`", folder);
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the folder holds no GGUF model, by the files' names; name the file",
                   folder);
}

static emtri_status open_in_folder(em_gguf *first, const char *folder, emtri_error *error) {
    char **paths;
    int count;
    EM_TRY(em_list_folder(folder, ".gguf", &paths, &count, error));
    const char *chosen;
    emtri_status status = choose_model(folder, paths, count, &chosen, error);
    if (status == EMTRI_OK)
        status = em_gguf_open(first, chosen, error);
    em_free_paths(paths, count);
    return status;
}

static emtri_status open_numbered(em_gguf *shard, const char *sibling, int number, emtri_error *error) {
    char *path = strdup(sibling);
    if (!path)
        return EM_OUT_OF_MEMORY(error);
    set_shard_number(path, number);
    emtri_status status =
        em_exists(path) ? em_gguf_open(shard, path, error)
                        : EM_FAIL(error, EMTRI_ERROR_FILE,
                                  "%s: shard %d is missing; download all the shards into one folder", path, number);
    free(path);
    return status;
}

emtri_status em_shards_open_first(em_gguf *first, const char *path, emtri_error *error) {
    *first = (em_gguf){0};
    if (em_is_folder(path))
        return open_in_folder(first, path, error);
    // A link of another name, such as current.gguf, may lead to a shard. In the hub's cache that is a link again.
    em_path named;
    EM_TRY(em_path_format(&named, error, "%s", path));
    for (int links = 0; links < MAX_LINKS && !em_is_shard_name(named.text) && em_path_follow(&named);)
        links++;
    if (em_is_shard_name(named.text) && em_exists(named.text))
        return open_numbered(first, named.text, 1, error);
    return em_gguf_open(first, path, error);
}

static int64_t split_key(const em_gguf *gguf, const char *key, int64_t absent) {
    int64_t value;
    return em_gguf_integer(em_gguf_find(gguf, key), 0, &value) ? value : absent;
}

emtri_status em_shards_count(const em_gguf *first, int *count, emtri_error *error) {
    const char *path = first->file.path;
    const int64_t stated = split_key(first, "split.count", 1);
    if (stated < 0 || stated > MAX_SHARDS)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: split.count is impossible; download it again", path);
    // Files that were merged again keep the key, set to 0.
    *count = (int)EM_MAX(stated, 1);
    if (*count > 1 && (!em_is_shard_name(path) || split_key(first, "split.no", 0) != 0))
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: this is one of %d shards; give each its published name, as in NAME-00001-of-%05d.gguf",
                       path, *count, *count);
    return EMTRI_OK;
}

emtri_status em_shards_open(em_gguf *shard, const em_gguf *first, int index, int count, emtri_error *error) {
    EM_TRY(open_numbered(shard, first->file.path, index + 1, error));
    if (split_key(shard, "split.no", -1) == index && split_key(shard, "split.count", -1) == count &&
        split_key(shard, "split.tensors.count", -1) == split_key(first, "split.tensors.count", -1))
        return EMTRI_OK;
    em_set_error(error, "%s: this is not shard %d of the same upload as the first; download it again", shard->file.path,
                 index + 1);
    em_gguf_close(shard);
    return EMTRI_ERROR_FILE;
}
