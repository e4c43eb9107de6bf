// Emtri: runs MiniMax-M3 and M3.1-Flash from GGUF files.
//
// A call that can fail returns a status and, unless its `error` is NULL, writes one line there that names the cause.
// The library never exits and never prints. Each object is freed by the `_close` or `_free` call of its name, which
// accepts NULL, and must outlive the objects made from it. Nothing that you pass is kept after the call unless said.
// A zeroed options struct, or NULL in its place, gives the defaults.
//
// Further parts have headers of their own in emtri/: plan.h, media.h, hub.h, convert.h and cluster.h.
//
// Threads: models and vocabularies do not change once open, so any thread may use them. An engine with its
// sequences, a sampler, a conversation and a stream each serve one thread at a time. A service serves any number.
#ifndef EMTRI_H
#define EMTRI_H

#include "emtri/placement.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Basics ----

typedef enum {
    EMTRI_OK,
    EMTRI_ERROR_ARGUMENT, // an option, token or request is wrong
    EMTRI_ERROR_FILE,     // a file cannot be read, is damaged, or is no model that Emtri runs
    EMTRI_ERROR_MEMORY,
    EMTRI_ERROR_CONTEXT, // more tokens than the context holds
    EMTRI_ERROR_BUSY,    // too many requests are waiting
    EMTRI_INTERRUPTED,   // a callback asked to stop
    EMTRI_ERROR_DEVICE,  // a GPU has failed; the engine must be made anew
    EMTRI_ERROR_NETWORK,
} emtri_status;

typedef struct {
    char message[1024];
} emtri_error;

typedef enum { EMTRI_STAGE_LOAD, EMTRI_STAGE_EVALUATE, EMTRI_STAGE_CONVERT } emtri_stage;

// How the library reports. Either function may be NULL; both are called on the thread that made the call.
typedef struct {
    void (*warn)(void *user, const char *message);
    // `fraction` runs from 0 to 1. Returning false stops the call with EMTRI_INTERRUPTED.
    bool (*progress)(void *user, emtri_stage stage, double fraction);
    void *user;
} emtri_observer;

const char *emtri_version(void);

// The monotonic clock by which the library times things.
double emtri_seconds(void);

// Frees a string or a token array that the library returned.
void emtri_free(void *memory);

// The path of the demo model beside the running program, or in its share/emtri. Free it with emtri_free.
emtri_status emtri_demo_model_path(char **path, emtri_error *error);

// ---- Model: the checked headers of a model's files ----

typedef struct emtri_model emtri_model;

typedef struct {
    const char *indexer_path;     // a side GGUF with the indexer tensors that the model lacks
    bool dense_attention;         // let layers that lack their indexer attend densely at any length
    const char *chat_template;    // Jinja source to recognise in place of the file's
    const char *const *overrides; // "KEY=TYPE:VALUE", with a TYPE of int, float, bool or str
    int override_count;
    emtri_observer observer;
    const char *mmproj_path;                // the vision file; NULL: one that lies beside the model, if any does
    bool no_mmproj;                         // text only
    int image_min_tokens, image_max_tokens; // 0: the trained 4 and 576
    const char *draft_path;                 // a DSpark or EAGLE3 draft; NULL: one that came with the model, if any did
    bool no_draft_file;                     // drafts come only from the sequence itself
} emtri_file_options;

typedef struct {
    const char *name;
    int tensors;
    uint64_t bytes;
} emtri_type_usage;

