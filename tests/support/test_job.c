#include "support/test_job.h"

#include "base/util.h"
#include "engine/media.h"
#include "support/check.h"

#include <stdlib.h>

test_job *test_job_create(const int32_t *start, int start_count, int count, uint64_t seed, int wanted) {
    assert_true(start_count <= count && count + wanted <= TEST_JOB_TOKENS);
    test_job *job = malloc(sizeof *job);
    assert_non_null(job);
    *job = (test_job){.prompt_count = count, .wanted = wanted, .finished = EM_BELL_INITIALIZER};
    int32_t *random = random_tokens(count, seed);
    for (int i = 0; i < count; i++)
        job->tokens[i] = i < start_count ? start[i] : random[i];
    free(random);
    return job;
}

test_job *test_job_fresh(int count, uint64_t seed, int wanted) {
    return test_job_create(NULL, 0, count, seed, wanted);
}

test_job *test_job_continue(const test_job *other, int extra, uint64_t seed, int wanted) {
    const int held = other->prompt_count + other->drawn;
    test_job *job = test_job_create(other->tokens, held, held + extra, seed, wanted);
    memcpy(job->spans, other->spans, sizeof job->spans);
    job->span_count = other->span_count;
    return job;
}

void test_job_show(test_job *job, em_visual *visual, int position) {
    const int cells = visual->width * visual->height / (RANDOM_TOWER_CELL_SIDE * RANDOM_TOWER_CELL_SIDE);
    for (int pair = 0; 2 * pair < visual->frames; pair++) {
        assert_true(job->span_count < TEST_JOB_SPANS);
        job->spans[job->span_count++] = (em_visual_span){visual, position + pair * (cells + 1), pair * cells, cells};
    }
}

em_model_prompt test_job_prompt(const test_job *job) {
    return (em_model_prompt){job->tokens, job->prompt_count, job->spans, job->span_count};
}

int test_job_length(const test_job *job) {
    return job->prompt_count + job->drawn - 1;
}

static em_digest digest_of(const float *logits) {
    return em_digest_of(logits, RANDOM_MODEL_VOCABULARY * sizeof *logits);
}

static void on_progress(void *user, int reused, int evaluated) {
    test_job *job = user;
    job->misinformed |= job->finishes || reused < job->reused || reused > evaluated || evaluated <= job->evaluated ||
                        evaluated > job->prompt_count;
    job->reused = reused;
    job->evaluated = evaluated;
}

static bool on_logits(void *user, float *logits, int32_t *token) {
    test_job *job = user;
    job->misinformed |= job->finishes || job->evaluated != job->prompt_count;
    job->logits[job->drawn] = digest_of(logits);
    *token = 0;
    for (int32_t i = 0; i < RANDOM_MODEL_VOCABULARY; i++)
        if (logits[i] > logits[*token])
            *token = i;
    memset(logits, 0xFF, RANDOM_MODEL_VOCABULARY * sizeof *logits);
    job->tokens[job->prompt_count + job->drawn++] = *token;
    return job->drawn < job->wanted;
}

static void on_finish(void *user, emtri_status status, const emtri_error *error) {
    test_job *job = user;
    job->finishes++;
    job->status = status;
    if (status != EMTRI_OK)
        job->error = *error;
    em_bell_ring(&job->finished);
}

em_job_callbacks test_job_callbacks(test_job *job) {
    return (em_job_callbacks){on_progress, on_logits, on_finish, .user = job, .scope = job->scope};
}

static emtri_engine_options engine_options(void) {
    return (emtri_engine_options){.threads = 1, .context = TEST_JOB_TOKENS, .exact = true, .draft_tokens = -1};
}

void assert_like_cold_run(const test_job *job, int model_seed) {
    assert_int_equal(job->finishes, 1);
    assert_false(job->misinformed);
    if (job->status != EMTRI_INTERRUPTED) {
        assert_int_equal(job->status, EMTRI_OK);
        assert_int_equal(job->drawn, job->wanted);
    }
    emtri_error error;
    emtri_model *model =
        job->span_count ? random_model_open_seeing(model_seed, job->tower_seed) : random_model_open(model_seed);
    const emtri_engine_options options = engine_options();
    emtri_engine *engine;
    emtri_sequence *sequence;
    assert_ok(emtri_engine_create(&engine, model, &options, &error));
    assert_ok(emtri_sequence_create(&sequence, engine, &error));
    em_model_prompt prompt = test_job_prompt(job);
    for (int i = 0; i < job->drawn; i++, prompt.count++) {
        const float *logits;
        assert_ok(em_sequence_sync(sequence, &prompt, &logits, NULL, &error));
        if (em_digest_compare(digest_of(logits), job->logits[i]) != 0)
            fail_msg("the logits for token %d after a prompt of %d differ from a cold run's", i, job->prompt_count);
    }
    emtri_sequence_free(sequence);
    emtri_engine_free(engine);
    emtri_model_close(model);
}

static int64_t exact_page_bytes(void) {
    emtri_error error;
    emtri_model *model = random_model_open(0);
    const emtri_engine_options options = engine_options();
    emtri_engine *engine;
    assert_ok(emtri_engine_create(&engine, model, &options, &error));
    const int64_t bytes = (int64_t)emtri_engine_describe(engine)->cache_bytes_per_token * BLOCK;
    emtri_engine_free(engine);
    emtri_model_close(model);
    return bytes;
}

emtri_service_options test_service_options(int cache_pages) {
    return (emtri_service_options){.engine = engine_options(),
                                   .cache_ram_bytes = cache_pages ? cache_pages * exact_page_bytes() : -1};
}

void test_job_submit(test_job *job, em_scheduler *scheduler) {
    emtri_error error;
    const em_job_callbacks callbacks = test_job_callbacks(job);
    const em_model_prompt prompt = test_job_prompt(job);
    assert_ok(em_scheduler_submit(scheduler, &prompt, &callbacks, &job->handle, &error));
}

void test_job_await(test_job *job, em_scheduler *scheduler) {
    em_bell_wait(&job->finished);
    em_scheduler_release(scheduler, job->handle);
    job->handle = NULL;
}
