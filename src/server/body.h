// A request's body as it arrives: gunzipped, and within its own limit and that of all bodies together.
#pragma once

#include "problem.h"
#include "text.h"

#include <stdatomic.h>
#include <zlib.h>

// What all the bodies of a server share.
typedef struct {
    size_t max_body_mib;
    atomic_size_t total_bytes; // of all requests that are not yet answered
} em_body_room;

// Pictures make a conversation much larger than text can.
void em_body_room_init(em_body_room *room, bool takes_pictures);

typedef struct {
    em_text text;
    em_body_room *room;
    size_t counted_bytes; // its part of the total
    size_t sent_bytes;
    bool is_gzip, gzip_ended;
    z_stream inflater;
} em_body;

// Each gives false with a problem. The two headers may be NULL.
bool em_body_begin(em_body *body, em_body_room *room, const char *content_length, const char *content_encoding,
                   em_problem *problem);
bool em_body_take(em_body *body, const char *bytes, size_t length, em_problem *problem);
// After this the body is in `text`.
bool em_body_end(const em_body *body, em_problem *problem);

// For a body that is not wanted, or its rest. False once that is too long to wait for.
bool em_body_skip(em_body *body, size_t length);
// Does nothing to a zeroed body.
void em_body_free(em_body *body);
