// emtri bench: the speed of prefill and decoding, with llama-bench's options and JSON members.
#include "commands.h"
#include "console.h"
#include "ranks.h"
#include "shared_options.h"

#include "emtri/plan.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum { OUTPUT_TABLE, OUTPUT_JSON, MAX_TOKENS = 1 << 24, WARM_UP_TOKENS = 64 };

static em_int_list prompt_counts, generation_counts, depths;
static int repetitions = 3;
static int output = OUTPUT_TABLE;

static const em_option bench_options[] = {
    {"-p, --n-prompt", "N,...", "prompt lengths; 0 is none (default: 512)", em_read_int_list, &prompt_counts, 0,
     MAX_TOKENS},
    {"-n, --n-gen", "N,...", "tokens to decode; 0 is none (default: 128)", em_read_int_list, &generation_counts, 0,
     MAX_TOKENS},
    {"-d, --n-depth", "N,...", "tokens already in the cache, as random entries (default: 0)", em_read_int_list, &depths,
     0, MAX_TOKENS},
    {"-r, --repetitions", "N", "runs of each test (default: 3)", em_read_int, &repetitions, 1, INT_MAX},
    {"-o, --output", "md|json", "the output's form", em_read_choice, .target = &output},
    {0},
};

typedef struct {
    emtri_model *model;
    emtri_engine *engine;
    emtri_sequence *sequence;
    int32_t *tokens;
    float *logits;
    unsigned short random[3];
    double host_bytes_per_second;
    int rows_printed;
} bench;

// Prefill of `count` tokens, or decoding as many one by one.
typedef struct {
    int depth, count;
    bool decodes;
} test;

typedef struct {
    double mean, deviation, best;
    emtri_expert_stats experts; // over all runs
} speed;

static int largest(const em_int_list *list) {
    int found = 0;
    for (int i = 0; i < list->count; i++)
        found = list->items[i] > found ? list->items[i] : found;
    return found;
}

static int time_once(bench *run, test what, double *seconds) {
    const int vocabulary = emtri_engine_describe(run->engine)->vocabulary;
    emtri_error error;
    emtri_sequence_truncate(run->sequence, what.depth);
    EM_PROCEED(em_report(emtri_sequence_fill_random(run->sequence, what.depth, &error), &error));
    for (int i = 0; i < what.count; i++)
        run->tokens[i] = (int32_t)(nrand48(run->random) % vocabulary);

    emtri_feed feed = {
        .sequence = run->sequence, .count = what.decodes ? 1 : what.count, .logit_rows = 1, .logits = run->logits};
    const double start = emtri_seconds();
    for (feed.tokens = run->tokens; feed.tokens < run->tokens + what.count; feed.tokens += feed.count)
        EM_PROCEED(em_report(emtri_engine_evaluate(run->engine, &feed, 1, &error), &error));
    *seconds = emtri_seconds() - start;
    return EXIT_SUCCESS;
}

static int measure(bench *run, test what, speed *result) {
    double seconds;
    const int warm_up_limit = what.decodes ? 1 : WARM_UP_TOKENS;
    EM_PROCEED(time_once(run, (test){what.depth, what.count < warm_up_limit ? what.count : warm_up_limit, what.decodes},
                         &seconds));
    double squares = 0;
    *result = (speed){0};
    const emtri_expert_stats before = emtri_engine_read_expert_stats(run->engine);
    for (int done = 1; done <= repetitions; done++) {
        EM_PROCEED(time_once(run, what, &seconds));
        const double rate = what.count / seconds;
        const double step = rate - result->mean;
        result->mean += step / done;
        squares += step * (rate - result->mean);
        result->best = fmax(result->best, rate);
    }
    result->deviation = repetitions > 1 ? sqrt(squares / (repetitions - 1)) : 0;
    const emtri_expert_stats after = emtri_engine_read_expert_stats(run->engine);
    result->experts = (emtri_expert_stats){after.needed - before.needed, after.found_on_gpu - before.found_on_gpu,
                                           after.uploads - before.uploads, after.on_cpu - before.on_cpu,
                                           after.disk_reads - before.disk_reads};
    return EXIT_SUCCESS;
}

static double weight_rate(const bench *run, speed result) {
    return result.mean * (double)emtri_model_describe(run->model)->weight_bytes_per_token;
}

static bool is_bound_by_ram(const bench *run) {
    const emtri_plan *plan = emtri_engine_plan(run->engine);
    return plan->part_count == 1 && plan->disk_bytes == 0 && !em_joined_cluster();
}

static void print_json_experts(emtri_expert_stats experts) {
    printf("\"experts_needed\": %" PRIu64 ", \"found_on_gpu\": %" PRIu64 ", \"uploads\": %" PRIu64 ", ", experts.needed,
           experts.found_on_gpu, experts.uploads);
    printf("\"on_cpu\": %" PRIu64 ", \"disk_reads\": %" PRIu64 ", ", experts.on_cpu, experts.disk_reads);
}

