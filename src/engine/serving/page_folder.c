#include "engine/serving/page_folder.h"

#include "base/error.h"
#include "base/private_file.h"
#include "base/util.h"
#include "engine/serving/shelf.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_FILES = 1 << 17 };

typedef struct {
    em_page_key key;
    em_digest runs[]; // if it has seen tokens; then the tokens
} index_entry;

typedef struct {
    em_tree pages;
    int64_t tokens;
} page_index;

struct em_page_folder {
    em_shelf shelf;
    em_page_format format;
    bool rechecked; // since the last page was written

    pthread_mutex_t lock;
    page_index index;
};

// NULL without memory for the entry, and the page is then a miss.
static em_page_key *index_add(page_index *index, const em_page_key *key) {
    const int run_count = em_page_has_seen(key) ? key->count : 0;
    index_entry *entry = malloc(sizeof *entry + run_count * sizeof *key->runs + key->count * sizeof *key->tokens);
    if (!entry)
        return NULL;
    int32_t *tokens = (int32_t *)(entry->runs + run_count);
    entry->key = (em_page_key){.before = key->before, .tokens = tokens, .runs = entry->runs, .count = key->count};
    em_page_copy_tokens(key, tokens, entry->runs);
    em_tree_insert(&index->pages, &entry->key.link);
    index->tokens += key->count;
    return &entry->key;
}

static void index_remove(page_index *index, em_page_key *key) {
    em_tree_remove(&index->pages, &key->link);
    index->tokens -= key->count;
    free(EM_ITEM_OF(key, index_entry, key));
}

static void index_clear(page_index *index) {
    while (index->pages.root)
        index_remove(index, EM_ITEM_OF(em_tree_first(&index->pages), em_page_key, link));
}

static uint64_t file_bytes_for(const em_page_folder *folder, const em_page_key *key) {
    return em_page_file_bytes(&folder->format, em_page_version_for(key));
}

typedef struct {
    const em_page_format *format;
    em_page_file *head;
    page_index index;
} findings;

static void note_found(void *user, em_shelved_file *file) {
    findings *found = user;
    if (file->bytes < sizeof *found->head || !em_page_file_is_known(found->head))
        return;
    file->follows = found->head->before;
    file->depth = found->head->block;
    if (!em_page_file_fits(found->format, found->head, file->bytes))
        return;
    const em_page_key key = em_page_file_key(found->head);
    if (em_digest_compare(em_page_digest(&key), file->name) == 0)
        file->note = index_add(&found->index, &key);
}

static void note_deleted(void *user, void *note) {
    index_remove(&((findings *)user)->index, note);
}

// Makes the index anew, and room for a page of `file_bytes`.
static emtri_status survey(em_page_folder *folder, uint64_t file_bytes, emtri_error *error) {
    const size_t head_bytes = em_page_file_head_bytes(&folder->format, EM_SEEN_PAGE_VERSION);
    findings found = {.format = &folder->format, .head = malloc(head_bytes), .index.pages = em_page_set()};
    if (!found.head)
        return EM_OUT_OF_MEMORY(error);
    const em_shelf_reader reader = {found.head, head_bytes, note_found, note_deleted, &found};
    const emtri_status status = em_shelf_survey(&folder->shelf, file_bytes, &reader, error);
    free(found.head);
    EM_TRY(status);
    pthread_mutex_lock(&folder->lock);
    page_index old = folder->index;
    folder->index = found.index;
    pthread_mutex_unlock(&folder->lock);
    index_clear(&old);
    return EMTRI_OK;
}

emtri_status em_page_folder_open(em_page_folder **folder, const char *path, uint64_t cap_bytes,
                                 const em_page_format *format, emtri_error *error) {
    const size_t page_bytes = em_page_file_bytes(format, EM_TEXT_PAGE_VERSION);
    if (cap_bytes < page_bytes)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the cache folder's size limit is less than one page of %zu bytes",
                       page_bytes);
    em_page_folder *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (em_page_folder){.shelf = {.folder = strdup(path),
                                       .suffix = EM_PAGE_FILE_SUFFIX,
                                       .cap_bytes = cap_bytes,
                                       .least_file_bytes = cap_bytes / MAX_FILES},
                             .format = *format,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .index.pages = em_page_set()};
    const emtri_status status = made->shelf.folder ? survey(made, 0, error) : EM_OUT_OF_MEMORY(error);
    if (status == EMTRI_OK)
        *folder = made;
    else
        em_page_folder_close(made);
    return status;
}

void em_page_folder_close(em_page_folder *folder) {
    if (!folder)
        return;
    index_clear(&folder->index);
    pthread_mutex_destroy(&folder->lock);
    free(folder->shelf.folder);
    free(folder);
}

