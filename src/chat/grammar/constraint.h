// Constrained decoding: which tokens may come next in a reply, by its tool choice, strict tools and answer format.
#pragma once

#include "chat/conversation.h"
#include "text/tokenizer.h"

// A vocabulary arranged for masking. It does not change once made, so any thread may use it.
typedef struct em_token_index em_token_index;
typedef struct em_constraint em_constraint;

// The tokenizer must outlive it.
emtri_status em_token_index_create(em_token_index **index, const em_tokenizer *tokenizer, emtri_error *error);
void em_token_index_free(em_token_index *index);

// Whether these options or the conversation's strict tools ask for a constraint at all.
bool em_needs_constraint(const emtri_conversation *conversation, const emtri_reply_options *options);

// It follows the reply from its first token, reasoning included, starting from how the conversation's prompt ends.
// It keeps nothing of the conversation or the options. A named tool that is not declared, or a malformed schema, is
// refused with EMTRI_ERROR_ARGUMENT.
emtri_status em_constraint_create(em_constraint **constraint, const em_token_index *index,
                                  const emtri_conversation *conversation, const emtri_reply_options *options,
                                  emtri_error *error);
void em_constraint_free(em_constraint *constraint);
// For the reply's parser. It lives as long as the constraint, and is NULL if that is.
const struct em_grammar *em_constraint_grammar(const em_constraint *constraint);

// Sets the logit of every token that may not come next to -INFINITY, and always leaves at least one.
emtri_status em_constraint_mask(em_constraint *constraint, float *logits, int vocabulary, emtri_error *error);
// Takes a token that the mask allowed. While the reasoning is open, its closing marker always is.
emtri_status em_constraint_accept(em_constraint *constraint, int32_t token, emtri_error *error);
// Writes up to `most` tokens that spell what must come next, and gives their number.
int em_constraint_foresee(em_constraint *constraint, int32_t *tokens, int most);
