#include "engine/pages.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>

// Left to the rest of the system, and to the huge pages that the planes round up to.
static const uint64_t spare_bytes = (uint64_t)256 << 20;

emtri_status em_page_pool_create(em_page_pool *pool, int capacity, uint64_t page_bytes, emtri_error *error) {
    *pool = (em_page_pool){.capacity = capacity, .page_bytes = page_bytes};
    pool->free_pages = calloc(capacity, sizeof *pool->free_pages);
    return pool->free_pages ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

void em_page_pool_free(em_page_pool *pool) {
    free(pool->free_pages);
}

// The system hands out memory when it is first written and kills the process if there is none. Asking first turns
// that into an error.
static emtri_status check_memory(const em_page_pool *pool, int fresh_pages, emtri_error *error) {
    const uint64_t bytes = pool->page_bytes * (fresh_pages + pool->blank_count);
    const uint64_t total_bytes = pool->page_bytes * pool->touched_count + bytes;
    const uint64_t available = em_available_memory();
    if (bytes + (total_bytes < spare_bytes ? 0 : spare_bytes) <= available)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_MEMORY,
                   "the cache needs %.2f GB more and %.2f GB of memory are free; use fewer tokens, or --cache-type-k "
                   "q8_0 --cache-type-v q8_0",
                   (double)bytes / 1e9, (double)available / 1e9);
}

emtri_status em_pages_grow(em_page_pool *pool, em_page_table *table, int count, emtri_error *error) {
    const int fresh_pages = count - table->count - pool->free_count;
    if (fresh_pages > pool->capacity - pool->touched_count)
        return EM_FAIL(error, EMTRI_ERROR_MEMORY, "all %d cache pages are taken", pool->capacity);
    if (fresh_pages > 0)
        EM_TRY(check_memory(pool, fresh_pages, error));
    while (table->count < count)
        table->pages[table->count++] = pool->free_count ? pool->free_pages[--pool->free_count] : pool->touched_count++;
    return EMTRI_OK;
}

void em_pages_shrink(em_page_pool *pool, em_page_table *table, int count) {
    while (table->count > count)
        em_page_give_back(pool, table->pages[--table->count]);
}

void em_page_give_back(em_page_pool *pool, int32_t page) {
    pool->free_pages[pool->free_count++] = page;
}