int64_t em_page_folder_tokens(em_page_folder *folder) {
    pthread_mutex_lock(&folder->lock);
    const int64_t tokens = folder->index.tokens;
    pthread_mutex_unlock(&folder->lock);
    return tokens;
}

int em_page_folder_match(em_page_folder *folder, const em_page_key *key) {
    pthread_mutex_lock(&folder->lock);
    const int count = em_page_set_match(&folder->index.pages, key).count;
    pthread_mutex_unlock(&folder->lock);
    return count;
}

// The digest of a page that begins with the key's tokens.
static bool find(em_page_folder *folder, const em_page_key *key, em_digest *digest) {
    pthread_mutex_lock(&folder->lock);
    const em_page_match match = em_page_set_match(&folder->index.pages, key);
    if (match.page)
        *digest = em_page_digest(match.page);
    pthread_mutex_unlock(&folder->lock);
    return match.page && match.count == key->count;
}

// Drops the page that `find` gives.
static void forget(em_page_folder *folder, const em_page_key *key) {
    pthread_mutex_lock(&folder->lock);
    const em_page_match match = em_page_set_match(&folder->index.pages, key);
    if (match.count == key->count)
        index_remove(&folder->index, match.page);
    pthread_mutex_unlock(&folder->lock);
}

static bool read_and_check(const em_page_folder *folder, em_digest digest, const em_page_key *key, em_page_file *file) {
    const em_page_format *format = &folder->format;
    const em_shelf_path path = em_shelf_path_of(&folder->shelf, digest);
    em_file_facts facts;
    if (!em_private_read(path.text, file, em_page_file_bytes(format, EM_SEEN_PAGE_VERSION), &facts) ||
        !em_page_file_fits(format, file, facts.bytes) || !em_page_file_is_intact(format, file))
        return false;
    const em_page_key stored = em_page_file_key(file);
    return em_page_common(&stored, key) == key->count;
}

bool em_page_folder_read(em_page_folder *folder, const em_page_key *key, em_page_file *file) {
    em_digest digest;
    if (!find(folder, key, &digest))
        return false;
    if (read_and_check(folder, digest, key, file))
        return true;
    forget(folder, key);
    return false;
}

bool em_page_folder_touch(em_page_folder *folder, const em_page_key *key) {
    em_digest digest;
    if (!find(folder, key, &digest))
        return false;
    const em_shelf_path path = em_shelf_path_of(&folder->shelf, digest);
    if (em_private_touch(path.text))
        return true;
    forget(folder, key);
    return false;
}

// Enters a page in the index, and deletes the partial one that it continues.
static void enter(em_page_folder *folder, const em_page_key *key) {
    em_digest outgrown_digest = {0};
    uint64_t outgrown_bytes = 0;
    pthread_mutex_lock(&folder->lock);
    em_page_key *beginning = em_page_set_find_beginning(&folder->index.pages, key);
    const bool outgrown = beginning && beginning->count < key->count;
    if (outgrown) {
        outgrown_digest = em_page_digest(beginning);
        outgrown_bytes = file_bytes_for(folder, beginning);
        index_remove(&folder->index, beginning);
    }
    index_add(&folder->index, key);
    pthread_mutex_unlock(&folder->lock);
    if (outgrown)
        em_shelf_remove(&folder->shelf, outgrown_digest, outgrown_bytes);
}

// Touching the page before it also keeps that one from being deleted in its favour.
static bool can_be_reached(const em_page_folder *folder, const em_page_file *file) {
    const em_shelf_path parent = em_shelf_path_of(&folder->shelf, file->before);
    return file->block == 0 || em_private_touch(parent.text);
}

static emtri_status write_page(em_page_folder *folder, const em_page_file *file, bool *written, emtri_error *error) {
    const em_page_key key = em_page_file_key(file);
    const uint64_t bytes = file_bytes_for(folder, &key);
    if (bytes > folder->shelf.cap_bytes || !can_be_reached(folder, file))
        return EMTRI_OK;
    if (em_shelf_needs_survey(&folder->shelf, bytes)) {
        EM_TRY(survey(folder, bytes, error));
        if (!em_shelf_has_room(&folder->shelf, bytes) || !can_be_reached(folder, file))
            return EMTRI_OK;
    }
    EM_TRY(em_shelf_write(&folder->shelf, em_page_digest(&key), file, bytes, error));
    enter(folder, &key);
    *written = true;
    return EMTRI_OK;
}

emtri_status em_page_folder_write(em_page_folder *folder, const em_page_file *file, bool *written, emtri_error *error) {
    *written = false;
    const emtri_status status = write_page(folder, file, written, error);
    // Someone may have deleted pages, or the folder. They are saved anew only once the index knows.
    if (!*written && !folder->rechecked && em_private_folder_prepare(folder->shelf.folder, NULL) == EMTRI_OK)
        survey(folder, 0, NULL);
    folder->rechecked = !*written;
    return status;
}
