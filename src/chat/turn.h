// Joins the events of a reply into the assistant's turn. A call that is cut off is left out.
#pragma once

#include "chat/conversation.h"

typedef struct {
    em_message turn;
    em_buffer name, arguments; // of the open call
    bool failed;
} em_turn_builder;

em_turn_builder em_turn_builder_start(void);
void em_turn_builder_free(em_turn_builder *builder);

// `builder` is an em_turn_builder.
void em_turn_builder_take(void *builder, const emtri_event *event);
// Fails if memory ran out.
emtri_status em_turn_builder_status(const em_turn_builder *builder, emtri_error *error);
