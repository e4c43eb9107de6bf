#include "engine/serving/job.h"

#include "base/error.h"

#include <stdlib.h>

static emtri_status check_room(const emtri_engine *engine, int count, emtri_error *error) {
    if (count < engine->info.context)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_CONTEXT, "%d tokens leave no room for a reply in the context of %d", count,
                   engine->info.context);
}

void em_job_free(em_job *job) {
    for (int i = 0; i < job->span_count; i++)
        em_visual_release(job->spans[i].visual);
    free(job->spans);
    free(job->path.tokens);
    free(job->path.runs);
    free(job->path.table.pages);
    free(job);
}

static bool take_spans(em_job *job, em_digest tower, const em_model_prompt *prompt) {
    if (prompt->span_count == 0)
        return true;
    em_path *path = &job->path;
    const em_visual_span *last = &prompt->spans[prompt->span_count - 1];
    path->seen_end = last->position + last->count;
    path->runs = calloc(path->seen_end, sizeof *path->runs);
    job->spans = calloc(prompt->span_count, sizeof *job->spans);
    if (!path->runs || !job->spans)
        return false;
    for (const em_visual_span *span = prompt->spans; span <= last; span++) {
        job->spans[job->span_count++] = *span;
        const em_visual *visual = em_visual_hold(span->visual);
        const em_digest run = em_digest_extend(tower, &visual->digest, sizeof visual->digest);
        em_span_spell(span, run, 0, path->seen_end, path->tokens, path->runs);
    }
    return true;
}

emtri_status em_job_create(em_job **job, const emtri_engine *engine, em_digest tower, const em_model_prompt *prompt,
                           const em_job_callbacks *callbacks, emtri_error *error) {
    const int count = prompt->count;
    if (count < 1)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the prompt has no tokens");
    EM_TRY(check_room(engine, count, error));
    EM_TRY(em_check_tokens(engine, prompt->tokens, count, error));
    EM_TRY(em_prompt_check_spans(prompt, engine->model, error));
    em_job *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    // Room for the whole context, so that decoding never allocates. Only what is written takes memory.
    *made = (em_job){.callbacks = *callbacks,
                     .owners = 2,
                     .path.scope = callbacks->scope,
                     .path.tokens = malloc(engine->info.context * sizeof(int32_t)),
                     .path.table.pages = malloc(engine->context_pages * sizeof(int32_t)),
                     .path.count = count,
                     .prompt_count = count};
    if (made->path.tokens)
        memcpy(made->path.tokens, prompt->tokens, count * sizeof *prompt->tokens);
    if (!made->path.tokens || !made->path.table.pages || !take_spans(made, tower, prompt)) {
        em_job_free(made);
        return EM_OUT_OF_MEMORY(error);
    }
    *job = made;
    return EMTRI_OK;
}

void em_job_disown(em_job *job) {
    if (atomic_fetch_sub(&job->owners, 1) == 1)
        em_job_free(job);
}

void em_job_end(em_job *job, emtri_status status) {
    job->ended = true;
    job->status = status;
    if (status == EMTRI_INTERRUPTED)
        em_set_error(&job->error, "the request was cancelled");
}

void em_job_report_progress(em_job *job) {
    const int evaluated = EM_MIN(job->path.length, job->prompt_count);
    if (evaluated <= job->evaluated)
        return;
    job->evaluated = evaluated;
    if (!job->begun)
        job->reused = evaluated;
    if (job->callbacks.progress)
        job->callbacks.progress(job->callbacks.user, job->reused, evaluated);
}

static emtri_status append_token(em_job *job, const emtri_engine *engine, int32_t token) {
    EM_TRY(check_room(engine, job->path.count, &job->error));
    EM_TRY(em_check_tokens(engine, &token, 1, &job->error));
    job->path.tokens[job->path.count++] = token;
    return EMTRI_OK;
}

emtri_generator em_job_generator(const em_job *job) {
    return (emtri_generator){job->callbacks.next_token, job->callbacks.foresee, job->callbacks.user};
}

em_verdict em_job_advance(em_job *job, const emtri_engine *engine, float *logits) {
    const emtri_generator generator = em_job_generator(job);
    const em_verdict verdict = em_lane_draw(job->lane, logits, &generator);
    for (int i = 0; i < verdict.accepted; i++)
        job->path.tokens[job->path.count++] = em_lane_guesses(job->lane)[i];
    em_count_verdict(&job->drafts, verdict);
    if (verdict.drafted > 0 && job->callbacks.count_drafts)
        job->callbacks.count_drafts(job->callbacks.user, job->drafts);
    const emtri_status status = verdict.goes_on ? append_token(job, engine, verdict.next) : EMTRI_OK;
    if (!verdict.goes_on || status != EMTRI_OK)
        em_job_end(job, status);
    return verdict;
}

void em_job_queue_append(em_job_queue *queue, em_job *job) {
    job->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

void em_job_queue_prepend(em_job_queue *queue, em_job *job) {
    if (!queue->first)
        queue->last = job;
    job->next = queue->first;
    queue->first = job;
}

em_job *em_job_queue_take(em_job_queue *queue) {
    em_job *job = queue->first;
    if (job)
        queue->first = job->next;
    return job;
}
