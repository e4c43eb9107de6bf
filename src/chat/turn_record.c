#include "chat/turn_record.h"

#include "engine/serving/page_key.h"

#include <assert.h>
#include <stdlib.h>

static_assert(sizeof(em_turn_record) == 48, "the header is stored as it lies in memory");

static const char magic[8] = {'E', 'M', 'T', 'R', 'I', 'T', 'R', 'N'};
enum { VERSION = 1 };

static size_t checked_bytes(const em_turn_record *record) {
    return sizeof *record + record->count * sizeof *record->tokens;
}

size_t em_turn_record_bytes(const em_turn_record *record) {
    return checked_bytes(record) + sizeof(em_digest);
}

em_turn_record *em_turn_record_create(em_turn_key key, const int32_t *tokens, int count) {
    const em_turn_record head = {.version = VERSION, .count = count, .key = key};
    em_turn_record *record = malloc(em_turn_record_bytes(&head));
    if (!record)
        return NULL;
    *record = head;
    memcpy(record->magic, magic, sizeof magic);
    memcpy(record->tokens, tokens, count * sizeof *tokens);
    const em_digest checksum = em_digest_of(record, checked_bytes(record));
    memcpy(record->tokens + count, &checksum, sizeof checksum);
    return record;
}

em_turn_record *em_turn_record_copy(const em_turn_record *record) {
    return em_turn_record_create(record->key, record->tokens, (int)record->count);
}

bool em_turn_record_fits(const em_turn_record *record, uint64_t bytes) {
    return bytes >= sizeof *record && memcmp(record->magic, magic, sizeof magic) == 0 && record->version == VERSION &&
           record->count >= 1 && bytes == em_turn_record_bytes(record);
}

bool em_turn_record_is_intact(const em_turn_record *record, int vocabulary) {
    for (uint32_t i = 0; i < record->count; i++)
        if (record->tokens[i] < 0 || record->tokens[i] >= vocabulary)
            return false;
    const em_digest checksum = em_digest_of(record, checked_bytes(record));
    return memcmp(record->tokens + record->count, &checksum, sizeof checksum) == 0;
}
