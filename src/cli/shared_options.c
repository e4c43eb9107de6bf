#include "shared_options.h"

#include "console.h"
#include "input.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *model_path;
static const char *template_path;
static em_text_list overrides;
static emtri_file_options files;
static emtri_engine_options engine;
static emtri_sampling sampling;
static emtri_logit_bias biases[EM_MAX_LIST_ITEMS];
static int reasoning_budget = -1;

const em_option em_file_options[] = {
    {"-m, --model", "PATH", "a GGUF file, a shard of one, or their folder (default: the demo model)", em_read_text,
     .target = &model_path},
    {"--chat-template-file", "FILE", "tell the chat format by this template, not by the model's", em_read_text,
     .target = &template_path},
    {"--override-kv", "KEY=TYPE:VALUE", "replace a metadata value; TYPE is int, float, bool or str", em_read_text_list,
     .target = &overrides},
    {0},
};

const em_option em_indexer_options[] = {
    {"--indexer", "FILE", "take missing indexer tensors from this GGUF", em_read_text, .target = &files.indexer_path},
    {"--dense-attention", NULL, "run without them at any length, which is a different model", em_read_flag,
     .target = &files.dense_attention},
    {0},
};

static bool read_device(const em_option *option, const char *text) {
    if (strcmp(text, "cpu") != 0)
        em_note("%s: this version runs only on the CPU, not on \"%s\"", option->names, text);
    return strcmp(text, "cpu") == 0;
}

static bool read_mmap(const em_option *option, const char *text) {
    (void)text;
    engine.load_mode = strcmp(option->names, "--mmap") == 0 ? EMTRI_LOAD_MAP : EMTRI_LOAD_READ;
    return true;
}

const em_option em_engine_options[] = {
    {"-t, --threads", "N", "threads (default: one for each physical core)", em_read_int, &engine.threads, -1, 1024},
    {"-c, --ctx-size", "N", "the context in tokens (default: the model's; memory is taken as it fills)", em_read_int,
     &engine.context, 0, INT_MAX},
    {"-ub, --ubatch-size", "N", "rows in a step (default: 2048)", em_read_int, &engine.step_rows, 1, 1 << 16},
    {"-ctk, --cache-type-k", "f16|q8_0|q4_0", "the type of cached keys; index keys stay in f16", em_read_choice,
     .target = &engine.key_cache},
    {"-ctv, --cache-type-v", "f16|q8_0|q4_0", "the type of cached values", em_read_choice,
     .target = &engine.value_cache},
    {"--exact", NULL, "plain C with float32 activations and cache: slow, and the reference", em_read_flag,
     .target = &engine.exact},
    {"--mmap", NULL, "map the weights: quick to start again, slower to run", .read = read_mmap},
    {"--no-mmap", NULL, "read the weights into huge pages (the default if they fit)", .read = read_mmap},
    {"-dev, --device", "cpu", "where to compute", .read = read_device},
    {"-cmoe, --cpu-moe", NULL, NULL, .read = em_read_nothing},
    {0},
};

static bool read_bias(const em_option *option, const char *text) {
    char *sign;
    const long token = strtol(text, &sign, 10);
    char *end;
    const float bias = strtof(sign, &end);
    if (sign == text || token < 0 || token > INT32_MAX || (*sign != '+' && *sign != '-') || end == sign || *end ||
        sampling.bias_count == EM_MAX_LIST_ITEMS) {
        em_note("%s needs ID+BIAS or ID-BIAS, such as 42+1.5 or 42-inf, at most %d times; not \"%s\"", option->names,
                EM_MAX_LIST_ITEMS, text);
        return false;
    }
    biases[sampling.bias_count++] = (emtri_logit_bias){(int32_t)token, bias};
    return true;
}

