#include "convert/outputs.h"

#include "base/path.h"
#include "format/shards.h"

#include <stdlib.h>

// Upper bounds of what a header takes: for one tensor, and for all else but the model's keys.
enum { ENTRY_BYTES = EM_GGUF_NAME_BYTES + 64, HEADER_BYTES = 256 };

typedef struct {
    size_t index, count;
    size_t first_tensor, end_tensor;
} shard;

// The first shard holds the keys, and no tensor if none fits beside them. Each later one has at least one.
static size_t end_of_shard(const em_blueprint *blueprint, size_t index, size_t first_tensor, uint64_t split_bytes) {
    uint64_t bytes = HEADER_BYTES + (index == 0 ? blueprint->keys.bytes.length : 0);
    for (size_t end = first_tensor; end < blueprint->tensor_count; end++) {
        bytes += ENTRY_BYTES + EM_ROUND_UP(em_gguf_entry_bytes(&blueprint->tensors[end].entry), EM_GGUF_ALIGNMENT);
        if (split_bytes && bytes > split_bytes && (index == 0 || end > first_tensor))
            return end;
    }
    return blueprint->tensor_count;
}

static emtri_status name_file(em_output_file *file, const char *path, const shard *part, emtri_error *error) {
    em_path name;
    const size_t stem = strlen(path) - (em_has_extension(path, ".gguf") ? strlen(".gguf") : 0);
    if (part->count == 1)
        EM_TRY(em_path_format(&name, error, "%s", path));
    else
        EM_TRY(em_path_format(&name, error, "%.*s-%05zu-of-%05zu.gguf", (int)stem, path, part->index + 1, part->count));
    file->path = strdup(name.text);
    return file->path ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static emtri_status make_header(em_output_file *file, em_blueprint *blueprint, const shard *part,
                                em_gguf_entry *entries, emtri_error *error) {
    em_gguf_keys own_keys = {0};
    em_gguf_keys *keys = part->index == 0 ? &blueprint->keys : &own_keys;
    if (part->count > 1) {
        em_gguf_put_scalar(keys, "split.no", EM_GGUF_U16, &(uint16_t){(uint16_t)part->index});
        em_gguf_put_scalar(keys, "split.count", EM_GGUF_U16, &(uint16_t){(uint16_t)part->count});
        em_gguf_put_scalar(keys, "split.tensors.count", EM_GGUF_I32, &(int32_t){(int32_t)blueprint->tensor_count});
    }
    file->tensors = blueprint->tensors + part->first_tensor;
    file->tensor_count = part->end_tensor - part->first_tensor;
    const emtri_status status =
        em_gguf_make_header(&file->header, &file->bytes, keys, entries + part->first_tensor, file->tensor_count, error);
    em_buffer_free(&own_keys.bytes);
    for (size_t i = part->first_tensor; i < part->end_tensor; i++)
        blueprint->tensors[i].entry.offset = entries[i].offset;
    return status;
}

static emtri_status add_shards(em_outputs *outputs, em_blueprint *blueprint, em_gguf_entry *entries, const char *path,
                               uint64_t split_bytes, emtri_error *error) {
    shard part = {0};
    for (size_t end = 0; end < blueprint->tensor_count; part.count++)
        end = end_of_shard(blueprint, part.count, end, split_bytes);
    if (part.count > UINT16_MAX)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "that would be %zu shards, too many for GGUF", part.count);
    em_output_file *files = em_grow(outputs->files, &outputs->capacity, outputs->count + part.count, sizeof *files);
    if (!files)
        return EM_OUT_OF_MEMORY(error);
    outputs->files = files;
    for (; part.index < part.count; part.index++, part.first_tensor = part.end_tensor) {
        em_output_file *file = &files[outputs->count++];
        *file = (em_output_file){0};
        part.end_tensor = end_of_shard(blueprint, part.index, part.first_tensor, split_bytes);
        EM_TRY(name_file(file, path, &part, error));
        EM_TRY(make_header(file, blueprint, &part, entries, error));
    }
    return EMTRI_OK;
}

emtri_status em_outputs_add(em_outputs *outputs, em_blueprint *blueprint, const char *path, uint64_t split_bytes,
                            emtri_error *error) {
    if (em_is_shard_name(path))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s is the name of a shard; leave the numbers out", path);
    EM_TRY(em_check_vacant(path, true, error)); // shards would otherwise be named after a folder
    em_gguf_entry *entries = em_blueprint_entries(blueprint);
    const emtri_status status =
        entries ? add_shards(outputs, blueprint, entries, path, split_bytes, error) : EM_OUT_OF_MEMORY(error);
    free(entries);
    return status;
}

emtri_status em_outputs_spare(const em_outputs *outputs, const char *source_path, emtri_error *error) {
    for (const em_output_file *file = outputs->files; file < outputs->files + outputs->count; file++)
        if (em_is_same_file(file->path, source_path))
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s is a file of the source; choose another name", file->path);
    return EMTRI_OK;
}

// Only the last file, if it is the vision file, can have another's name or lie in another folder.
static emtri_status check_places(const em_outputs *outputs, bool overwrite, emtri_error *error) {
    const em_output_file *last = &outputs->files[outputs->count - 1];
    uint64_t earlier_bytes = 0;
    for (const em_output_file *file = outputs->files; file < last; file++) {
        EM_TRY(em_check_vacant(file->path, overwrite, error));
        if (em_is_same_file(file->path, last->path))
            return EM_FAIL(error, EMTRI_ERROR_FILE, "the model and its vision file cannot both be %s", file->path);
        earlier_bytes += file->bytes;
    }
    EM_TRY(em_check_vacant(last->path, overwrite, error));
    const em_path folder = em_path_parent(outputs->files->path);
    const em_path last_folder = em_path_parent(last->path);
    const bool share_folder = em_is_same_file(folder.text, last_folder.text);
    EM_TRY(em_check_room(outputs->files->path, earlier_bytes + (share_folder ? last->bytes : 0), error));
    return em_check_room(last->path, last->bytes, error);
}

emtri_status em_outputs_open(em_outputs *outputs, bool overwrite, emtri_error *error) {
    EM_TRY(check_places(outputs, overwrite, error));
    for (em_output_file *file = outputs->files; file < outputs->files + outputs->count; file++) {
        EM_TRY(em_staged_open(&file->file, file->path, file->bytes, error));
        EM_TRY(em_staged_write(&file->file, 0, file->header.data, file->header.length, error));
    }
    return EMTRI_OK;
}

emtri_status em_outputs_publish(em_outputs *outputs, bool overwrite, emtri_error *error) {
    em_staged_file **files = calloc(outputs->count, sizeof(em_staged_file *));
    if (!files)
        return EM_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < outputs->count; i++)
        files[i] = &outputs->files[i].file;
    const emtri_status status = em_staged_publish(files, (int)outputs->count, overwrite, error);
    free(files);
    return status;
}

void em_outputs_free(em_outputs *outputs) {
    for (size_t i = 0; i < outputs->count; i++) {
        em_output_file *file = &outputs->files[i];
        em_staged_close(&file->file);
        em_buffer_free(&file->header);
        free(file->path);
    }
    free(outputs->files);
    *outputs = (em_outputs){0};
}
