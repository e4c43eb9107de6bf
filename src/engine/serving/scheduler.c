// The scheduler's thread, and what passes between it and the others: new jobs one way, statistics the other.
#include "engine/serving/scheduler.h"

#include "base/error.h"
#include "engine/serving/runner.h"

#include <stdlib.h>

enum { DEFAULT_MAX_WAITING = 256 };

struct em_scheduler {
    em_runner runner;
    pthread_t thread;
    bool started;
    em_bell bell;
    int max_waiting;

    pthread_mutex_t lock;
    em_job_queue arrivals;
    int unfinished;
    int64_t requests;
    bool stopping;
    emtri_service_stats stats;
    emtri_slot *slots;
    emtri_status health; // of the devices
    emtri_error failure;
};

static void take_arrivals(em_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    for (em_job *job; (job = em_job_queue_take(&scheduler->arrivals));)
        em_job_queue_append(&scheduler->runner.waiting, job);
    scheduler->runner.stopping = scheduler->stopping;
    pthread_mutex_unlock(&scheduler->lock);
}

// The statistics go first, so that whoever hears of a job's end finds its place free.
static void report(em_scheduler *scheduler) {
    em_runner *runner = &scheduler->runner;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->stats = em_runner_read_stats(runner, scheduler->slots);
    if (scheduler->health == EMTRI_OK)
        scheduler->health = em_devices_check(&runner->engine->devices, &scheduler->failure);
    for (const em_job *job = runner->finished.first; job; job = job->next)
        scheduler->unfinished--;
    pthread_mutex_unlock(&scheduler->lock);
    for (em_job *job; (job = em_job_queue_take(&runner->finished));) {
        job->callbacks.finish(job->callbacks.user, job->status, &job->error);
        em_job_disown(job);
    }
}

static bool has_stopped(const em_runner *runner) {
    return runner->stopping && runner->running_count == 0 && runner->cache.moving_pages == 0;
}

static void *run_rounds(void *argument) {
    em_scheduler *scheduler = argument;
    em_runner *runner = &scheduler->runner;
    for (;;) {
        em_bell_answer(&scheduler->bell);
        take_arrivals(scheduler);
        const bool busy = em_runner_arrange(runner);
        report(scheduler);
        if (busy) {
            em_runner_step(runner);
            report(scheduler);
            em_runner_advance_span(runner);
            report(scheduler);
        } else if (has_stopped(runner)) {
            return NULL;
        } else {
            em_bell_wait(&scheduler->bell);
        }
    }
}

static emtri_status start(em_scheduler *scheduler, const emtri_model *model, const emtri_service_options *options,
                          emtri_error *error) {
    if (options->max_waiting < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the number of waiting requests cannot be negative");
    scheduler->max_waiting = options->max_waiting ? options->max_waiting : DEFAULT_MAX_WAITING;
    EM_TRY(em_runner_create(&scheduler->runner, model, options, &scheduler->bell, error));
    scheduler->slots = calloc(scheduler->runner.stats.slots, sizeof *scheduler->slots);
    if (!scheduler->slots)
        return EM_OUT_OF_MEMORY(error);
    report(scheduler);
    EM_TRY(em_background_start(&scheduler->thread, run_rounds, scheduler, error));
    scheduler->started = true;
    return EMTRI_OK;
}

emtri_status em_scheduler_create(em_scheduler **scheduler, const emtri_model *model,
                                 const emtri_service_options *options, emtri_error *error) {
    *scheduler = malloc(sizeof **scheduler);
    if (!*scheduler)
        return EM_OUT_OF_MEMORY(error);
    **scheduler = (em_scheduler){.bell = EM_BELL_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
    const emtri_status status = start(*scheduler, model, options, error);
    if (status != EMTRI_OK) {
        em_scheduler_free(*scheduler);
        *scheduler = NULL;
    }
    return status;
}

void em_scheduler_free(em_scheduler *scheduler) {
    if (!scheduler)
        return;
    if (scheduler->started) {
        pthread_mutex_lock(&scheduler->lock);
        scheduler->stopping = true;
        pthread_mutex_unlock(&scheduler->lock);
        em_bell_ring(&scheduler->bell);
        pthread_join(scheduler->thread, NULL);
    }
    em_runner_free(&scheduler->runner);
    em_bell_free(&scheduler->bell);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler->slots);
    free(scheduler);
}

const emtri_engine_info *em_scheduler_describe(const em_scheduler *scheduler) {
    return &scheduler->runner.engine->info;
}

em_digest em_scheduler_identity(const em_scheduler *scheduler) {
    return em_disk_identity(scheduler->runner.cache.disk);
}

emtri_status em_scheduler_check(em_scheduler *scheduler, emtri_error *error) {
    pthread_mutex_lock(&scheduler->lock);
    const emtri_status health = scheduler->health;
    if (health != EMTRI_OK && error)
        *error = scheduler->failure;
    pthread_mutex_unlock(&scheduler->lock);
    return health;
}

emtri_service_stats em_scheduler_read_stats(em_scheduler *scheduler, emtri_slot *slots, int slot_capacity) {
    pthread_mutex_lock(&scheduler->lock);
    emtri_service_stats stats = scheduler->stats;
    stats.waiting = scheduler->unfinished - stats.running;
    stats.requests = scheduler->requests;
    for (int i = 0; i < EM_MIN(slot_capacity, stats.slots); i++)
        slots[i] = scheduler->slots[i];
    pthread_mutex_unlock(&scheduler->lock);
    return stats;
}

static bool enqueue(em_scheduler *scheduler, em_job *job) {
    pthread_mutex_lock(&scheduler->lock);
    const bool accepted =
        !scheduler->stopping && scheduler->unfinished - scheduler->stats.slots < scheduler->max_waiting;
    if (accepted) {
        em_job_queue_append(&scheduler->arrivals, job);
        scheduler->unfinished++;
        scheduler->requests++;
    }
    pthread_mutex_unlock(&scheduler->lock);
    return accepted;
}

emtri_status em_scheduler_submit(em_scheduler *scheduler, const em_model_prompt *prompt,
                                 const em_job_callbacks *callbacks, em_job **job, emtri_error *error) {
    *job = NULL;
    EM_TRY(em_job_create(job, scheduler->runner.engine, scheduler->runner.tower_identity, prompt, callbacks, error));
    if (!enqueue(scheduler, *job)) {
        em_job_free(*job);
        *job = NULL;
        return EM_FAIL(error, EMTRI_ERROR_BUSY, "%d requests are waiting already; try again later",
                       scheduler->max_waiting);
    }
    em_bell_ring(&scheduler->bell);
    return EMTRI_OK;
}

void em_scheduler_release(em_scheduler *scheduler, em_job *job) {
    if (!job)
        return;
    atomic_store(&job->cancelled, true);
    em_job_disown(job);
    em_bell_ring(&scheduler->bell);
}
