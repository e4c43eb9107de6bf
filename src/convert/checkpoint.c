#include "convert/checkpoint.h"

#include "base/path.h"
#include "format/impostor.h"

#include <inttypes.h>
#include <stdlib.h>

#define INDEX_NAME "model.safetensors.index.json"

enum { NAME_BYTES = 256 };

static bool is_left_out(const em_checkpoint *checkpoint, const char *name) {
    return !checkpoint->is_draft && (strstr(name, "dspark.") || strstr(name, "mtp."));
}

// Adds the names of the folder's safetensors files to a set.
static emtri_status list_shards(json_t *names, const char *folder, emtri_error *error) {
    char **paths;
    int count;
    EM_TRY(em_list_folder(folder, ".safetensors", &paths, &count, error));
    bool complete = true;
    for (int i = 0; i < count; i++)
        complete &= json_object_set_new_nocheck(names, em_last_part(paths[i]), json_null()) == 0;
    em_free_paths(paths, count);
    return complete ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

bool em_is_checkpoint(const char *path) {
    return em_folder_has(path, ".safetensors") || em_folder_has(path, INDEX_NAME);
}

// The same for the files that an index names.
static emtri_status list_indexed_shards(json_t *names, json_t *weight_map, const em_checkpoint *checkpoint,
                                        emtri_error *error) {
    const char *folder = checkpoint->folder;
    if (json_object_size(weight_map) == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s/" INDEX_NAME ": it has no weight_map", folder);
    const char *tensor;
    json_t *file;
    json_object_foreach(weight_map, tensor, file) {
        const char *name = em_json_string(file).data;
        if (is_left_out(checkpoint, tensor))
            continue;
        if (!name || strstr(name, "../"))
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s/" INDEX_NAME ": tensor %.200s is in no file of the folder",
                           folder, tensor);
        if (json_object_set_new(names, name, json_null()) != 0)
            return EM_OUT_OF_MEMORY(error);
    }
    return EMTRI_OK;
}

static emtri_status open_shard(em_checkpoint_shard *shard, const char *folder, const char *name, emtri_error *error) {
    em_path path;
    EM_TRY(em_path_format(&path, error, "%s/%s", folder, name));
    if (!em_exists(path.text))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the shard is missing; finish the download", path.text);
    EM_TRY(em_refuse_unfinished(path.text, error));
    const em_file *file = &shard->file;
    EM_TRY(em_file_open(&shard->file, path.text, error));
    EM_TRY(em_safetensors_parse(&shard->header, (em_string){(const char *)file->data, file->bytes}, file->path, error));
    if (shard->header.file_bytes > file->bytes)
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: the file is cut off at %" PRIu64 " of %" PRIu64 " bytes; finish the download", file->path,
                       file->bytes, shard->header.file_bytes);
    return EMTRI_OK;
}

// A tensor that was rewritten may linger in its old file; the index says which one counts.
static emtri_status take_tensors(em_checkpoint *checkpoint, size_t *capacity, const em_checkpoint_shard *shard,
                                 const char *name, const json_t *weight_map, emtri_error *error) {
    const em_safetensors *header = &shard->header;
    em_checkpoint_tensor *tensors =
        em_grow(checkpoint->tensors, capacity, checkpoint->tensor_count + header->count, sizeof *tensors);
    if (!tensors)
        return EM_OUT_OF_MEMORY(error);
    checkpoint->tensors = tensors;
    for (const em_safetensor *tensor = header->tensors; tensor < header->tensors + header->count; tensor++) {
        const char *home = json_string_value(json_object_get(weight_map, tensor->name));
        if (!is_left_out(checkpoint, tensor->name) && (!home || strcmp(home, name) == 0))
            tensors[checkpoint->tensor_count++] = (em_checkpoint_tensor){tensor, &shard->file};
    }
    return EMTRI_OK;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const em_checkpoint_tensor *)left)->tensor->name,
                  ((const em_checkpoint_tensor *)right)->tensor->name);
}

static emtri_status sort_tensors(em_checkpoint *checkpoint, emtri_error *error) {
    em_checkpoint_tensor *tensors = checkpoint->tensors;
    if (checkpoint->tensor_count == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the checkpoint holds none of a model's weights",
                       checkpoint->folder);
    qsort(tensors, checkpoint->tensor_count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < checkpoint->tensor_count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return EM_FAIL(error, EMTRI_ERROR_FILE,
                           "tensor %.200s is in both %s and %s; keep one checkpoint in a folder",
                           tensors[i].tensor->name, tensors[i - 1].file->path, tensors[i].file->path);
    return EMTRI_OK;
}

static emtri_status open_shards(em_checkpoint *checkpoint, json_t *names, const json_t *index, emtri_error *error) {
    const char *folder = checkpoint->folder;
    json_t *weight_map = json_object_get(index, "weight_map");
    EM_TRY(index ? list_indexed_shards(names, weight_map, checkpoint, error) : list_shards(names, folder, error));
    checkpoint->shards = calloc(json_object_size(names) + 1, sizeof *checkpoint->shards);
    if (!checkpoint->shards)
        return EM_OUT_OF_MEMORY(error);
    size_t capacity = 0;
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        em_checkpoint_shard *shard = &checkpoint->shards[checkpoint->shard_count++];
        EM_TRY(open_shard(shard, folder, json_object_iter_key(at), error));
        EM_TRY(take_tensors(checkpoint, &capacity, shard, json_object_iter_key(at), weight_map, error));
    }
    return sort_tensors(checkpoint, error);
}

static emtri_status open_tensors(em_checkpoint *checkpoint, emtri_error *error) {
    json_t *index;
    EM_TRY(em_read_json_file(&index, checkpoint->folder, INDEX_NAME, error));
    json_t *names = json_object();
    const emtri_status status = open_shards(checkpoint, names, index, error);
    json_decref(names);
    json_decref(index);
    return status;
}

emtri_status em_checkpoint_open(em_checkpoint *checkpoint, const char *folder, emtri_error *error) {
    *checkpoint = (em_checkpoint){.folder = folder};
    EM_TRY(em_config_read(&checkpoint->config, folder, error));
    EM_TRY(em_read_json_file(&checkpoint->generation, folder, "generation_config.json", error));
    return open_tensors(checkpoint, error);
}

emtri_status em_checkpoint_open_draft(em_checkpoint *checkpoint, const char *folder, emtri_error *error) {
    *checkpoint = (em_checkpoint){.folder = folder, .is_draft = true};
    EM_TRY(em_config_load(&checkpoint->config, folder, error));
    return open_tensors(checkpoint, error);
}

void em_checkpoint_close(em_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        em_safetensors_free(&checkpoint->shards[i].header);
        em_file_close(&checkpoint->shards[i].file);
    }
    free(checkpoint->shards);
    free(checkpoint->tensors);
    json_decref(checkpoint->config.root);
    json_decref(checkpoint->generation);
    *checkpoint = (em_checkpoint){0};
}

const em_checkpoint_tensor *em_checkpoint_find(const em_checkpoint *checkpoint, const char *name, const char *suffix) {
    char full_name[NAME_BYTES];
    snprintf(full_name, sizeof full_name, "%s%s", name, suffix);
    const em_checkpoint_tensor key = {.tensor = &(em_safetensor){.name = full_name}};
    return bsearch(&key, checkpoint->tensors, checkpoint->tensor_count, sizeof key, compare_names);
}
