// Continuous batching: one thread runs many jobs of tokens over one pool of pages, with a prefix cache behind it.
// It knows no text. Every call is thread-safe.
#pragma once

#include "model/visual.h"

typedef struct em_scheduler em_scheduler;
typedef struct em_job em_job;

// Whom a job is for. The functions are called on the scheduler's thread, so they must not block. A job that is
// preempted and resumed notices nothing.
typedef struct {
    // Of the prompt's tokens, `reused` came from the cache and `evaluated`, which includes those, are done.
    void (*progress)(void *user, int reused, int evaluated);
    // Takes the logits after the job's latest token, which it may overwrite. It gives the next token, or false to end
    // the job; it must end the job when the prompt and the tokens given fill the context.
    bool (*next_token)(void *user, float *logits, int32_t *token);
    // Exactly once, and last: EMTRI_OK, EMTRI_INTERRUPTED after a cancellation, or a failure with its message.
    void (*finish)(void *user, emtri_status status, const emtri_error *error);
    void *user;
    // These two may be NULL. The first is an emtri_generator's; the second tells the job's totals when they grow.
    int (*foresee)(void *user, int32_t *tokens, int most);
    void (*count_drafts)(void *user, emtri_draft_counts counts);
    em_digest scope; // jobs share what they have evaluated only within one; zero is a scope like any other
} em_job_callbacks;

// The size limit of the options' cache folder.
static inline int64_t em_folder_bytes(const emtri_service_options *options) {
    return options->cache_dir_bytes ? options->cache_dir_bytes : (int64_t)32 << 30;
}

emtri_status em_scheduler_create(em_scheduler **scheduler, const emtri_model *model,
                                 const emtri_service_options *options, emtri_error *error);
// Finishes the jobs that are left as cancelled, and saves the cache.
void em_scheduler_free(em_scheduler *scheduler);
const emtri_engine_info *em_scheduler_describe(const em_scheduler *scheduler);
// With a cache folder: the digest of all that its pages depend on, apart from their tokens.
em_digest em_scheduler_identity(const em_scheduler *scheduler);
emtri_status em_scheduler_check(em_scheduler *scheduler, emtri_error *error);
emtri_service_stats em_scheduler_read_stats(em_scheduler *scheduler, emtri_slot *slots, int slot_capacity);

// Copies the prompt and holds its runs. It refuses one that is empty, has a bad id or span or leaves no room for a
// token, and then calls nothing. Callbacks may run before it returns.
emtri_status em_scheduler_submit(em_scheduler *scheduler, const em_model_prompt *prompt,
                                 const em_job_callbacks *callbacks, em_job **job, emtri_error *error);
// Gives up the handle, once for each job, and cancels the job if it has not finished. It does not wait for `finish`.
void em_scheduler_release(em_scheduler *scheduler, em_job *job);
