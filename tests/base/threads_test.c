#include "base/threads.h"
#include "support/check.h"

#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 5, MOST_TASKS = 40 };

typedef struct {
    int runs[MOST_TASKS];
    atomic_int occupants[THREADS];
    atomic_int clashes;
} tally;

static void count_run(void *argument, int task, int thread) {
    tally *counts = argument;
    counts->clashes += atomic_fetch_add(&counts->occupants[thread], 1);
    counts->runs[task]++;
    counts->occupants[thread]--;
}

static void every_task_runs_once_whether_the_workers_spin_or_sleep(void **state) {
    (void)state;
    emtri_error error;
    em_threads *threads;
    assert_ok(em_threads_create(&threads, THREADS, &error));
    for (int round = 0; round < 3000; round++) {
        tally counts = {0};
        const int task_count = round % MOST_TASKS;
        if (round % 500 == 0)
            usleep(10 * 1000);
        em_threads_run(threads, count_run, &counts, task_count);
        for (int task = 0; task < MOST_TASKS; task++)
            assert_int_equal(counts.runs[task], task < task_count);
        assert_int_equal(counts.clashes, 0);
    }
    em_threads_free(threads);
}

// It can only end if each task has a thread of its own.
static void meet(void *argument, int task, int thread) {
    (void)task;
    (void)thread;
    atomic_int *arrived = argument;
    for (++*arrived; *arrived < THREADS;)
        usleep(100);
}

static void sleeping_workers_wake_for_a_job(void **state) {
    (void)state;
    emtri_error error;
    em_threads *threads;
    assert_ok(em_threads_create(&threads, THREADS, &error));
    usleep(50 * 1000);
    atomic_int arrived = 0;
    alarm(60);
    em_threads_run(threads, meet, &arrived, THREADS);
    assert_int_equal(arrived, THREADS);
    em_threads_free(threads);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_whether_the_workers_spin_or_sleep),
        cmocka_unit_test(sleeping_workers_wake_for_a_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
