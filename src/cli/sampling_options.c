// The options of sampling.
#include "shared_options.h"

#include "console.h"

#include <limits.h>
#include <stdlib.h>

static emtri_sampling sampling;
static emtri_logit_bias biases[EM_MAX_LIST_ITEMS];
static int reasoning_budget = -1;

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
    const emtri_status status =
        emtri_sampler_create(&trial, &sampling, emtri_model_describe(model)->vocabulary, &error);
    if (status == EMTRI_ERROR_ARGUMENT)
        return EM_USAGE_ERROR("%s", error.message);
    EM_PROCEED(em_report(status, &error));
    emtri_sampler_free(trial);
    return EXIT_SUCCESS;
}
