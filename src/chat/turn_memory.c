#include "chat/turn_memory.h"

#include "base/scan.h"
#include "base/system.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
    BUCKETS = 1 << 14,
    MAX_BUCKET_TURNS = 256, // one prompt, asked again and again, must not slow its look-ups
    KEEP_SECONDS = 60,      // every request recalls all its turns, and the folder need not hear of each
};

typedef struct remembered {
    TAILQ_ENTRY(remembered) in_bucket, by_use;
    em_turn_record *record;
    double keep_at; // when the folder is next told of its use
} remembered;

typedef TAILQ_HEAD(turn_list, remembered) turn_list;

typedef struct em_turn_store {
    em_turn_memory unscoped;
    em_digest salt;
    em_turn_folder *folder; // or NULL
    size_t capacity_bytes;

    pthread_mutex_t lock; // for what follows
    size_t bytes;
    turn_list by_use;           // the least lately used first
    turn_list buckets[BUCKETS]; // the oldest first
} turn_store;

// ---- The store. These need the lock. ----

static turn_list *bucket_of(turn_store *store, em_turn_key key) {
    return &store->buckets[key.meaning.low % BUCKETS];
}

static size_t bytes_for(const em_turn_record *record) {
    return sizeof(remembered) + em_turn_record_bytes(record);
}

static void forget(turn_store *store, remembered *turn) {
    TAILQ_REMOVE(bucket_of(store, turn->record->key), turn, in_bucket);
    TAILQ_REMOVE(&store->by_use, turn, by_use);
    store->bytes -= bytes_for(turn->record);
    free(turn->record);
    free(turn);
}

// The oldest match, so that a conversation keeps getting the same tokens when the same turn is generated again.
static remembered *find(turn_store *store, em_turn_key key, bool any_reasoning) {
    remembered *turn;
    TAILQ_FOREACH(turn, bucket_of(store, key), in_bucket) {
        const em_turn_key *own = &turn->record->key;
        if (em_digest_compare(own->meaning, key.meaning) == 0 &&
            (any_reasoning || em_digest_compare(own->reasoning, key.reasoning) == 0))
            return turn;
    }
    return NULL;
}

static void note_use(turn_store *store, remembered *turn) {
    TAILQ_REMOVE(&store->by_use, turn, by_use);
    TAILQ_INSERT_TAIL(&store->by_use, turn, by_use);
    if (!store->folder || emtri_seconds() < turn->keep_at)
        return;
    turn->keep_at = emtri_seconds() + KEEP_SECONDS;
    const bool is_first = find(store, turn->record->key, true) == turn;
    em_turn_folder_keep(store->folder, turn->record, is_first ? EM_FIRST_TURN : EM_LATER_TURN);
}

static void make_room_in(turn_store *store, turn_list *bucket) {
    int neighbours = 0;
    for (const remembered *turn = TAILQ_FIRST(bucket); turn; turn = TAILQ_NEXT(turn, in_bucket))
        neighbours++;
    if (neighbours == MAX_BUCKET_TURNS)
        forget(store, TAILQ_FIRST(bucket));
}

static void shrink_to(turn_store *store, size_t bytes) {
    for (remembered *turn = TAILQ_FIRST(&store->by_use), *next; turn && store->bytes > bytes; turn = next) {
        next = TAILQ_NEXT(turn, by_use);
        forget(store, turn);
    }
}

// Takes over the record, unless it gives NULL.
static remembered *insert(turn_store *store, em_turn_record *record) {
    const size_t bytes = bytes_for(record);
    remembered *turn = bytes <= store->capacity_bytes ? calloc(1, sizeof *turn) : NULL;
    if (!turn)
        return NULL;
    turn->record = record;
    shrink_to(store, store->capacity_bytes - bytes);
    make_room_in(store, bucket_of(store, record->key));
    TAILQ_INSERT_TAIL(bucket_of(store, record->key), turn, in_bucket);
    TAILQ_INSERT_TAIL(&store->by_use, turn, by_use);
    store->bytes += bytes;
    return turn;
}

// ---- These take the lock. ----

// Takes over the record, which may be NULL.
static void remember(turn_store *store, em_turn_record *record) {
    if (!record)
        return;
    pthread_mutex_lock(&store->lock);
    remembered *turn = find(store, record->key, false);
    if (!turn)
        turn = insert(store, record);
    if (turn)
        note_use(store, turn);
    if (!turn || turn->record != record)
        free(record);
    pthread_mutex_unlock(&store->lock);
}

static em_token_list recall(turn_store *store, em_turn_key key, bool any_reasoning) {
    em_token_list tokens = {0};
    pthread_mutex_lock(&store->lock);
    remembered *found = find(store, key, any_reasoning);
    if (found)
        tokens.ids = em_grow(NULL, &tokens.capacity, found->record->count, sizeof *tokens.ids);
    if (tokens.ids) {
        tokens.count = (int)found->record->count;
        memcpy(tokens.ids, found->record->tokens, tokens.count * sizeof *tokens.ids);
        note_use(store, found);
    }
    pthread_mutex_unlock(&store->lock);
    return tokens;
}

// ---- The interface ----

em_turn_memory *em_turn_memory_create(size_t capacity_bytes) {
    turn_store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    store->unscoped.store = store;
    store->salt.low = em_fresh_seed();
    store->capacity_bytes = capacity_bytes;
    pthread_mutex_init(&store->lock, NULL);
    TAILQ_INIT(&store->by_use);
    for (size_t i = 0; i < BUCKETS; i++)
        TAILQ_INIT(&store->buckets[i]);
    return &store->unscoped;
}

void em_turn_memory_free(em_turn_memory *memory) {
    if (!memory)
        return;
    turn_store *store = memory->store;
    em_turn_folder_close(store->folder);
    shrink_to(store, 0);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

void em_turn_memory_use_folder(em_turn_memory *memory, em_turn_folder *folder, em_digest identity) {
    memory->store->folder = folder;
    memory->store->salt = identity;
}

uint64_t em_turn_memory_seed(const em_turn_memory *memory) {
    return memory->store->salt.low;
}

void em_turn_memory_add(em_turn_memory *memory, XXH128_hash_t history, const em_message *turn) {
    const em_turn_view view = {history, em_buffer_string(&turn->reasoning), em_buffer_string(&turn->text), turn->calls,
                               turn->call_count};
    em_turn_key key;
    if (turn->generated.count > 0 && em_turn_key_make(&key, memory->store->salt, memory->scope, view))
        remember(memory->store, em_turn_record_create(key, turn->generated.ids, turn->generated.count));
}

em_token_list em_turn_memory_recall(em_turn_memory *memory, em_turn_view turn) {
    turn_store *store = memory->store;
    em_turn_key key;
    if (!em_turn_key_make(&key, store->salt, memory->scope, turn))
        return (em_token_list){0};
    const bool any_reasoning = em_trim(turn.reasoning).length == 0;
    em_token_list tokens = recall(store, key, any_reasoning);
    // The first is read even where a later one is meant, so that it stays the first.
    const em_turn_rank last = any_reasoning ? EM_FIRST_TURN : EM_LATER_TURN;
    for (em_turn_rank rank = EM_FIRST_TURN; store->folder && !tokens.ids && rank <= last; rank++) {
        remember(store, em_turn_folder_read(store->folder, key, rank));
        tokens = recall(store, key, any_reasoning);
    }
    return tokens;
}
