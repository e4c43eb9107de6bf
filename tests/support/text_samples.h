// Texts for the tests of text and chat: random ones, JSON without escapes, and the reference cases.
#pragma once

#include "chat/json.h"

// Appends up to `most` fragments, drawn at random.
void append_fragments(em_buffer *out, const char *const *fragments, size_t fragment_count, int most, uint64_t *random);

// A copy with " in place of each ', for the caller to free.
char *with_double_quotes(const char *body);
// emtri_conversation_parse for a body that has ' in place of ".
emtri_status try_request(emtri_conversation **conversation, const char *body, emtri_error *error);
// The same, for a body that must be accepted.
emtri_conversation *parse_request(const char *body);

// An array of the objects in a JSON Lines file of the reference data.
json_t *read_cases(const char *relative_path);
// A member that must be a string. A NUL follows its bytes.
em_string case_text(const json_t *item, const char *key);
// Fails with the case's id unless the tokens are those in its member `key`.
void assert_case_tokens(const json_t *item, const char *key, const int32_t *tokens, int count);
