// Part of emtri.h: the body of a request to any HTTP API, read into one type.
#ifndef EMTRI_REQUEST_H
#define EMTRI_REQUEST_H

#include "chat.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    EMTRI_DIALECT_CHAT,       // OpenAI chat completions
    EMTRI_DIALECT_COMPLETION, // OpenAI completions
    EMTRI_DIALECT_RESPONSES,  // OpenAI Responses, stateless
    EMTRI_DIALECT_MESSAGES,   // Anthropic Messages
    EMTRI_DIALECT_TOKENIZE,   // llama-server's {content, parse_special, with_pieces}
    EMTRI_DIALECT_DETOKENIZE, // llama-server's {tokens}
} emtri_dialect;

// What counts where a request is silent.
typedef struct {
    const emtri_sampling *sampling; // NULL: emtri_sampling_defaults.
    int max_tokens, reasoning_budget;
    emtri_thinking thinking;
    bool prompt_only; // no reply will be generated, so the conversation may end anywhere
} emtri_request_options;

// It owns all that it points to.
typedef struct {
    emtri_conversation *conversation; // NULL where the dialect gives `tokens`
    int32_t *tokens;
    int token_count;
    emtri_reply_options reply;
    const char *model; // NULL if it names none
    bool stream, include_usage, return_progress, with_pieces;
} emtri_request;

// A tool as the request declared it. The model sees every tool as a function with one flat name.
typedef struct {
    const char *name;
    const char *group; // its namespace, or NULL
    bool custom;       // it takes free text, which the model writes as the argument EMTRI_CUSTOM_INPUT
} emtri_declared_tool;

#define EMTRI_CUSTOM_INPUT "input"

// That text, from a call's whole arguments. If the model wrote other ones, it is those as they are, so that the tool
// can tell it so. Free `*input` with emtri_free.
emtri_status emtri_custom_input(const char *arguments, size_t length, char **input, size_t *input_length,
                                emtri_error *error);

// Unknown members are ignored and null counts as absent. An option that would not be honoured is refused.
emtri_status emtri_request_parse(emtri_request **request, emtri_dialect dialect, const char *json, size_t length,
                                 const emtri_vocabulary *vocabulary, const emtri_request_options *options,
                                 emtri_error *error);
// For a name that the model wrote. An undeclared one is a plain function, whose `name` is the pointer given.
emtri_declared_tool emtri_request_find_tool(const emtri_request *request, const char *name);
void emtri_request_free(emtri_request *request);

// A copy of `bytes` with U+FFFD for each one that is no part of a UTF-8 character. Free `*text` with emtri_free.
emtri_status emtri_repair_text(const char *bytes, size_t length, char **text, size_t *text_length, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
