#include "engine/serving/cache.h"

// A long prefix is restored in instalments, so that other jobs' restores and a cancellation get their turn.
enum { RESTORE_PAGES = 32 };

em_page_key em_path_key(const em_path *path, int first, int count) {
    const em_digest *runs = first < path->seen_end ? path->runs + first : NULL;
    return (em_page_key){.before = path->scope, .tokens = path->tokens + first, .runs = runs, .count = count};
}

static em_node *node_at(const em_cache *cache, const em_path *path, int block) {
    return block < 0 ? NULL : &cache->trie.nodes[path->table.pages[block]];
}

// What precedes a page on disk. The scope counts only where there is no parent.
static em_digest digest_after(const em_cache *cache, const em_node *parent, em_digest scope) {
    if (parent)
        return parent->digest;
    const em_digest both[] = {em_disk_identity(cache->disk), scope};
    return em_digest_compare(scope, (em_digest){0}) == 0 ? both[0] : em_secure_digest(both, sizeof both);
}

static em_page_key key_on_disk(const em_cache *cache, const em_node *node) {
    return (em_page_key){.before = digest_after(cache, node->parent, node->key.before),
                         .tokens = node->key.tokens,
                         .runs = node->key.runs,
                         .count = node->key.count};
}

static void move(em_cache *cache, em_node *node, em_direction direction, em_page_key key) {
    node->transfer = (em_transfer){
        .direction = direction, .key = key, .page = em_trie_page_of(&cache->trie, node), .block = node->block};
    node->moving = true;
    cache->moving_pages++;
    em_disk_start(cache->disk, &node->transfer);
}

static void save(em_cache *cache, em_node *node) {
    if (cache->disk && !node->moving)
        move(cache, node, EM_SAVE, key_on_disk(cache, node));
}

static void save_if_missing(em_cache *cache, em_node *node) {
    if (!cache->disk)
        return;
    const em_page_key key = key_on_disk(cache, node);
    if (em_page_folder_match(em_disk_folder(cache->disk), &key) < key.count)
        save(cache, node);
}

em_room em_cache_reserve(em_cache *cache, em_path *path, int length, emtri_error *error) {
    return em_trie_grow(&cache->trie, &path->table, EM_DIVIDE_UP(length, cache->trie.block_tokens), error);
}

void em_cache_commit(em_cache *cache, em_path *path, int length) {
    const int block_tokens = cache->trie.block_tokens;
    while (path->length < length) {
        const int block = path->length / block_tokens;
        const int count = EM_MIN(length, (block + 1) * block_tokens) - path->length;
        em_node *node = em_trie_append(&cache->trie, node_at(cache, path, block), node_at(cache, path, block - 1),
                                       em_path_key(path, path->length, count));
        path->table.pages[block] = em_trie_page_of(&cache->trie, node);
        path->length += count;
        if (cache->disk && node->key.count == block_tokens) {
            const em_page_key key = key_on_disk(cache, node);
            node->digest = em_page_digest(&key);
            save_if_missing(cache, node);
        }
    }
}

static void shorten_table(em_cache *cache, em_path *path, int count) {
    for (; path->table.count > count; path->table.count--)
        em_trie_let_go(&cache->trie, node_at(cache, path, path->table.count - 1), path->length);
}

void em_cache_release(em_cache *cache, em_path *path) {
    // On disk the last page's use stands for that of all before it.
    if (path->length > 0)
        save(cache, node_at(cache, path, (path->length - 1) / cache->trie.block_tokens));
    shorten_table(cache, path, 0);
    path->length = 0;
    em_trie_trim(&cache->trie);
}

// How many of a block's tokens may come from the cache.
static int reusable_in(const em_cache *cache, const em_path *path, int block) {
    const int block_tokens = cache->trie.block_tokens;
    return EM_MIN(block_tokens, path->count - 1 - block * block_tokens);
}

// The best page in RAM for the block after the path's whole ones.
static em_node *match_next(const em_cache *cache, const em_path *path, int *common) {
    const int block = path->length / cache->trie.block_tokens;
    const em_page_key wanted = em_path_key(path, path->length, reusable_in(cache, path, block));
    return em_trie_match(&cache->trie, node_at(cache, path, block - 1), wanted, common);
}

