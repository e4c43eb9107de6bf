// Part of emtri.h: the tokenizer, conversations and replies. It needs the library's text tier.
#ifndef EMTRI_CHAT_H
#define EMTRI_CHAT_H

#include "engine.h"
#include "sampler.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Vocabulary: the tokenizer and the chat format ----

typedef struct emtri_vocabulary emtri_vocabulary;

// Reads only the metadata of the first file, which needs no tensors.
emtri_status emtri_vocabulary_open(emtri_vocabulary **vocabulary, const char *path, const emtri_file_options *options,
                                   emtri_error *error);
void emtri_vocabulary_close(emtri_vocabulary *vocabulary);

// `text` is UTF-8 and may hold NUL. With `plain`, added tokens such as the turn markers are not recognised.
// Free `*tokens` with emtri_free.
emtri_status emtri_tokenize(const emtri_vocabulary *vocabulary, const char *text, size_t length, bool plain,
                            int32_t **tokens, int *count, emtri_error *error);

// A token's bytes, which live as long as the vocabulary. They may be part of a character, and are none for an id
// without text.
const char *emtri_token_bytes(const emtri_vocabulary *vocabulary, int32_t token, size_t *length);

// ---- Conversations ----

typedef struct emtri_conversation emtri_conversation;

typedef enum { EMTRI_THINKING_ADAPTIVE, EMTRI_THINKING_ENABLED, EMTRI_THINKING_DISABLED } emtri_thinking;
typedef enum { EMTRI_ROLE_SYSTEM, EMTRI_ROLE_USER, EMTRI_ROLE_ASSISTANT } emtri_role;

emtri_status emtri_conversation_create(emtri_conversation **conversation, emtri_error *error);
// Reads the messages, tools and thinking switches of a chat-completions body.
emtri_status emtri_conversation_parse(emtri_conversation **conversation, const char *json, size_t length,
                                      emtri_error *error);
emtri_status emtri_conversation_add(emtri_conversation *conversation, emtri_role role, const char *text, size_t length,
                                    emtri_error *error);
// `json` is an array of tools as in a chat-completions body, or an object that has one under "tools".
emtri_status emtri_conversation_set_tools(emtri_conversation *conversation, const char *json, size_t length,
                                          emtri_error *error);
// Answers the first call of the latest assistant turn that has no result yet.
emtri_status emtri_conversation_add_result(emtri_conversation *conversation, const char *text, size_t length,
                                           emtri_error *error);
// Removes the last message, as after a turn that failed.
void emtri_conversation_drop_last(emtri_conversation *conversation);
void emtri_conversation_set_thinking(emtri_conversation *conversation, emtri_thinking thinking);
// low, medium, high, xhigh or max; minimal means low, and none disables thinking. Only M3.1-Flash has efforts.
emtri_status emtri_conversation_set_effort(emtri_conversation *conversation, const char *effort, emtri_error *error);
void emtri_conversation_free(emtri_conversation *conversation);

// The prompt's exact text, and its tokens. In the tokens, marker text inside a message stays text.
// Free both with emtri_free.
emtri_status emtri_prompt_text(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation, char **text,
                               size_t *length, emtri_error *error);
emtri_status emtri_prompt_tokens(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation,
                                 int32_t **tokens, int *count, emtri_error *error);

// ---- Replies ----

typedef enum {
    EMTRI_FINISH_STOP,        // the model ended its turn
    EMTRI_FINISH_CALLS,       // the same, having called tools
    EMTRI_FINISH_STOP_STRING, // the text reached one of the stop strings
    EMTRI_FINISH_LENGTH,      // max_tokens
    EMTRI_FINISH_CONTEXT,     // the context is full
    EMTRI_FINISH_INTERRUPTED, // on_event or the engine's observer returned false
} emtri_finish;

