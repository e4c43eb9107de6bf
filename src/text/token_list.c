#include "text/token_list.h"

#include "base/buffer.h"

#include <limits.h>

emtri_status em_token_list_add(em_token_list *list, int32_t token, emtri_error *error) {
    if (list->count == INT_MAX)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the text has more than %d tokens", INT_MAX);
    int32_t *ids = em_grow(list->ids, &list->capacity, (size_t)list->count + 1, sizeof *ids);
    if (!ids)
        return EM_OUT_OF_MEMORY(error);
    list->ids = ids;
    list->ids[list->count++] = token;
    return EMTRI_OK;
}
