// Part of emtri.h: many requests at once, over one pool of pages and a prefix cache.
#ifndef EMTRI_SERVICE_H
#define EMTRI_SERVICE_H

#include "chat.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif

#endif
