// A list of token ids that grows.
#pragma once

#include "emtri.h"

// Starts zeroed. Free its `ids`.
typedef struct {
    int32_t *ids;
    int count;
    size_t capacity;
} em_token_list;

emtri_status em_token_list_add(em_token_list *list, int32_t token, emtri_error *error);
