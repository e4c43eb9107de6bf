// What the scheduler's thread does, in rounds of three calls: arrange, step, advance the span.
//
// A step is one batch with a row for each stream, its guesses, and a chunk of the short prompts. A span is a large
// batch of one long prompt, which reads each expert once for many rows, and is set aside between layers for as many
// steps as it takes. Pictures go only in spans, which take them through the tower first and pause between its layers
// too.
//
// With the layers split over ranks, the streams form as many groups, and each rank works on another group's step.
#pragma once

#include "engine/serving/job.h"
#include "engine/serving/pace.h"

typedef struct {
    em_job *job; // NULL if there is none
    em_work work;
    float *residual; // [ffn_rows][width]
    bool set_aside;
} em_span;

// A step that has left this process's layers.
typedef struct {
    em_pass pass; // good only for its logits
    int prompt_rows, guesses;
    double seconds;
} em_sent_step;

typedef struct {
    emtri_engine *engine;
    em_digest tower_identity;
    em_digest tower_scope; // of the job that last used the tower
    em_cache cache;
    em_bell *bell; // a span stops at the next layer when it has rung
    em_pace pace;
    em_span span;
    em_sent_step sent[EMTRI_MAX_RANKS]; // by number, in a ring
    int64_t sent_steps, complete_steps;
    float *logits; // [slots + EM_MAX_STEP_GUESSES][vocabulary]

    // Oldest first, and all that run are older than all that wait.
    em_job **running; // [stats.slots]
    int running_count;
    em_job_queue waiting;
    em_job_queue finished; // for the caller to take
    bool crowded;          // pages ran short, so none is admitted until a job ends
    bool stopping;         // every job counts as cancelled
    int64_t turns;

    emtri_service_stats stats; // the slots, and the totals since the start
} em_runner;

// Free it after a failure too. `bell` also rings when the disk has news.
emtri_status em_runner_create(em_runner *runner, const emtri_model *model, const emtri_service_options *options,
                              em_bell *bell, emtri_error *error);
// It has no jobs by then.
void em_runner_free(em_runner *runner);
// Fills in all but the queue's length and the requests; `slots` is [stats.slots].
emtri_service_stats em_runner_read_stats(const em_runner *runner, emtri_slot *slots);

// roster.c
// Ends the cancelled jobs, admits waiting ones and finds pages for them. False if nothing can happen until the bell.
bool em_runner_arrange(em_runner *runner);
// Moves the running jobs that have ended to `finished`.
void em_runner_retire(em_runner *runner);
// How many of a job's tokens should be evaluated next, at most.
int em_runner_rows_wanted(const em_runner *runner, const em_job *job);

// batches.c
void em_runner_step(em_runner *runner);
void em_runner_advance_span(em_runner *runner);
