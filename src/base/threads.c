// A job waits for its tasks, not for the threads, so a worker that the system keeps off its core holds nobody up.
#include "base/threads.h"

#include "base/background.h"
#include "base/error.h"
#include "base/topology.h"
#include "base/util.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { SPINS_BETWEEN_YIELDS = 1024 };
// Longer than the gaps between a token's jobs, sampling included; short enough that an idle engine is quiet at once.
static const double spin_seconds = 0.002;

typedef struct {
    em_threads *pool;
    pthread_t handle;
    int index;
} worker;

struct em_threads { // NOLINT(clang-analyzer-optin.performance.Padding): each counter has its own cache line
    int count;
    worker *workers; // [count]; the first stands for the caller
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_int sleepers;
    atomic_bool stopping;

    // Stable from the claim of any task until that task is finished.
    em_task_fn *run;
    void *job;
    int task_count;

    alignas(64) atomic_int unclaimed;
    alignas(64) atomic_int unfinished;
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void take_tasks(em_threads *pool, int thread) {
    int unclaimed = atomic_load(&pool->unclaimed);
    while (unclaimed > 0) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &unclaimed, unclaimed - 1))
            continue;
        pool->run(pool->job, pool->task_count - unclaimed, thread);
        atomic_fetch_sub(&pool->unfinished, 1);
        unclaimed = atomic_load(&pool->unclaimed);
    }
}

static bool is_called(em_threads *pool) {
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->stopping);
}

static bool spin_until_called(em_threads *pool) {
    const double deadline = emtri_seconds() + spin_seconds;
    do {
        for (int spin = 0; spin < SPINS_BETWEEN_YIELDS; spin++) {
            if (is_called(pool))
                return true;
            relax();
        }
        sched_yield();
    } while (emtri_seconds() < deadline);
    return false;
}

static void sleep_unless_called(em_threads *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!is_called(pool))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_sleepers(em_threads *pool) {
    if (atomic_load(&pool->sleepers) == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
    const worker *self = argument;
    while (!atomic_load(&self->pool->stopping)) {
        if (spin_until_called(self->pool))
            take_tasks(self->pool, self->index);
        else
            sleep_unless_called(self->pool);
    }
    return NULL;
}

// The caller's thread is not ours to pin; the first core is left free for it.
static emtri_status start_workers(em_threads *pool, int count, const em_topology *topology, emtri_error *error) {
    // A pool that leaves cores free is not pinned, or two of them would crowd onto the same first cores.
    const bool is_pinned = count >= topology->core_count && count <= topology->cpu_count;
    pool->workers = calloc((size_t)count, sizeof *pool->workers);
    if (!pool->workers)
        return EM_OUT_OF_MEMORY(error);
    for (; pool->count < count; pool->count++) {
        worker *next = &pool->workers[pool->count];
        *next = (worker){.pool = pool, .index = pool->count};
        EM_TRY(em_background_start(&next->handle, work, next, error));
        if (is_pinned)
            em_pin_thread(next->handle, topology->cpus[next->index]);
    }
    return EMTRI_OK;
}

emtri_status em_threads_create(em_threads **threads, int count, emtri_error *error) {
    if (count < 0 || count > EM_MAX_THREADS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%d threads were asked for; the most is %d", count, EM_MAX_THREADS);
    em_topology topology;
    em_topology_read(&topology);
    if (count == 0)
        count = EM_MAX(EM_MIN(topology.core_count, topology.quota_cores), 1);

    em_threads *pool = aligned_alloc(alignof(em_threads), sizeof *pool);
    if (!pool)
        return EM_OUT_OF_MEMORY(error);
    *pool = (em_threads){.count = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    const emtri_status status = start_workers(pool, count, &topology, error);
    if (status == EMTRI_OK)
        *threads = pool;
    else
        em_threads_free(pool);
    return status;
}

void em_threads_free(em_threads *threads) {
    if (!threads)
        return;
    atomic_store(&threads->stopping, true);
    wake_sleepers(threads);
    for (int i = 1; i < threads->count; i++)
        pthread_join(threads->workers[i].handle, NULL);
    pthread_cond_destroy(&threads->wake);
    pthread_mutex_destroy(&threads->lock);
    free(threads->workers);
    free(threads);
}

int em_threads_count(const em_threads *threads) {
    return threads->count;
}

void em_threads_run(em_threads *threads, em_task_fn *run, void *job, int task_count) {
    if (task_count == 1) {
        run(job, 0, 0);
        return;
    }
    threads->run = run;
    threads->job = job;
    threads->task_count = task_count;
    atomic_store(&threads->unfinished, task_count);
    atomic_store(&threads->unclaimed, task_count);
    wake_sleepers(threads);
    take_tasks(threads, 0);
    for (unsigned spin = 1; atomic_load(&threads->unfinished) > 0; spin++) {
        relax();
        if (spin % SPINS_BETWEEN_YIELDS == 0)
            sched_yield();
    }
}
