// A sequence's tokens and pages.
#include "engine/engine.h"

#include "base/error.h"
#include "engine/media.h"

#include <stdlib.h>

// Stands where the cache is random, so that no prompt is ever taken to match it.
enum { NO_TOKEN = -1 };

static int pages_for(const emtri_sequence *sequence, int length) {
    return EM_DIVIDE_UP(length, sequence->engine->model->sizes.block_tokens);
}

emtri_status emtri_sequence_create(emtri_sequence **sequence, emtri_engine *engine, emtri_error *error) {
    *sequence = NULL;
    if (engine->sequence_count == engine->sequence_limit)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the engine was made for %d sequences at a time",
                       engine->sequence_limit);
    emtri_sequence *made = calloc(1, sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    made->engine = engine;
    engine->sequence_count++;
    made->lane = em_lane_take(&engine->speculator, (em_digest){0}, NULL, 0);
    made->tokens = calloc(engine->info.context, sizeof *made->tokens);
    made->table.pages = calloc(pages_for(made, engine->info.context), sizeof *made->table.pages);
    made->runs = engine->tower ? calloc(engine->info.context, sizeof *made->runs) : NULL;
    if (!made->tokens || !made->table.pages || (engine->tower && !made->runs)) {
        emtri_sequence_free(made);
        return EM_OUT_OF_MEMORY(error);
    }
    *sequence = made;
    return EMTRI_OK;
}

void emtri_sequence_free(emtri_sequence *sequence) {
    if (!sequence)
        return;
    emtri_sequence_truncate(sequence, 0);
    em_lane_leave(sequence->lane);
    sequence->engine->sequence_count--;
    free(sequence->tokens);
    free(sequence->runs);
    free(sequence->table.pages);
    free(sequence);
}

emtri_engine *emtri_sequence_engine(const emtri_sequence *sequence) {
    return sequence->engine;
}

int emtri_sequence_length(const emtri_sequence *sequence) {
    return sequence->length;
}

void emtri_sequence_truncate(emtri_sequence *sequence, int length) {
    sequence->length = EM_MAX(0, EM_MIN(length, sequence->length));
    em_lane_forget(sequence->lane, sequence->length);
    em_pages_shrink(&sequence->engine->pool, &sequence->table, pages_for(sequence, sequence->length));
}

emtri_status em_sequence_reserve(emtri_sequence *sequence, int64_t length, emtri_error *error) {
    emtri_engine *engine = sequence->engine;
    EM_TRY(em_check_length(engine->model, engine->info.context, length, error));
    return em_pages_grow(&engine->pool, &sequence->table, pages_for(sequence, (int)length), error);
}

// A feed whose last token gets logits.
static emtri_feed feed_of(emtri_sequence *sequence, const int32_t *tokens, int count, const float **logits) {
    float *last_logits = sequence->engine->last_logits;
    *logits = last_logits;
    return (emtri_feed){.sequence = sequence, .tokens = tokens, .count = count, .logit_rows = 1, .logits = last_logits};
}

emtri_status emtri_sequence_append(emtri_sequence *sequence, int32_t token, const float **logits, emtri_error *error) {
    const emtri_feed feed = feed_of(sequence, &token, 1, logits);
    return emtri_engine_evaluate(sequence->engine, &feed, 1, error);
}

// `span` is NULL for a position outside the spans.
static bool holds(const emtri_sequence *sequence, int position, int32_t token, const em_visual_span *span) {
    if (!span)
        return sequence->tokens[position] == token;
    return sequence->tokens[position] == em_seen_token(span, position) &&
           em_digest_compare(sequence->runs[position], span->visual->digest) == 0;
}

static int common_length(const emtri_sequence *sequence, const em_model_prompt *prompt, int most) {
    int next_span = 0;
    for (int position = 0; position < most; position++) {
        const bool in_span = next_span < prompt->span_count && prompt->spans[next_span].position <= position;
        const em_visual_span *span = in_span ? &prompt->spans[next_span] : NULL;
        if (!holds(sequence, position, prompt->tokens[position], span))
            return position;
        next_span += span && position + 1 == span->position + span->count;
    }
    return most;
}

emtri_status emtri_sequence_sync(emtri_sequence *sequence, const int32_t *tokens, int count, const float **logits,
                                 int *reused, emtri_error *error) {
    return em_sequence_sync(sequence, &(em_model_prompt){.tokens = tokens, .count = count}, logits, reused, error);
}

emtri_status em_sequence_sync(emtri_sequence *sequence, const em_model_prompt *prompt, const float **logits,
                              int *reused, emtri_error *error) {
    const emtri_engine *engine = sequence->engine;
    if (prompt->count < 1)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "there are no tokens to evaluate");
    EM_TRY(em_check_length(engine->model, engine->info.context, prompt->count, error));
    EM_TRY(em_check_tokens(engine, prompt->tokens, prompt->count, error));
    EM_TRY(em_prompt_check_spans(prompt, engine->model, error));
    // Logits are not kept, so the last token is always evaluated.
    const int common = common_length(sequence, prompt, EM_MIN(sequence->length, prompt->count - 1));
    if (reused)
        *reused = common;
    emtri_sequence_truncate(sequence, common);
    const emtri_feed feed = feed_of(sequence, prompt->tokens + common, prompt->count - common, logits);
    return em_evaluate_with_spans(&feed, prompt->spans, prompt->span_count, error);
}

emtri_status emtri_sequence_fill_random(emtri_sequence *sequence, int length, emtri_error *error) {
    if (length <= sequence->length)
        return EMTRI_OK;
    EM_TRY(em_sequence_reserve(sequence, length, error));
    const int block_tokens = sequence->engine->model->sizes.block_tokens;
    for (int block = sequence->length / block_tokens; block < sequence->table.count; block++)
        em_devices_randomise_page(&sequence->engine->devices, sequence->table.pages[block],
                                  EM_MAX(sequence->length - block * block_tokens, 0));
    while (sequence->length < length)
        sequence->tokens[sequence->length++] = NO_TOKEN;
    return EMTRI_OK;
}
