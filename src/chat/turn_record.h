// A generated turn's key and tokens, in memory as on disk. docs/cache.md describes the format.
#pragma once

#include "chat/turn_key.h"

#define EM_TURN_FILE_SUFFIX ".emtri-turn"

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t count;
    em_turn_key key;
    int32_t tokens[]; // followed by a checksum
} em_turn_record;

size_t em_turn_record_bytes(const em_turn_record *record);

// Both give NULL if memory runs out. Free the record with free().
em_turn_record *em_turn_record_create(em_turn_key key, const int32_t *tokens, int count);
em_turn_record *em_turn_record_copy(const em_turn_record *record);

// Whether the header of a file of `bytes` is one of this version and size.
bool em_turn_record_fits(const em_turn_record *record, uint64_t bytes);
// For one that fits: whether its checksum holds, and its tokens are below `vocabulary`.
bool em_turn_record_is_intact(const em_turn_record *record, int vocabulary);