// Its pointers live as long as the model.
typedef struct {
    const char *name;
    const char *family;          // "MiniMax-M3" or "MiniMax-M3.1-Flash"
    const char *indexer_dialect; // how the indexer tensors are named
    int files, tensors;
    uint64_t parameters, weight_bytes;
    uint64_t weight_bytes_per_token; // what decoding one token reads
    int vocabulary, width, layers, dense_ffn_layers;
    int heads, kv_heads, head_width;
    int experts, experts_used, expert_width;
    int sparse_layers, block_tokens, chosen_blocks;
    int missing_indexers; // layers that were trained sparse and have no indexer here
    int side_indexers;    // layers whose indexer comes from `indexer_path`
    int trained_context;
    int context_limit; // lower than trained_context where indexers are missing
    double rope_base;
    const emtri_type_usage *types;
    int type_count;
    const char *mmproj_path; // NULL for a model that takes only text
    const char *draft_path;  // NULL without a draft file
} emtri_model_info;

// `path` is a GGUF file, a shard of a split one, or their folder. Reads no weights.
emtri_status emtri_model_open(emtri_model **model, const char *path, const emtri_file_options *options,
                              emtri_error *error);
const emtri_model_info *emtri_model_describe(const emtri_model *model);
void emtri_model_close(emtri_model *model);

// ---- Engine: loaded weights, threads and the cache ----

typedef struct emtri_engine emtri_engine;
typedef struct emtri_sequence emtri_sequence;

typedef enum { EMTRI_CACHE_F16, EMTRI_CACHE_Q8_0, EMTRI_CACHE_Q4_0 } emtri_cache_type;

typedef enum {
    EMTRI_LOAD_AUTO, // read the weights if they fit in memory, else map them
    EMTRI_LOAD_READ, // into huge pages: the fastest to run
    EMTRI_LOAD_MAP,  // through the page cache: the fastest to start again
} emtri_load_mode;

enum { EMTRI_MAX_DRAFT_TOKENS = 7 };

typedef struct {
    int threads;   // 0: one for each physical core that the process may use
    int context;   // the most tokens in one sequence; 0: the model's context_limit
    int sequences; // the most sequences at one time; 0: one
    int step_rows; // the most rows in one step; 0: 2048
    emtri_cache_type key_cache, value_cache;
    emtri_load_mode load_mode;
    bool exact;              // plain C, with float32 activations and cache whatever the cache types say
    emtri_observer observer; // kept: it also hears of evaluation, between layers
    emtri_placement placement;
    const char *instruction_set; // the highest that the CPU may use, by the name in `kernels`; NULL: the best
    // The most guessed tokens that one pass checks for a sequence, up to EMTRI_MAX_DRAFT_TOKENS.
    // 0: that many; negative: no drafts.
    int draft_tokens;
} emtri_engine_options;

typedef struct {
    int threads, context, step_rows, vocabulary;
    const char *kernels; // "avx2" or "plain"
    bool mapped;
    uint64_t cache_bytes_per_token;
} emtri_engine_info;

// Loads the weights and warms up.
emtri_status emtri_engine_create(emtri_engine **engine, const emtri_model *model, const emtri_engine_options *options,
                                 emtri_error *error);
const emtri_engine_info *emtri_engine_describe(const emtri_engine *engine);
void emtri_engine_free(emtri_engine *engine);

// Whether a sequence of `tokens` would fit an engine with these options. It lets a program refuse before loading.
emtri_status emtri_check_context(const emtri_model *model, const emtri_engine_options *options, int64_t tokens,
                                 emtri_error *error);

// The rate at which the engine's threads read memory, in bytes a second.
emtri_status emtri_engine_measure_bandwidth(emtri_engine *engine, double *bytes_per_second, emtri_error *error);

// ---- Sequence: one timeline of tokens with its cache ----

emtri_status emtri_sequence_create(emtri_sequence **sequence, emtri_engine *engine, emtri_error *error);
void emtri_sequence_free(emtri_sequence *sequence);
emtri_engine *emtri_sequence_engine(const emtri_sequence *sequence);
int emtri_sequence_length(const emtri_sequence *sequence);

// Forgets all but the first `length` tokens. What follows is as if the others had never been there.
void emtri_sequence_truncate(emtri_sequence *sequence, int length);

