// Parses and checks a GGUF header. Nothing in the file is trusted: each count is held against the bytes that remain.
#include "format/gguf.h"

#include "base/error.h"
#include "base/scan.h"
#include "format/impostor.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_ALIGNMENT = 1 << 30,
    MAX_ENTRIES = 1 << 20,  // keys or tensors; the released model has about 50 and 1,400
    LEAST_ENTRY_BYTES = 13, // a key without a name, for one byte
};

static const uint8_t scalar_bytes[EM_GGUF_TYPE_COUNT] = {
    [EM_GGUF_U8] = 1,  [EM_GGUF_I8] = 1,   [EM_GGUF_U16] = 2, [EM_GGUF_I16] = 2, [EM_GGUF_U32] = 4, [EM_GGUF_I32] = 4,
    [EM_GGUF_F32] = 4, [EM_GGUF_BOOL] = 1, [EM_GGUF_U64] = 8, [EM_GGUF_I64] = 8, [EM_GGUF_F64] = 8,
};

size_t em_gguf_scalar_bytes(em_gguf_type type) {
    return scalar_bytes[type];
}

typedef struct {
    const em_file *file;
    uint64_t at;
    emtri_error *error;
} reader;

static emtri_status damaged(const reader *in, const char *what) {
    return EM_FAIL(in->error, EMTRI_ERROR_FILE, "%s: the header is damaged (%s at byte %" PRIu64 "); download it again",
                   in->file->path, what, in->at);
}

static emtri_status skip(reader *in, uint64_t count, uint64_t item_bytes) {
    if (count > (in->file->bytes - in->at) / item_bytes)
        return EM_FAIL(in->error, EMTRI_ERROR_FILE, "%s: the file is cut off inside its header; finish the download",
                       in->file->path);
    in->at += count * item_bytes;
    return EMTRI_OK;
}

static emtri_status read_bytes(reader *in, void *out, size_t bytes) {
    EM_TRY(skip(in, bytes, 1));
    memcpy(out, in->file->data + in->at - bytes, bytes);
    return EMTRI_OK;
}

static emtri_status read_string(reader *in, em_string *string) {
    uint64_t length;
    EM_TRY(read_bytes(in, &length, sizeof length));
    *string = (em_string){(const char *)in->file->data + in->at, length};
    return skip(in, length, 1);
}

static emtri_status read_value(reader *in, em_gguf_value *value) {
    uint32_t type;
    EM_TRY(read_string(in, &value->key));
    EM_TRY(read_bytes(in, &type, sizeof type));
    value->count = 1;
    value->is_array = type == EM_GGUF_ARRAY;
    if (value->is_array) {
        EM_TRY(read_bytes(in, &type, sizeof type));
        EM_TRY(read_bytes(in, &value->count, sizeof value->count));
    }
    if (type >= EM_GGUF_TYPE_COUNT || type == EM_GGUF_ARRAY)
        return damaged(in, "an unknown kind of value");
    value->type = type;
    value->data = in->file->data + in->at;
    if (type != EM_GGUF_STRING)
        return skip(in, value->count, scalar_bytes[type]);
    em_string item;
    for (uint64_t i = 0; i < value->count; i++)
        EM_TRY(read_string(in, &item));
    return EMTRI_OK;
}

static emtri_status read_tensor(reader *in, em_gguf_tensor *tensor) {
    uint32_t rank;
    EM_TRY(read_string(in, &tensor->name));
    EM_TRY(read_bytes(in, &rank, sizeof rank));
    if (rank > EM_GGUF_MAX_RANK)
        return damaged(in, "a tensor of more than four dimensions");
    for (int axis = 0; axis < EM_GGUF_MAX_RANK; axis++)
        tensor->shape[axis] = 1;
    EM_TRY(read_bytes(in, tensor->shape, rank * sizeof tensor->shape[0]));
    EM_TRY(read_bytes(in, &tensor->type_id, sizeof tensor->type_id));
    return read_bytes(in, &tensor->offset, sizeof tensor->offset);
}

