// Takes tokens through a model in windows, beside a reference if there is one.
#include "base/error.h"
#include "base/util.h"
#include "eval/results.h"
#include "eval/saved_logits.h"
#include "eval/tally.h"

#include <stdlib.h>

enum { MOST_ROWS = 2048, MOST_LOGITS = 1 << 26 };

typedef struct {
    emtri_engine *engine;
    emtri_feed feed; // its outputs have room for `rows` tokens
} runner;

typedef struct {
    const emtri_model *model;
    const emtri_eval_options *options;
    const int32_t *tokens;
    int token_count, window, rows, vocabulary;

    runner own, reference;
    em_saved_logits saved;
    float *saved_row; // [vocabulary]; NULL without saved logits
    em_results results;
    em_tally tally;
} evaluation;

static emtri_status check_vocabulary(const evaluation *run, int vocabulary, emtri_error *error) {
    if (vocabulary == run->vocabulary)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "the reference has a vocabulary of %d tokens, and the model one of %d",
                   vocabulary, run->vocabulary);
}

static emtri_status take_saved_tokens(evaluation *run, emtri_error *error) {
    EM_TRY(em_saved_logits_open(&run->saved, run->options->reference_logits_path, error));
    EM_TRY(check_vocabulary(run, run->saved.vocabulary, error));
    run->tokens = run->saved.tokens;
    run->token_count = run->saved.token_count;
    run->window = run->saved.window;
    run->saved_row = calloc(run->vocabulary, sizeof *run->saved_row);
    return run->saved_row ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static emtri_status check_tokens(const evaluation *run, emtri_error *error) {
    const char *path = run->saved_row ? run->options->reference_logits_path : run->options->tokens_path;
    const char *source = path ? path : "the input";
    if (run->token_count == 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s: there are no tokens in it", source);
    for (int i = 0; i < run->token_count; i++)
        if (run->tokens[i] < 0 || run->tokens[i] >= run->vocabulary)
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s: token %d has the id %d, outside the vocabulary of %d",
                           source, i, run->tokens[i], run->vocabulary);
    return EMTRI_OK;
}

static emtri_status check_fit(const evaluation *run, const emtri_model *model, emtri_error *error) {
    EM_TRY(check_vocabulary(run, emtri_model_describe(model)->vocabulary, error));
    return emtri_check_context(model, &run->options->engine, run->window, error);
}

static emtri_status start_runner(const evaluation *run, runner *part, const emtri_model *model, emtri_error *error) {
    emtri_engine_options options = run->options->engine;
    if (options.context == 0)
        options.context = run->window;
    if (part == &run->reference) // the other ranks have only the first model
        options.placement.cluster = NULL;
    EM_TRY(emtri_engine_create(&part->engine, model, &options, error));
    EM_TRY(emtri_sequence_create(&part->feed.sequence, part->engine, error));
    part->feed.logits = calloc(run->rows, run->vocabulary * sizeof(float));
    return part->feed.logits ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static void stop_runner(runner *part) {
    free(part->feed.logits);
    free(part->feed.experts);
    free(part->feed.blocks);
    emtri_sequence_free(part->feed.sequence);
    emtri_engine_free(part->engine);
}

static emtri_status allocate_choices(const evaluation *run, int kind, int32_t **choices, emtri_error *error) {
    if (!run->results.files[kind].path)
        return EMTRI_OK;
    *choices = calloc(run->rows, EM_MAX(run->results.row_bytes[kind], 1));
    return *choices ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static emtri_status set_up(evaluation *run, emtri_error *error) {
    const emtri_model *second = run->options->reference_model;
    if (run->options->reference_logits_path)
        EM_TRY(take_saved_tokens(run, error));
    EM_TRY(check_tokens(run, error));
    EM_TRY(check_fit(run, run->model, error));
    if (second)
        EM_TRY(check_fit(run, second, error));
    EM_TRY(em_results_open(&run->results, run->model, run->options, run->token_count, error));
    EM_TRY(allocate_choices(run, EM_RESULT_EXPERTS, &run->own.feed.experts, error));
    EM_TRY(allocate_choices(run, EM_RESULT_BLOCKS, &run->own.feed.blocks, error));
    EM_TRY(em_tally_start(&run->tally, run->vocabulary, run->token_count, second || run->saved_row, error));
    EM_TRY(start_runner(run, &run->own, run->model, error));
    return second ? start_runner(run, &run->reference, second, error) : EMTRI_OK;
}

static emtri_status advance(const evaluation *run, runner *part, int first, int count, emtri_error *error) {
    if (first % run->window == 0)
        emtri_sequence_truncate(part->feed.sequence, 0);
    part->feed.tokens = run->tokens + first;
    part->feed.count = part->feed.logit_rows = count;
    return emtri_engine_evaluate(part->engine, &part->feed, 1, error);
}

static bool is_scored(const evaluation *run, int position) {
    return run->saved_row ? em_saved_logits_have(&run->saved, position) : position + 1 < run->token_count;
}

// The reference's log-probabilities after the token at `position`, which is `row` of the latest feed. NULL without one.
static const float *reference_row(evaluation *run, int position, int row) {
    if (run->reference.engine) {
        float *logits = run->reference.feed.logits + (size_t)row * run->vocabulary;
        em_normalise_logits(logits, run->vocabulary);
        return logits;
    }
    if (run->saved_row)
        em_saved_logits_read(&run->saved, position, run->saved_row);
    return run->saved_row;
}

static emtri_status evaluate_rows(evaluation *run, int first, int count, emtri_error *error) {
    EM_TRY(advance(run, &run->own, first, count, error));
    if (run->reference.engine)
        EM_TRY(advance(run, &run->reference, first, count, error));
    for (int row = 0; row < count; row++) {
        const int position = first + row;
        const float *logits = run->own.feed.logits + (size_t)row * run->vocabulary;
        if (is_scored(run, position))
            EM_TRY(
                em_tally_add(&run->tally, logits, reference_row(run, position, row), run->tokens[position + 1], error));
    }
    return em_results_append(&run->results, &run->own.feed, error);
}

static int count_same_tokens(const evaluation *run) {
    const int most = EM_MIN(run->token_count, run->options->token_count);
    int count = 0;
    while (count < most && run->tokens[count] == run->options->tokens[count])
        count++;
    return count;
}

static emtri_status evaluate_all(evaluation *run, emtri_eval_scores *scores, emtri_error *error) {
    EM_TRY(set_up(run, error));
    for (int first = 0, count; first < run->token_count; first += count) {
        count = EM_MIN(run->token_count - first, run->window - first % run->window);
        count = EM_MIN(count, run->rows);
        EM_TRY(evaluate_rows(run, first, count, error));
    }
    EM_TRY(em_results_publish(&run->results, error));
    *scores = (emtri_eval_scores){.tokens = run->token_count, .same_tokens = count_same_tokens(run)};
    em_tally_finish(&run->tally, scores);
    return EMTRI_OK;
}

emtri_status emtri_eval(const emtri_model *model, const emtri_eval_options *options, emtri_eval_scores *scores,
                        emtri_error *error) {
    EM_TRY(emtri_eval_check_options(options, error));
    const int vocabulary = emtri_model_describe(model)->vocabulary;
    evaluation run = {
        .model = model,
        .options = options,
        .tokens = options->tokens,
        .token_count = options->token_count,
        .window = options->window ? options->window : options->token_count,
        .rows = EM_MIN(MOST_ROWS, EM_DIVIDE_UP(MOST_LOGITS, vocabulary)),
        .vocabulary = vocabulary,
    };
    const emtri_status status = evaluate_all(&run, scores, error);
    stop_runner(&run.own);
    stop_runner(&run.reference);
    em_saved_logits_close(&run.saved);
    free(run.saved_row);
    em_results_close(&run.results);
    em_tally_free(&run.tally);
    return status;
}
