// The prefix cache as a job sees it: its tokens, and the pages in RAM or on disk that hold their values.
#pragma once

#include "engine/serving/trie.h"

typedef struct {
    em_trie trie;
    const em_devices *devices;
    em_disk *disk; // NULL if there is no folder
    int moving_pages;
} em_cache;

// A job's way down the trie.
typedef struct {
    em_digest scope;
    int32_t *tokens;
    em_digest *runs;     // [seen_end]: each also stands for the tower that encodes it
    int seen_end;        // no token from here on is a seen one
    int count;           // the tokens that are known
    int length;          // those whose values are in the pages
    em_page_table table; // held; any pages beyond `length` are blank
    bool restoring;      // the blank pages are being filled from disk
} em_path;

// Some of its tokens, as a key that only the scope precedes.
em_page_key em_path_key(const em_path *path, int first, int count);

// Takes what the cache has of the path's tokens, short of the last, whose logits are needed. While that leaves the
// path restoring, or gives no room, call it again later.
em_room em_cache_look_up(em_cache *cache, em_path *path, emtri_error *error);
// False while the disk is still filling the path's pages. Only then can it be looked up again or released.
bool em_cache_finish_restoring(em_cache *cache, em_path *path);

// Gives the path pages for `length` tokens.
em_room em_cache_reserve(em_cache *cache, em_path *path, int length, emtri_error *error);
// Records that its first `length` tokens have been evaluated.
void em_cache_commit(em_cache *cache, em_path *path, int length);
// Leaves the path's pages to the cache. It keeps its tokens.
void em_cache_release(em_cache *cache, em_path *path);

// Takes back the pages that the disk is done with, and evicts what is over the limit.
void em_cache_settle(em_cache *cache);
