// Shares the ready jobs' tokens out between the step and the span, and runs both.
#include "engine/serving/runner.h"

#include <limits.h>

// A prompt that is this many times shorter than the span does not wait for it.
enum { SHORTER_BY = 4 };

static bool is_stream(const em_job *job) {
    return job->path.count > job->prompt_count && job->path.length == job->path.count - 1;
}

static bool needs_tower(const em_job *job) {
    return job->path.length < job->path.seen_end;
}

static bool is_free_to_run(const em_runner *runner, const em_job *job) {
    return job->ready && job != runner->span.job && !job->step;
}

static int count_streams(const em_runner *runner) {
    int count = 0;
    for (int i = 0; i < runner->running_count; i++)
        count += runner->running[i]->ready && is_stream(runner->running[i]);
    return count;
}

static bool reaches_last_token(const em_job *job) {
    return job->path.length + job->rows == job->path.count;
}

static void add_rows(em_work *work, em_job *job) {
    const em_path *path = &job->path;
    job->first_row = work->pass.batch.row_count;
    em_work_add(work, path->tokens + path->length, job->rows, path->length, path->table.pages, reaches_last_token(job));
    const int guesses = job->lane->bid.depth;
    em_work_add(work, em_lane_guesses(job->lane), guesses, path->count, path->table.pages, guesses);
}

static void draw_tokens(em_runner *runner, em_job *job, float *logits) {
    if (job->path.count == job->prompt_count)
        em_speculator_note_prompt(&runner->engine->speculator);
    const em_verdict verdict = em_job_advance(job, runner->engine, logits);
    em_cache_commit(&runner->cache, &job->path, job->path.length + verdict.accepted);
    runner->stats.generated_tokens += 1 + verdict.accepted;
    em_count_verdict(&runner->stats.drafts, verdict);
}

// `logits` are used only if the rows reach the job's last token.
static void complete_rows(em_runner *runner, const em_work *work, em_job *job, float *logits) {
    const emtri_status status = em_devices_check(&runner->engine->devices, &job->error);
    if (status != EMTRI_OK) {
        em_job_end(job, status);
        return;
    }
    const bool has_logits = reaches_last_token(job);
    const int start = job->path.length;
    const int rows_to_come = job->path.count - start - job->rows;
    em_cache_commit(&runner->cache, &job->path, start + job->rows);
    em_job_report_progress(job);
    if (atomic_load(&job->cancelled))
        em_job_end(job, EMTRI_INTERRUPTED);
    else if (has_logits)
        draw_tokens(runner, job, logits);
    em_work_show(work, job->first_row, job->lane, job->path.tokens, start, job->path.length - start, rows_to_come);
}

// As many as it wants and has pages for.
static int rows_possible(const em_runner *runner, const em_job *job) {
    const int wanted = em_runner_rows_wanted(runner, job);
    return EM_MIN(wanted, job->path.table.count * runner->cache.trie.block_tokens - job->path.length);
}

// How far it is to the end of the run that the job has begun, if the tower still has that run; else 0.
static int rows_left_of_run(const em_runner *runner, const em_job *job) {
    if (!job->ready || !needs_tower(job) || em_digest_compare(runner->tower_scope, job->path.scope) != 0)
        return 0;
    const em_visual_span *span = job->spans;
    while (span->position + span->count <= job->path.length)
        span++;
    const bool begun = span->position < job->path.length || span->first_row > 0;
    if (!begun || !em_tower_result(runner->engine->tower, span->visual))
        return 0;
    while (span + 1 < job->spans + job->span_count && span[1].first_row > 0)
        span++;
    return span->position + span->count - job->path.length;
}

// Prompts that are too long for a chunk or have pictures take turns. But the tower holds only one run, so a job may
// first use up what was encoded for it.
static em_job *choose_for_span(const em_runner *runner, int *most_rows) {
    const int chunk_rows = em_pace_chunk_rows(&runner->pace);
    em_job *next = NULL;
    for (int i = 0; i < runner->running_count; i++) {
        em_job *job = runner->running[i];
        const bool needs_span = job->path.count - job->path.length > chunk_rows || needs_tower(job);
        if (is_free_to_run(runner, job) && needs_span && (!next || job->turn < next->turn))
            next = job;
    }
    *most_rows = INT_MAX;
    if (!next || !needs_tower(next) || rows_left_of_run(runner, next) > 0)
        return next;
    for (int i = 0; i < runner->running_count; i++) {
        const int rows_left = rows_left_of_run(runner, runner->running[i]);
        if (rows_left > 0) {
            *most_rows = rows_left;
            return runner->running[i];
        }
    }
    return next;
}

