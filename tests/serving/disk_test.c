// The cache folder across restarts: hits, damage, other models' pages, the cap and a disk that fails.
#include "base/file.h"
#include "engine/serving/page_file.h"
#include "support/cache_folder.h"
#include "support/check.h"
#include "support/rig.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static emtri_service_options options_with(const char *folder) {
    emtri_service_options options = test_service_options(0);
    options.cache_dir = folder;
    return options;
}

// Starts a scheduler, runs the job and stops.
static void serve(const emtri_model *model, const emtri_service_options *options, test_job *job) {
    emtri_error error;
    em_scheduler *scheduler;
    assert_ok(em_scheduler_create(&scheduler, model, options, &error));
    test_job_submit(job, scheduler);
    test_job_await(job, scheduler);
    em_scheduler_free(scheduler);
}

static void serve_and_check(const emtri_service_options *options, test_job *job) {
    emtri_model *model = random_model_open(0);
    serve(model, options, job);
    emtri_model_close(model);
    assert_like_cold_run(job, 0);
}

static int reuse_after_restart(const emtri_service_options *options, test_job *job) {
    serve_and_check(options, job);
    const int reused = job->reused;
    free(job);
    return reused;
}

static int count_pages(const char *folder) {
    return count_files(folder, EM_PAGE_FILE_SUFFIX);
}

static struct stat facts_of(const char *path) {
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return facts;
}

static void a_restart_loses_no_token(void **state) {
    const char *folder = *state;
    const emtri_service_options options = options_with(folder);
    test_job *first = test_job_fresh(60, 1, 11);
    serve_and_check(&options, first);
    assert_int_equal(count_files(folder, ""), 5);
    assert_int_equal(facts_of(folder).st_mode & 0777, 0700);
    const test_path last = page_of_block(folder, 4);
    assert_int_equal(facts_of(last.text).st_mode & 0777, 0600);

    assert_int_equal(reuse_after_restart(&options, test_job_continue(first, 3, 2, 3)), 70);
    // The last page has grown, and has replaced its shorter self.
    assert_int_equal(count_pages(folder), 5);
    assert_false(em_exists(last.text));

    assert_int_equal(reuse_after_restart(&options, test_job_fresh(60, 1, 2)), 59);
    assert_int_equal(count_pages(folder), 5);
    assert_int_equal(reuse_after_restart(&options, test_job_create(first->tokens, 37, 45, 3, 2)), 37);
    free(first);
}

static void a_long_prefix_is_restored_beside_a_stream(void **state) {
    const emtri_service_options options = options_with(*state);
    assert_int_equal(reuse_after_restart(&options, test_job_fresh(34 * BLOCK, 1, 1)), 0);
    test_rig *rig = rig_open(&options);
    test_job *stream = test_job_fresh(3, 2, 20);
    test_job *restored = test_job_fresh(34 * BLOCK + 2, 1, 2);
    rig_submit(rig, stream);
    rig_submit(rig, restored);
    rig_round(rig);
    assert_true(restored->handle->path.restoring);
    assert_int_equal(stream->drawn, 1);
    rig_close(rig);
    assert_int_equal(restored->reused, 34 * BLOCK);
    assert_like_cold_run(restored, 0);
    free(stream);
    free(restored);
}

static void a_damaged_page_is_a_miss_and_is_replaced(void **state) {
    const char *folder = *state;
    const emtri_service_options options = options_with(folder);
    reuse_after_restart(&options, test_job_fresh(3 * BLOCK + 1, 1, 1));
    const test_path path = page_of_block(folder, 1);
    const test_path other_path = page_of_block(folder, 2);
    size_t bytes;
    uint8_t *other = read_whole_file(other_path.text, &bytes);
    uint8_t *good = read_whole_file(path.text, &bytes);
    const struct {
        uint8_t *data;
        size_t bytes, flipped; // at `bytes`, a flip does nothing
    } faults[] = {
        {good, bytes, 0},
        {good, bytes, offsetof(em_page_file, version)},
        {good, bytes, offsetof(em_page_file, block)},
        {good, bytes, offsetof(em_page_file, count) + 3},
        {good, bytes, offsetof(em_page_file, tokens)},
        {good, bytes, bytes / 2},
        {good, bytes, bytes - 1},
        {good, 0, 0},
        {good, 70, 70},
        {good, bytes - 1, bytes - 1},
        {good, bytes + 1, bytes},
        {other, bytes, bytes},
    };
    for (size_t i = 0; i < EM_COUNT(faults); i++) {
        faults[i].data[faults[i].flipped] ^= 0x80;
        put_file(path.text, faults[i].data, faults[i].bytes);
        faults[i].data[faults[i].flipped] ^= 0x80;
        assert_int_equal(reuse_after_restart(&options, test_job_fresh(3 * BLOCK + 1, 1, 1)), BLOCK);
    }
    assert_int_equal(reuse_after_restart(&options, test_job_fresh(3 * BLOCK + 1, 1, 1)), 3 * BLOCK);
    free(good);
    free(other);
}

