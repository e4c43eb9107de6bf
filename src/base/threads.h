// A pool of pinned threads that share out numbered tasks.
#pragma once

#include "emtri.h"

typedef struct em_threads em_threads;

// `thread` is below em_threads_count, and no two tasks run with the same one at once. The caller is thread 0.
typedef void em_task_fn(void *job, int task, int thread);

// `count` includes the caller; 0 means one for each physical core, within the quota.
emtri_status em_threads_create(em_threads **threads, int count, emtri_error *error);
void em_threads_free(em_threads *threads);
int em_threads_count(const em_threads *threads);

// Returns when all tasks are done. Which thread takes which task varies, so a task's result must not depend on it.
void em_threads_run(em_threads *threads, em_task_fn *run, void *job, int task_count);
