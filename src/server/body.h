// A request's body as it arrives: gunzipped, and within its own limit and that of all bodies together.
#pragma once

#include "problem.h"
#include "text.h"

#include <stdatomic.h>
#include <zlib.h>

typedef struct {
    em_text text;
    atomic_size_t *total_bytes;
    size_t counted_bytes; // its part of the total
    size_t sent_bytes;
    bool is_gzip, gzip_ended;
    z_stream inflater;
} em_body;

// Each gives false with a problem. The two headers may be NULL.
bool em_body_begin(em_body *body, atomic_size_t *total_bytes, const char *content_length, const char *content_encoding,
                   em_problem *problem);
bool em_body_take(em_body *body, const char *bytes, size_t length, em_problem *problem);
// After this the body is in `text`.
bool em_body_end(em_body *body, em_problem *problem);

// For a body that is not wanted, or its rest. False once that is too long to wait for.
bool em_body_skip(em_body *body, size_t length);
// Does nothing to a zeroed body.
void em_body_free(em_body *body);
