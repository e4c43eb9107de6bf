#include "engine/serving/page_file.h"

#include "base/util.h"

#include <assert.h>

static_assert(sizeof(em_page_file) == 64, "the header is stored as it lies in memory");

static const char magic[8] = {'E', 'M', 'T', 'R', 'I', 'P', 'G', 'E'};

em_page_version em_page_version_for(const em_page_key *key) {
    return em_page_has_seen(key) ? EM_SEEN_PAGE_VERSION : EM_TEXT_PAGE_VERSION;
}

static size_t tokens_end(size_t block_tokens) {
    return sizeof(em_page_file) + block_tokens * sizeof(int32_t);
}

// NULL in a text page.
static em_digest *runs_of(const em_page_file *file) {
    const size_t offset = EM_ROUND_UP(tokens_end(file->block_tokens), sizeof(uint64_t));
    return file->version == EM_SEEN_PAGE_VERSION ? (em_digest *)((const uint8_t *)file + offset) : NULL;
}

size_t em_page_file_head_bytes(const em_page_format *format, em_page_version version) {
    const size_t bytes = tokens_end(format->block_tokens);
    if (version == EM_TEXT_PAGE_VERSION)
        return bytes;
    return EM_ROUND_UP(bytes, sizeof(uint64_t)) + format->block_tokens * sizeof(em_digest);
}

static size_t checked_bytes(const em_page_format *format, em_page_version version) {
    return em_page_file_head_bytes(format, version) + format->plane_bytes;
}

size_t em_page_file_bytes(const em_page_format *format, em_page_version version) {
    return checked_bytes(format, version) + sizeof(em_digest);
}

void em_page_file_begin(const em_page_format *format, em_page_file *file, const em_page_key *key, int block) {
    const em_page_version version = em_page_version_for(key);
    memset(file, 0, em_page_file_head_bytes(format, version));
    *file = (em_page_file){.version = version,
                           .block = block,
                           .block_tokens = format->block_tokens,
                           .count = key->count,
                           .plane_bytes = format->plane_bytes,
                           .identity = format->identity,
                           .before = key->before};
    memcpy(file->magic, magic, sizeof magic);
    em_page_copy_tokens(key, file->tokens, runs_of(file));
}

void *em_page_file_planes(const em_page_format *format, em_page_file *file) {
    return (uint8_t *)file + em_page_file_head_bytes(format, file->version);
}

void em_page_file_seal(const em_page_format *format, em_page_file *file) {
    const size_t bytes = checked_bytes(format, file->version);
    const em_digest checksum = em_digest_of(file, bytes);
    memcpy((uint8_t *)file + bytes, &checksum, sizeof checksum);
}

bool em_page_file_is_known(const em_page_file *file) {
    return memcmp(file->magic, magic, sizeof magic) == 0 &&
           (file->version == EM_TEXT_PAGE_VERSION || file->version == EM_SEEN_PAGE_VERSION);
}

static bool header_fits(const em_page_format *format, const em_page_file *file, uint64_t bytes) {
    return bytes >= sizeof *file && em_page_file_is_known(file) && bytes == em_page_file_bytes(format, file->version) &&
           em_digest_compare(file->identity, format->identity) == 0 &&
           file->block_tokens == (uint32_t)format->block_tokens && file->plane_bytes == format->plane_bytes &&
           file->count >= 1 && file->count <= file->block_tokens;
}

bool em_page_file_fits(const em_page_format *format, const em_page_file *file, uint64_t bytes) {
    if (!header_fits(format, file, bytes))
        return false;
    const em_page_key key = em_page_file_key(file);
    return em_page_version_for(&key) == file->version;
}

em_page_key em_page_file_key(const em_page_file *file) {
    return (em_page_key){
        .before = file->before, .tokens = file->tokens, .runs = runs_of(file), .count = (int)file->count};
}

bool em_page_file_is_intact(const em_page_format *format, const em_page_file *file) {
    const size_t bytes = checked_bytes(format, file->version);
    const em_digest checksum = em_digest_of(file, bytes);
    return memcmp((const uint8_t *)file + bytes, &checksum, sizeof checksum) == 0;
}
