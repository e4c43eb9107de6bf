#include "engine/serving/page_file.h"

#include "base/util.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static_assert(sizeof(em_page_file) == 64, "the header is stored as it lies in memory");

static const char magic[8] = {'E', 'M', 'T', 'R', 'I', 'P', 'G', 'E'};
enum { HALF_DIGITS = 16 };

void em_page_name_write(char name[EM_PAGE_NAME_BYTES], em_digest digest) {
    snprintf(name, EM_PAGE_NAME_BYTES, "%016" PRIx64 "%016" PRIx64 EM_PAGE_FILE_SUFFIX, digest.high, digest.low);
}

static uint64_t read_half(const char *digits) {
    char half[HALF_DIGITS + 1] = {0};
    memcpy(half, digits, HALF_DIGITS);
    return strtoull(half, NULL, 16);
}

bool em_page_name_read(const char *name, em_digest *digest) {
    const size_t digits = strspn(name, "0123456789abcdef");
    if (digits != 2 * HALF_DIGITS || strcmp(name + digits, EM_PAGE_FILE_SUFFIX) != 0)
        return false;
    *digest = (em_digest){read_half(name), read_half(name + HALF_DIGITS)};
    return true;
}

size_t em_page_file_head_bytes(const em_page_format *format) {
    return sizeof(em_page_file) + format->block_tokens * sizeof(int32_t);
}

static size_t checked_bytes(const em_page_format *format) {
    return em_page_file_head_bytes(format) + format->plane_bytes;
}

size_t em_page_file_bytes(const em_page_format *format) {
    return checked_bytes(format) + sizeof(em_digest);
}

void *em_page_file_planes(const em_page_format *format, em_page_file *file) {
    return file->tokens + format->block_tokens;
}

void em_page_file_seal(const em_page_format *format, em_page_file *file, const em_page_key *key, int block) {
    *file = (em_page_file){.version = EM_PAGE_FILE_VERSION,
                           .block = block,
                           .block_tokens = format->block_tokens,
                           .count = key->count,
                           .plane_bytes = format->plane_bytes,
                           .identity = format->identity,
                           .before = key->before};
    memcpy(file->magic, magic, sizeof magic);
    for (int slot = 0; slot < format->block_tokens; slot++)
        file->tokens[slot] = slot < key->count ? key->tokens[slot] : 0;
    const em_digest checksum = em_digest_of(file, checked_bytes(format));
    memcpy((uint8_t *)file + checked_bytes(format), &checksum, sizeof checksum);
}

bool em_page_file_is_known(const em_page_file *file) {
    return memcmp(file->magic, magic, sizeof magic) == 0 && file->version == EM_PAGE_FILE_VERSION;
}

bool em_page_file_fits(const em_page_format *format, const em_page_file *file, uint64_t bytes) {
    return bytes == em_page_file_bytes(format) && em_page_file_is_known(file) &&
           em_digest_compare(file->identity, format->identity) == 0 &&
           file->block_tokens == (uint32_t)format->block_tokens && file->plane_bytes == format->plane_bytes &&
           file->count >= 1 && file->count <= file->block_tokens;
}

em_page_key em_page_file_key(const em_page_file *file) {
    return (em_page_key){.before = file->before, .tokens = file->tokens, .count = (int)file->count};
}

bool em_page_file_is_intact(const em_page_format *format, const em_page_file *file) {
    const em_digest checksum = em_digest_of(file, checked_bytes(format));
    return memcmp((const uint8_t *)file + checked_bytes(format), &checksum, sizeof checksum) == 0;
}
