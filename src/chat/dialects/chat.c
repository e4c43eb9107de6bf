// OpenAI chat completions.
#include "chat/dialects/reader.h"

static const em_unsupported unsupported[] = {
    {"functions", 0, "declare them as tools"},
    {"audio", 0, "the model writes only text"},
    {"continue_final_message", 0, "the model always begins a new turn"},
};

// A call comes with or without the wrapper "function".
static emtri_status read_call(em_request *request, em_message *message, const json_t *item, emtri_error *error) {
    const json_t *function = em_json_member(item, "function");
    if (!function)
        function = item;
    const em_call call = {em_string_member(item, "id"), em_string_member(function, "name"),
                          em_json_member(function, "arguments")};
    if (!call.name)
        return EM_REFUSE(error, ".function.name must be a string");
    return em_read_call(request, message, call, ".function.arguments", error);
}

static emtri_status read_assistant_members(em_request *request, em_message *message, const json_t *item,
                                           emtri_error *error) {
    EM_TRY(em_add_reasoning(message, json_object_get(item, "reasoning_content"), error));
    if (message->reasoning.length == 0)
        EM_TRY(em_add_reasoning(message, json_object_get(item, "reasoning"), error));
    json_t *calls;
    EM_TRY(em_read_list(&calls, item, ".tool_calls", error));
    for (size_t i = 0; i < json_array_size(calls); i++)
        EM_TRY(em_in_item(read_call(request, message, json_array_get(calls, i), error), ".tool_calls", i, error));
    return EMTRI_OK;
}

static emtri_status read_message(em_request *request, const json_t *item, emtri_error *error) {
    em_message *message;
    EM_TRY(em_begin_message(request->result.conversation, item, &message, error));
    if (message->role == EM_ROLE_TOOL)
        message->call_id = json_incref(em_string_member(item, "tool_call_id"));
    if (message->role == EM_ROLE_ASSISTANT)
        EM_TRY(read_assistant_members(request, message, item, error));
    return em_read_content(message, item, ".content", error);
}

static emtri_status read_conversation(em_request *request, const json_t *body, emtri_error *error) {
    emtri_conversation *conversation = request->result.conversation;
    EM_TRY(em_read_boolean(&conversation->add_generation_prompt, body, "add_generation_prompt", error));
    conversation->default_system =
        json_incref(em_string_member(json_object_get(body, "chat_template_kwargs"), "model_identity"));
    EM_TRY(em_read_thinking(conversation, body, error));
    EM_TRY(em_conversation_read_tools(conversation, em_json_member(body, "tools"), error));
    json_t *messages;
    EM_TRY(em_read_message_list(&messages, body, error));
    for (size_t i = 0; i < json_array_size(messages); i++)
        EM_TRY(em_in_item(read_message(request, json_array_get(messages, i), error), "messages", i, error));
    return EMTRI_OK;
}

static emtri_status read_logprobs(em_request *request, const json_t *body, emtri_error *error) {
    emtri_reply_options *reply = &request->result.reply;
    EM_TRY(em_read_boolean(&reply->logprobs, body, "logprobs", error));
    EM_TRY(em_read_top_logprobs(request, body, "top_logprobs", error));
    if (reply->top_logprobs > 0 && !reply->logprobs)
        return EM_REFUSE(error, "top_logprobs needs \"logprobs\": true");
    return EMTRI_OK;
}

emtri_status em_read_chat(em_request *request, const json_t *body, emtri_error *error) {
    EM_TRY(em_refuse_unsupported(body, unsupported, EM_COUNT(unsupported), error));
    EM_TRY(read_conversation(request, body, error));
    if (!request->prompt_only && !request->result.conversation->add_generation_prompt)
        return EM_REFUSE(error, "add_generation_prompt must be true, since the model always begins a new turn");
    EM_TRY(read_logprobs(request, body, error));
    json_t *schema = em_json_member(body, "json_schema"); // llama-server's spelling
    if (schema)
        EM_TRY(em_set_schema(request, schema, "json_schema", error));
    return em_read_format(request, body, "response_format", error);
}

emtri_status emtri_conversation_parse(emtri_conversation **conversation, const char *json, size_t length,
                                      emtri_error *error) {
    *conversation = NULL;
    json_t *body;
    EM_TRY(em_parse_body(&body, (em_string){json, length}, error));
    emtri_status status = emtri_conversation_create(conversation, error);
    em_request request = {.result.conversation = *conversation};
    if (status == EMTRI_OK)
        status = read_conversation(&request, body, error);
    if (status == EMTRI_OK)
        status = em_read_budget(&request, body, error);
    if (status == EMTRI_OK)
        status = em_conversation_order_results(*conversation, error);
    json_decref(body);
    if (status != EMTRI_OK) {
        emtri_conversation_free(*conversation);
        *conversation = NULL;
    }
    return status;
}
