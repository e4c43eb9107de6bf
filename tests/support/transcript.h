// Joins the events of a reply, and checks that each holds whole characters.
#pragma once

#include "base/buffer.h"

typedef struct {
    em_buffer reasoning, text;
    int events;
    int event_limit; // if not 0, transcript_on_event asks to stop at this event
} transcript;

// For emtri_reply_options, and for a splitter. `user` is a transcript.
bool transcript_on_event(void *user, const emtri_event *event);
void transcript_take(void *user, const emtri_event *event);

// Runs a splitter over `output`, cut into parts of 1 to `longest_part` bytes by `*random`.
transcript transcript_of_split(const char *prompt_end, em_string output, size_t longest_part, uint64_t *random);

const char *transcript_reasoning(const transcript *heard);
const char *transcript_text(const transcript *heard);
void transcript_free(transcript *heard);