static em_room take(em_cache *cache, em_path *path, em_node *node) {
    if (!em_trie_hold(&cache->trie, node))
        return EM_ROOM_NONE;
    path->table.pages[path->table.count++] = em_trie_page_of(&cache->trie, node);
    path->length += node->key.count;
    return EM_ROOM_MADE;
}

// A job writes only to a page of its own. It can have one that nobody else needs and that ends where the match does.
static em_room take_part(em_cache *cache, em_path *path, emtri_error *error) {
    int common;
    em_node *source = match_next(cache, path, &common);
    if (!source)
        return EM_ROOM_MADE;
    if (source->key.count == common && source->users == 0 && !source->moving)
        return take(cache, path, source);
    const em_room room = em_cache_reserve(cache, path, path->length + 1, error);
    // Making room may have evicted the source.
    source = match_next(cache, path, &common);
    if (room == EM_ROOM_MADE && source) {
        em_devices_copy_page(cache->devices, path->table.pages[path->table.count - 1],
                             em_trie_page_of(&cache->trie, source), common);
        em_cache_commit(cache, path, path->length + common);
    }
    return room;
}

// Fills in keys for the pages on disk that continue the path, and gives their number.
static int find_on_disk(const em_cache *cache, const em_path *path, em_page_key keys[RESTORE_PAGES]) {
    const int block_tokens = cache->trie.block_tokens;
    em_digest before = digest_after(cache, node_at(cache, path, path->table.count - 1), path->scope);
    for (int i = 0; i < RESTORE_PAGES; i++) {
        const int block = path->table.count + i;
        keys[i] = em_path_key(path, block * block_tokens, reusable_in(cache, path, block));
        keys[i].before = before;
        keys[i].count = em_page_folder_match(em_disk_folder(cache->disk), &keys[i]);
        if (keys[i].count < block_tokens)
            return keys[i].count > 0 ? i + 1 : i;
        before = em_page_digest(&keys[i]);
    }
    return RESTORE_PAGES;
}

static em_room start_restoring(em_cache *cache, em_path *path, const em_page_key *keys, int count, emtri_error *error) {
    const int first = path->table.count;
    const em_room room = em_trie_grow(&cache->trie, &path->table, first + count, error);
    if (room != EM_ROOM_MADE)
        return room;
    for (int i = 0; i < count; i++)
        move(cache, node_at(cache, path, first + i), EM_RESTORE, keys[i]);
    path->restoring = true;
    return EM_ROOM_MADE;
}

bool em_cache_finish_restoring(em_cache *cache, em_path *path) {
    if (!path->restoring)
        return true;
    const int block_tokens = cache->trie.block_tokens;
    int length = path->length;
    for (int block = path->length / block_tokens; block < path->table.count; block++) {
        const em_node *node = node_at(cache, path, block);
        if (node->moving)
            return false;
        if (node->transfer.done && length == block * block_tokens)
            length += node->transfer.key.count;
    }
    path->restoring = false;
    em_cache_commit(cache, path, length);
    shorten_table(cache, path, EM_DIVIDE_UP(length, block_tokens));
    return true;
}

em_room em_cache_look_up(em_cache *cache, em_path *path, emtri_error *error) {
    const int block_tokens = cache->trie.block_tokens;
    if (path->length % block_tokens != 0)
        return EM_ROOM_MADE;
    int common;
    for (em_node *node; (node = match_next(cache, path, &common)) && common == block_tokens;) {
        if (take(cache, path, node) != EM_ROOM_MADE)
            return EM_ROOM_NONE;
        save_if_missing(cache, node);
    }
    em_page_key keys[RESTORE_PAGES];
    const int count = cache->disk ? find_on_disk(cache, path, keys) : 0;
    if (count > 0 && keys[0].count > common)
        return start_restoring(cache, path, keys, count, error);
    return take_part(cache, path, error);
}

void em_cache_settle(em_cache *cache) {
    for (em_transfer *transfer; cache->moving_pages > 0 && (transfer = em_disk_collect(cache->disk));) {
        em_node *node = EM_ITEM_OF(transfer, em_node, transfer);
        node->moving = false;
        cache->moving_pages--;
        em_trie_prune(&cache->trie, node);
    }
    em_trie_trim(&cache->trie);
}
