// Seeded crowds of related prompts with cancellations, in small pools. The rig recounts the pages in every round.
#include "support/cache_folder.h"
#include "support/check.h"
#include "support/rig.h"

#include <stdlib.h>

enum { CONTEXT = 7 * BLOCK, STEMS = 3, CLIENTS = 6 };

static int below(int limit, uint64_t *random) {
    return (int)(em_random_next(random) % (uint64_t)limit);
}

// A beginning of one of a few stems, and now and then a tail of its own.
static test_job *random_job(uint64_t *random) {
    const int count = 1 + below(CONTEXT - 30, random);
    const int shared = below(2, random) ? count : below(count, random);
    int32_t *stem = random_tokens(CONTEXT, below(STEMS, random));
    const int wanted = 1 + below(30, random);
    test_job *job = test_job_create(stem, shared, count, em_random_next(random), wanted);
    free(stem);
    return job;
}

static emtri_service_options random_options(const char *folder, uint64_t *random) {
    emtri_service_options options = test_service_options(below(3, random) * 4);
    options.engine.context = CONTEXT;
    options.engine.sequences = 2 + below(4, random);
    options.engine.step_rows = 5 + below(80, random);
    options.cache_dir = folder;
    options.cache_dir_bytes = 400000;
    return options;
}

typedef struct {
    int64_t preemptions, reused_tokens;
    int cancellations;
} coverage;

static void check_and_free(test_job *const *jobs, int count, coverage *seen) {
    for (int i = 0; i < count; i++) {
        assert_like_cold_run(jobs[i], 0);
        seen->cancellations += jobs[i]->status == EMTRI_INTERRUPTED;
        seen->reused_tokens += jobs[i]->reused;
        free(jobs[i]);
    }
}

static void run_crowd(const char *folder, uint64_t seed, coverage *seen) {
    enum { JOBS = 14 };
    uint64_t random = seed;
    const emtri_service_options options = random_options(seed % 2 ? folder : NULL, &random);
    test_rig *rig = rig_open(&options);
    test_job *jobs[JOBS];
    for (int i = 0; i < JOBS; i++) {
        jobs[i] = random_job(&random);
        rig_submit(rig, jobs[i]);
        for (int rounds = below(2, &random) * below(25, &random); rounds > 0; rounds--)
            rig_round(rig);
        if (below(3, &random) == 0)
            rig_cancel(jobs[i - below(EM_MIN(i + 1, 4), &random)]);
    }
    rig_drain(rig);
    seen->preemptions += rig->runner.stats.preemptions;
    rig_close(rig);
    check_and_free(jobs, JOBS, seen);
}

static void any_crowd_gets_the_logits_of_cold_runs(void **state) {
    coverage seen = {0};
    for (uint64_t seed = 0; seed < 8; seed++)
        run_crowd(*state, seed, &seen);
    assert_true(seen.preemptions > 0 && seen.cancellations > 0 && seen.reused_tokens > 0);
}

enum { JOBS_EACH = 6 };

typedef struct {
    em_scheduler *scheduler;
    test_job *jobs[JOBS_EACH];
    pthread_t thread;
} client;

// It leaves every third request as soon as it has asked for the statistics.
static void *be_client(void *argument) {
    client *self = argument;
    for (int i = 0; i < JOBS_EACH; i++) {
        test_job *job = self->jobs[i];
        test_job_submit(job, self->scheduler);
        emtri_slot slots[2];
        em_scheduler_read_stats(self->scheduler, slots, EM_COUNT(slots));
        if (i % 3 == 2)
            em_scheduler_release(self->scheduler, job->handle);
        else
            test_job_await(job, self->scheduler);
    }
    return NULL;
}

static void two_schedulers_serve_many_threads_from_one_folder(void **state) {
    emtri_error error;
    uint64_t random = 7;
    emtri_model *model = random_model_open(0);
    em_scheduler *schedulers[2];
    for (int i = 0; i < 2; i++) {
        emtri_service_options options = random_options(*state, &random);
        options.engine.threads = 1 + i;
        assert_ok(em_scheduler_create(&schedulers[i], model, &options, &error));
    }
    client clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i].scheduler = schedulers[i % 2];
        for (int job = 0; job < JOBS_EACH; job++)
            clients[i].jobs[job] = random_job(&random);
        assert_ok(em_background_start(&clients[i].thread, be_client, &clients[i], &error));
    }
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i].thread, NULL);
    for (int i = 0; i < 2; i++)
        em_scheduler_free(schedulers[i]);
    coverage seen = {0};
    for (int i = 0; i < CLIENTS; i++)
        check_and_free(clients[i].jobs, JOBS_EACH, &seen);
    assert_int_equal(count_files(*state, ".emtri-draft"), 0);
    emtri_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cache_folder_test(any_crowd_gets_the_logits_of_cold_runs),
        cache_folder_test(two_schedulers_serve_many_threads_from_one_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
