#include "text/id_map.h"

#include "base/memory.h"

emtri_status em_id_map_create(em_id_map *map, size_t count, emtri_error *error) {
    map->slot_count = 2 * count + 1;
    map->slots = em_allocate(map->slot_count * sizeof *map->slots);
    if (!map->slots)
        return EM_OUT_OF_MEMORY(error);
    memset(map->slots, 0xFF, map->slot_count * sizeof *map->slots);
    return EMTRI_OK;
}
