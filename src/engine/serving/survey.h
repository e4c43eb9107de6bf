// Goes through a folder of pages, whoever wrote them, and trims it to a size.
#pragma once

#include "emtri.h"
#include "engine/serving/page_file.h"

typedef struct {
    const char *folder;
    const em_page_format *format;
    uint64_t cap_bytes;        // above this, pages are deleted
    uint64_t goal_bytes;       // down to this
    uint64_t least_file_bytes; // a smaller file counts as this much, which bounds their number
    // Hears of each page of `format` that stays.
    void (*found)(void *user, const em_page_key *key);
    void *user;
} em_survey;

// `*total_bytes` is what the pages that stay count.
emtri_status em_survey_run(const em_survey *survey, uint64_t *total_bytes, emtri_error *error);
