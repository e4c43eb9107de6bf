// Chooses each token of a reply: the sampler, within the constraint, and the chances that go with the choice.
#pragma once

#include "chat/grammar/constraint.h"
#include "chat/vocabulary.h"

// Starts zeroed.
typedef struct {
    const emtri_vocabulary *vocabulary;
    int rows; // of the logits
    int32_t end_token;
    emtri_sampler *sampler;
    em_constraint *constraint; // or NULL
    // Of the latest choice, if they are wanted: its own, then the likeliest ones.
    bool wants_chances;
    int likeliest_wanted;
    emtri_token_chance chances[1 + EMTRI_MAX_TOP_LOGPROBS];
    int chance_count;
} em_token_choice;

// `conversation` is NULL for raw tokens. Free `choice` even if this fails.
emtri_status em_token_choice_start(em_token_choice *choice, const emtri_vocabulary *vocabulary, int rows,
                                   const emtri_conversation *conversation, const emtri_reply_options *options,
                                   emtri_error *error);
void em_token_choice_free(em_token_choice *choice);

// From now on the marker's token, if the model has one, is drawn only where the constraint leaves nothing else.
emtri_status em_token_choice_ban(em_token_choice *choice, const char *marker, emtri_error *error);

// Overwrites `logits`. `forced`, unless it is EM_NO_TOKEN, is taken if the constraint allows it.
emtri_status em_token_choice_next(em_token_choice *choice, float *logits, int32_t forced, int32_t *token,
                                  emtri_error *error);