static void start_span(em_runner *runner) {
    int most_rows;
    em_job *next = choose_for_span(runner, &most_rows);
    if (!next)
        return;
    next->rows = EM_MIN(rows_possible(runner, next), most_rows);
    if (count_streams(runner) > 0)
        next->rows = EM_MIN(next->rows, em_pace_span_rows(&runner->pace));
    em_span *span = &runner->span;
    span->job = next;
    span->set_aside = false;
    em_work_clear(&span->work);
    add_rows(&span->work, next);
    em_work_set_spans(&span->work, next->spans, next->span_count);
}

// How many steps may be under way. A draft's taps are kept only for the latest.
static int step_stages(const em_runner *runner) {
    return runner->engine->work.tapper ? 1 : em_devices_stages(&runner->engine->devices);
}

// Sets the rows of every job that is in no batch, and gives how many are not those of streams.
static int plan_step(em_runner *runner, bool *streams_wait) {
    int stream_places = EM_DIVIDE_UP(count_streams(runner), step_stages(runner));
    const int chunk_rows = em_pace_chunk_rows(&runner->pace);
    const int span_rows = runner->span.job ? runner->span.job->rows : 0;
    const int longest_rider = EM_MAX(chunk_rows, span_rows / SHORTER_BY);
    const int most_rows = EM_MIN(chunk_rows, runner->engine->devices.plan.batch_rows - runner->running_count);
    int prompt_rows = 0;
    for (int i = 0; i < runner->running_count; i++) {
        em_job *job = runner->running[i];
        if (job == runner->span.job || job->step)
            continue;
        job->rows = 0;
        if (job->ready && is_stream(job)) {
            job->rows = stream_places-- > 0;
        } else if (job->ready && !needs_tower(job) && job->path.count - job->path.length <= longest_rider) {
            job->rows = EM_MIN(rows_possible(runner, job), most_rows - prompt_rows);
            prompt_rows += job->rows;
        }
    }
    *streams_wait = stream_places < 0;
    return prompt_rows;
}

static bool is_in_step(const em_runner *runner, const em_job *job) {
    return is_free_to_run(runner, job) && job->rows > 0;
}

static void set_span_aside(em_span *span) {
    if (!span->job || span->set_aside || span->work.layers_done == 0)
        return;
    em_pass_read_residual(&span->work.pass, span->residual);
    span->set_aside = true;
}

// Gives the step's streams their guesses, and says how many there are in all.
static int plan_guesses(em_runner *runner, int prompt_rows) {
    for (int i = 0; i < runner->running_count; i++) {
        em_job *job = runner->running[i];
        if (!is_in_step(runner, job) || !is_stream(job))
            continue;
        set_span_aside(&runner->span);
        const emtri_generator generator = em_job_generator(job);
        em_speculator_add(job->lane, job->path.tokens, job->path.count, &generator);
    }
    const int free_rows = runner->engine->devices.plan.batch_rows - runner->running_count - prompt_rows;
    return em_speculator_choose(&runner->engine->speculator, free_rows);
}

// False if no job has rows for it.
static bool send_step(em_runner *runner, int prompt_rows) {
    const int guesses = plan_guesses(runner, prompt_rows);
    em_work *work = &runner->engine->work;
    em_work_clear(work);
    for (int i = 0; i < runner->running_count; i++) {
        em_job *job = runner->running[i];
        if (!is_in_step(runner, job))
            continue;
        job->step = runner->sent_steps + 1;
        job->output = work->pass.output_count;
        add_rows(work, job);
    }
    if (work->pass.batch.row_count == 0)
        return false;
    set_span_aside(&runner->span);
    const double start = emtri_seconds();
    while (!em_work_is_done(work))
        em_work_run_layer(work);
    runner->sent[++runner->sent_steps % EMTRI_MAX_RANKS] =
        (em_sent_step){work->pass, prompt_rows, guesses, emtri_seconds() - start};
    return true;
}

