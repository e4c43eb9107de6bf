// emtri eval: the logits and choices at every position, perplexity, and the distance from a reference.
#include "emtri/eval.h"
#include "commands.h"
#include "console.h"
#include "input.h"
#include "shared_options.h"

#include <stdlib.h>

enum { TEXT_WINDOW_TOKENS = 4096 };

static const char *ids_path, *text_path, *second_model_path;
static emtri_eval_options chosen;

static const em_option eval_options[] = {
    {"--tokens", "IDS.i32", "raw little-endian token ids, taken as one sequence", em_read_text, .target = &ids_path},
    {"-f, --file", "TEXT", "a text, taken in windows of -c tokens (default: 4096)", em_read_text, .target = &text_path},
    {"--logits", "OUT.f32", "write the logits, [position][vocabulary]", em_read_text, .target = &chosen.logits_path},
    {"--experts", "OUT.i32", "write the router's choices, [position][expert layer][used]", em_read_text,
     .target = &chosen.experts_path},
    {"--blocks", "OUT.i32", "write the indexer's choices, [position][sparse layer][KV head][chosen]", em_read_text,
     .target = &chosen.blocks_path},
    {"--kl-model", "PATH", "also report the KL divergence from this model", em_read_text, .target = &second_model_path},
    {"--kl-divergence-base", "FILE", "or from the logits that llama-perplexity saved there, on its tokens and windows",
     em_read_text, .target = &chosen.reference_logits_path},
    {0},
};

typedef struct {
    emtri_model *model, *second_model;
    int32_t *tokens;
} inputs;

static int read_ids(inputs *held) {
    em_input input;
    const int status = em_read_input(&input, ids_path);
    held->tokens = (int32_t *)input.data;
    EM_PROCEED(status);
    chosen.token_count = (int)(input.length / sizeof *held->tokens);
    if (input.length % sizeof *held->tokens != 0)
        return EM_FAILURE("%s: %zu bytes are no whole number of 32-bit ids", ids_path, input.length);
    return EXIT_SUCCESS;
}

static int read_text(inputs *held) {
#if HAS_TEXT
    emtri_vocabulary *vocabulary;
    EM_PROCEED(em_open_vocabulary(&vocabulary));
    em_input text;
    emtri_error error;
    int status = em_read_text_input(&text, text_path);
    if (status == EXIT_SUCCESS && emtri_tokenize(vocabulary, text.data, text.length, true, &held->tokens,
                                                 &chosen.token_count, &error) != EMTRI_OK)
        status = EM_FAILURE("%s: %s", text_path, error.message);
    free(text.data);
    emtri_vocabulary_close(vocabulary);
    const int limit = emtri_model_describe(held->model)->context_limit;
    chosen.window = em_chosen_engine_for(limit < TEXT_WINDOW_TOKENS ? limit : TEXT_WINDOW_TOKENS).context;
    return status;
#else
    (void)held;
    return EM_FAILURE("this build has no tokenizer; use --tokens");
#endif
}

static void print_scores(const emtri_eval_scores *scores) {
    const bool has_reference = second_model_path || chosen.reference_logits_path;
    // Raw results may be going to standard output.
    if (scores->predictions == 0 || (chosen.logits_path && ids_path && !has_reference))
        return;
    printf("tokens      %d\n", scores->tokens);
    if (chosen.reference_logits_path && chosen.tokens_path)
        printf("same tokens %d\n", scores->same_tokens);
    printf("perplexity  %.4f\n", scores->perplexity);
    if (!has_reference)
        return;
    printf("mean KL     %.6f\n", scores->mean_divergence);
    printf("same top-1  %.2f %%\n", 100 * scores->same_top);
    printf("median KL   %.6f\n", scores->median_divergence);
    printf("99th pct KL %.6f\n", scores->divergence_99th_percentile);
}

static int evaluate(inputs *held) {
    EM_PROCEED(em_open_text_model(&held->model));
    if (chosen.tokens_path)
        EM_PROCEED(ids_path ? read_ids(held) : read_text(held));
    if (second_model_path)
        EM_PROCEED(em_open_second_model(&held->second_model, second_model_path));
    chosen.tokens = held->tokens;
    chosen.reference_model = held->second_model;
    chosen.engine = em_chosen_engine();
    em_catch_interrupts();
    emtri_eval_scores scores;
    emtri_error error;
    EM_PROCEED(em_report(emtri_eval(held->model, &chosen, &scores, &error), &error));
    print_scores(&scores);
    return EXIT_SUCCESS;
}

static int run_eval(void) {
    chosen.tokens_path = ids_path ? ids_path : text_path;
    if ((ids_path && text_path) || (!chosen.tokens_path && !chosen.reference_logits_path))
        return EM_USAGE_ERROR("eval needs either --tokens IDS.i32 or -f TEXT");
    if (second_model_path && chosen.reference_logits_path)
        return EM_USAGE_ERROR("give either --kl-model or --kl-divergence-base");
    emtri_error error;
    if (emtri_eval_check_options(&chosen, &error) != EMTRI_OK)
        return EM_USAGE_ERROR("%s", error.message);
    inputs held = {0};
    const int status = evaluate(&held);
    free(held.tokens);
    emtri_model_close(held.second_model);
    emtri_model_close(held.model);
    return status;
}

const em_command eval_command = {
    "eval",
    "-m MODEL (--tokens IDS.i32 | -f TEXT) [--logits OUT.f32] [OPTIONS]",
    "Compute the logits of every position, perplexity, and KL against a second model or llama.cpp.",
    {eval_options, em_file_options, em_part_options, em_engine_options},
    run_eval,
};
