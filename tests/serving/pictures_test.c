// Pictures and video in the scheduler and its caches.
#include "base/error.h"
#include "support/cache_folder.h"
#include "support/check.h"
#include "support/rig.h"

#include <stdlib.h>

enum { LAYERS = RANDOM_TOWER_LAYERS, CELLS = 20, LENGTH = 4 * BLOCK };

static const int *tower_layers;

// `folder` may be NULL. With one, nothing stays in RAM.
static test_rig *open_rig(const char *folder, int tower_seed) {
    emtri_service_options options = test_service_options(folder ? 0 : 64);
    options.cache_dir = folder;
    options.engine.step_rows = 2 * BLOCK;
    test_rig *rig = rig_open_with(random_model_open_seeing(0, tower_seed), &options);
    tower_layers = count_tower_layers(rig->runner.engine->devices.vision_backend);
    return rig;
}

// All such jobs have the same tokens.
static test_job *job_showing(em_visual *visual, int position) {
    test_job *job = test_job_fresh(LENGTH, 1, 2);
    if (visual)
        test_job_show(job, visual, position);
    return job;
}

static int reuse_of(test_rig *rig, test_job *job) {
    rig_run(rig, job);
    const int reused = job->reused;
    free(job);
    return reused;
}

static void a_picture_in_the_history_costs_nothing(void **state) {
    (void)state;
    test_rig *rig = open_rig(NULL, 0);
    em_visual *video = random_visual(3, 5, 1);
    em_visual *picture = random_visual(4, 1, 2);
    test_job *first = job_showing(video, LENGTH - 12);
    rig_run(rig, first);
    assert_int_equal(*tower_layers, LAYERS);
    // The new picture is in the page where the video ends.
    test_job *second = test_job_continue(first, 8, 2, 2);
    test_job_show(second, picture, LENGTH + 3);
    rig_run(rig, second);
    assert_int_equal(second->reused, test_job_length(first));
    assert_int_equal(reuse_of(rig, test_job_continue(second, 3, 3, 2)), test_job_length(second));
    assert_int_equal(*tower_layers, 2 * LAYERS);
    rig_close(rig);
    free(first);
    free(second);
    em_visual_release(video);
    em_visual_release(picture);
}

// Their digests differ in a single bit, and the first token is the last of its page or lies inside one.
static void check_that_pictures_share_nothing(const char *folder) {
    em_visual *pictures[] = {random_visual(CELLS, 1, 1), random_visual(CELLS, 1, 2)};
    pictures[1]->digest = pictures[0]->digest;
    pictures[1]->digest.high ^= (uint64_t)1 << 63;
    test_rig *rig = open_rig(folder, 0);
    reuse_of(rig, job_showing(NULL, 0));
    for (int position = BLOCK - 1; position <= BLOCK + 1; position++) {
        for (int i = 0; i < 2; i++)
            assert_int_equal(reuse_of(rig, job_showing(pictures[i], position)), position);
        for (int i = 0; i < 2; i++)
            assert_int_equal(reuse_of(rig, job_showing(pictures[i], position)), LENGTH - 1);
    }
    rig_close(rig);
    em_visual_release(pictures[0]);
    em_visual_release(pictures[1]);
}

static void different_pictures_share_no_slot(void **state) {
    check_that_pictures_share_nothing(NULL);
    check_that_pictures_share_nothing(*state);
}

static void on_disk_a_picture_belongs_to_its_tower_and_text_to_none(void **state) {
    const char *folder = *state;
    em_visual *picture = random_visual(CELLS, 1, 1);
    emtri_service_options options = test_service_options(0);
    options.cache_dir = folder;
    test_rig *rig = rig_open(&options);
    reuse_of(rig, job_showing(NULL, 0));
    rig_close(rig);

    const struct {
        int tower_seed, reused, tower_layers;
    } restarts[] = {{0, BLOCK + 5, LAYERS}, {0, LENGTH - 1, 0}, {1, BLOCK + 5, LAYERS}, {0, LENGTH - 1, 0}};
    for (size_t i = 0; i < EM_COUNT(restarts); i++) {
        rig = open_rig(folder, restarts[i].tower_seed);
        test_job *job = job_showing(picture, BLOCK + 5);
        job->tower_seed = restarts[i].tower_seed;
        assert_int_equal(reuse_of(rig, job), restarts[i].reused);
        assert_int_equal(*tower_layers, restarts[i].tower_layers);
        rig_close(rig);
    }
    em_visual_release(picture);
}

static void a_stream_goes_on_between_the_towers_layers(void **state) {
    (void)state;
    test_rig *rig = open_rig(NULL, 0);
    em_visual *picture = random_visual(4, 1, 1);
    test_job *stream = test_job_fresh(3, 2, 30);
    test_job *short_job = test_job_fresh(6, 3, 2);
    test_job_show(short_job, picture, 2);
    rig_submit(rig, stream);
    rig_submit(rig, short_job);
    for (int round = 1; round <= LAYERS + 1; round++) {
        rig_round(rig);
        assert_int_equal(stream->drawn, round);
        assert_int_equal(*tower_layers, round - 1);
    }
    rig_close(rig);
    assert_like_cold_run(stream, 0);
    assert_like_cold_run(short_job, 0);
    free(stream);
    free(short_job);
    em_visual_release(picture);
}

