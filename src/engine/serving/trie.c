#include "engine/serving/trie.h"

#include "base/error.h"

#include <stdlib.h>

// A sequence's pages outlast new tokens in proportion to its length, so that short side requests give way before a
// conversation does. The bound keeps a long conversation that is over from crowding out the next one.
enum { KEEP_PER_TOKEN = 4, MOST_KEEP = 16384 };

static int compare_leaves(const em_tree_link *a_link, const em_tree_link *b_link) {
    const int64_t a = EM_ITEM_OF(a_link, const em_node, leaf_link)->keep_until;
    const int64_t b = EM_ITEM_OF(b_link, const em_node, leaf_link)->keep_until;
    return (a > b) - (a < b);
}

emtri_status em_trie_create(em_trie *trie, emtri_engine *engine, bool borrows, emtri_error *error) {
    const int capacity = engine->pool.capacity;
    const int block_tokens = engine->model->sizes.block_tokens;
    *trie = (em_trie){.pool = &engine->pool,
                      .block_tokens = block_tokens,
                      .used_limit = engine->context_pages,
                      .idle_limit = capacity - engine->context_pages,
                      .borrows = borrows,
                      // Pages that take their memory at the start are all there to be borrowed.
                      .most_used_pages = engine->devices.lazy_page_bytes == 0 ? engine->context_pages : 0,
                      .nodes = calloc(capacity, sizeof *trie->nodes),
                      .tokens = calloc(capacity, block_tokens * sizeof *trie->tokens),
                      .runs = engine->tower ? calloc(capacity, block_tokens * sizeof *trie->runs) : NULL,
                      .pages = em_page_set(),
                      .idle_leaves.compare = compare_leaves};
    return trie->nodes && trie->tokens && (trie->runs || !engine->tower) ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

void em_trie_free(em_trie *trie) {
    free(trie->nodes);
    free(trie->tokens);
    free(trie->runs);
}

static em_node *node_of(em_page_key *key) {
    return key ? EM_ITEM_OF(key, em_node, key) : NULL;
}

static em_digest place_after(const em_trie *trie, const em_node *parent, em_digest scope) {
    return parent ? (em_digest){.low = (uint64_t)em_trie_page_of(trie, parent) + 1} : scope;
}

em_node *em_trie_match(const em_trie *trie, const em_node *parent, em_page_key wanted, int *common) {
    wanted.before = place_after(trie, parent, wanted.before);
    const em_page_match match = em_page_set_match(&trie->pages, &wanted);
    *common = match.count;
    return node_of(match.page);
}

static bool is_idle_leaf(const em_node *node) {
    return node->users == 0 && node->children == 0;
}

static void drop(em_trie *trie, em_node *leaf) {
    em_tree_remove(&trie->idle_leaves, &leaf->leaf_link);
    em_tree_remove(&trie->pages, &leaf->key.link);
    trie->idle_pages--;
    trie->idle_tokens -= leaf->key.count;
    em_page_give_back(trie->pool, em_trie_page_of(trie, leaf));
    if (!leaf->parent)
        return;
    leaf->parent->children--;
    if (is_idle_leaf(leaf->parent))
        em_tree_insert(&trie->idle_leaves, &leaf->parent->leaf_link);
}

// A page that is being saved is waited for: passing over it would evict one that is worth more.
static em_room evict_one(em_trie *trie) {
    em_tree_link *first = em_tree_first(&trie->idle_leaves);
    if (!first)
        return EM_ROOM_NONE;
    em_node *leaf = EM_ITEM_OF(first, em_node, leaf_link);
    if (leaf->moving)
        return EM_ROOM_SOON;
    drop(trie, leaf);
    return EM_ROOM_MADE;
}

int em_trie_idle_room(const em_trie *trie, int used_pages) {
    return trie->idle_limit + (trie->borrows ? EM_MAX(trie->most_used_pages - used_pages, 0) : 0);
}

static void trim_for(em_trie *trie, int used_pages) {
    while (trie->idle_pages > em_trie_idle_room(trie, used_pages) && evict_one(trie) == EM_ROOM_MADE)
        continue;
}

void em_trie_trim(em_trie *trie) {
    trim_for(trie, trie->used_pages);
}

static em_digest *runs_from(const em_trie *trie, size_t slot) {
    return trie->runs ? trie->runs + slot : NULL;
}

em_room em_trie_grow(em_trie *trie, em_page_table *table, int count, emtri_error *error) {
    const int first = table->count;
    if (count <= first)
        return EM_ROOM_MADE;
    if (count - first > trie->used_limit - trie->used_pages)
        return EM_ROOM_NONE;
    trim_for(trie, trie->used_pages + count - first);
    while (em_pages_grow(trie->pool, table, count, error) != EMTRI_OK) {
        const em_room room = evict_one(trie);
        if (room != EM_ROOM_MADE)
            return room;
    }
    for (int block = first; block < count; block++) {
        const int32_t page = table->pages[block];
        const size_t first_slot = (size_t)page * trie->block_tokens;
        const em_page_key blank = {.tokens = trie->tokens + first_slot, .runs = runs_from(trie, first_slot)};
        trie->nodes[page] = (em_node){.key = blank, .block = block, .users = 1};
    }
    trie->used_pages += count - first;
    trie->most_used_pages = EM_MAX(trie->most_used_pages, trie->used_pages);
    trie->pool->blank_count += count - first;
    return EM_ROOM_MADE;
}

// Adds a page to the totals of those in use, or with a sign of -1 to those of the idle ones.
static void count_as_used(em_trie *trie, const em_node *node, int sign) {
    trie->used_pages += sign;
    trie->idle_pages -= sign;
    trie->used_tokens += sign * node->key.count;
    trie->idle_tokens -= sign * node->key.count;
}

static void add_user(em_trie *trie, em_node *node) {
    if (is_idle_leaf(node))
        em_tree_remove(&trie->idle_leaves, &node->leaf_link);
    if (node->users++ == 0)
        count_as_used(trie, node, 1);
}

static void remove_user(em_trie *trie, em_node *node, int64_t keep_until) {
    node->keep_until = EM_MAX(node->keep_until, keep_until);
    if (--node->users == 0)
        count_as_used(trie, node, -1);
    if (is_idle_leaf(node))
        em_tree_insert(&trie->idle_leaves, &node->leaf_link);
}

bool em_trie_hold(em_trie *trie, em_node *node) {
    if (node->users == 0 && trie->used_pages == trie->used_limit)
        return false;
    add_user(trie, node);
    return true;
}

// Another page that holds all of this one's tokens, or NULL.
static em_node *find_cover(const em_trie *trie, const em_node *node) {
    const em_page_match match = em_page_set_match(&trie->pages, &node->key);
    return match.count == node->key.count ? node_of(match.page) : NULL;
}

void em_trie_prune(em_trie *trie, em_node *node) {
    em_node *cover = is_idle_leaf(node) && !node->moving ? find_cover(trie, node) : NULL;
    if (!cover)
        return;
    add_user(trie, cover);
    remove_user(trie, cover, node->keep_until);
    drop(trie, node);
}

void em_trie_let_go(em_trie *trie, em_node *node, int length) {
    if (node->key.count == 0) {
        trie->used_pages--;
        trie->pool->blank_count--;
        em_page_give_back(trie->pool, em_trie_page_of(trie, node));
        return;
    }
    remove_user(trie, node, trie->clock + EM_MIN((int64_t)length * KEEP_PER_TOKEN, MOST_KEEP));
    em_trie_prune(trie, node);
}

static void link_blank(em_trie *trie, em_node *node, em_node *parent, em_digest scope) {
    node->parent = parent;
    node->key.before = place_after(trie, parent, scope);
    if (parent)
        parent->children++;
    trie->pool->blank_count--;
}

em_node *em_trie_append(em_trie *trie, em_node *node, em_node *parent, em_page_key more) {
    if (node->key.count == 0)
        link_blank(trie, node, parent, more.before);
    else
        em_tree_remove(&trie->pages, &node->key.link);
    const size_t slot = (size_t)em_trie_page_of(trie, node) * trie->block_tokens + node->key.count;
    em_page_copy_tokens(&more, trie->tokens + slot, runs_from(trie, slot));
    node->key.count += more.count;
    trie->used_tokens += more.count;
    trie->clock += more.count;
    em_tree_insert(&trie->pages, &node->key.link);

    em_node *twin = node->key.count == trie->block_tokens ? find_cover(trie, node) : NULL;
    if (twin) {
        add_user(trie, twin);
        em_trie_let_go(trie, node, 0);
        return twin;
    }
    em_node *outgrown = node_of(em_page_set_find_beginning(&trie->pages, &node->key));
    if (outgrown)
        em_trie_prune(trie, outgrown);
    return node;
}
