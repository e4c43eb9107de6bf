// Jobs of different scopes share nothing: not in RAM, not on disk, and not while both run.
#include "engine/serving/page_file.h"
#include "support/cache_folder.h"
#include "support/check.h"
#include "support/rig.h"

#include <stdio.h>
#include <stdlib.h>

enum { PROMPT = 3 * BLOCK + 5 };

static const em_digest scopes[] = {{1, 2}, {0}, {1, 3}};

static test_job *job_in(em_digest scope) {
    test_job *job = test_job_fresh(PROMPT, 1, 2);
    job->scope = scope;
    return job;
}

static void expect_reuse_in_each_scope(test_rig *rig, int reused) {
    for (size_t i = 0; i < EM_COUNT(scopes); i++) {
        test_job *job = job_in(scopes[i]);
        rig_run(rig, job);
        assert_int_equal(job->reused, reused);
        free(job);
    }
}

static void each_scope_has_its_own_pages_in_ram(void **state) {
    (void)state;
    const emtri_service_options options = test_service_options(100);
    test_rig *rig = rig_open(&options);
    expect_reuse_in_each_scope(rig, 0);
    expect_reuse_in_each_scope(rig, PROMPT - 1);
    rig_close(rig);
}

static void each_scope_has_its_own_pages_on_disk(void **state) {
    emtri_service_options options = test_service_options(0);
    options.cache_dir = *state;
    for (int run = 0; run < 2; run++) {
        test_rig *rig = rig_open(&options);
        expect_reuse_in_each_scope(rig, run * (PROMPT - 1));
        rig_close(rig);
        assert_int_equal(count_files(*state, ""), 4 * EM_COUNT(scopes));
    }
}

static void a_first_page_follows_its_scopes_root(void **state) {
    emtri_service_options options = test_service_options(0);
    options.cache_dir = *state;
    for (int scope = 0; scope < 2; scope++) {
        test_rig *rig = rig_open(&options);
        test_job *job = job_in(scopes[scope]);
        rig_run(rig, job);
        free(job);
        rig_close(rig);
        const test_path path = page_of_block(*state, 0);
        size_t bytes;
        em_page_file *page = read_whole_file(path.text, &bytes);
        const em_digest both[] = {page->identity, scopes[scope]};
        const em_digest root = scopes[scope].low ? em_secure_digest(both, sizeof both) : page->identity;
        assert_memory_equal(&page->before, &root, sizeof root);
        free(page);
        assert_int_equal(remove(path.text), 0);
    }
}

static void a_job_waits_only_for_its_own_scope(void **state) {
    (void)state;
    const emtri_service_options options = test_service_options(100);
    test_rig *rig = rig_open(&options);
    test_job *jobs[] = {job_in(scopes[0]), job_in(scopes[2]), job_in(scopes[0])};
    for (size_t i = 0; i < EM_COUNT(jobs); i++)
        rig_submit(rig, jobs[i]);
    rig_round(rig);
    assert_null(jobs[1]->handle->leader);
    assert_ptr_equal(jobs[2]->handle->leader, jobs[0]->handle);
    rig_close(rig);
    assert_int_equal(jobs[1]->reused, 0);
    assert_int_equal(jobs[2]->reused, PROMPT - 1);
    for (size_t i = 0; i < EM_COUNT(jobs); i++) {
        assert_like_cold_run(jobs[i], 0);
        free(jobs[i]);
    }
}

// How many tokens of its prompt the drafts already hold when a job starts.
static int kept_for(test_rig *rig, em_digest scope) {
    test_job *job = job_in(scope);
    rig_submit(rig, job);
    em_runner_arrange(&rig->runner);
    const int kept = job->handle->lane->length;
    rig_drain(rig);
    free(job);
    return kept;
}

static void the_drafts_keep_nothing_for_another_scope(void **state) {
    (void)state;
    for (int lanes = 1; lanes <= 2; lanes++) {
        emtri_service_options options = test_service_options(100);
        options.engine.draft_tokens = 1;
        options.engine.sequences = lanes;
        test_rig *rig = rig_open(&options);
        assert_int_equal(kept_for(rig, scopes[0]), 0);
        assert_int_equal(kept_for(rig, scopes[0]), PROMPT);
        assert_int_equal(kept_for(rig, scopes[1]), 0);
        // The same text in another scope was no reason to take this one's lane.
        assert_int_equal(kept_for(rig, scopes[0]), lanes == 2 ? PROMPT : 0);
        rig_close(rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_scope_has_its_own_pages_in_ram),
        cache_folder_test(each_scope_has_its_own_pages_on_disk),
        cache_folder_test(a_first_page_follows_its_scopes_root),
        cmocka_unit_test(a_job_waits_only_for_its_own_scope),
        cmocka_unit_test(the_drafts_keep_nothing_for_another_scope),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
