#include "format/file_set.h"

#include "base/error.h"
#include "format/shards.h"

#include <stdlib.h>

static int compare_names(const void *left, const void *right) {
    const em_string a = ((const em_named_tensor *)left)->tensor->name;
    const em_string b = ((const em_named_tensor *)right)->tensor->name;
    if (a.length != b.length)
        return a.length < b.length ? -1 : 1;
    return memcmp(a.data, b.data, a.length);
}

static emtri_status index_tensors(em_file_set *set, emtri_error *error) {
    size_t total = 0;
    for (int i = 0; i < set->shard_count; i++)
        total += set->shards[i].tensor_count;
    set->tensors = calloc(total + 1, sizeof *set->tensors);
    if (!set->tensors)
        return EM_OUT_OF_MEMORY(error);
    for (const em_gguf *shard = set->shards; shard < set->shards + set->shard_count; shard++)
        for (size_t i = 0; i < shard->tensor_count; i++)
            set->tensors[set->tensor_count++] = (em_named_tensor){.tensor = &shard->tensors[i], .shard = shard};
    qsort(set->tensors, total, sizeof *set->tensors, compare_names);
    for (size_t i = 1; i < total; i++)
        if (compare_names(&set->tensors[i - 1], &set->tensors[i]) == 0)
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: tensor %.*s occurs twice; are the shards of one upload?",
                           set->tensors[i].shard->file.path, EM_SHOW(set->tensors[i].tensor->name));
    return EMTRI_OK;
}

emtri_status em_file_set_open(em_file_set *set, em_gguf *first, emtri_error *error) {
    *set = (em_file_set){0};
    int count = 0;
    emtri_status status = em_shards_count(first, &count, error);
    if (status == EMTRI_OK && !(set->shards = calloc((size_t)count, sizeof *set->shards)))
        status = EM_OUT_OF_MEMORY(error);
    if (status != EMTRI_OK) {
        em_gguf_close(first);
        return status;
    }
    set->shards[0] = *first;
    for (set->shard_count = 1; set->shard_count < count; set->shard_count++)
        EM_TRY(em_shards_open(&set->shards[set->shard_count], set->shards, set->shard_count, count, error));
    for (int i = 0; i < count; i++)
        EM_TRY(em_gguf_check_tensors(&set->shards[i], error));
    return index_tensors(set, error);
}

void em_file_set_close(em_file_set *set) {
    for (int i = 0; i < set->shard_count; i++)
        em_gguf_close(&set->shards[i]);
    free(set->shards);
    free(set->tensors);
    *set = (em_file_set){0};
}

em_named_tensor *em_file_set_find(const em_file_set *set, const char *name) {
    if (set->tensor_count == 0)
        return NULL;
    const em_gguf_tensor wanted = {.name = em_string_of(name)};
    const em_named_tensor key = {.tensor = &wanted};
    return bsearch(&key, set->tensors, set->tensor_count, sizeof *set->tensors, compare_names);
}
