// Which jobs run, and who gets pages when there are too few. The oldest job can always go on: only younger ones are
// preempted for a job, and it waits only for older ones. So every job ends.
#include "engine/serving/runner.h"

static int pages_for(const em_runner *runner, int tokens) {
    return EM_DIVIDE_UP(tokens, runner->cache.trie.block_tokens);
}

// Takes a job out of the running ones, and leaves its pages to the cache.
static em_job *withdraw(em_runner *runner, int index) {
    em_job *job = runner->running[index];
    runner->running_count--;
    for (int i = index; i < runner->running_count; i++) {
        runner->running[i] = runner->running[i + 1];
        if (runner->running[i]->leader == job)
            runner->running[i]->leader = NULL;
    }
    if (runner->span.job == job)
        runner->span.job = NULL;
    job->step = 0;
    em_lane_leave(job->lane);
    em_cache_release(&runner->cache, &job->path);
    return job;
}

static void finish(em_runner *runner, em_job *job) {
    em_job_queue_append(&runner->finished, job);
    runner->crowded = false;
}

void em_runner_retire(em_runner *runner) {
    for (int i = 0; i < runner->running_count;) {
        if (runner->running[i]->ended)
            finish(runner, withdraw(runner, i));
        else
            i++;
    }
}

static bool is_cancelled(const em_runner *runner, const em_job *job) {
    return runner->stopping || atomic_load(&job->cancelled);
}

static void cancel_waiting(em_runner *runner) {
    em_job_queue all = runner->waiting;
    runner->waiting = (em_job_queue){0};
    for (em_job *job; (job = em_job_queue_take(&all));) {
        if (is_cancelled(runner, job)) {
            em_job_end(job, EMTRI_INTERRUPTED);
            finish(runner, job);
        } else {
            em_job_queue_append(&runner->waiting, job);
        }
    }
}

// A client that timed out will ask again. So a span that is mostly done is completed, unless it is in another's way.
static bool should_complete_span(const em_runner *runner, const em_job *job) {
    const bool place_wanted =
        runner->crowded || (runner->waiting.first && runner->running_count == runner->stats.slots);
    return runner->span.job == job && !runner->stopping && !place_wanted &&
           2 * runner->span.work.layers_done > runner->engine->model->sizes.layers;
}

static void cancel_running(em_runner *runner) {
    for (int i = 0; i < runner->running_count; i++) {
        em_job *job = runner->running[i];
        const bool disk_is_done = em_cache_finish_restoring(&runner->cache, &job->path);
        if (disk_is_done && is_cancelled(runner, job) && !should_complete_span(runner, job))
            em_job_end(job, EMTRI_INTERRUPTED);
    }
    em_runner_retire(runner);
}

// Sets `job->shared`, and gives the one of the `count` oldest jobs that it shares most with, or NULL.
static em_job *find_partner(const em_runner *runner, em_job *job, int count) {
    em_job *partner = NULL;
    job->shared = 0;
    const em_page_key reusable = em_path_key(&job->path, 0, job->path.count - 1);
    for (int i = 0; i < count; i++) {
        const em_page_key other = em_path_key(&runner->running[i]->path, 0, runner->running[i]->path.count);
        const int shared = em_page_common(&reusable, &other);
        if (shared > job->shared) {
            job->shared = shared;
            partner = runner->running[i];
        }
    }
    return partner;
}

// The pages that a job has yet to add to those in use, for the tokens that it has now.
static int pages_owed(const em_runner *runner, const em_job *job) {
    const int shared_pages = job->shared / runner->cache.trie.block_tokens;
    return pages_for(runner, job->path.count) - EM_MAX(job->path.table.count, shared_pages);
}

static bool fits_beside_the_running(const em_runner *runner, em_job *job) {
    find_partner(runner, job, runner->running_count);
    int64_t pages = runner->cache.trie.used_pages + pages_owed(runner, job);
    for (int i = 0; i < runner->running_count; i++)
        pages += pages_owed(runner, runner->running[i]);
    return pages <= runner->cache.trie.used_limit;
}

