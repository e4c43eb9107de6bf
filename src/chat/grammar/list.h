// Typed arrays that grow, and stretches of them. Their items refer to each other by index, since growing moves them.
#pragma once

#include "base/buffer.h"

// Starts zeroed. Free its `items`.
#define EM_LIST(type)                                                                                                  \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }

// Yields a status. It evaluates `list` several times.
#define EM_LIST_ADD(list, item, error)                                                                                 \
    (em_make_room(&(list).items, &(list).capacity, (list).count + 1, sizeof(__typeof__(*(list).items)))                \
         ? ((list).items[(list).count] = (item), (list).count++, EMTRI_OK)                                             \
         : EM_OUT_OF_MEMORY(error))

typedef EM_LIST(int) em_ids;

typedef struct {
    int first, count;
} em_span;

// `items` is the address of a pointer of any type.
static inline bool em_make_room(void *items, size_t *capacity, size_t needed, size_t item_bytes) {
    if (needed <= *capacity)
        return true;
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = em_grow(memory, capacity, needed, item_bytes);
    if (memory)
        memcpy(items, &memory, sizeof memory);
    return memory != NULL;
}

static inline em_span em_span_between(size_t first, size_t end) {
    return (em_span){(int)first, (int)(end - first)};
}

static inline int em_span_end(em_span span) {
    return span.first + span.count;
}
