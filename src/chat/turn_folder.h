// The generated turns in a cache folder, a file each. A thread of its own writes them. Every call is thread-safe.
#pragma once

#include "chat/turn_record.h"

typedef struct em_turn_folder em_turn_folder;

// Of the turns that differ only in their reasoning, the first is found by its meaning alone.
typedef enum { EM_FIRST_TURN, EM_LATER_TURN } em_turn_rank;

// The part of a cache folder's size limit that is set aside for turns. It may be 0.
uint64_t em_turn_folder_share(uint64_t folder_bytes);

// `path` was prepared with em_private_folder_prepare, and `cap_bytes` is a share above 0.
emtri_status em_turn_folder_open(em_turn_folder **folder, const char *path, uint64_t cap_bytes, int vocabulary,
                                 emtri_error *error);
// Completes the writes.
void em_turn_folder_close(em_turn_folder *folder);

// NULL if it is missing or damaged, or memory runs out. Free the record with free().
em_turn_record *em_turn_folder_read(const em_turn_folder *folder, em_turn_key key, em_turn_rank rank);

// Has a copy written, or its use noted if it is there already. It does not wait, and a failure is only a later miss.
void em_turn_folder_keep(em_turn_folder *folder, const em_turn_record *record, em_turn_rank rank);
