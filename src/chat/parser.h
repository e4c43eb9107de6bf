// The reply parser: bytes in, and events of reasoning, text and calls out. However the bytes are cut, the joined events
// are the same, and no bytes make it fail.
#pragma once

#include "chat/arguments.h"
#include "chat/splitter.h"

typedef void em_emit_fn(void *user, const emtri_event *event);

typedef struct {
    em_emit_fn *emit;
    void *user;
    json_t *tools;
    em_splitter splitter;
    bool in_tag; // a prefix has come, and `tag` is what followed it
    em_buffer tag;
    bool after_tag; // no text has come since markup outside a call, and `layout` holds the white space
    em_buffer layout;
    bool in_block;
    em_arguments *arguments; // of the open call, or NULL
    bool abandoned;          // the open call is past saving, so the rest is ignored
    bool failed;
    const em_grammar *grammar; // the owner may set it: the rules of the tools whose calls are enforced
} em_parser;

// It keeps a reference to `tools`, which may be NULL and must not change. The parser must not move.
void em_parser_start(em_parser *parser, em_split_state state, json_t *tools, em_emit_fn *emit, void *user);
void em_parser_free(em_parser *parser);

// Both fail only if memory runs out.
emtri_status em_parser_push(em_parser *parser, em_string bytes, emtri_error *error);
// Releases the text that was held back. An unfinished tag is dropped, and an unfinished call stays open.
emtri_status em_parser_finish(em_parser *parser, emtri_error *error);

// Whether it is in the middle of a tag or a call.
bool em_parser_in_markup(const em_parser *parser);
// Whether a token with these bytes would now belong to the answer's text.
bool em_parser_takes_as_text(const em_parser *parser, em_string bytes);
