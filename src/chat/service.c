// Runs replies as jobs of the scheduler. The caller's thread prepares a request and reads its events; the scheduler's
// thread steps its generation.
#include "chat/event_queue.h"
#include "chat/generation.h"
#include "chat/prompt.h"
#include "chat/vocabulary.h"
#include "engine/serving/scheduler.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { TURN_MEMORY_BYTES = 64 << 20 };

struct emtri_service {
    const emtri_vocabulary *vocabulary;
    em_scheduler *scheduler;
    em_turn_memory *turns;
};

struct emtri_stream {
    emtri_service *service;
    atomic_int owners; // the caller until it closes the stream, and the job until it finishes
    em_event_queue events;
    em_job *job; // only the caller touches it

    // Once the job is submitted, only the scheduler's thread touches these:
    em_generation *generation;
    em_turn_memory turns; // of its scope
    bool is_chat;
    XXH128_hash_t history;
    double submitted_at, first_step_at; // the second is 0 until then
    emtri_status status;
    emtri_error error;
};

// ---- The service ----

// Turns are tied to all that the pages are, since they only serve to find those, and to what their ids mean.
static emtri_status keep_turns_in(emtri_service *service, const char *path, uint64_t bytes, emtri_error *error) {
    em_turn_folder *folder;
    EM_TRY(em_turn_folder_open(&folder, path, bytes, emtri_service_describe(service)->vocabulary, error));
    const em_digest ties[] = {em_scheduler_identity(service->scheduler),
                              {.low = service->vocabulary->tokenizer.table.fingerprint}};
    em_turn_memory_use_folder(service->turns, folder, em_secure_digest(ties, sizeof ties));
    return EMTRI_OK;
}

static emtri_status start(emtri_service *service, const emtri_model *model, emtri_service_options options,
                          emtri_error *error) {
    service->turns = em_turn_memory_create(TURN_MEMORY_BYTES);
    if (!service->turns)
        return EM_OUT_OF_MEMORY(error);
    const int64_t folder_bytes = em_folder_bytes(&options);
    const int64_t turn_bytes = options.cache_dir && folder_bytes > 0 ? (int64_t)em_turn_folder_share(folder_bytes) : 0;
    options.cache_dir_bytes = folder_bytes - turn_bytes;
    EM_TRY(em_scheduler_create(&service->scheduler, model, &options, error));
    return turn_bytes > 0 ? keep_turns_in(service, options.cache_dir, turn_bytes, error) : EMTRI_OK;
}

emtri_status emtri_service_create(emtri_service **service, const emtri_model *model, const emtri_vocabulary *vocabulary,
                                  const emtri_service_options *options, emtri_error *error) {
    *service = NULL;
    emtri_service *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (emtri_service){.vocabulary = vocabulary};
    const emtri_status status = start(made, model, options ? *options : (emtri_service_options){0}, error);
    if (status == EMTRI_OK)
        *service = made;
    else
        emtri_service_free(made);
    return status;
}

void emtri_service_free(emtri_service *service) {
    if (!service)
        return;
    // First, since the jobs of closed streams may still have to finish.
    em_scheduler_free(service->scheduler);
    em_turn_memory_free(service->turns);
    free(service);
}

const emtri_engine_info *emtri_service_describe(const emtri_service *service) {
    return em_scheduler_describe(service->scheduler);
}

emtri_status emtri_service_check(emtri_service *service, emtri_error *error) {
    return em_scheduler_check(service->scheduler, error);
}

emtri_service_stats emtri_service_read_stats(emtri_service *service, emtri_slot *slots, int slot_capacity) {
    return em_scheduler_read_stats(service->scheduler, slots, slot_capacity);
}

// ---- On the scheduler's thread ----

static void free_stream(emtri_stream *stream) {
    em_generation_free(stream->generation);
    em_event_queue_free(&stream->events);
    free(stream);
}

static void disown(emtri_stream *stream) {
    if (atomic_fetch_sub(&stream->owners, 1) == 1)
        free_stream(stream);
}

static bool queue_event(void *user, const emtri_event *event) {
    emtri_stream *stream = user;
    return em_event_queue_add(&stream->events, event);
}

static void on_progress(void *user, int reused, int evaluated) {
    emtri_stream *stream = user;
    emtri_reply_summary *summary = em_generation_summary(stream->generation);
    summary->reused_tokens = reused;
    summary->prompt_seconds = emtri_seconds() - stream->submitted_at;
    em_event_queue_report_progress(&stream->events, summary, evaluated);
}

static bool on_logits(void *user, float *logits, int32_t *token) {
    emtri_stream *stream = user;
    if (stream->first_step_at == 0)
        stream->first_step_at = emtri_seconds();
    stream->status = em_generation_step(stream->generation, logits, token, &stream->error);
    return stream->status == EMTRI_OK && *token != EM_NO_TOKEN;
}

static int foresee(void *user, int32_t *tokens, int most) {
    emtri_stream *stream = user;
    return em_generation_foresee(stream->generation, tokens, most);
}

static void count_drafts(void *user, emtri_draft_counts counts) {
    emtri_stream *stream = user;
    em_generation_summary(stream->generation)->drafts = counts;
}

