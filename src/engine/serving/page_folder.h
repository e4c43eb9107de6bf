// The pages that one engine can use in a folder: an index of them, and their reading and writing. The folder is the
// truth and the index only a hint, since another server may be at work there too.
#pragma once

#include "emtri.h"
#include "engine/serving/page_file.h"

typedef struct em_page_folder em_page_folder;

// `path` was prepared with em_private_folder_prepare.
emtri_status em_page_folder_open(em_page_folder **folder, const char *path, uint64_t cap_bytes,
                                 const em_page_format *format, emtri_error *error);
void em_page_folder_close(em_page_folder *folder);

// From any thread, without touching the disk: how many tokens are stored, and how many of a key's.
int64_t em_page_folder_tokens(em_page_folder *folder);
int em_page_folder_match(em_page_folder *folder, const em_page_key *key);

// From any thread: reads and checks a page that begins with the key's tokens. A page that fails is forgotten.
bool em_page_folder_read(em_page_folder *folder, const em_page_key *key, em_page_file *file);

// The rest is for one thread at a time.
// Notes that a page which begins with the key's tokens was used. False if there is none.
bool em_page_folder_touch(em_page_folder *folder, const em_page_key *key);
// Writes a sealed page, unless the one before it is missing or the cap leaves no room for both.
emtri_status em_page_folder_write(em_page_folder *folder, const em_page_file *file, bool *written, emtri_error *error);