// Makes the sequence hold exactly `tokens`, evaluating only what it does not hold already. `*logits` are those of the
// last token, one for each vocabulary entry, valid until the engine's next call. `reused` may be NULL.
emtri_status emtri_sequence_sync(emtri_sequence *sequence, const int32_t *tokens, int count, const float **logits,
                                 int *reused, emtri_error *error);

// Appends one token. `*logits` as above.
emtri_status emtri_sequence_append(emtri_sequence *sequence, int32_t token, const float **logits, emtri_error *error);

// Chooses a sequence's tokens. Its functions must not call the engine.
typedef struct {
    // Takes the logits after the latest token, which it may overwrite. It gives the next token, or false to end.
    bool (*next_token)(void *user, float *logits, int32_t *token);
    // May be NULL. Writes up to `most` tokens that it expects to give next, as by a grammar, and gives their number.
    int (*foresee)(void *user, int32_t *tokens, int most);
    void *user;
} emtri_generator;

typedef struct {
    int64_t drafted, accepted; // the guessed tokens that were evaluated, and those of them that were right
    int64_t checks;            // the passes that had any
} emtri_draft_counts;

// Appends `token`, and then each one that the generator gives, until it ends. The generator sees what a loop over
// emtri_sequence_append would show it, but drafts let one pass serve several tokens. It adds to `counts`, or NULL.
emtri_status emtri_sequence_generate(emtri_sequence *sequence, int32_t token, const emtri_generator *generator,
                                     emtri_draft_counts *counts, emtri_error *error);

// Lengthens the sequence to `length` with a random cache. Later logits mean nothing: this is for timing at depth.
emtri_status emtri_sequence_fill_random(emtri_sequence *sequence, int length, emtri_error *error);

// Tokens to append to one sequence, as part of a batch.
typedef struct {
    emtri_sequence *sequence;
    const int32_t *tokens;
    int count;
    int logit_rows; // how many of the last tokens need logits
    float *logits;  // out: [logit_rows][vocabulary]
    // Optional outs, ascending in each list: what the router and the indexer chose.
    int32_t *experts; // [count][layers - dense_ffn_layers][experts_used]
    int32_t *blocks;  // [count][sparse_layers][kv_heads][chosen_blocks], padded with -1
} emtri_feed;

// Evaluates feeds of different sequences together. After a failure or an interruption each sequence holds its old
// tokens and a prefix, perhaps empty, of its feed.
emtri_status emtri_engine_evaluate(emtri_engine *engine, const emtri_feed *feeds, int feed_count, emtri_error *error);

// ---- Sampler ----

typedef struct emtri_sampler emtri_sampler;

typedef struct {
    int32_t token;
    float bias; // -INFINITY bans the token
} emtri_logit_bias;

// Start from emtri_sampling_defaults. The order is bias, penalties, top-k, temperature, top-p, min-p.
typedef struct {
    float temperature;       // 0: always the likeliest token
    int top_k;               // 0: off
    float top_p;             // 1: off
    float min_p;             // 0: off
    float repeat_penalty;    // 1: off
    float presence_penalty;  // 0: off
    float frequency_penalty; // 0: off
    int penalty_window;      // how many of the tokens last sampled are penalised; -1: all
    const emtri_logit_bias *biases;
    int bias_count;
    int64_t seed; // negative: a fresh one
} emtri_sampling;

// Temperature 1, top-p 0.95, top-k 40, no penalties, a fresh seed.
emtri_sampling emtri_sampling_defaults(void);
emtri_status emtri_sampler_create(emtri_sampler **sampler, const emtri_sampling *sampling, int vocabulary,
                                  emtri_error *error);
// Draws a token and counts it for the penalties. Fails if a logit is not a number or every token is banned.
emtri_status emtri_sampler_draw(emtri_sampler *sampler, const float *logits, int32_t *token, emtri_error *error);
void emtri_sampler_free(emtri_sampler *sampler);

