// The pool of cache pages. A page is only a number; the backends hold the planes behind it.
#pragma once

#include "emtri.h"

typedef struct {
    int32_t *free_pages; // a stack of those given back
    int free_count;
    int touched_count; // pages from this number on have never been used, and take no memory
    int blank_count;   // of those taken, how many the owner says are not written yet
    int capacity;
    uint64_t page_bytes;
} em_page_pool;

// A sequence's page for each of its blocks.
typedef struct {
    int32_t *pages;
    int count;
} em_page_table;

// Free the pool after a failure too.
emtri_status em_page_pool_create(em_page_pool *pool, int capacity, uint64_t page_bytes, emtri_error *error);
void em_page_pool_free(em_page_pool *pool);

// Extends the table, which has room, to at least `count` pages. A failure changes nothing.
emtri_status em_pages_grow(em_page_pool *pool, em_page_table *table, int count, emtri_error *error);
void em_pages_shrink(em_page_pool *pool, em_page_table *table, int count);
// For a page that no table holds.
void em_page_give_back(em_page_pool *pool, int32_t page);
