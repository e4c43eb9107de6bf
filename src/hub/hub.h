// One repository on one hub: where it is, where its cache is, and how to talk to it.
#pragma once

#include "base/path.h"
#include "emtri/hub.h"

enum { EM_NAME_BYTES = 256, EM_TOKEN_BYTES = 4096, EM_URL_BYTES = 8192 };

typedef struct {
    char text[EM_URL_BYTES];
} em_url;

typedef struct {
    char repository[EM_NAME_BYTES]; // OWNER/NAME
    char endpoint[EM_NAME_BYTES];   // without a last slash
    char token[EM_TOKEN_BYTES];     // empty: none
    em_path folder, lock_folder;    // the repository's in the cache
    const char *certificates;       // a file of those to trust; NULL: the system's
    bool is_foreign;                // not the hub that Hugging Face's own programs would use
    bool offline;
    int connections, attempts;
    double retry_seconds;
    emtri_observer observer; // for warnings
    bool (*progress)(void *user, const emtri_download_progress *progress);
} em_hub;

// Fills in from the environment what `options`, which may be NULL, leave open. It touches neither network nor cache.
emtri_status em_hub_prepare(em_hub *hub, const char *repository, const emtri_hub_options *options, emtri_error *error);

// `route` follows /api/models/OWNER/NAME/.
em_url em_hub_api_url(const em_hub *hub, const char *route);
// `path` has passed em_is_safe_path.
em_url em_hub_file_url(const em_hub *hub, const char *commit, const char *path);

// Whether a path that a server has named stays inside the folder that it is joined to.
bool em_is_safe_path(const char *path);
// Whether `text`, which may be NULL, is exactly `count` lower-case hexadecimal digits.
bool em_is_hex(const char *text, size_t count);
