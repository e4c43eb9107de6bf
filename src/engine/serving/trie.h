// The pages in RAM, as a trie over their tokens. A page is held by the jobs that use it and, when none does, kept
// until it is evicted. Slots never change once filled, so any number of jobs may read a page.
#pragma once

#include "engine/serving/disk.h"

typedef struct em_node {
    // `before` is the parent's number, which unlike a hash cannot collide, or in a first block the scope. `count` is 0
    // while the page is blank.
    em_page_key key;
    struct em_node *parent;
    int block;
    int users, children;
    int64_t keep_until; // on the trie's clock
    em_tree_link leaf_link;

    // With a disk:
    em_digest digest; // of a full page
    em_transfer transfer;
    bool moving;
} em_node;

typedef struct {
    em_page_pool *pool;
    int block_tokens;
    int used_limit, idle_limit; // in pages
    // If so, idle pages beyond their limit may stay in memory that jobs once needed and do not need now. That costs
    // nothing, since the pool never gives memory back.
    bool borrows;
    int most_used_pages;
    em_node *nodes;      // by page number
    int32_t *tokens;     // [page][block_tokens]
    em_digest *runs;     // the same, with an mmproj
    em_tree pages;       // all but the blank ones
    em_tree idle_leaves; // the next to be evicted first
    int used_pages, idle_pages;
    int64_t used_tokens, idle_tokens;
    int64_t clock; // counts the tokens that were ever added
} em_trie;

typedef enum {
    EM_ROOM_MADE,
    EM_ROOM_SOON, // once the disk has saved a page
    EM_ROOM_NONE, // until a job lets go of pages
} em_room;

// Free it after a failure too.
emtri_status em_trie_create(em_trie *trie, emtri_engine *engine, bool borrows, emtri_error *error);
void em_trie_free(em_trie *trie);

static inline int32_t em_trie_page_of(const em_trie *trie, const em_node *node) {
    return (int32_t)(node - trie->nodes);
}

// The child of `parent`, which is NULL for a first block, that begins with the most of the key's tokens; or NULL.
// Here and in em_trie_append, the key's `before` is the scope.
em_node *em_trie_match(const em_trie *trie, const em_node *parent, em_page_key wanted, int *common);

// Extends the table to `count` pages with blank ones, each held once, and evicts what it must. If memory is what
// is lacking, the error says so.
em_room em_trie_grow(em_trie *trie, em_page_table *table, int count, emtri_error *error);
// Records that a held page has more slots filled. If that completes it and an equal page exists, the hold passes to
// that one. It gives the page that is now held.
em_node *em_trie_append(em_trie *trie, em_node *node, em_node *parent, em_page_key more);

// False if no more pages may be in use.
bool em_trie_hold(em_trie *trie, em_node *node);
// `length` is that of the sequence which it was part of.
void em_trie_let_go(em_trie *trie, em_node *node, int length);

// Drops a page that nothing needs if another holds all its tokens.
void em_trie_prune(em_trie *trie, em_node *node);
// How many pages may be idle beside `used_pages`.
int em_trie_idle_room(const em_trie *trie, int used_pages);
// Evicts down to the limit, or up to a page that is still being saved.
void em_trie_trim(em_trie *trie);
