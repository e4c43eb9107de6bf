// Searching for a file that was downloaded with a model, such as its vision file or its draft.
#pragma once

#include "base/path.h"
#include "base/util.h"

typedef struct {
    // Of two candidates in one folder, the one of the higher merit is tried first. Negative: it is none.
    int (*merit)(void *user, const char *path);
    emtri_status (*try_file)(void *user, const char *path, emtri_error *error);
    void *user;
    // Set by the search:
    bool found, refused_one;
    emtri_error refusal; // of the likeliest one
} em_search;

// Tries candidates, the nearest first, until one will do. It fails only for a lack of memory.
emtri_status em_search_near(em_search *search, const char *model_path, emtri_error *error);
