// What makes a turn that a client returns the same as one that was generated.
#pragma once

#include "base/digest.h"
#include "chat/conversation.h"

#include <xxhash.h>

// A turn as a prompt would show it.
typedef struct {
    XXH128_hash_t history; // of the whole prompt before it
    em_string reasoning, text;
    const em_call *calls;
    size_t call_count;
} em_turn_view;

typedef struct {
    em_digest meaning; // of a salt, the scope, the history, and the text and calls spelled in one fixed way
    em_digest reasoning;
} em_turn_key;

// False if memory runs out.
bool em_turn_key_make(em_turn_key *key, em_digest salt, em_digest scope, em_turn_view turn);
