// The format of a page on disk, as docs/cache.md describes it: a header, the tokens, their runs if any is a seen one,
// the planes and a checksum.
#pragma once

#include "engine/serving/page_key.h"

#define EM_PAGE_FILE_SUFFIX ".emtri-page"

// Take new numbers when a layout changes, or the values that the model gives a page.
typedef enum { EM_TEXT_PAGE_VERSION = 1, EM_SEEN_PAGE_VERSION = 2 } em_page_version;

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t block; // which of its sequence's blocks it is
    uint32_t block_tokens, count;
    uint64_t plane_bytes;
    em_digest identity, before;
    int32_t tokens[]; // [block_tokens], zeros from `count` on
} em_page_file;

// What all pages of one engine have in common.
typedef struct {
    em_digest identity;
    int block_tokens;
    uint64_t plane_bytes;
} em_page_format;

em_page_version em_page_version_for(const em_page_key *key);
// Those of EM_SEEN_PAGE_VERSION are the larger.
size_t em_page_file_head_bytes(const em_page_format *format, em_page_version version); // up to the planes
size_t em_page_file_bytes(const em_page_format *format, em_page_version version);

// A file is made in this order: its head, its planes and its checksum.
void em_page_file_begin(const em_page_format *format, em_page_file *file, const em_page_key *key, int block);
void *em_page_file_planes(const em_page_format *format, em_page_file *file);
void em_page_file_seal(const em_page_format *format, em_page_file *file);

// Whether the header is of one of these versions, whichever engine wrote it.
bool em_page_file_is_known(const em_page_file *file);
// Whether the head and the file's size are of this format.
bool em_page_file_fits(const em_page_format *format, const em_page_file *file, uint64_t bytes);
// These two are for a file that fits.
em_page_key em_page_file_key(const em_page_file *file);
bool em_page_file_is_intact(const em_page_format *format, const em_page_file *file);