static void a_page_swapped_after_the_start_is_a_miss(void **state) {
    const emtri_service_options options = options_with(*state);
    reuse_after_restart(&options, test_job_fresh(40, 1, 1));
    test_rig *rig = rig_open(&options);
    const test_path first = page_of_block(*state, 0);
    const test_path second = page_of_block(*state, 1);
    assert_int_equal(rename(second.text, first.text), 0);
    test_job *job = test_job_fresh(40, 1, 2);
    rig_run(rig, job);
    assert_int_equal(job->reused, 0);
    free(job);
    rig_close(rig);
}

static int reuse_with(const char *path, const emtri_file_options *file_options, const emtri_service_options *options) {
    emtri_error error;
    emtri_model *model;
    assert_ok(emtri_model_open(&model, path, file_options, &error));
    test_job *job = test_job_fresh(20, 1, 1);
    serve(model, options, job);
    const int reused = job->reused;
    free(job);
    emtri_model_close(model);
    return reused;
}

static void pages_of_other_settings_are_misses_and_stay(void **state) {
    const char *overrides[] = {"minimax-m3.rope.freq_base=float:1234"};
    const emtri_file_options overridden = {.overrides = overrides, .override_count = 1};
    for (int expected = 0; expected <= 19; expected += 19) {
        emtri_service_options options = options_with(*state);
        assert_int_equal(reuse_with(random_model_path(0), NULL, &options), expected);
        assert_int_equal(reuse_with(random_model_path(1), NULL, &options), expected);
        assert_int_equal(reuse_with(random_model_path(0), &overridden, &options), expected);
        options.engine.exact = false;
        assert_int_equal(reuse_with(random_model_path(0), NULL, &options), expected);
        // These two have pages of one size.
        options.engine.key_cache = EMTRI_CACHE_Q8_0;
        assert_int_equal(reuse_with(random_model_path(0), NULL, &options), expected);
        options.engine.key_cache = EMTRI_CACHE_F16;
        options.engine.value_cache = EMTRI_CACHE_Q8_0;
        assert_int_equal(reuse_with(random_model_path(0), NULL, &options), expected);
    }
}

static void one_changed_weight_is_another_model(void **state) {
    const emtri_service_options options = options_with(*state);
    const test_path copy = path_in(*state, "model.gguf");
    assert_int_equal(mkdir(*state, 0700), 0);
    size_t bytes;
    uint8_t *weights = read_whole_file(random_model_path(0), &bytes);
    put_file(copy.text, weights, bytes);
    assert_int_equal(reuse_with(copy.text, NULL, &options), 0);
    assert_int_equal(reuse_with(copy.text, NULL, &options), 19);

    // It lies between the samples, and the time of modification is put back.
    emtri_model *model = random_model_open(0);
    weights[model->embedding.weights->offset + model->embedding.weights->bytes / 4] ^= 1;
    emtri_model_close(model);
    const struct stat before = facts_of(copy.text);
    do {
        put_file(copy.text, weights, bytes);
        assert_int_equal(utimensat(AT_FDCWD, copy.text, (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    } while (facts_of(copy.text).st_ctim.tv_nsec == before.st_ctim.tv_nsec);
    assert_int_equal(reuse_with(copy.text, NULL, &options), 0);
    free(weights);
}

// Learns the size of a page from one that stays in the folder.
static emtri_service_options options_capped(const char *folder, int pages) {
    emtri_service_options options = options_with(folder);
    reuse_after_restart(&options, test_job_fresh(2, 99, 1));
    const test_path page = page_of_block(folder, 0);
    options.cache_dir_bytes = pages * facts_of(page.text).st_size;
    return options;
}

static void the_cap_evicts_the_ends_of_the_least_used(void **state) {
    const char *folder = *state;
    const emtri_service_options options = options_capped(folder, 8);
    const char *strangers[] = {"notes.txt", "mine.emtri-page", "0123456789abcdef0123456789abcdef"};
    for (size_t i = 0; i < EM_COUNT(strangers); i++) {
        const test_path path = path_in(folder, strangers[i]);
        put_file(path.text, "text", 4);
        assert_int_equal(utimensat(AT_FDCWD, path.text, (struct timespec[2]){0}, 0), 0);
    }
    reuse_after_restart(&options, test_job_fresh(3 * BLOCK, 1, 1));
    reuse_after_restart(&options, test_job_fresh(3 * BLOCK, 2, 1));
    assert_int_equal(reuse_after_restart(&options, test_job_fresh(3 * BLOCK, 1, 1)), 3 * BLOCK - 1);
    reuse_after_restart(&options, test_job_fresh(4 * BLOCK, 3, 1));
    assert_int_equal(count_files(folder, ""), 8 + EM_COUNT(strangers));
    assert_int_equal(reuse_after_restart(&options, test_job_fresh(3 * BLOCK, 1, 1)), 3 * BLOCK - 1);
    assert_int_equal(reuse_after_restart(&options, test_job_fresh(3 * BLOCK, 2, 1)), BLOCK);
    for (size_t i = 0; i < EM_COUNT(strangers); i++) {
        const test_path path = path_in(folder, strangers[i]);
        assert_true(em_exists(path.text));
    }
}

static void a_prompt_larger_than_the_cap_keeps_its_beginning(void **state) {
    const emtri_service_options options = options_capped(*state, 4);
    reuse_after_restart(&options, test_job_fresh(8 * BLOCK, 1, 1));
    assert_in_range(count_pages(*state), 3, 4);
    assert_in_range(reuse_after_restart(&options, test_job_fresh(8 * BLOCK, 1, 1)), 3 * BLOCK, 4 * BLOCK);
}

static void only_abandoned_drafts_are_removed(void **state) {
    const emtri_service_options options = options_with(*state);
    assert_int_equal(mkdir(*state, 0700), 0);
    const test_path abandoned = path_in(*state, "aaaaaa.emtri-draft");
    const test_path in_use = path_in(*state, "bbbbbb.emtri-draft");
    put_file(abandoned.text, "half", 4);
    const int writer = open(in_use.text, O_CREAT | O_WRONLY, 0600);
    assert_int_equal(flock(writer, LOCK_EX), 0);
    reuse_after_restart(&options, test_job_fresh(2, 1, 1));
    assert_false(em_exists(abandoned.text));
    assert_true(em_exists(in_use.text));
    close(writer);
}

static void count_warning(void *user, const char *message) {
    *(int *)user += strstr(message, "is not being saved: cannot write in the folder") != NULL;
}

static void a_full_disk_warns_once_and_leaves_nothing(void **state) {
    int warnings = 0;
    emtri_service_options options = options_with(*state);
    options.engine.observer = (emtri_observer){.warn = count_warning, .user = &warnings};
    test_rig *rig = rig_open(&options);
    test_job *jobs[] = {test_job_fresh(40, 1, 1), test_job_fresh(40, 2, 1), test_job_fresh(40, 3, 1)};
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max}), 0);
    rig_submit(rig, jobs[0]);
    rig_submit(rig, jobs[1]);
    rig_drain(rig);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(warnings, 1);
    assert_int_equal(count_files(*state, ""), 0);

    rig_run(rig, jobs[2]);
    assert_int_equal(count_pages(*state), 3);
    rig_close(rig);
    for (size_t i = 0; i < EM_COUNT(jobs); i++) {
        assert_like_cold_run(jobs[i], 0);
        free(jobs[i]);
    }
}

