#include "chat/turn_folder.h"

#include "base/background.h"
#include "base/private_file.h"
#include "engine/serving/shelf.h"

#include <stdlib.h>
#include <sys/queue.h>

// A turn of 20 tokens takes one block of the disk, and their pages on M3 take 650.
enum { BLOCK_BYTES = 4096, FOLDER_SHARES = 256, MAX_FILES = 1 << 16 };

typedef struct pending {
    STAILQ_ENTRY(pending) link;
    em_turn_record *record;
    em_turn_rank rank;
} pending;

struct em_turn_folder {
    em_shelf shelf; // its totals are the writer's
    int vocabulary;
    pthread_t writer;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, pending) queue;
    uint64_t queued_bytes;
    bool stopping;
};

uint64_t em_turn_folder_share(uint64_t folder_bytes) {
    return EM_MIN(folder_bytes / FOLDER_SHARES / BLOCK_BYTES, MAX_FILES) * BLOCK_BYTES;
}

static em_digest name_of(em_turn_key key, em_turn_rank rank) {
    return rank == EM_FIRST_TURN ? key.meaning : em_secure_digest(&key, sizeof key);
}

// ---- Reading ----

// NULL unless it is a turn's file that the cap allows.
static em_turn_record *read_whole(const em_shelf *shelf, const char *path) {
    em_turn_record head;
    em_file_facts facts;
    if (!em_private_read(path, &head, sizeof head, &facts) || !em_turn_record_fits(&head, facts.bytes) ||
        facts.bytes > shelf->cap_bytes)
        return NULL;
    const size_t bytes = facts.bytes;
    em_turn_record *record = malloc(bytes);
    // Another server may have replaced it in between.
    if (record && em_private_read(path, record, bytes, &facts) && facts.bytes == bytes &&
        em_turn_record_fits(record, bytes))
        return record;
    free(record);
    return NULL;
}

em_turn_record *em_turn_folder_read(const em_turn_folder *folder, em_turn_key key, em_turn_rank rank) {
    const em_digest name = name_of(key, rank);
    const em_shelf_path path = em_shelf_path_of(&folder->shelf, name);
    em_turn_record *record = read_whole(&folder->shelf, path.text);
    if (record && em_digest_compare(name_of(record->key, rank), name) == 0 &&
        em_turn_record_is_intact(record, folder->vocabulary))
        return record;
    free(record);
    return NULL;
}

// ---- Writing ----

static bool is_stored(const em_turn_folder *folder, const em_turn_record *record, em_turn_rank rank) {
    em_turn_record *stored = em_turn_folder_read(folder, record->key, rank);
    const bool same =
        stored && stored->count == record->count && memcmp(stored, record, em_turn_record_bytes(record)) == 0;
    free(stored);
    return same;
}

static void save(em_turn_folder *folder, const em_turn_record *record, em_turn_rank rank) {
    em_shelf *shelf = &folder->shelf;
    const em_digest name = name_of(record->key, rank);
    const em_shelf_path path = em_shelf_path_of(shelf, name);
    if (is_stored(folder, record, rank) && em_private_touch(path.text))
        return;
    // Someone may have deleted the folder.
    if (!em_is_folder(shelf->folder))
        em_private_folder_prepare(shelf->folder, NULL);
    const size_t bytes = em_turn_record_bytes(record);
    if (em_shelf_needs_survey(shelf, bytes))
        em_shelf_survey(shelf, bytes, NULL, NULL);
    if (em_shelf_has_room(shelf, bytes))
        em_shelf_write(shelf, name, record, bytes, NULL);
}

// NULL when it is time to stop.
static pending *await_turn(em_turn_folder *folder) {
    pthread_mutex_lock(&folder->lock);
    while (STAILQ_EMPTY(&folder->queue) && !folder->stopping)
        pthread_cond_wait(&folder->changed, &folder->lock);
    pending *next = STAILQ_FIRST(&folder->queue);
    if (next) {
        STAILQ_REMOVE_HEAD(&folder->queue, link);
        folder->queued_bytes -= em_turn_record_bytes(next->record);
    }
    pthread_mutex_unlock(&folder->lock);
    return next;
}

static void *write_turns(void *argument) {
    em_turn_folder *folder = argument;
    for (pending *next; (next = await_turn(folder));) {
        save(folder, next->record, next->rank);
        free(next->record);
        free(next);
    }
    return NULL;
}

// False if more would be waiting than the folder can hold.
static bool enqueue(em_turn_folder *folder, pending *turn) {
    const size_t bytes = em_turn_record_bytes(turn->record);
    pthread_mutex_lock(&folder->lock);
    const bool fits = folder->queued_bytes + bytes <= folder->shelf.cap_bytes;
    if (fits) {
        STAILQ_INSERT_TAIL(&folder->queue, turn, link);
        folder->queued_bytes += bytes;
        pthread_cond_signal(&folder->changed);
    }
    pthread_mutex_unlock(&folder->lock);
    return fits;
}

void em_turn_folder_keep(em_turn_folder *folder, const em_turn_record *record, em_turn_rank rank) {
    pending *turn = malloc(sizeof *turn);
    if (!turn)
        return;
    *turn = (pending){.record = em_turn_record_copy(record), .rank = rank};
    if (turn->record && enqueue(folder, turn))
        return;
    free(turn->record);
    free(turn);
}

// ---- Opening and closing ----

static emtri_status start(em_turn_folder *folder, emtri_error *error) {
    if (!folder->shelf.folder)
        return EM_OUT_OF_MEMORY(error);
    EM_TRY(em_shelf_survey(&folder->shelf, 0, NULL, error));
    return em_background_start(&folder->writer, write_turns, folder, error);
}

static void free_folder(em_turn_folder *folder) {
    pthread_cond_destroy(&folder->changed);
    pthread_mutex_destroy(&folder->lock);
    free(folder->shelf.folder);
    free(folder);
}

emtri_status em_turn_folder_open(em_turn_folder **folder, const char *path, uint64_t cap_bytes, int vocabulary,
                                 emtri_error *error) {
    em_turn_folder *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (em_turn_folder){.shelf = {.folder = strdup(path),
                                       .suffix = EM_TURN_FILE_SUFFIX,
                                       .cap_bytes = cap_bytes,
                                       .least_file_bytes = BLOCK_BYTES},
                             .vocabulary = vocabulary,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&made->queue);
    const emtri_status status = start(made, error);
    if (status == EMTRI_OK)
        *folder = made;
    else
        free_folder(made);
    return status;
}

void em_turn_folder_close(em_turn_folder *folder) {
    if (!folder)
        return;
    pthread_mutex_lock(&folder->lock);
    folder->stopping = true;
    pthread_cond_signal(&folder->changed);
    pthread_mutex_unlock(&folder->lock);
    pthread_join(folder->writer, NULL);
    free_folder(folder);
}