typedef struct {
    emtri_finish finish;
    int stop_string; // which one, for EMTRI_FINISH_STOP_STRING
    int prompt_tokens, reused_tokens;
    int generated_tokens, reasoning_tokens; // the first includes the second, and neither the end token
    double prompt_seconds, generation_seconds;
    emtri_draft_counts drafts;
} emtri_reply_summary;

typedef enum {
    EMTRI_EVENT_REASONING,
    EMTRI_EVENT_TEXT,
    EMTRI_EVENT_CALL,      // a call begins; `text` is the tool's whole name
    EMTRI_EVENT_ARGUMENTS, // more of its arguments, a JSON object
    EMTRI_EVENT_CALL_END,  // they are complete. A call that is cut off gets none, and its JSON stays open.
    EMTRI_EVENT_TOKEN,     // with `logprobs`: a token was drawn; it comes before the events of its text
    EMTRI_EVENT_PROGRESS,  // from a stream: more of the prompt was evaluated
    EMTRI_EVENT_DONE,      // from a stream: its last event
} emtri_event_kind;

typedef struct {
    int32_t token;
    float logprob; // by the model, before any sampling step
} emtri_token_chance;

// Its pointers are valid during the callback, or until the stream's next call.
typedef struct {
    emtri_event_kind kind;
    const char *text; // whole, valid UTF-8 characters
    size_t length;
    const emtri_token_chance *chances; // TOKEN: the one drawn, then the likeliest ones
    int chance_count;
    bool in_text;                       // TOKEN: it belongs to the answer's text, not to reasoning or markup
    int evaluated_tokens;               // PROGRESS: of the prompt, the reused ones included
    const emtri_reply_summary *summary; // PROGRESS: the prompt's counts; DONE: all of it
} emtri_event;

typedef enum { EMTRI_TOOLS_AUTO, EMTRI_TOOLS_NONE, EMTRI_TOOLS_REQUIRED, EMTRI_TOOLS_NAMED } emtri_tool_choice;
typedef enum { EMTRI_FORMAT_TEXT, EMTRI_FORMAT_JSON_OBJECT, EMTRI_FORMAT_JSON_SCHEMA } emtri_answer_format;

enum { EMTRI_MAX_TOP_LOGPROBS = 20 };

typedef struct {
    const emtri_sampling *sampling;  // NULL: the defaults
    int max_tokens;                  // 0: no limit
    int reasoning_budget;            // the reasoning is closed after this many tokens; 0: no limit
    bool ignore_end;                 // never draw the end token, as a benchmark needs
    const char *const *stop_strings; // they end the answer's text, and are not part of it
    int stop_string_count;
    bool logprobs;
    int top_logprobs;

    // These are enforced token by token, as are the schemas of tools that say "strict": true.
    emtri_tool_choice tool_choice;
    const char *tool_name; // for EMTRI_TOOLS_NAMED
    bool single_call;
    emtri_answer_format format;
    const char *schema; // JSON text, for EMTRI_FORMAT_JSON_SCHEMA

    bool (*on_event)(void *user, const emtri_event *event); // a stream does not use it
    void *user;

    // For a service: requests share cached prefixes and remembered turns only within one scope. NULL and "" are one.
    // It may be a secret, since only a cryptographic digest of it is kept.
    const char *cache_scope;
} emtri_reply_options;

// Generates the assistant's turn, streams it, and adds it to the conversation, even if it was cut short.
// An interruption before the first token gives EMTRI_INTERRUPTED and, like any failure, adds nothing.
emtri_status emtri_chat_reply(emtri_sequence *sequence, const emtri_vocabulary *vocabulary,
                              emtri_conversation *conversation, const emtri_reply_options *options,
                              emtri_reply_summary *summary, emtri_error *error);

// Parses a finished output, given as JSON: {tools, prompt_end, output, ended_by}. `*result` is the JSON text
// {reasoning_content, content, tool_calls, finish_reason}; free it with emtri_free.
emtri_status emtri_parse_reply(const char *json, size_t length, char **result, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
