// The options of generation that all dialects share, with llama-server's additions.
#include "chat/dialects/reader.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_STOP_STRINGS = 64, MAX_STOP_BYTES = 1024, MAX_NAME_BYTES = 1024 };

#define USE_FORMAT "use a JSON Schema as the answer's format"
#define OTHER_SAMPLERS "the samplers are temperature, top_k, top_p, min_p and the penalties"

static const em_unsupported unsupported[] = {
    {"n", 1, "send one request for each choice"},
    {"best_of", 1, "send one request for each choice"},
    {"n_cmpl", 1, "send one request for each choice"},
    {"grammar", 0, USE_FORMAT},
    {"structured_outputs", 0, USE_FORMAT},
    {"guided_json", 0, USE_FORMAT},
    {"guided_choice", 0, USE_FORMAT},
    {"guided_regex", 0, USE_FORMAT},
    {"guided_grammar", 0, USE_FORMAT},
    {"lora", 0, "merge the adapter into the model"},
    {"min_tokens", 0, "use ignore_eos"},
    {"stop_token_ids", 0, "use stop"},
    {"bad_words", 0, "use logit_bias"},
    {"allowed_token_ids", 0, "use logit_bias"},
    {"use_beam_search", 0, OTHER_SAMPLERS},
    {"n_probs", 0, "use logprobs"},
    {"mirostat", 0, OTHER_SAMPLERS},
    {"typical_p", 1, OTHER_SAMPLERS},
    {"dry_multiplier", 0, OTHER_SAMPLERS},
    {"xtc_probability", 0, OTHER_SAMPLERS},
    {"dynatemp_range", 0, OTHER_SAMPLERS},
};

// Whether llama-server's list of names, or string of letters, has the samplers that are always on here, in its default
// order. Some clients always send it.
static bool is_usual_order(const json_t *samplers) {
    static const struct {
        const char *name;
        char letter;
    } usual[] = {{"top_k", 'k'}, {"top_p", 'p'}, {"min_p", 'm'}, {"temperature", 't'}};
    size_t found = 0;
    for (size_t i = 0; i < json_array_size(samplers) && found < EM_COUNT(usual); i++)
        found += em_is_text(json_array_get(samplers, i), usual[found].name);
    const em_string letters = em_json_string(samplers);
    for (size_t i = 0; i < letters.length && found < EM_COUNT(usual); i++)
        found += letters.data[i] == usual[found].letter;
    return found == EM_COUNT(usual);
}

static emtri_status refuse_other_samplers(const json_t *body, emtri_error *error) {
    static const char *const on_if_positive[] = {"top_n_sigma", "adaptive_target"};
    for (size_t i = 0; i < EM_COUNT(on_if_positive); i++)
        if (json_number_value(em_field(body, on_if_positive[i])) > 0)
            return EM_REFUSE(error, "%s is not supported; " OTHER_SAMPLERS, on_if_positive[i]);
    const json_t *samplers = em_field(body, "samplers");
    if (samplers && !is_usual_order(samplers))
        return EM_REFUSE(error, "samplers cannot be reordered or left out; turn one off by its own value");
    return EMTRI_OK;
}

const char *em_keep(em_request *request, json_t *string) {
    return json_array_append(request->kept, string) == 0 ? json_string_value(string) : NULL;
}

// A string that C can hold, of a bounded length.
static bool is_short_text(const json_t *value, size_t most_bytes) {
    const em_string text = em_json_string(value);
    return text.data && text.length <= most_bytes && strlen(text.data) == text.length;
}

