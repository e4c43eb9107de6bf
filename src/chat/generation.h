// One reply in the making: logits go in, and the next token and the reply's events come out. It knows no engine, so a
// single sequence and the service drive it alike.
#pragma once

#include "chat/conversation.h"

typedef struct em_generation em_generation;

// `conversation` is NULL for raw tokens. Events go to the options' `on_event`. Only the vocabulary is
// kept, and a reference to the tools.
emtri_status em_generation_create(em_generation **generation, const emtri_vocabulary *vocabulary,
                                  const emtri_engine_info *engine, const emtri_conversation *conversation,
                                  const emtri_reply_options *options, emtri_error *error);
void em_generation_free(em_generation *generation);

// The caller fills in the prompt's counts before the first step, and the times.
emtri_reply_summary *em_generation_summary(em_generation *generation);

// Overwrites `logits`. `*token` is the next to evaluate, or EM_NO_TOKEN if the reply is over.
emtri_status em_generation_step(em_generation *generation, float *logits, int32_t *token, emtri_error *error);
// As an emtri_generator's.
int em_generation_foresee(em_generation *generation, int32_t *tokens, int most);

// Releases the last events. A reply that is not over counts as interrupted.
emtri_status em_generation_finish(em_generation *generation, emtri_error *error);
// After that: the turn, with the tokens that should stand for it in later prompts. The caller may take what it holds.
em_message *em_generation_turn(em_generation *generation);
