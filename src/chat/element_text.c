#include "chat/element_text.h"

#include "base/scan.h"

enum { MAX_JSON_TEXT_DEPTH = 64 };

static bool nests_within(json_t *value, int levels) {
    bool fits = levels >= 0;
    for (size_t i = 0; fits && i < json_array_size(value); i++)
        fits = nests_within(json_array_get(value, i), levels - 1);
    for (void *member = json_object_iter(value); fits && member; member = json_object_iter_next(value, member))
        fits = nests_within(json_object_iter_value(member), levels - 1);
    return fits;
}

// `*value` is NULL unless the text is JSON of one of the types.
static bool read_json(json_t **value, em_string text, unsigned types) {
    const emtri_status status = em_json_parse(value, text, "a value", NULL);
    if (*value && !((em_type_of(*value) & types) && nests_within(*value, MAX_JSON_TEXT_DEPTH))) {
        json_decref(*value);
        *value = NULL;
    }
    return status != EMTRI_ERROR_MEMORY;
}

static bool read_blank(json_t **value, unsigned types) {
    if (types & (EM_TYPE_ARRAY | EM_TYPE_OBJECT)) {
        *value = types & EM_TYPE_ARRAY ? json_array() : json_object();
        return *value != NULL;
    }
    *value = types & EM_TYPE_NULL ? json_null() : NULL;
    return true;
}

bool em_read_element_text(json_t **value, em_string text, unsigned types) {
    if (em_trim(text).length == 0)
        return read_blank(value, types);
    // The format writes only these three as JSON, so without a schema any other text is a string.
    return read_json(value, text, types ? EM_TYPE_ANY : EM_TYPE_NULL | EM_TYPE_BOOLEAN | EM_TYPE_NUMBER);
}

bool em_read_call_text(json_t **value, em_string text) {
    return read_json(value, text, EM_TYPE_OBJECT) && (*value || read_blank(value, EM_TYPE_OBJECT));
}
