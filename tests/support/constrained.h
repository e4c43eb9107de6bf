// Drives a constraint over the toy vocabulary, extended by tokens that fuse values with the syntax around them.
#pragma once

#include "chat/grammar/constraint.h"
#include "chat/markers.h"

typedef struct {
    em_constraint *constraint;
    em_buffer output;
    float *logits; // after the latest mask
} constrained;

// For cmocka_run_group_tests.
int constrained_setup(void **state);
int constrained_teardown(void **state);

int constrained_token_count(void);
int32_t constrained_token(const char *text);

// `tools` is a list of functions, or NULL; it is not kept.
emtri_status constrained_try(constrained *reply, json_t *tools, emtri_thinking thinking, emtri_reply_options options,
                             emtri_error *error);
constrained constrained_start(json_t *tools, emtri_thinking thinking, emtri_reply_options options);
void constrained_free(constrained *reply);

// Masks, and tells whether the token with this text is left.
bool constrained_allows(constrained *reply, const char *token_text);
// Takes the longest tokens that spell the text. False at the first that the mask bans.
bool constrained_write(constrained *reply, em_string text);
// Draws allowed tokens until the end token, at first at random and then with a liking for those that close things.
// On the way it checks that the mask and em_constraint_accept agree on every text token.
void constrained_wander(constrained *reply, uint64_t *random);
// Writes `text`, with a random token in the place of a banned one, up to the fourth of those. Then it tries to end
// within `closing_steps`. Now and then it makes the same check, and that a foreseen token is allowed. True if it ended.
bool constrained_steer(constrained *reply, em_string text, int closing_steps, uint64_t *random);

// What emtri_parse_reply makes of an output. The caller owns it.
json_t *parsed_reply(json_t *tools, const char *prompt_end, em_string output);
// JSON that has ' in place of ". The caller owns it.
json_t *quoted_json(const char *text);
