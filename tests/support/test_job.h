// A job that draws the likeliest tokens and remembers what it was told, and the cold run that it is judged by.
#pragma once

#include "base/background.h"
#include "engine/serving/page_key.h"
#include "engine/serving/scheduler.h"
#include "support/random_model.h"
#include "support/random_tower.h"

enum { BLOCK = RANDOM_MODEL_BLOCK_TOKENS, TEST_JOB_TOKENS = 1024, TEST_JOB_SPANS = 16 };

typedef struct {
    int32_t tokens[TEST_JOB_TOKENS]; // the prompt, then those drawn
    int prompt_count, wanted, drawn;
    em_visual_span spans[TEST_JOB_SPANS]; // it does not hold their runs
    int span_count;
    em_digest scope;
    int tower_seed;                    // for the cold run
    em_digest logits[TEST_JOB_TOKENS]; // for each one drawn
    int reused, evaluated;
    bool misinformed; // a callback came out of order
    int finishes;
    emtri_status status;
    emtri_error error;
    em_bell finished;
    em_job *handle;
} test_job;

// The prompt is `start`, which may be NULL, and then random tokens up to `count`. The job ends on drawing token number
// `wanted`, which is therefore never evaluated. Free it with free().
test_job *test_job_create(const int32_t *start, int start_count, int count, uint64_t seed, int wanted);
test_job *test_job_fresh(int count, uint64_t seed, int wanted);
// Its prompt is all that the other held, and `extra` random tokens.
test_job *test_job_continue(const test_job *other, int extra, uint64_t seed, int wanted);
// Puts a run into the prompt from `position` on, after any others, with one token between its pairs.
void test_job_show(test_job *job, em_visual *visual, int position);
em_model_prompt test_job_prompt(const test_job *job);
em_job_callbacks test_job_callbacks(test_job *job);

// How many tokens a job that ran to its end leaves in the cache.
int test_job_length(const test_job *job);

// Checks that it finished once and that all its logits are, bit for bit, those of the model with this seed alone.
void assert_like_cold_run(const test_job *job, int model_seed);

// Exact, on one thread, without drafts, with a context of TEST_JOB_TOKENS and room for `cache_pages` idle pages.
emtri_service_options test_service_options(int cache_pages);

void test_job_submit(test_job *job, em_scheduler *scheduler);
void test_job_await(test_job *job, em_scheduler *scheduler);
