// Turns the elements of one call into the JSON of its arguments, as they come. The JSON is valid only once ended.
#pragma once

#include "chat/grammar/grammar.h"

typedef struct em_arguments em_arguments;

// `schema` may be NULL. Unless `rule` is EM_NO_RULE, the call is read as the constraint reads it by that rule.
// The schema and the grammar must outlive the result, which is NULL if memory runs out.
em_arguments *em_arguments_create(json_t *schema, const em_grammar *grammar, int rule);
void em_arguments_free(em_arguments *arguments);

// Here a tag is what stands between "<" and ">". All text is whole characters.
void em_arguments_add_text(em_arguments *arguments, em_string text);
// False if the elements nest too deeply. The arguments must then be left unfinished.
bool em_arguments_add_tag(em_arguments *arguments, em_string tag);
void em_arguments_end(em_arguments *arguments);

// Whether the tag closes an open element or opens a declared one, even if it looks like a tag of the call itself.
bool em_arguments_expect(const em_arguments *arguments, em_string tag);
// Whether the ">" at the end of `text`, the start of a tag, is part of an expected name.
bool em_arguments_tag_goes_on(const em_arguments *arguments, em_string text);

// The JSON that has become certain since the last time, valid until the next call.
em_string em_arguments_take(em_arguments *arguments);
bool em_arguments_out_of_memory(const em_arguments *arguments);
