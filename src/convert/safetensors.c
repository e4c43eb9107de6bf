#include "convert/safetensors.h"

#include "base/error.h"
#include "format/impostor.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

enum { MAX_JSON_BYTES = 100 * 1000 * 1000 }; // the format's own limit

static const struct {
    const char *name;
    em_dtype dtype;
    uint64_t bytes;
} dtypes[] = {
    {"F32", EM_DTYPE_F32, 4},      {"F16", EM_DTYPE_F16, 2}, {"BF16", EM_DTYPE_BF16, 2},
    {"F8_E4M3", EM_DTYPE_E4M3, 1}, {"U8", EM_DTYPE_U8, 1},   {"F8_E8M0", EM_DTYPE_U8, 1},
};

static emtri_status cut_off(const char *label, emtri_error *error) {
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file is cut off inside its header; finish the download", label);
}

emtri_status em_safetensors_header_bytes(size_t *bytes, em_string start, const char *label, emtri_error *error) {
    EM_TRY(em_refuse_impostor(start, label, error));
    if (start.length < EM_SAFETENSORS_PREFIX_BYTES)
        return cut_off(label, error);
    uint64_t json_bytes;
    memcpy(&json_bytes, start.data, sizeof json_bytes);
    if (json_bytes > MAX_JSON_BYTES)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: not a safetensors file", label);
    *bytes = EM_SAFETENSORS_PREFIX_BYTES + json_bytes;
    return EMTRI_OK;
}

static bool read_count(const json_t *value, uint64_t *out) {
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool read_shape(em_safetensor *tensor, const json_t *shape) {
    if (!json_is_array(shape) || json_array_size(shape) > EM_SAFETENSORS_MAX_RANK)
        return false;
    tensor->rank = (int)json_array_size(shape);
    tensor->elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!read_count(json_array_get(shape, (size_t)axis), &tensor->shape[axis]) ||
            __builtin_mul_overflow(tensor->elements, tensor->shape[axis], &tensor->elements))
            return false;
    return true;
}

static bool read_tensor(em_safetensor *tensor, const json_t *entry, uint64_t data_offset) {
    const json_t *range = json_object_get(entry, "data_offsets");
    uint64_t begin;
    uint64_t end;
    tensor->dtype_name = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->dtype_name || !read_shape(tensor, json_object_get(entry, "shape")) ||
        !read_count(json_array_get(range, 0), &begin) || !read_count(json_array_get(range, 1), &end) || end < begin)
        return false;
    tensor->offset = data_offset + begin;
    tensor->bytes = end - begin;
    for (size_t i = 0; i < EM_COUNT(dtypes); i++) {
        if (strcmp(dtypes[i].name, tensor->dtype_name) != 0)
            continue;
        tensor->dtype = dtypes[i].dtype;
        return tensor->bytes % dtypes[i].bytes == 0 && tensor->bytes / dtypes[i].bytes == tensor->elements;
    }
    return true;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const em_safetensor *)left)->name, ((const em_safetensor *)right)->name);
}

emtri_status em_safetensors_parse(em_safetensors *header, em_string start, const char *label, emtri_error *error) {
    *header = (em_safetensors){0};
    size_t header_bytes;
    EM_TRY(em_safetensors_header_bytes(&header_bytes, start, label, error));
    if (header_bytes > start.length)
        return cut_off(label, error);
    errno = 0; // jansson has no other sure way to tell of a lack of memory
    header->json = json_loadb(start.data + EM_SAFETENSORS_PREFIX_BYTES, header_bytes - EM_SAFETENSORS_PREFIX_BYTES,
                              JSON_REJECT_DUPLICATES, NULL);
    if (errno == ENOMEM && !header->json)
        return EM_OUT_OF_MEMORY(error);
    if (!json_is_object(header->json))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the header is damaged; download it again", label);
    header->tensors = calloc(json_object_size(header->json) + 1, sizeof *header->tensors);
    if (!header->tensors)
        return EM_OUT_OF_MEMORY(error);
    header->file_bytes = header_bytes;
    const char *name;
    json_t *entry;
    json_object_foreach(header->json, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        em_safetensor *tensor = &header->tensors[header->count++];
        tensor->name = name;
        if (!read_tensor(tensor, entry, header_bytes))
            return EM_FAIL(error, EMTRI_ERROR_FILE,
                           "%s: tensor %.200s has an impossible shape or offset; download it again", label, name);
        header->file_bytes = EM_MAX(header->file_bytes, tensor->offset + tensor->bytes);
    }
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_names);
    return EMTRI_OK;
}

void em_safetensors_free(em_safetensors *header) {
    free(header->tensors);
    json_decref(header->json);
    *header = (em_safetensors){0};
}

const em_safetensor *em_safetensors_find(const em_safetensors *header, const char *name) {
    const em_safetensor key = {.name = name};
    return header->count ? bsearch(&key, header->tensors, header->count, sizeof key, compare_names) : NULL;
}
