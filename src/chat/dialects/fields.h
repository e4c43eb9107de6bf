// Reading the members of a request, with errors that name their place. Null counts as absent.
#pragma once

#include "chat/json.h"

#define EM_REFUSE(error, ...) EM_FAIL(error, EMTRI_ERROR_ARGUMENT, __VA_ARGS__)

// Puts the path of a list's item before the message of its failure, which begins with ".member" or a space.
emtri_status em_in_item(emtri_status status, const char *list, size_t index, emtri_error *error);

bool em_is_text(const json_t *value, const char *text);
bool em_has_type(const json_t *object, const char *type);
// NULL unless the member is a string.
json_t *em_string_member(const json_t *object, const char *key);

// A path is a member's name, or two joined by a dot. NULL if there is nothing at it.
json_t *em_field(const json_t *body, const char *path);
// The first of a NULL-terminated list of paths that holds something other than an object or "", or else the last.
const char *em_first_spelling(const json_t *body, const char *const *paths);

// These leave `*value` as it is if the member is absent.
emtri_status em_read_boolean(bool *value, const json_t *body, const char *path, emtri_error *error);
emtri_status em_read_real(float *value, const json_t *body, const char *path, double lowest, double highest,
                          emtri_error *error);
// A value beyond INT_MAX becomes INT_MAX.
emtri_status em_read_whole(int *value, const json_t *body, const char *path, int lowest, emtri_error *error);

// `*list` is NULL if the member is absent. `path` may begin with a dot, which only the error shows.
emtri_status em_read_list(json_t **list, const json_t *object, const char *path, emtri_error *error);

// An option that Emtri does not honour. It may be false, empty or its neutral number.
typedef struct {
    const char *path;
    double neutral;
    const char *advice;
} em_unsupported;

emtri_status em_refuse_unsupported(const json_t *body, const em_unsupported *options, size_t count, emtri_error *error);