// A safetensors file begins with its header's length and then that JSON object.
static emtri_status refuse_other_format(em_string start, const char *path, emtri_error *error) {
    EM_TRY(em_refuse_impostor(start, path, error));
    if (start.length > sizeof(uint64_t) &&
        em_string_has_prefix(em_string_after(start, sizeof(uint64_t)), em_string_of("{\"")))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: this is safetensors, not GGUF; give its folder to `emtri convert`",
                       path);
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: not a GGUF file", path);
}

static emtri_status read_signature(reader *in) {
    const char *path = in->file->path;
    const em_string start = {(const char *)in->file->data, in->file->bytes};
    if (!em_string_has_prefix(start, em_string_of("GGUF")))
        return refuse_other_format(start, path, in->error);
    in->at = strlen("GGUF");
    uint32_t version;
    EM_TRY(read_bytes(in, &version, sizeof version));
    if (version != 3)
        return EM_FAIL(in->error, EMTRI_ERROR_FILE,
                       "%s: GGUF version %" PRIu32 " is not supported, only little-endian version 3", path, version);
    return EMTRI_OK;
}

static emtri_status read_header(em_gguf *gguf, emtri_error *error) {
    reader in = {.file = &gguf->file, .error = error};
    uint64_t tensor_count;
    uint64_t value_count;
    EM_TRY(read_signature(&in));
    EM_TRY(read_bytes(&in, &tensor_count, sizeof tensor_count));
    EM_TRY(read_bytes(&in, &value_count, sizeof value_count));
    if (tensor_count > MAX_ENTRIES || value_count > MAX_ENTRIES)
        return damaged(&in, "an impossible count");
    reader ahead = in;
    EM_TRY(skip(&ahead, tensor_count + value_count, LEAST_ENTRY_BYTES));
    gguf->values = calloc(value_count + 1, sizeof *gguf->values);
    gguf->tensors = calloc(tensor_count + 1, sizeof *gguf->tensors);
    if (!gguf->values || !gguf->tensors)
        return EM_OUT_OF_MEMORY(error);
    for (; gguf->value_count < value_count; gguf->value_count++)
        EM_TRY(read_value(&in, &gguf->values[gguf->value_count]));
    for (; gguf->tensor_count < tensor_count; gguf->tensor_count++)
        EM_TRY(read_tensor(&in, &gguf->tensors[gguf->tensor_count]));

    int64_t alignment = EM_GGUF_ALIGNMENT;
    em_gguf_integer(em_gguf_find(gguf, "general.alignment"), 0, &alignment);
    if (alignment < 1 || alignment > MAX_ALIGNMENT)
        return damaged(&in, "an impossible alignment");
    gguf->data_offset = EM_ROUND_UP(in.at, (uint64_t)alignment);
    return EMTRI_OK;
}

emtri_status em_gguf_open(em_gguf *gguf, const char *path, emtri_error *error) {
    *gguf = (em_gguf){0};
    EM_TRY(em_refuse_unfinished(path, error));
    EM_TRY(em_file_open(&gguf->file, path, error));
    emtri_status status = read_header(gguf, error);
    if (status != EMTRI_OK)
        em_gguf_close(gguf);
    return status;
}

emtri_status em_gguf_parse(em_gguf *gguf, const char *label, em_string header, uint64_t file_bytes,
                           emtri_error *error) {
    *gguf = (em_gguf){
        .file = {.path = strdup(label), .descriptor = -1, .data = (const uint8_t *)header.data, .bytes = header.length},
        .borrows_header = true,
    };
    emtri_status status = gguf->file.path ? read_header(gguf, error) : EM_OUT_OF_MEMORY(error);
    gguf->file.bytes = file_bytes;
    if (status != EMTRI_OK)
        em_gguf_close(gguf);
    return status;
}

void em_gguf_close(em_gguf *gguf) {
    for (size_t i = 0; i < gguf->value_count; i++)
        free(gguf->values[i].owned);
    free(gguf->values);
    free(gguf->tensors);
    if (gguf->borrows_header)
        free(gguf->file.path);
    else
        em_file_close(&gguf->file);
    *gguf = (em_gguf){0};
}