// A cancelled turn is remembered too: its client may send back what it got.
static emtri_status finish_turn(emtri_stream *stream) {
    EM_TRY(em_generation_finish(stream->generation, &stream->error));
    if (stream->first_step_at == 0)
        return EMTRI_OK;
    em_generation_summary(stream->generation)->generation_seconds = emtri_seconds() - stream->first_step_at;
    if (stream->is_chat)
        em_turn_memory_add(&stream->turns, stream->history, em_generation_turn(stream->generation));
    return EMTRI_OK;
}

static void on_finish(void *user, emtri_status status, const emtri_error *error) {
    emtri_stream *stream = user;
    if (status != EMTRI_OK && status != EMTRI_INTERRUPTED)
        stream->status = EM_FAIL(&stream->error, status, "%s", error->message);
    if (stream->status == EMTRI_OK)
        stream->status = finish_turn(stream);
    em_event_queue_end(&stream->events, em_generation_summary(stream->generation), stream->status, &stream->error);
    // A slow reader should not hold the sampler's tables.
    em_generation_free(stream->generation);
    stream->generation = NULL;
    disown(stream);
}

// ---- On the caller's thread ----

// A scope may be a secret, so nothing but its digest is kept.
static em_turn_memory turns_within(const emtri_service *service, const char *scope) {
    em_turn_memory turns = *service->turns;
    if (scope && scope[0])
        turns.scope = em_secure_digest(scope, strlen(scope));
    return turns;
}

static const char *scope_of(const emtri_reply_options *options) {
    return options ? options->cache_scope : NULL;
}

static emtri_status submit(emtri_stream *stream, em_model_prompt prompt, const emtri_conversation *conversation,
                           const emtri_reply_options *options, emtri_error *error) {
    emtri_service *service = stream->service;
    emtri_reply_options queued = options ? *options : (emtri_reply_options){0};
    queued.on_event = queue_event;
    queued.user = stream;
    queued.cache_scope = NULL;
    EM_TRY(em_generation_create(&stream->generation, service->vocabulary, emtri_service_describe(service), conversation,
                                &queued, error));
    em_generation_summary(stream->generation)->prompt_tokens = prompt.count;
    stream->submitted_at = emtri_seconds();
    const em_job_callbacks callbacks = {on_progress, on_logits,    on_finish,          stream,
                                        foresee,     count_drafts, stream->turns.scope};
    return em_scheduler_submit(service->scheduler, &prompt, &callbacks, &stream->job, error);
}

// `conversation` is NULL for raw tokens.
static emtri_status open_stream(emtri_stream **stream, emtri_service *service, em_model_prompt prompt,
                                const emtri_conversation *conversation, XXH128_hash_t history,
                                const emtri_reply_options *options, emtri_error *error) {
    emtri_stream *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (emtri_stream){.service = service,
                           .owners = 2,
                           .turns = turns_within(service, scope_of(options)),
                           .is_chat = conversation != NULL,
                           .history = history};
    em_event_queue_init(&made->events);
    const emtri_status status = submit(made, prompt, conversation, options, error);
    if (status == EMTRI_OK)
        *stream = made;
    else
        free_stream(made);
    return status;
}

emtri_status emtri_service_chat(emtri_service *service, const emtri_conversation *conversation,
                                const emtri_reply_options *options, emtri_stream **stream, int *prompt_tokens,
                                emtri_error *error) {
    *stream = NULL;
    em_turn_memory turns = turns_within(service, scope_of(options));
    em_prompt prompt;
    emtri_status status = em_reply_prompt(&prompt, service->vocabulary, conversation, &turns, error);
    if (prompt_tokens)
        *prompt_tokens = prompt.count;
    if (status == EMTRI_OK)
        status =
            open_stream(stream, service, em_prompt_for_model(&prompt), conversation, prompt.history, options, error);
    em_prompt_free(&prompt);
    return status;
}

emtri_status emtri_service_prompt_tokens(emtri_service *service, const emtri_conversation *conversation,
                                         int32_t **tokens, int *count, emtri_error *error) {
    return emtri_service_scoped_prompt_tokens(service, conversation, NULL, tokens, count, error);
}

emtri_status emtri_service_scoped_prompt_tokens(emtri_service *service, const emtri_conversation *conversation,
                                                const char *cache_scope, int32_t **tokens, int *count,
                                                emtri_error *error) {
    em_turn_memory turns = turns_within(service, cache_scope);
    em_prompt prompt;
    const emtri_status status = em_reply_prompt(&prompt, service->vocabulary, conversation, &turns, error);
    free(prompt.spans);
    *tokens = prompt.tokens;
    *count = prompt.count;
    return status;
}

emtri_status emtri_service_complete(emtri_service *service, const int32_t *tokens, int count,
                                    const emtri_reply_options *options, emtri_stream **stream, emtri_error *error) {
    *stream = NULL;
    const em_model_prompt prompt = {.tokens = tokens, .count = count};
    return open_stream(stream, service, prompt, NULL, (XXH128_hash_t){0}, options, error);
}

emtri_status emtri_stream_next(emtri_stream *stream, double seconds, const emtri_event **event, emtri_error *error) {
    return em_event_queue_next(&stream->events, seconds, event, error);
}

void emtri_stream_close(emtri_stream *stream) {
    if (!stream)
        return;
    em_scheduler_release(stream->service->scheduler, stream->job);
    disown(stream);
}