// ---- Vocabulary: the tokenizer and the chat format. From here on the library's text tier is needed. ----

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

// ---- Chat ----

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

// ---- Service: many requests at once, over one pool of pages and a prefix cache ----

typedef struct emtri_service emtri_service;
typedef struct emtri_stream emtri_stream;

typedef struct {
    // `sequences` requests run at once (0: four). They share one pool of `context` tokens, and each may use all of it.
    emtri_engine_options engine;
    // For prefixes that no request is using. 0: 8 GiB, and what requests once took and leave free; negative: none.
    int64_t cache_ram_bytes;
    const char *cache_dir;   // NULL: nothing is kept on disk
    int64_t cache_dir_bytes; // 0: 32 GiB
    int max_waiting;         // more queued requests are refused with EMTRI_ERROR_BUSY; 0: 256
} emtri_service_options;

typedef struct {
    bool busy;
    int prompt_tokens, reused_tokens, evaluated_tokens, generated_tokens;
} emtri_slot;

typedef struct {
    int slots, running, waiting;
    int64_t pool_tokens, used_tokens; // what running requests may hold, and do
    int64_t cached_tokens, disk_tokens;
    // Since the start:
    int64_t requests, preemptions, steps;
    int64_t prompt_tokens, reused_tokens, generated_tokens;
    double prompt_seconds, generation_seconds;
    emtri_draft_counts drafts;
} emtri_service_stats;

// Loads the model and starts the thread that runs it. The observer's `warn` is later called on that thread too.
emtri_status emtri_service_create(emtri_service **service, const emtri_model *model, const emtri_vocabulary *vocabulary,
                                  const emtri_service_options *options, emtri_error *error);
// Close all streams first. Saves what `cache_dir` still lacks.
void emtri_service_free(emtri_service *service);
const emtri_engine_info *emtri_service_describe(const emtri_service *service);
// The failure of a device or of the model's file, if there has been one. It stays, and every request fails with it.
emtri_status emtri_service_check(emtri_service *service, emtri_error *error);
// Also fills up to `slot_capacity` of `slots`.
emtri_service_stats emtri_service_read_stats(emtri_service *service, emtri_slot *slots, int slot_capacity);

// Both queue a request and return at once; what is wrong with it is refused here. With EMTRI_ERROR_CONTEXT,
// `*prompt_tokens` tells by how much; it may be NULL.
emtri_status emtri_service_chat(emtri_service *service, const emtri_conversation *conversation,
                                const emtri_reply_options *options, emtri_stream **stream, int *prompt_tokens,
                                emtri_error *error);
// The tokens that emtri_service_chat would use now. They can differ from emtri_prompt_tokens's, because a turn that the
// service generated gets its own tokens back. Free `*tokens` with emtri_free.
emtri_status emtri_service_prompt_tokens(emtri_service *service, const emtri_conversation *conversation,
                                         int32_t **tokens, int *count, emtri_error *error);
// The same for a request that has a `cache_scope`.
emtri_status emtri_service_scoped_prompt_tokens(emtri_service *service, const emtri_conversation *conversation,
                                                const char *cache_scope, int32_t **tokens, int *count,
                                                emtri_error *error);
// Continues raw tokens. All that is generated comes as text, so a tool choice or a format is refused.
emtri_status emtri_service_complete(emtri_service *service, const int32_t *tokens, int count,
                                    const emtri_reply_options *options, emtri_stream **stream, emtri_error *error);

// Waits up to `seconds` for the next event; `*event` is NULL if none came. A failure ends the stream, and so does
// DONE: a further call fails.
emtri_status emtri_stream_next(emtri_stream *stream, double seconds, const emtri_event **event, emtri_error *error);
// Cancels the request if it is not done, without waiting. What it has evaluated stays in the prefix cache.
void emtri_stream_close(emtri_stream *stream);

// ---- Requests: the body of any API, read into one type ----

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
