// Renders a conversation in the prompt format of MiniMax-M3 or M3.1-Flash.
#pragma once

#include "chat/conversation.h"

// The marker that ends the generation prompt, or "" if the model decides whether to think.
const char *em_thinking_marker(emtri_thinking thinking);

// The tokens of the prompt that a reply follows, whatever `add_generation_prompt` says. Free `*tokens`.
emtri_status em_reply_prompt(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation,
                             int32_t **tokens, int *count, emtri_error *error);
