// Moves pages between the backend and the cache folder, on threads of its own. One thread makes all these calls.
#pragma once

#include "base/background.h"
#include "engine/engine.h"
#include "engine/serving/page_folder.h"

typedef struct em_disk em_disk;

typedef enum { EM_SAVE, EM_RESTORE } em_direction;

// Between its start and its collection, it and the page's first `key.count` slots belong to the disk.
typedef struct em_transfer {
    struct em_transfer *next;
    em_direction direction;
    em_page_key key;
    int32_t page;
    int block;
    bool done; // whether it succeeded
} em_transfer;

// `bell` rings whenever a transfer can be collected.
emtri_status em_disk_create(em_disk **disk, const emtri_engine *engine, const char *path, uint64_t cap_bytes,
                            em_bell *bell, emtri_error *error);
// Completes the transfers that were started.
void em_disk_free(em_disk *disk);

em_digest em_disk_identity(const em_disk *disk);
em_page_folder *em_disk_folder(const em_disk *disk);

// Saves are made in order. Saving a page that is there already only notes its use.
void em_disk_start(em_disk *disk, em_transfer *transfer);
// A transfer that has ended, or NULL. It warns when saves begin to fail.
em_transfer *em_disk_collect(em_disk *disk);
