// A request while it is being read, and the steps that the dialects share.
#pragma once

#include "chat/conversation.h"
#include "chat/dialects/fields.h"
#include "emtri.h"

typedef struct {
    emtri_request result; // first, so that the public pointer is this one
    bool prompt_only;
    size_t argument_values; // parsed so far from the arguments of its calls
    // What `result` points to:
    emtri_sampling sampling;
    emtri_logit_bias *biases;
    const char **stop_strings;
    em_buffer schema;
    json_t *kept;     // an array of strings
    json_t *declared; // from a tool's flat name to {name, group, custom}
} em_request;

// ---- The dialects. Those of conversations find `result.conversation` created. ----

emtri_status em_read_chat(em_request *request, const json_t *body, emtri_error *error);
emtri_status em_read_responses(em_request *request, const json_t *body, emtri_error *error);
emtri_status em_read_messages(em_request *request, const json_t *body, emtri_error *error);
emtri_status em_read_completion(em_request *request, const json_t *body, const emtri_vocabulary *vocabulary,
                                emtri_error *error);
emtri_status em_read_tokenize(em_request *request, const json_t *body, const emtri_vocabulary *vocabulary,
                              emtri_error *error);
emtri_status em_read_detokenize(em_request *request, const json_t *body, const emtri_vocabulary *vocabulary,
                                emtri_error *error);

// Parses a body, which must be an object. The caller owns `*body`.
emtri_status em_parse_body(json_t **body, em_string text, emtri_error *error);

// ---- Messages. Errors begin with the path inside the item, for em_in_item. ----

// The body's "messages", which must not be empty.
emtri_status em_read_message_list(json_t **messages, const json_t *body, emtri_error *error);
// Appends a message of the item's role.
emtri_status em_begin_message(emtri_conversation *conversation, const json_t *item, em_message **message,
                              emtri_error *error);
// The last message if it has this role, or else a new one.
emtri_status em_continue_message(emtri_conversation *conversation, em_role role, em_message **message,
                                 emtri_error *error);
emtri_status em_read_part(em_message *message, const json_t *part, emtri_error *error);
bool em_is_media_part(const json_t *part);
// Notes where the picture or video is to be found. Nothing is decoded yet.
emtri_status em_read_media_part(em_message *message, const json_t *part, emtri_error *error);
// A string or a list of parts. `path` is a dot and the member's name.
emtri_status em_read_content(em_message *message, const json_t *item, const char *path, emtri_error *error);
// `call.arguments` is as it was sent at `path`: an object, its JSON text, or NULL.
emtri_status em_read_call(em_request *request, em_message *message, em_call call, const char *path, emtri_error *error);
// Appends a tool's result, with the call's id under `id_key`.
emtri_status em_read_result(emtri_conversation *conversation, const json_t *item, const char *id_key,
                            const char *content_path, emtri_error *error);
emtri_status em_add_reasoning(em_message *message, const json_t *text, emtri_error *error);

// ---- Options ----

// The thinking mode and the effort, in any spelling.
emtri_status em_read_thinking(emtri_conversation *conversation, const json_t *body, emtri_error *error);
// The reasoning budget, in any spelling. It goes after the mode, since a budget of 0 disables thinking.
emtri_status em_read_budget(em_request *request, const json_t *body, emtri_error *error);

// What every dialect that generates has: the model's name, streaming, sampling, the output limit and stop strings.
emtri_status em_read_generation(em_request *request, const json_t *body, emtri_error *error);
// How many of the likeliest tokens to report with each one.
emtri_status em_read_top_logprobs(em_request *request, const json_t *body, const char *path, emtri_error *error);
// A string's bytes, which then live as long as the request. NULL if memory runs out.
const char *em_keep(em_request *request, json_t *string);

// `tool_choice` in OpenAI's and Anthropic's forms, and their switches for parallel calls.
emtri_status em_read_tool_choice(em_request *request, const json_t *body, emtri_error *error);
emtri_status em_read_format(em_request *request, const json_t *body, const char *path, emtri_error *error);
emtri_status em_set_schema(em_request *request, json_t *schema, const char *path, emtri_error *error);

// ---- Tools ----

// The body's "tools", as each API declares them.
emtri_status em_read_responses_tools(em_request *request, const json_t *body, emtri_error *error);
emtri_status em_read_messages_tools(emtri_conversation *conversation, const json_t *body, emtri_error *error);
// The name under which the model knows a tool of a namespace. `group` may be NULL. A new reference, or NULL if memory
// runs out.
json_t *em_flat_name(const json_t *group, json_t *name);

// The last step: refuses what the model cannot be asked.
emtri_status em_check_request(const em_request *request, emtri_error *error);
