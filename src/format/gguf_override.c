// Metadata values given by the user in place of the file's.
#include "format/gguf.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

static const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

// Encodes "TYPE:VALUE" as a file would hold it. `out` has room for eight bytes and the text.
static bool encode(const char *typed_value, em_gguf_type *type, uint8_t *out) {
    const char *text;
    char *end = NULL;
    errno = 0;
    if ((text = after_prefix(typed_value, "str:"))) {
        const uint64_t length = strlen(text);
        memcpy(out, &length, sizeof length);
        memcpy(out + sizeof length, text, length + 1);
        *type = EM_GGUF_STRING;
        return true;
    }
    if ((text = after_prefix(typed_value, "bool:"))) {
        *out = strcmp(text, "true") == 0;
        *type = EM_GGUF_BOOL;
        return *out || strcmp(text, "false") == 0;
    }
    if ((text = after_prefix(typed_value, "int:"))) {
        const int64_t integer = strtoll(text, &end, 10);
        memcpy(out, &integer, sizeof integer);
        *type = EM_GGUF_I64;
    } else if ((text = after_prefix(typed_value, "float:"))) {
        const double number = strtod(text, &end);
        memcpy(out, &number, sizeof number);
        *type = EM_GGUF_F64;
    }
    return text && end != text && *end == '\0' && errno == 0;
}

emtri_status em_gguf_override(em_gguf *gguf, const char *assignment, bool *added, emtri_error *error) {
    em_gguf_value *values = realloc(gguf->values, (gguf->value_count + 1) * sizeof *values);
    if (!values)
        return EM_OUT_OF_MEMORY(error);
    gguf->values = values;

    // One allocation holds the key, a NUL and the encoded value.
    char *key = calloc(strlen(assignment) + sizeof(uint64_t) + 2, 1);
    if (!key)
        return EM_OUT_OF_MEMORY(error);
    const size_t key_length = strcspn(assignment, "=");
    uint8_t *data = (uint8_t *)key + key_length + 1;
    memcpy(key, assignment, key_length);
    em_gguf_type type = EM_GGUF_STRING;
    if (key_length == 0 || assignment[key_length] != '=' || !encode(assignment + key_length + 1, &type, data)) {
        free(key);
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                       "the override \"%s\" is not KEY=TYPE:VALUE with a TYPE of int, float, bool or str", assignment);
    }
    *added = !em_gguf_find(gguf, key);
    values[gguf->value_count++] =
        (em_gguf_value){.key = {key, key_length}, .type = type, .count = 1, .data = data, .owned = key};
    return EMTRI_OK;
}