static void a_folder_that_is_deleted_fills_again(void **state) {
    emtri_service_options options = test_service_options(20);
    options.cache_dir = *state;
    test_rig *rig = rig_open(&options);
    for (int turn = 1; turn <= 3; turn++) {
        test_job *job = test_job_fresh(turn * BLOCK, 1, 1);
        rig_run(rig, job);
        free(job);
        if (turn == 1) {
            const test_path page = page_of_block(*state, 0);
            assert_int_equal(remove(page.text), 0);
            assert_int_equal(remove(*state), 0);
        }
    }
    assert_int_equal(count_pages(*state), 3);
    rig_close(rig);
}

static bool note_loading(void *user, emtri_stage stage, double fraction) {
    (void)stage;
    (void)fraction;
    *(bool *)user = true;
    return true;
}

static void an_unusable_folder_is_refused_before_the_weights_load(void **state) {
    put_file(*state, "a file", 6);
    const test_path below_a_file = path_in(*state, "inner");
    const char *folders[] = {*state, below_a_file.text, ""};
    emtri_model *model = random_model_open(0);
    for (size_t i = 0; i < EM_COUNT(folders); i++) {
        bool loaded = false;
        emtri_service_options options = options_with(folders[i]);
        options.engine.observer = (emtri_observer){.progress = note_loading, .user = &loaded};
        emtri_error error;
        em_scheduler *scheduler;
        assert_int_equal(em_scheduler_create(&scheduler, model, &options, &error), EMTRI_ERROR_FILE);
        assert_contains(error.message, "cannot write in the folder");
        assert_false(loaded);
    }
    emtri_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cache_folder_test(a_restart_loses_no_token),
        cache_folder_test(a_long_prefix_is_restored_beside_a_stream),
        cache_folder_test(a_damaged_page_is_a_miss_and_is_replaced),
        cache_folder_test(a_page_swapped_after_the_start_is_a_miss),
        cache_folder_test(pages_of_other_settings_are_misses_and_stay),
        cache_folder_test(one_changed_weight_is_another_model),
        cache_folder_test(the_cap_evicts_the_ends_of_the_least_used),
        cache_folder_test(a_prompt_larger_than_the_cap_keeps_its_beginning),
        cache_folder_test(only_abandoned_drafts_are_removed),
        cache_folder_test(a_full_disk_warns_once_and_leaves_nothing),
        cache_folder_test(a_folder_that_is_deleted_fills_again),
        cache_folder_test(an_unusable_folder_is_refused_before_the_weights_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