static void admit(em_runner *runner) {
    while (runner->waiting.first && runner->running_count < runner->stats.slots && !runner->crowded) {
        runner->crowded = !fits_beside_the_running(runner, runner->waiting.first);
        if (runner->crowded)
            return;
        em_job *job = em_job_queue_take(&runner->waiting);
        job->lane = em_lane_take(&runner->engine->speculator, job->path.scope, job->path.tokens, job->path.count);
        job->leader = NULL;
        job->looked_up = false;
        job->turn = ++runner->turns;
        runner->running[runner->running_count++] = job;
    }
}

// Whether the job should wait for an older one that is about to evaluate the same tokens.
static bool follows(const em_runner *runner, int index) {
    em_job *job = runner->running[index];
    if (job->leader && job->leader->path.length < job->shared)
        return true;
    em_job *partner = find_partner(runner, job, index);
    const int saved_rows = partner ? job->shared - partner->path.length : 0;
    const int awaited_rows = partner && partner == runner->span.job ? partner->rows : 0;
    const bool worthwhile = saved_rows >= runner->cache.trie.block_tokens && 2 * saved_rows >= awaited_rows;
    job->leader = worthwhile ? partner : NULL;
    return worthwhile;
}

int em_runner_rows_wanted(const em_runner *runner, const em_job *job) {
    int end = job->path.count;
    // Followers can go on as soon as what they share is done.
    for (int i = 0; i < runner->running_count; i++)
        if (runner->running[i]->leader == job && runner->running[i]->shared > job->path.length)
            end = EM_MIN(end, runner->running[i]->shared);
    const em_devices *devices = &runner->engine->devices;
    const int most = EM_MIN(devices->plan.ffn_rows, em_devices_chunk_rows(devices, job->path.count - job->reused));
    return EM_MIN(end - job->path.length, most);
}

static em_room look_up(em_runner *runner, em_job *job) {
    const em_room room = em_cache_look_up(&runner->cache, &job->path, &job->error);
    em_job_report_progress(job);
    job->looked_up = room == EM_ROOM_MADE && !job->path.restoring;
    if (job->looked_up && !job->begun) {
        job->begun = true;
        runner->stats.prompt_tokens += job->prompt_count;
        runner->stats.reused_tokens += job->reused;
    }
    return room;
}

static em_room find_pages(em_runner *runner, em_job *job) {
    if (!job->looked_up) {
        const em_room room = look_up(runner, job);
        if (!job->looked_up)
            return room;
    }
    const int length = job->path.length + em_runner_rows_wanted(runner, job);
    const em_room room = em_cache_reserve(&runner->cache, &job->path, length, &job->error);
    job->ready = room == EM_ROOM_MADE;
    return room;
}

static bool preempt_younger(em_runner *runner, const em_job *job) {
    const int last = runner->running_count - 1;
    if (runner->running[last] == job || runner->running[last]->path.restoring)
        return false;
    em_job_queue_prepend(&runner->waiting, withdraw(runner, last));
    runner->stats.preemptions++;
    return true;
}

static void prepare(em_runner *runner, int index) {
    em_job *job = runner->running[index];
    job->ready = job == runner->span.job || job->step;
    if (job->ready || job->path.restoring)
        return;
    if (!job->looked_up && job->path.table.count == 0 && follows(runner, index))
        return;
    while (find_pages(runner, job) == EM_ROOM_NONE) {
        runner->crowded = true;
        // A job fits the pool by itself, so it is the system that has no memory left.
        if (runner->running_count == 1)
            em_job_end(job, EMTRI_ERROR_MEMORY);
        if (!preempt_younger(runner, job))
            return;
    }
}

bool em_runner_arrange(em_runner *runner) {
    em_cache_settle(&runner->cache);
    cancel_waiting(runner);
    cancel_running(runner);
    admit(runner);
    bool any_ready = false;
    for (int i = 0; i < runner->running_count; i++) {
        prepare(runner, i);
        any_ready |= runner->running[i]->ready;
    }
    em_runner_retire(runner);
    return any_ready || runner->finished.first;
}
