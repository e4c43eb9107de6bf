// Requests that hold text or token ids in place of a conversation: completions, tokenize and detokenize.
#include "chat/dialects/reader.h"
#include "chat/vocabulary.h"

#include <stdlib.h>

#define USE_CHAT "use chat completions for a constrained answer"

static const em_unsupported unsupported[] = {
    {"echo", 0, "the reply holds only what was generated"},
    {"suffix", 0, "the model only continues the prompt"},
    {"json_schema", 0, USE_CHAT},
    {"image_data", 0, "use chat completions for pictures"},
};

static emtri_status read_ids(emtri_request *request, const json_t *ids, const char *path,
                             const emtri_vocabulary *vocabulary, emtri_error *error) {
    const int known = vocabulary->tokenizer.table.count;
    request->tokens = calloc(json_array_size(ids) + 1, sizeof *request->tokens);
    if (!request->tokens)
        return EM_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= known)
            return EM_REFUSE(error, "%s[%zu] must be a token id from 0 to %d", path, i, known - 1);
        request->tokens[request->token_count++] = (int32_t)json_integer_value(id);
    }
    return EMTRI_OK;
}

static emtri_status read_prompt(emtri_request *request, const json_t *prompt, const emtri_vocabulary *vocabulary,
                                emtri_error *error) {
    const json_t *first = json_array_get(prompt, 0);
    if (json_is_array(first) || em_json_string(first).data) {
        if (json_array_size(prompt) > 1)
            return EM_REFUSE(error, "several prompts are not supported; send one request for each");
        prompt = first;
    }
    const em_string text = em_json_string(prompt);
    if (text.length > 0)
        return emtri_tokenize(vocabulary, text.data, text.length, false, &request->tokens, &request->token_count,
                              error);
    if (json_array_size(prompt) == 0)
        return EM_REFUSE(error, "the request needs \"prompt\", a string or a list of token ids that is not empty");
    return read_ids(request, prompt, "prompt", vocabulary, error);
}

emtri_status em_read_completion(em_request *request, const json_t *body, const emtri_vocabulary *vocabulary,
                                emtri_error *error) {
    EM_TRY(em_refuse_unsupported(body, unsupported, EM_COUNT(unsupported), error));
    EM_TRY(em_read_generation(request, body, error));
    emtri_reply_options *reply = &request->result.reply;
    EM_TRY(em_read_format(request, body, "response_format", error));
    if (reply->format != EMTRI_FORMAT_TEXT)
        return EM_REFUSE(error, "response_format is not supported; " USE_CHAT);
    reply->reasoning_budget = 0;
    const json_t *logprobs = em_field(body, "logprobs");
    reply->logprobs = logprobs && !json_is_false(logprobs);
    if (!json_is_boolean(logprobs))
        EM_TRY(em_read_top_logprobs(request, body, "logprobs", error));
    return read_prompt(&request->result, json_object_get(body, "prompt"), vocabulary, error);
}

emtri_status em_read_tokenize(em_request *request, const json_t *body, const emtri_vocabulary *vocabulary,
                              emtri_error *error) {
    emtri_request *result = &request->result;
    bool parse_special = true;
    EM_TRY(em_read_boolean(&parse_special, body, "parse_special", error));
    EM_TRY(em_read_boolean(&result->with_pieces, body, "with_pieces", error));
    const em_string text = em_json_string(json_object_get(body, "content"));
    if (!text.data)
        return EM_REFUSE(error, "the request needs \"content\", a string");
    EM_TRY(emtri_tokenize(vocabulary, text.data, text.length, !parse_special, &result->tokens, &result->token_count,
                          error));
    if (result->token_count > EM_JSON_MAX_VALUES)
        return EM_REFUSE(error, "content has more tokens than the limit of %d", EM_JSON_MAX_VALUES);
    return EMTRI_OK;
}

emtri_status em_read_detokenize(em_request *request, const json_t *body, const emtri_vocabulary *vocabulary,
                                emtri_error *error) {
    const json_t *ids = json_object_get(body, "tokens");
    if (!json_is_array(ids))
        return EM_REFUSE(error, "the request needs \"tokens\", a list of token ids");
    return read_ids(&request->result, ids, "tokens", vocabulary, error);
}
