// From a body to a request, through the reader of its dialect.
#include "chat/dialects/reader.h"

#include <stdlib.h>

emtri_status em_parse_body(json_t **body, em_string text, emtri_error *error) {
    size_t values = 0;
    EM_TRY(em_json_parse_counted(body, text, "the request", &values, error));
    if (json_is_object(*body))
        return EMTRI_OK;
    json_decref(*body);
    return EM_REFUSE(error, "the request must be a JSON object");
}

typedef emtri_status conversation_reader(em_request *request, const json_t *body, emtri_error *error);

static emtri_status read_conversation(em_request *request, conversation_reader *read, const json_t *body,
                                      emtri_thinking thinking, emtri_error *error) {
    EM_TRY(em_read_generation(request, body, error));
    EM_TRY(em_read_tool_choice(request, body, error));
    EM_TRY(emtri_conversation_create(&request->result.conversation, error));
    request->result.conversation->thinking = thinking;
    EM_TRY(read(request, body, error));
    EM_TRY(em_read_budget(request, body, error));
    EM_TRY(em_check_request(request, error));
    return em_conversation_order_results(request->result.conversation, error);
}

static emtri_status read_body(em_request *request, emtri_dialect dialect, const json_t *body,
                              const emtri_vocabulary *vocabulary, emtri_thinking thinking, emtri_error *error) {
    switch (dialect) {
    case EMTRI_DIALECT_CHAT:
        return read_conversation(request, em_read_chat, body, thinking, error);
    case EMTRI_DIALECT_RESPONSES:
        return read_conversation(request, em_read_responses, body, thinking, error);
    case EMTRI_DIALECT_MESSAGES:
        return read_conversation(request, em_read_messages, body, thinking, error);
    case EMTRI_DIALECT_COMPLETION:
        return em_read_completion(request, body, vocabulary, error);
    case EMTRI_DIALECT_TOKENIZE:
        return em_read_tokenize(request, body, vocabulary, error);
    case EMTRI_DIALECT_DETOKENIZE:
        return em_read_detokenize(request, body, vocabulary, error);
    }
    return EM_REFUSE(error, "%d is no dialect", (int)dialect);
}

// NULL if memory runs out.
static em_request *create_request(const emtri_request_options *options) {
    em_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    *request = (em_request){
        .result.reply = {.sampling = &request->sampling,
                         .max_tokens = options->max_tokens,
                         .reasoning_budget = options->reasoning_budget},
        .prompt_only = options->prompt_only,
        .sampling = options->sampling ? *options->sampling : emtri_sampling_defaults(),
        .kept = json_array(), // if either is NULL, adding to it fails
        .declared = json_object(),
    };
    return request;
}

emtri_status emtri_request_parse(emtri_request **request, emtri_dialect dialect, const char *json, size_t length,
                                 const emtri_vocabulary *vocabulary, const emtri_request_options *options,
                                 emtri_error *error) {
    *request = NULL;
    const emtri_request_options given = options ? *options : (emtri_request_options){0};
    json_t *body;
    EM_TRY(em_parse_body(&body, (em_string){json, length}, error));
    em_request *made = create_request(&given);
    const emtri_status status =
        made ? read_body(made, dialect, body, vocabulary, given.thinking, error) : EM_OUT_OF_MEMORY(error);
    json_decref(body);
    if (status == EMTRI_OK)
        *request = &made->result;
    else
        emtri_request_free((emtri_request *)made);
    return status;
}

void emtri_request_free(emtri_request *request) {
    if (!request)
        return;
    em_request *whole = (em_request *)request;
    emtri_conversation_free(request->conversation);
    free(request->tokens);
    free(whole->biases);
    free(whole->stop_strings);
    em_buffer_free(&whole->schema);
    json_decref(whole->kept);
    json_decref(whole->declared);
    free(whole);
}