static void print_json_row(const bench *run, test what, speed result) {
    const emtri_engine_info *engine = emtri_engine_describe(run->engine);
    printf("%s\n  {\"n_prompt\": %d, \"n_gen\": %d, \"n_depth\": %d, \"n_threads\": %d, \"n_ubatch\": %d, ",
           run->rows_printed ? "," : "[", what.decodes ? 0 : what.count, what.decodes ? what.count : 0, what.depth,
           engine->threads, engine->step_rows);
    printf("\"kernels\": \"%s\", \"avg_ts\": %.3f, \"stddev_ts\": %.3f, \"best_ts\": %.3f, ", engine->kernels,
           result.mean, result.deviation, result.best);
    if (what.decodes)
        printf("\"weights_gb_s\": %.3f, ", weight_rate(run, result) / 1e9);
    if (result.experts.needed > 0)
        print_json_experts(result.experts);
    printf("\"host_gb_s\": %.3f}", run->host_bytes_per_second / 1e9);
}

static void print_table_row(const bench *run, test what, speed result) {
    const emtri_engine_info *engine = emtri_engine_describe(run->engine);
    if (!run->rows_printed) {
        printf("%d threads, %s kernels", engine->threads, engine->kernels);
        if (run->host_bytes_per_second > 0)
            printf("; this host reads %.1f GB/s", run->host_bytes_per_second / 1e9);
        puts("\n\n| test    | tokens |   depth |            tokens/s | weights, GB/s | of the host's |\n"
             "| ------- | -----: | ------: | ------------------: | ------------: | ------------: |");
    }
    printf("| %-7s | %6d | %7d | %9.2f ± %7.2f |", what.decodes ? "decode" : "prefill", what.count, what.depth,
           result.mean, result.deviation);
    const double rate = weight_rate(run, result);
    if (what.decodes && !is_bound_by_ram(run))
        printf(" %13.1f | %13s |\n", rate / 1e9, "");
    else if (what.decodes)
        printf(" %13.1f | %11.0f %% |\n", rate / 1e9, 100 * rate / run->host_bytes_per_second);
    else
        printf(" %13s | %13s |\n", "", "");
}

static int run_tests(bench *run, int depth, const em_int_list *counts, bool decodes) {
    for (int i = 0; i < counts->count; i++) {
        const test what = {depth, counts->items[i], decodes};
        if (what.count == 0)
            continue;
        speed result;
        EM_PROCEED(measure(run, what, &result));
        (output == OUTPUT_JSON ? print_json_row : print_table_row)(run, what, result);
        run->rows_printed++;
        EM_PROCEED(em_flush_output());
    }
    return EXIT_SUCCESS;
}

static bool only_while_loading(void *user, emtri_stage stage, double fraction) {
    return stage != EMTRI_STAGE_LOAD || em_console_observer().progress(user, stage, fraction);
}

static int set_up(bench *run, int longest) {
    emtri_error error;
    emtri_engine_options options = em_chosen_engine_for(largest(&depths) + longest);
    options.observer.progress = only_while_loading;
    EM_PROCEED(em_open_text_model(&run->model));
    EM_PROCEED(em_report(emtri_check_context(run->model, &options, largest(&depths) + longest, &error), &error));
    EM_PROCEED(em_report(emtri_engine_create(&run->engine, run->model, &options, &error), &error));
    EM_PROCEED(em_report(emtri_sequence_create(&run->sequence, run->engine, &error), &error));
    run->tokens = calloc(longest, sizeof *run->tokens);
    run->logits = calloc(emtri_engine_describe(run->engine)->vocabulary, sizeof *run->logits);
    if (!run->tokens || !run->logits)
        return EM_FAILURE("out of memory");
    if (!is_bound_by_ram(run))
        return EXIT_SUCCESS;
    return em_report(emtri_engine_measure_bandwidth(run->engine, &run->host_bytes_per_second, &error), &error);
}

static void default_to(em_int_list *list, int value) {
    if (list->count == 0)
        list->items[list->count++] = value;
}

static int run_all(bench *run) {
    default_to(&prompt_counts, 512);
    default_to(&generation_counts, 128);
    default_to(&depths, 0);
    const int longest = (int)fmax(largest(&prompt_counts), largest(&generation_counts));
    if (longest == 0)
        return EM_USAGE_ERROR("there is nothing to time; give -p or -n a count above 0");
    EM_PROCEED(set_up(run, longest));
    for (int i = 0; i < depths.count; i++) {
        EM_PROCEED(run_tests(run, depths.items[i], &prompt_counts, false));
        EM_PROCEED(run_tests(run, depths.items[i], &generation_counts, true));
    }
    if (output == OUTPUT_JSON)
        puts("\n]");
    return EXIT_SUCCESS;
}

static int run_bench(void) {
    bench run = {.random = {1, 2, 3}};
    const int status = run_all(&run);
    free(run.tokens);
    free(run.logits);
    emtri_sequence_free(run.sequence);
    emtri_engine_free(run.engine);
    emtri_model_close(run.model);
    return status;
}

const em_command bench_command = {
    "bench",
    "-m MODEL [-p N,...] [-n N,...] [-d N,...] [OPTIONS]",
    "Time prefill and decoding.",
    {bench_options, em_file_options, em_part_options, em_engine_options},
    run_bench,
};
