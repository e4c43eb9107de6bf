// A hash table from 64-bit keys to ids. A slot holds both, so that a look-up touches one place in memory: waiting for
// memory is most of the tokenizer's time.
#pragma once

#include "base/error.h"
#include "base/util.h"

enum {
    EM_NO_ID = -1,
    EM_PREFETCH_DISTANCE = 8, // how many look-ups ahead a loop should prefetch
};

typedef struct __attribute__((packed, aligned(4))) {
    uint64_t key;
    int32_t id; // EM_NO_ID in a free slot
} em_id_slot;

// Free its `slots`.
typedef struct {
    em_id_slot *slots;
    size_t slot_count;
} em_id_map;

// With room for `count` keys, which are fewer than 2^31.
emtri_status em_id_map_create(em_id_map *map, size_t count, emtri_error *error);

// The slot where the search for a key begins.
static inline size_t em_id_map_home(const em_id_map *map, uint64_t key) {
    return (em_random_next(&key) >> 32) * map->slot_count >> 32;
}

// The key's slot, or the free one where it belongs.
static inline em_id_slot *em_id_map_find(const em_id_map *map, uint64_t key) {
    size_t at = em_id_map_home(map, key);
    while (map->slots[at].id != EM_NO_ID && map->slots[at].key != key)
        at = at + 1 < map->slot_count ? at + 1 : 0;
    return &map->slots[at];
}

// Starts to fetch what a later look-up will need.
static inline void em_id_map_prefetch(const em_id_map *map, uint64_t key) {
    __builtin_prefetch(&map->slots[em_id_map_home(map, key)]);
}
