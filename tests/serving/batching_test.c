// Jobs side by side: who waits for whom, a full pool, cancellation, and that company changes no bit.
#include "support/check.h"
#include "support/rig.h"

#include <stdlib.h>

static test_rig *open_rig(int context, int cache_pages) {
    emtri_service_options options = test_service_options(cache_pages);
    options.engine.context = context;
    return rig_open(&options);
}

static void finish_all(test_rig *rig, test_job *const *jobs, size_t count) {
    rig_close(rig);
    for (size_t i = 0; i < count; i++) {
        assert_like_cold_run(jobs[i], 0);
        free(jobs[i]);
    }
}

static void submit_all(test_rig *rig, test_job *const *jobs, size_t count) {
    for (size_t i = 0; i < count; i++)
        rig_submit(rig, jobs[i]);
}

static int layers_of(const test_rig *rig) {
    return rig->model->sizes.layers;
}

static void streams_and_short_prompts_share_a_step(void **state) {
    (void)state;
    test_rig *rig = open_rig(512, 0);
    test_job *jobs[] = {test_job_fresh(3, 1, 60), test_job_fresh(4, 2, 60), test_job_fresh(5, 3, 60),
                        test_job_fresh(9, 4, 59)};
    submit_all(rig, jobs, EM_COUNT(jobs));
    rig_drain(rig);
    assert_int_equal(rig->runner.stats.steps, 60);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_lone_prompt_takes_whole_steps(void **state) {
    (void)state;
    emtri_service_options options = test_service_options(0);
    options.engine.step_rows = 300;
    test_rig *rig = rig_open(&options);
    test_job *job = test_job_fresh(400, 1, 1);
    rig_submit(rig, job);
    while (job->evaluated == 0)
        rig_round(rig);
    assert_int_equal(job->evaluated, 300);
    finish_all(rig, &job, 1);
}

static void a_stream_gets_a_token_between_the_layers_of_a_long_prompt(void **state) {
    (void)state;
    test_rig *rig = open_rig(1024, 0);
    test_job *jobs[] = {test_job_fresh(5, 1, 40), test_job_fresh(300, 2, 2)};
    rig_submit(rig, jobs[0]);
    rig_round(rig);
    rig_submit(rig, jobs[1]);
    int rounds = 0;
    for (; jobs[1]->drawn == 0; rounds++) {
        assert_int_equal(jobs[0]->drawn, 1 + rounds);
        rig_round(rig);
    }
    assert_int_equal(rounds, 2 * layers_of(rig));
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_short_prompt_overtakes_a_long_one_in_mid_batch(void **state) {
    (void)state;
    test_rig *rig = open_rig(1024, 0);
    test_job *jobs[] = {test_job_fresh(200, 1, 2), test_job_fresh(14, 2, 1)};
    rig_submit(rig, jobs[0]);
    rig_round(rig);
    rig_submit(rig, jobs[1]);
    rig_round(rig);
    assert_int_equal(jobs[1]->finishes, 1);
    assert_int_equal(jobs[0]->evaluated, 0);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_span_runs_on_until_the_bell(void **state) {
    (void)state;
    test_rig *rig = open_rig(512, 0);
    em_runner *runner = &rig->runner;
    runner->pace.least_pause_seconds = 1e6;
    test_job *job = test_job_fresh(60, 1, 1);
    rig_submit(rig, job);
    assert_true(em_runner_arrange(runner));
    em_runner_step(runner);
    em_bell_ring(&rig->bell);
    em_runner_advance_span(runner);
    assert_int_equal(runner->span.work.layers_done, 1);
    em_bell_answer(&rig->bell);
    em_runner_advance_span(runner);
    assert_int_equal(job->drawn, 1);
    finish_all(rig, &job, 1);
}

static void long_prompts_take_turns(void **state) {
    (void)state;
    emtri_service_options options = test_service_options(0);
    options.engine.step_rows = 32;
    test_rig *rig = rig_open(&options);
    test_job *jobs[] = {test_job_fresh(200, 1, 1), test_job_fresh(64, 2, 1)};
    submit_all(rig, jobs, EM_COUNT(jobs));
    while (!jobs[1]->finishes)
        rig_round(rig);
    assert_int_equal(jobs[0]->evaluated, 64);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_common_prefix_is_evaluated_once(void **state) {
    (void)state;
    // The pool has no room for two copies, and nothing is kept once it is unused.
    test_rig *rig = open_rig(14 * BLOCK, 0);
    test_job *first = test_job_fresh(140, 1, 20);
    test_job *second = test_job_create(first->tokens, 100, 135, 2, 8);
    test_job *jobs[] = {first, second, test_job_create(second->tokens, 130, 138, 3, 3)};
    submit_all(rig, jobs, EM_COUNT(jobs));
    rig_drain(rig);
    assert_int_equal(jobs[1]->reused, 100);
    assert_int_equal(jobs[2]->reused, 130);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_follower_goes_on_when_its_leader_leaves(void **state) {
    (void)state;
    test_rig *rig = open_rig(512, 0);
    test_job *jobs[] = {test_job_fresh(90, 1, 5), test_job_fresh(90, 1, 5)};
    submit_all(rig, jobs, EM_COUNT(jobs));
    rig_round(rig);
    rig_cancel(jobs[0]);
    rig_drain(rig);
    assert_int_equal(jobs[1]->drawn, 5);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void prompts_that_do_not_fit_together_queue(void **state) {
    (void)state;
    test_rig *rig = open_rig(8 * BLOCK, 0);
    test_job *jobs[] = {test_job_fresh(70, 1, 5), test_job_fresh(70, 2, 5), test_job_fresh(8 * BLOCK - 1, 3, 1)};
    submit_all(rig, jobs, EM_COUNT(jobs));
    while (rig_round(rig))
        assert_true(rig->runner.running_count <= 1);
    assert_int_equal(rig->runner.stats.preemptions, 0);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void streams_that_outgrow_the_pool_are_preempted(void **state) {
    (void)state;
    for (int cache_pages = 0; cache_pages <= 20; cache_pages += 20) {
        test_rig *rig = open_rig(6 * BLOCK, cache_pages);
        test_job *jobs[] = {test_job_fresh(20, 1, 76), test_job_fresh(10, 2, 70), test_job_fresh(25, 3, 40)};
        submit_all(rig, jobs, EM_COUNT(jobs));
        rig_drain(rig);
        assert_in_range(rig->runner.stats.preemptions, 2, 3);
        assert_int_equal(jobs[1]->reused, 0);
        finish_all(rig, jobs, EM_COUNT(jobs));
    }
}

// From now on, no page that has not been touched yet will fit in the system's memory.
static void use_up_memory(test_rig *rig) {
    rig->runner.engine->pool.page_bytes = (uint64_t)1 << 50;
}

static void a_system_short_of_memory_evicts_then_preempts(void **state) {
    (void)state;
    test_rig *rig = open_rig(512, 100);
    test_job *jobs[] = {test_job_fresh(5 * BLOCK, 1, 1), test_job_fresh(20, 2, 50), test_job_fresh(20, 3, 50)};
    rig_run(rig, jobs[0]);
    use_up_memory(rig);
    submit_all(rig, jobs + 1, 2);
    rig_drain(rig);
    assert_int_equal(rig->runner.stats.preemptions, 1);
    assert_int_equal(rig->runner.engine->pool.touched_count, 5);

    test_job *too_long = test_job_fresh(6 * BLOCK, 4, 1);
    rig_submit(rig, too_long);
    rig_drain(rig);
    assert_int_equal(too_long->status, EMTRI_ERROR_MEMORY);
    assert_contains(too_long->error.message, "GB of memory are free");
    free(too_long);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_cancelled_job_frees_its_place_and_keeps_its_prefill(void **state) {
    (void)state;
    emtri_service_options options = test_service_options(100);
    options.engine.sequences = 1;
    options.engine.step_rows = 40;
    test_rig *rig = rig_open(&options);
    test_job *jobs[] = {test_job_fresh(150, 1, 5), test_job_fresh(9, 2, 5), test_job_fresh(150, 1, 5)};
    submit_all(rig, jobs, EM_COUNT(jobs));
    for (int round = 0; round < 3 * layers_of(rig) - 1; round++)
        rig_round(rig);
    rig_cancel(jobs[0]);
    rig_cancel(jobs[1]);
    rig_round(rig);
    assert_int_equal(jobs[0]->status, EMTRI_INTERRUPTED);
    assert_int_equal(jobs[1]->status, EMTRI_INTERRUPTED);
    assert_int_equal(jobs[2]->reused, 80);
    finish_all(rig, jobs, EM_COUNT(jobs));
}

static void a_cancelled_span_is_completed_only_if_mostly_done(void **state) {
    (void)state;
    for (int nearly_done = 0; nearly_done <= 1; nearly_done++) {
        test_rig *rig = open_rig(512, 100);
        test_job *job = test_job_fresh(60, 1, 5);
        rig_submit(rig, job);
        for (int round = 0; round < (nearly_done ? layers_of(rig) - 1 : 1); round++)
            rig_round(rig);
        rig_cancel(job);
        rig_round(rig);
        assert_int_equal(job->status, EMTRI_INTERRUPTED);
        assert_int_equal(job->drawn, 0);
        assert_int_equal(rig->runner.cache.trie.idle_tokens, nearly_done ? 60 : 0);
        finish_all(rig, &job, 1);
    }
}

// A step whose cost is mostly the reading of experts, as with weights in RAM.
static double step_seconds(int rows) {
    return 0.02 + 0.002 * EM_MIN(rows, 64) + 0.0002 * rows;
}

static void the_pace_follows_the_measured_times(void **state) {
    (void)state;
    em_pace pace = {.step_rows = 2048, .least_pause_seconds = 0.2};
    for (int i = 0; i < 50; i++) {
        const int rows = em_pace_chunk_rows(&pace);
        assert_true(step_seconds(rows) <= 0.2);
        em_pace_note_step(&pace, rows, step_seconds(rows));
    }
    assert_in_range(em_pace_chunk_rows(&pace), 255, 260);

    em_pace_note_span_layer(&pace, 1024, 0.5);
    assert_int_equal(em_pace_span_rows(&pace), 409);
    // Streams that are slow anyway bear longer pauses, but no batch exceeds a step.
    em_pace_note_step(&pace, 0, 1);
    assert_int_equal(em_pace_span_rows(&pace), 2048);
    em_pace_note_step(&pace, 100, 1000);
    assert_int_equal(em_pace_chunk_rows(&pace), 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_and_short_prompts_share_a_step),
        cmocka_unit_test(a_lone_prompt_takes_whole_steps),
        cmocka_unit_test(a_stream_gets_a_token_between_the_layers_of_a_long_prompt),
        cmocka_unit_test(a_short_prompt_overtakes_a_long_one_in_mid_batch),
        cmocka_unit_test(a_span_runs_on_until_the_bell),
        cmocka_unit_test(long_prompts_take_turns),
        cmocka_unit_test(a_common_prefix_is_evaluated_once),
        cmocka_unit_test(a_follower_goes_on_when_its_leader_leaves),
        cmocka_unit_test(prompts_that_do_not_fit_together_queue),
        cmocka_unit_test(streams_that_outgrow_the_pool_are_preempted),
        cmocka_unit_test(a_system_short_of_memory_evicts_then_preempts),
        cmocka_unit_test(a_cancelled_job_frees_its_place_and_keeps_its_prefill),
        cmocka_unit_test(a_cancelled_span_is_completed_only_if_mostly_done),
        cmocka_unit_test(the_pace_follows_the_measured_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
