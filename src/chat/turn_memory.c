#include "chat/turn_memory.h"

#include "base/scan.h"
#include "base/system.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
    BUCKETS = 1 << 14,
    MAX_BUCKET_TURNS = 256, // one prompt, asked again and again, must not slow its look-ups
};

// What a turn means: its scope, history, text and calls, spelled in one fixed way.
typedef struct {
    em_string meaning, reasoning;
    size_t bucket;
} turn_key;

typedef struct remembered {
    TAILQ_ENTRY(remembered) in_bucket, by_use;
    turn_key key;
    size_t bytes;
    int count;
    int32_t tokens[]; // followed by the key's bytes
} remembered;

typedef TAILQ_HEAD(turn_list, remembered) turn_list;

typedef struct em_turn_store {
    em_turn_memory unscoped;
    uint64_t seed;
    size_t capacity_bytes;
    pthread_mutex_t lock; // for what follows
    size_t bytes;
    turn_list by_use;           // the least lately used first
    turn_list buckets[BUCKETS]; // the oldest first
} turn_store;

// ---- Meaning ----

static void write_meaning(em_buffer *out, json_t *value);

static void write_text(em_buffer *out, em_string text) {
    em_buffer_append_text(out, "\"");
    em_json_write_escaped(out, text);
    em_buffer_append_text(out, "\"");
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// By name, and without the null ones.
static void write_members(em_buffer *out, json_t *object) {
    const char **names = calloc(json_object_size(object) + 1, sizeof *names);
    if (!names) {
        out->failed = true;
        return;
    }
    size_t count = 0;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
        if (!json_is_null(json_object_iter_value(member)))
            names[count++] = json_object_iter_key(member);
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++) {
        write_text(out, em_string_of(names[i]));
        write_meaning(out, json_object_get(object, names[i]));
    }
    free(names);
}

static void write_meaning(em_buffer *out, json_t *value) {
    if (json_is_object(value)) {
        em_buffer_append_text(out, "{");
        write_members(out, value);
    } else if (json_is_array(value)) {
        em_buffer_append_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++)
            write_meaning(out, json_array_get(value, i));
    } else if (json_is_real(value) && json_real_value(value) == floor(json_real_value(value))) {
        // JavaScript writes 1.0 as 1, and -0.0 as 0.
        char digits[DBL_MAX_10_EXP + 3];
        snprintf(digits, sizeof digits, "%.0f", json_real_value(value) + 0.0);
        em_buffer_append_text(out, digits);
    } else {
        em_json_write(out, value);
    }
    em_buffer_append_text(out, ";");
}

// The key borrows `meaning`.
static turn_key key_of(const em_turn_memory *memory, em_turn_view turn, em_buffer *meaning) {
    em_buffer_append(meaning, (em_string){(const char *)&memory->scope, sizeof memory->scope});
    em_buffer_append(meaning, (em_string){(const char *)&turn.history, sizeof turn.history});
    write_text(meaning, em_trim(turn.text));
    for (size_t i = 0; i < turn.call_count; i++) {
        write_meaning(meaning, turn.calls[i].name);
        write_meaning(meaning, turn.calls[i].arguments);
    }
    const em_string bytes = em_buffer_string(meaning);
    return (turn_key){bytes, em_trim(turn.reasoning),
                      XXH3_64bits_withSeed(bytes.data, bytes.length, memory->store->seed) % BUCKETS};
}

// ---- The store. These need the lock. ----

static void forget(turn_store *store, remembered *turn) {
    TAILQ_REMOVE(&store->buckets[turn->key.bucket], turn, in_bucket);
    TAILQ_REMOVE(&store->by_use, turn, by_use);
    store->bytes -= turn->bytes;
    free(turn);
}

// The oldest match, so that a conversation keeps getting the same tokens when the same turn is generated again.
static remembered *find(turn_store *store, turn_key key, bool any_reasoning) {
    remembered *turn;
    TAILQ_FOREACH(turn, &store->buckets[key.bucket], in_bucket) {
        if (em_strings_equal(turn->key.meaning, key.meaning) &&
            (any_reasoning || em_strings_equal(turn->key.reasoning, key.reasoning))) {
            TAILQ_REMOVE(&store->by_use, turn, by_use);
            TAILQ_INSERT_TAIL(&store->by_use, turn, by_use);
            return turn;
        }
    }
    return NULL;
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

// Takes over `turn`.
static void insert(turn_store *store, remembered *turn) {
    if (turn->bytes > store->capacity_bytes || find(store, turn->key, false)) {
        free(turn);
        return;
    }
    shrink_to(store, store->capacity_bytes - turn->bytes);
    make_room_in(store, &store->buckets[turn->key.bucket]);
    TAILQ_INSERT_TAIL(&store->buckets[turn->key.bucket], turn, in_bucket);
    TAILQ_INSERT_TAIL(&store->by_use, turn, by_use);
    store->bytes += turn->bytes;
}

// ---- The interface ----

em_turn_memory *em_turn_memory_create(size_t capacity_bytes) {
    turn_store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    store->unscoped.store = store;
    store->seed = em_fresh_seed();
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
    shrink_to(store, 0);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

uint64_t em_turn_memory_seed(const em_turn_memory *memory) {
    return memory->store->seed;
}

// NULL if memory runs out.
static remembered *copy_turn(turn_key key, const em_token_list *tokens) {
    const size_t token_bytes = tokens->count * sizeof *tokens->ids;
    const size_t bytes = sizeof(remembered) + token_bytes + key.meaning.length + key.reasoning.length;
    remembered *turn = malloc(bytes);
    if (!turn)
        return NULL;
    *turn = (remembered){.key = key, .bytes = bytes, .count = tokens->count};
    char *text = mempcpy(turn->tokens, tokens->ids, token_bytes);
    turn->key.meaning.data = memcpy(text, key.meaning.data, key.meaning.length);
    turn->key.reasoning.data = memcpy(text + key.meaning.length, key.reasoning.data, key.reasoning.length);
    return turn;
}

void em_turn_memory_add(em_turn_memory *memory, XXH128_hash_t history, const em_message *turn) {
    if (turn->generated.count == 0)
        return;
    const em_turn_view view = {history, em_buffer_string(&turn->reasoning), em_buffer_string(&turn->text), turn->calls,
                               turn->call_count};
    em_buffer meaning = {0};
    const turn_key key = key_of(memory, view, &meaning);
    remembered *copy = meaning.failed ? NULL : copy_turn(key, &turn->generated);
    em_buffer_free(&meaning);
    if (!copy)
        return;
    pthread_mutex_lock(&memory->store->lock);
    insert(memory->store, copy);
    pthread_mutex_unlock(&memory->store->lock);
}

em_token_list em_turn_memory_recall(em_turn_memory *memory, em_turn_view turn) {
    em_token_list tokens = {0};
    em_buffer meaning = {0};
    const turn_key key = key_of(memory, turn, &meaning);
    pthread_mutex_lock(&memory->store->lock);
    const remembered *found = meaning.failed ? NULL : find(memory->store, key, key.reasoning.length == 0);
    if (found)
        tokens.ids = em_grow(NULL, &tokens.capacity, found->count, sizeof *tokens.ids);
    if (tokens.ids) {
        memcpy(tokens.ids, found->tokens, found->count * sizeof *tokens.ids);
        tokens.count = found->count;
    }
    pthread_mutex_unlock(&memory->store->lock);
    em_buffer_free(&meaning);
    return tokens;
}
