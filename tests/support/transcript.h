// Joins the events of a reply, and checks that they come in order and hold whole characters.
#pragma once

#include "chat/parser.h"

typedef struct {
    em_buffer reasoning, text;
    em_buffer calls; // each as NAME(ARGUMENTS), without the ")" until it has ended
    bool in_call;
    int events;
    int event_limit; // if not 0, transcript_on_event asks to stop at this event
} transcript;

// For emtri_reply_options, and for a parser. `user` is a transcript.
bool transcript_on_event(void *user, const emtri_event *event);
void transcript_take(void *user, const emtri_event *event);

// Runs a parser over `output`, cut into parts of 1 to `longest_part` bytes by `*random`. `tools` may be NULL.
transcript transcript_of_parse(json_t *tools, const char *prompt_end, em_string output, size_t longest_part,
                               uint64_t *random);

const char *transcript_reasoning(const transcript *heard);
const char *transcript_text(const transcript *heard);
const char *transcript_calls(const transcript *heard);
void assert_transcripts_equal(const transcript *got, const transcript *wanted);
void transcript_free(transcript *heard);