static emtri_status read_name(em_request *request, const char **name, const json_t *body, const char *key,
                              emtri_error *error) {
    json_t *given = em_json_member(body, key);
    if (!given)
        return EMTRI_OK;
    if (!is_short_text(given, MAX_NAME_BYTES))
        return EM_REFUSE(error, "%s must be a string of at most %d bytes, without NUL", key, MAX_NAME_BYTES);
    *name = em_keep(request, given);
    return *name ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static emtri_status read_limit(int *max_tokens, const json_t *body, emtri_error *error) {
    static const char *const spellings[] = {"max_completion_tokens", "max_output_tokens", "max_tokens", NULL};
    if (json_integer_value(em_field(body, "n_predict")) != -1)
        EM_TRY(em_read_whole(max_tokens, body, "n_predict", 1, error));
    return em_read_whole(max_tokens, body, em_first_spelling(body, spellings), 1, error);
}

static emtri_status read_stop_strings(em_request *request, const json_t *body, emtri_error *error) {
    const char *path = em_field(body, "stop_sequences") ? "stop_sequences" : "stop";
    json_t *given = em_field(body, path);
    const size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (count > MAX_STOP_STRINGS)
        return EM_REFUSE(error, "%s has more strings than the limit of %d", path, MAX_STOP_STRINGS);
    request->stop_strings = calloc(count + 1, sizeof *request->stop_strings);
    if (!request->stop_strings)
        return EM_OUT_OF_MEMORY(error);
    emtri_reply_options *reply = &request->result.reply;
    reply->stop_strings = request->stop_strings;
    for (size_t i = 0; i < count; i++) {
        json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;
        if (!is_short_text(stop, MAX_STOP_BYTES))
            return EM_REFUSE(error, "%s must hold strings of at most %d bytes, without NUL", path, MAX_STOP_BYTES);
        if (em_is_text(stop, ""))
            continue;
        const char *kept = em_keep(request, stop);
        if (!kept)
            return EM_OUT_OF_MEMORY(error);
        request->stop_strings[reply->stop_string_count++] = kept;
    }
    return EMTRI_OK;
}

static emtri_status read_seed(int64_t *seed, const json_t *body, emtri_error *error) {
    const json_t *given = em_field(body, "seed");
    const em_string digits = em_json_long_integer(given);
    if (digits.data)
        *seed = (int64_t)(strtoull(digits.data, NULL, 10) & INT64_MAX);
    else if (json_is_integer(given))
        *seed = json_integer_value(given);
    else if (given)
        return EM_REFUSE(error, "seed must be a whole number");
    return EMTRI_OK;
}

// False, as in llama-server, bans the token, and so does OpenAI's lowest value.
static emtri_status add_bias(em_request *request, int64_t token, const json_t *value, emtri_error *error) {
    const double bias = json_number_value(value);
    const bool valid = json_is_false(value) || (json_is_number(value) && bias <= 100);
    if (token < 0 || token > INT32_MAX || !valid)
        return EM_REFUSE(error, "logit_bias must map token ids to numbers up to 100");
    const bool bans = json_is_false(value) || bias <= -100;
    request->biases[request->sampling.bias_count++] =
        (emtri_logit_bias){(int32_t)token, bans ? -INFINITY : (float)bias};
    return EMTRI_OK;
}

// Negative unless all of `digits` is a number.
static int64_t token_named(const char *digits) {
    char *end;
    const int64_t token = strtoll(digits, &end, 10);
    return end != digits && !*end ? token : -1;
}

// An object from ids to biases, or llama-server's list of pairs. They add to the default ones.
static emtri_status read_biases(em_request *request, json_t *given, emtri_error *error) {
    if (given && !json_is_object(given) && !json_is_array(given))
        return EM_REFUSE(error, "logit_bias must be an object");
    const size_t count = request->sampling.bias_count + json_object_size(given) + json_array_size(given);
    request->biases = calloc(count + 1, sizeof *request->biases);
    if (!request->biases)
        return EM_OUT_OF_MEMORY(error);
    for (int i = 0; i < request->sampling.bias_count; i++)
        request->biases[i] = request->sampling.biases[i];
    request->sampling.biases = request->biases;
    for (void *member = json_object_iter(given); member; member = json_object_iter_next(given, member))
        EM_TRY(add_bias(request, token_named(json_object_iter_key(member)), json_object_iter_value(member), error));
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *pair = json_array_get(given, i);
        const json_t *token = json_array_get(pair, 0);
        EM_TRY(
            add_bias(request, json_is_integer(token) ? json_integer_value(token) : -1, json_array_get(pair, 1), error));
    }
    return EMTRI_OK;
}

static emtri_status read_sampling(emtri_sampling *sampling, const json_t *body, emtri_error *error) {
    const struct {
        float *value;
        const char *path;
        double lowest, highest;
    } reals[] = {
        {&sampling->temperature, "temperature", 0, 2},
        {&sampling->top_p, "top_p", 0, 1},
        {&sampling->min_p, "min_p", 0, 1},
        {&sampling->presence_penalty, "presence_penalty", -2, 2},
        {&sampling->frequency_penalty, "frequency_penalty", -2, 2},
        {&sampling->repeat_penalty, "repetition_penalty", 0.01, 100},
        {&sampling->repeat_penalty, "repeat_penalty", 0.01, 100},
    };
    for (size_t i = 0; i < EM_COUNT(reals); i++)
        EM_TRY(em_read_real(reals[i].value, body, reals[i].path, reals[i].lowest, reals[i].highest, error));
    EM_TRY(em_read_whole(&sampling->penalty_window, body, "repeat_last_n", -1, error));
    EM_TRY(em_read_whole(&sampling->top_k, body, "top_k", -1, error));
    sampling->top_k = EM_MAX(sampling->top_k, 0); // -1 is vLLM's way to turn it off
    return read_seed(&sampling->seed, body, error);
}

emtri_status em_read_generation(em_request *request, const json_t *body, emtri_error *error) {
    emtri_request *result = &request->result;
    EM_TRY(em_refuse_unsupported(body, unsupported, EM_COUNT(unsupported), error));
    EM_TRY(refuse_other_samplers(body, error));
    EM_TRY(read_name(request, &result->model, body, "model", error));
    EM_TRY(read_name(request, &result->reply.cache_scope, body, "cache_salt", error));
    EM_TRY(em_read_boolean(&result->stream, body, "stream", error));
    EM_TRY(em_read_boolean(&result->include_usage, body, "stream_options.include_usage", error));
    EM_TRY(em_read_boolean(&result->return_progress, body, "return_progress", error));
    EM_TRY(em_read_boolean(&result->reply.ignore_end, body, "ignore_eos", error));
    EM_TRY(read_limit(&result->reply.max_tokens, body, error));
    EM_TRY(read_stop_strings(request, body, error));
    EM_TRY(read_sampling(&request->sampling, body, error));
    return read_biases(request, em_field(body, "logit_bias"), error);
}

emtri_status em_read_top_logprobs(em_request *request, const json_t *body, const char *path, emtri_error *error) {
    int *count = &request->result.reply.top_logprobs;
    EM_TRY(em_read_whole(count, body, path, 0, error));
    if (*count > EMTRI_MAX_TOP_LOGPROBS)
        return EM_REFUSE(error, "%s must be at most %d", path, EMTRI_MAX_TOP_LOGPROBS);
    return EMTRI_OK;
}
