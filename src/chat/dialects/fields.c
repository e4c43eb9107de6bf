#include "chat/dialects/fields.h"

#include <limits.h>
#include <math.h>

emtri_status em_in_item(emtri_status status, const char *list, size_t index, emtri_error *error) {
    if (status == EMTRI_ERROR_ARGUMENT && error) {
        const emtri_error inner = *error;
        em_set_error(error, "%s[%zu]%s", list, index, inner.message);
    }
    return status;
}

bool em_is_text(const json_t *value, const char *text) {
    const em_string string = em_json_string(value);
    return string.data && em_string_is(string, text);
}

bool em_has_type(const json_t *object, const char *type) {
    return em_is_text(json_object_get(object, "type"), type);
}

json_t *em_string_member(const json_t *object, const char *key) {
    json_t *member = json_object_get(object, key);
    return em_json_string(member).data ? member : NULL;
}

json_t *em_field(const json_t *body, const char *path) {
    const char *dot = strchr(path, '.');
    return dot ? em_json_member(json_object_getn(body, path, dot - path), dot + 1) : em_json_member(body, path);
}

const char *em_first_spelling(const json_t *body, const char *const *paths) {
    for (; paths[1]; paths++) {
        const json_t *value = em_field(body, *paths);
        if (value && !json_is_object(value) && !em_is_text(value, ""))
            break;
    }
    return *paths;
}

emtri_status em_read_boolean(bool *value, const json_t *body, const char *path, emtri_error *error) {
    const json_t *member = em_field(body, path);
    if (member && !json_is_boolean(member))
        return EM_REFUSE(error, "%s must be true or false", path);
    if (member)
        *value = json_is_true(member);
    return EMTRI_OK;
}

// NaN for what is no number, and infinite for a long integer.
static double number_of(const json_t *value) {
    const em_string digits = em_json_long_integer(value);
    if (digits.data)
        return digits.data[0] == '-' ? -INFINITY : INFINITY;
    return json_is_number(value) ? json_number_value(value) : NAN;
}

emtri_status em_read_real(float *value, const json_t *body, const char *path, double lowest, double highest,
                          emtri_error *error) {
    const json_t *member = em_field(body, path);
    if (!member)
        return EMTRI_OK;
    const double number = number_of(member);
    if (!(number >= lowest && number <= highest))
        return EM_REFUSE(error, "%s must be a number from %g to %g", path, lowest, highest);
    *value = (float)number;
    return EMTRI_OK;
}

emtri_status em_read_whole(int *value, const json_t *body, const char *path, int lowest, emtri_error *error) {
    const json_t *member = em_field(body, path);
    if (!member)
        return EMTRI_OK;
    const double number = number_of(member);
    if (!(number >= lowest && number == floor(number)))
        return EM_REFUSE(error, "%s must be a whole number from %d up", path, lowest);
    *value = (int)fmin(number, INT_MAX);
    return EMTRI_OK;
}

emtri_status em_read_list(json_t **list, const json_t *object, const char *path, emtri_error *error) {
    *list = em_json_member(object, path + (path[0] == '.'));
    return *list && !json_is_array(*list) ? EM_REFUSE(error, "%s must be a list", path) : EMTRI_OK;
}

static bool is_neutral(const json_t *value, double neutral) {
    if (json_is_array(value))
        return json_array_size(value) == 0;
    return !value || json_is_false(value) || em_is_text(value, "") || number_of(value) == neutral;
}

emtri_status em_refuse_unsupported(const json_t *body, const em_unsupported *options, size_t count,
                                   emtri_error *error) {
    for (size_t i = 0; i < count; i++)
        if (!is_neutral(em_field(body, options[i].path), options[i].neutral))
            return EM_REFUSE(error, "%s is not supported; %s", options[i].path, options[i].advice);
    return EMTRI_OK;
}