static void note_step(em_runner *runner, const em_sent_step *step) {
    em_pace_note_step(&runner->pace, step->prompt_rows, step->seconds);
    if (step->prompt_rows == 0)
        em_speculator_note_step(&runner->engine->speculator, step->pass.batch.row_count - step->guesses, step->guesses,
                                step->seconds);
    const double prompt_seconds = step->seconds * step->prompt_rows / step->pass.batch.row_count;
    runner->stats.prompt_seconds += prompt_seconds;
    runner->stats.generation_seconds += step->seconds - prompt_seconds;
    runner->stats.steps++;
}

static void complete_oldest_step(em_runner *runner) {
    em_sent_step *step = &runner->sent[++runner->complete_steps % EMTRI_MAX_RANKS];
    set_span_aside(&runner->span);
    const double start = emtri_seconds();
    em_pass_logits(&step->pass, 0, step->pass.output_count, runner->logits);
    step->seconds += emtri_seconds() - start;
    note_step(runner, step);
    for (int i = 0; i < runner->running_count; i++) {
        em_job *job = runner->running[i];
        if (job->step != runner->complete_steps)
            continue;
        job->step = 0;
        complete_rows(runner, &runner->engine->work, job,
                      runner->logits + (size_t)job->output * runner->engine->info.vocabulary);
    }
    em_runner_retire(runner);
}

void em_runner_step(em_runner *runner) {
    if (!runner->span.job)
        start_span(runner);
    bool streams_wait;
    const bool was_sent = send_step(runner, plan_step(runner, &streams_wait));
    const int64_t under_way = runner->sent_steps - runner->complete_steps;
    const bool can_send_more = was_sent && streams_wait && under_way < step_stages(runner);
    if (under_way > 0 && !can_send_more)
        complete_oldest_step(runner);
}

static void run_span_layer(em_runner *runner) {
    em_span *span = &runner->span;
    const double start = emtri_seconds();
    if (span->set_aside)
        em_pass_write_residual(&span->work.pass, span->work.layers_done, span->residual);
    span->set_aside = false;
    em_work_run_layer(&span->work);
    const double seconds = emtri_seconds() - start;
    if (span->work.layers_done <= runner->engine->devices.held->sizes.layers)
        em_pace_note_span_layer(&runner->pace, span->job->rows, seconds);
    runner->stats.prompt_seconds += seconds;
}

static void encode_for_span(em_runner *runner) {
    em_job *job = runner->span.job;
    const double start = emtri_seconds();
    // A picture that needs no encoding would show that another scope has just sent it.
    if (em_digest_compare(runner->tower_scope, job->path.scope) != 0)
        em_tower_forget(runner->engine->tower);
    runner->tower_scope = job->path.scope;
    const emtri_status status = em_work_encode(&runner->span.work, runner->engine->tower, &job->error);
    if (status != EMTRI_OK)
        em_job_end(job, status);
    runner->stats.prompt_seconds += emtri_seconds() - start;
}

static void finish_span(em_runner *runner) {
    em_span *span = &runner->span;
    em_job *job = span->job;
    em_pass_logits(&span->work.pass, 0, span->work.pass.output_count, runner->logits);
    runner->stats.steps++;
    span->job = NULL;
    job->turn = ++runner->turns;
    complete_rows(runner, &span->work, job, runner->logits);
}

void em_runner_advance_span(em_runner *runner) {
    em_span *span = &runner->span;
    em_job *job = span->job;
    if (!job)
        return;
    const double deadline = emtri_seconds() + em_pace_pause_seconds(&runner->pace);
    do {
        if (span->work.span_count > 0)
            encode_for_span(runner);
        else
            run_span_layer(runner);
    } while (!job->ended && !em_work_is_done(&span->work) && !em_bell_has_rung(runner->bell) &&
             emtri_seconds() < deadline);
    if (em_work_is_done(&span->work))
        finish_span(runner);
    em_runner_retire(runner);
}