static void a_job_can_be_cancelled_in_the_tower(void **state) {
    (void)state;
    test_rig *rig = open_rig(NULL, 0);
    em_visual *picture = random_visual(CELLS, 1, 1);
    test_job *job = job_showing(picture, 2);
    rig_submit(rig, job);
    em_visual_release(picture);
    while (*tower_layers == 0)
        rig_round(rig);
    rig_cancel(job);
    rig_round(rig);
    assert_int_equal(job->finishes, 1);
    assert_int_equal(job->status, EMTRI_INTERRUPTED);
    assert_int_equal(*tower_layers, 1);
    picture = random_visual(CELLS, 1, 2);
    assert_int_equal(reuse_of(rig, job_showing(picture, 2)), 0);
    rig_close(rig);
    free(job);
    em_visual_release(picture);
}

static void jobs_that_take_turns_encode_each_run_once(void **state) {
    (void)state;
    enum { JOBS = 3, RUNS = 2 };
    test_rig *rig = open_rig(NULL, 0);
    em_visual *visuals[JOBS][RUNS];
    test_job *jobs[JOBS];
    for (int i = 0; i < JOBS; i++) {
        jobs[i] = test_job_fresh(12 * BLOCK, i, 2);
        for (int run = 0; run < RUNS; run++) {
            visuals[i][run] = random_visual(run ? 70 : 15, run ? 1 : 8, RUNS * i + run);
            test_job_show(jobs[i], visuals[i][run], i + 80 * run);
        }
        rig_submit(rig, jobs[i]);
    }
    rig_close(rig);
    assert_int_equal(*tower_layers, JOBS * RUNS * LAYERS);
    for (int i = 0; i < JOBS; i++) {
        assert_like_cold_run(jobs[i], 0);
        free(jobs[i]);
        for (int run = 0; run < RUNS; run++)
            em_visual_release(visuals[i][run]);
    }
}

static void another_scope_encodes_the_same_picture_anew(void **state) {
    (void)state;
    test_rig *rig = open_rig(NULL, 0);
    em_visual *picture = random_visual(CELLS, 1, 1);
    for (int scope = 1; scope <= 2; scope++) {
        test_job *job = job_showing(picture, 5);
        job->scope.high = scope;
        assert_int_equal(reuse_of(rig, job), 0);
        assert_int_equal(*tower_layers, scope * LAYERS);
    }
    rig_close(rig);
    em_visual_release(picture);
}

static emtri_status fail_after_a_layer(em_backend *backend, emtri_error *error) {
    (void)backend;
    return *tower_layers ? EM_FAIL(error, EMTRI_ERROR_DEVICE, "the device fell off the bus") : EMTRI_OK;
}

static void a_device_that_fails_in_the_tower_ends_the_job(void **state) {
    (void)state;
    test_rig *rig = open_rig(NULL, 0);
    em_backend *backend = rig->runner.engine->devices.vision_backend;
    em_steps failing = *backend->steps;
    failing.check = fail_after_a_layer;
    backend->steps = &failing;
    em_visual *picture = random_visual(CELLS, 1, 1);
    test_job *job = job_showing(picture, 2);
    rig_submit(rig, job);
    rig_drain(rig);
    assert_int_equal(job->status, EMTRI_ERROR_DEVICE);
    assert_contains(job->error.message, "fell off");
    assert_int_equal(*tower_layers, 1);
    assert_int_equal(rig->runner.cache.trie.idle_tokens, 0);
    rig_close(rig);
    free(job);
    em_visual_release(picture);
}

// Jobs with much in common arrive and leave at random in a pool that is too small for them.
static void crowded_jobs_with_pictures_are_like_cold_runs(void **state) {
    enum { JOBS = 24 };
    emtri_service_options options = test_service_options(3);
    options.engine.context = 7 * BLOCK;
    options.engine.step_rows = BLOCK + 3;
    options.cache_dir = *state;
    test_rig *rig = rig_open_with(random_model_open_seeing(0, 0), &options);
    em_visual *visuals[] = {random_visual(CELLS, 1, 1), random_visual(CELLS, 1, 2), random_visual(6, 6, 3)};
    test_job *jobs[JOBS];
    uint64_t random = 1;
    for (int i = 0; i < JOBS; i++) {
        const int wanted = 1 + (int)(em_random_next(&random) % 20);
        jobs[i] = test_job_fresh(2 * CELLS + 2 + (int)(em_random_next(&random) % 3), 1, wanted);
        for (int place = 0; place < 2; place++)
            test_job_show(jobs[i], visuals[em_random_next(&random) % EM_COUNT(visuals)], 2 + place * CELLS);
        rig_submit(rig, jobs[i]);
        for (uint64_t rounds = em_random_next(&random) % 12; rounds > 0; rounds--)
            rig_round(rig);
        if (em_random_next(&random) % 4 == 0)
            rig_cancel(jobs[em_random_next(&random) % (i + 1)]);
    }
    rig_close(rig);
    for (int i = 0; i < JOBS; i++) {
        assert_like_cold_run(jobs[i], 0);
        free(jobs[i]);
    }
    for (size_t i = 0; i < EM_COUNT(visuals); i++)
        em_visual_release(visuals[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_picture_in_the_history_costs_nothing),
        cache_folder_test(different_pictures_share_no_slot),
        cache_folder_test(on_disk_a_picture_belongs_to_its_tower_and_text_to_none),
        cmocka_unit_test(a_stream_goes_on_between_the_towers_layers),
        cmocka_unit_test(a_job_can_be_cancelled_in_the_tower),
        cmocka_unit_test(another_scope_encodes_the_same_picture_anew),
        cmocka_unit_test(jobs_that_take_turns_encode_each_run_once),
        cmocka_unit_test(a_device_that_fails_in_the_tower_ends_the_job),
        cache_folder_test(crowded_jobs_with_pictures_are_like_cold_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