// Sets the tensor's type and size, and gives the offset in the file at which it ends.
static emtri_status measure_tensor(const em_gguf *gguf, em_gguf_tensor *tensor, uint64_t *end, emtri_error *error) {
    const char *path = gguf->file.path;
    tensor->type = em_weight_type_by_id(tensor->type_id);
    if (!tensor->type)
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: tensor %.*s has the unknown weight type %" PRIu32 "%s; choose another quantisation", path,
                       EM_SHOW(tensor->name), tensor->type_id, em_foreign_type_note(tensor->type_id));
    const uint64_t block_weights = (uint64_t)tensor->type->block_weights;
    bool sound = tensor->shape[0] % block_weights == 0 && (gguf->data_offset + tensor->offset) % sizeof(float) == 0;
    sound &= !__builtin_mul_overflow(tensor->shape[0] / block_weights, tensor->type->block_bytes, &tensor->bytes);
    for (int axis = 1; axis < EM_GGUF_MAX_RANK; axis++)
        sound &= !__builtin_mul_overflow(tensor->bytes, tensor->shape[axis], &tensor->bytes);
    sound &= !__builtin_add_overflow(tensor->offset, tensor->bytes, end);
    sound &= !__builtin_add_overflow(*end, gguf->data_offset, end);
    if (!sound)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: tensor %.*s has an impossible shape or offset; download it again",
                       path, EM_SHOW(tensor->name));
    return EMTRI_OK;
}

emtri_status em_gguf_check_tensors(em_gguf *gguf, emtri_error *error) {
    uint64_t needed_bytes = 0;
    for (size_t i = 0; i < gguf->tensor_count; i++) {
        uint64_t end;
        EM_TRY(measure_tensor(gguf, &gguf->tensors[i], &end, error));
        needed_bytes = EM_MAX(needed_bytes, end);
    }
    if (needed_bytes > gguf->file.bytes)
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: the file is cut off at %" PRIu64 " of %" PRIu64 " bytes; finish the download",
                       gguf->file.path, gguf->file.bytes, needed_bytes);
    return EMTRI_OK;
}

const em_gguf_value *em_gguf_find(const em_gguf *gguf, const char *key) {
    // From the end, where overrides are.
    for (size_t i = gguf->value_count; i-- > 0;)
        if (em_string_is(gguf->values[i].key, key))
            return &gguf->values[i];
    return NULL;
}

bool em_gguf_integer(const em_gguf_value *value, uint64_t item, int64_t *out) {
    if (!value || item >= value->count)
        return false;
    const em_gguf_type type = value->type;
    if (type == EM_GGUF_STRING || type == EM_GGUF_F32 || type == EM_GGUF_F64)
        return false;
    uint64_t bits = 0;
    memcpy(&bits, value->data + item * scalar_bytes[type], scalar_bytes[type]);
    const int spare_bits = 64 - 8 * scalar_bytes[type];
    const bool is_signed = type == EM_GGUF_I8 || type == EM_GGUF_I16 || type == EM_GGUF_I32;
    *out = is_signed ? (int64_t)(bits << spare_bits) >> spare_bits : (int64_t)bits;
    return true;
}

bool em_gguf_number(const em_gguf_value *value, uint64_t item, double *out) {
    int64_t integer;
    if (em_gguf_integer(value, item, &integer)) {
        *out = (double)integer;
        return true;
    }
    if (!value || item >= value->count || value->type == EM_GGUF_STRING)
        return false;
    if (value->type == EM_GGUF_F64) {
        memcpy(out, value->data + item * sizeof *out, sizeof *out);
        return true;
    }
    float single;
    memcpy(&single, value->data + item * sizeof single, sizeof single);
    *out = single;
    return true;
}

em_string em_gguf_string(const em_gguf *gguf, const char *key) {
    const em_gguf_value *value = em_gguf_find(gguf, key);
    if (!value || value->type != EM_GGUF_STRING || value->is_array)
        return (em_string){0};
    const uint8_t *cursor = value->data;
    return em_gguf_next_string(&cursor);
}

em_string em_gguf_next_string(const uint8_t **cursor) {
    uint64_t length;
    memcpy(&length, *cursor, sizeof length);
    em_string string = {(const char *)*cursor + sizeof length, length};
    *cursor += sizeof length + length;
    return string;
}