const em_option em_sampling_options[] = {
    {"--temp, --temperature", "T", "0 takes the likeliest token (default: 1)", em_read_float, &sampling.temperature, 0,
     100},
    {"--top-k", "N", "0 is off (default: 40)", em_read_int, &sampling.top_k, 0, INT_MAX},
    {"--top-p", "P", "1 is off (default: 0.95)", em_read_float, &sampling.top_p, 0, 1},
    {"--min-p", "P", "0 is off (default)", em_read_float, &sampling.min_p, 0, 1},
    {"--repeat-penalty", "X", "1 is off (default)", em_read_float, &sampling.repeat_penalty, 0.01, 100},
    {"--presence-penalty", "X", "0 is off (default)", em_read_float, &sampling.presence_penalty, -100, 100},
    {"--frequency-penalty", "X", "0 is off (default)", em_read_float, &sampling.frequency_penalty, -100, 100},
    {"--repeat-last-n", "N", "how many tokens the penalties look back; -1 is all (default: 64)", em_read_int,
     &sampling.penalty_window, -1, INT_MAX},
    {"-l, --logit-bias", "ID(+|-)BIAS", "change a token's logit; ID-inf bans it", .read = read_bias},
    {"-s, --seed", "N", "makes the draws repeatable; -1 is a fresh seed (default)", em_read_int64, &sampling.seed, -1,
     (double)INT64_MAX},
    {"--reasoning-budget", "N", "close the reasoning after N tokens; -1 is no limit (default)", em_read_int,
     &reasoning_budget, -1, INT_MAX},
    {0},
};

void em_set_default_options(void) {
    sampling = emtri_sampling_defaults();
    sampling.biases = biases;
}

emtri_engine_options em_chosen_engine(void) {
    emtri_engine_options chosen = engine;
    chosen.threads = engine.threads < 0 ? 0 : engine.threads;
    chosen.observer = em_console_observer();
    return chosen;
}

emtri_reply_options em_chosen_reply(void) {
    return (emtri_reply_options){.sampling = &sampling,
                                 .reasoning_budget = reasoning_budget < 0 ? 0 : reasoning_budget};
}

bool em_chose_no_reasoning(void) {
    return reasoning_budget == 0;
}

int em_check_sampling(const emtri_model *model) {
    emtri_error error;
    emtri_sampler *trial;
    if (emtri_sampler_create(&trial, &sampling, emtri_model_describe(model)->vocabulary, &error) != EMTRI_OK)
        return EM_USAGE_ERROR("%s", error.message);
    emtri_sampler_free(trial);
    return EXIT_SUCCESS;
}

void em_introduce_model(const emtri_model *model) {
    emtri_error error;
    if (!model_path)
        em_note("this is the demo model, a toy; name a real one with -m");
    if (emtri_check_context(model, NULL, emtri_model_describe(model)->trained_context, &error) != EMTRI_OK)
        em_note("warning: %s", error.message);
}

// What opening the model or its vocabulary needs. Free it after a failure too.
typedef struct {
    const char *path;
    char *demo_path;
    em_input chat_template;
    emtri_file_options options;
} opening;

static int prepare_opening(opening *open) {
    *open = (opening){.path = model_path, .options = files};
    open->options.overrides = overrides.items;
    open->options.override_count = overrides.count;
    if (template_path)
        EM_PROCEED(em_read_text_input(&open->chat_template, template_path));
    open->options.chat_template = open->chat_template.data;
    open->options.observer = em_console_observer();
    if (model_path)
        return EXIT_SUCCESS;
    emtri_error error;
    EM_PROCEED(em_report(emtri_demo_model_path(&open->demo_path, &error), &error));
    open->path = open->demo_path;
    return EXIT_SUCCESS;
}

static void free_opening(opening *open) {
    emtri_free(open->demo_path);
    free(open->chat_template.data);
}

int em_open_model(emtri_model **model) {
    opening open;
    emtri_error error;
    int status = prepare_opening(&open);
    if (status == EXIT_SUCCESS)
        status = em_report(emtri_model_open(model, open.path, &open.options, &error), &error);
    free_opening(&open);
    return status;
}

int em_open_second_model(emtri_model **model, const char *path) {
    emtri_error error;
    return em_report(emtri_model_open(model, path, &files, &error), &error);
}

#if HAS_TEXT
int em_open_vocabulary(emtri_vocabulary **vocabulary) {
    opening open;
    emtri_error error;
    int status = prepare_opening(&open);
    if (status == EXIT_SUCCESS)
        status = em_report(emtri_vocabulary_open(vocabulary, open.path, &open.options, &error), &error);
    free_opening(&open);
    return status;
}
#endif
