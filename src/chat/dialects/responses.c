// OpenAI Responses, without stored state. Consecutive items of the assistant make one turn.
#include "chat/dialects/reader.h"

#define STATELESS "this server stores nothing, so send the whole conversation as input"

static const em_unsupported unsupported[] = {
    {"previous_response_id", 0, STATELESS},
    {"conversation", 0, STATELESS},
    {"prompt", 0, STATELESS},
    {"background", 0, "stream the response"},
    {"top_logprobs", 0, "use chat completions for logprobs"},
};

static emtri_status read_message(emtri_conversation *conversation, const json_t *item, emtri_error *error) {
    em_message *message;
    if (em_is_text(json_object_get(item, "role"), "assistant"))
        EM_TRY(em_continue_message(conversation, EM_ROLE_ASSISTANT, &message, error));
    else
        EM_TRY(em_begin_message(conversation, item, &message, error));
    return em_read_content(message, item, ".content", error);
}

// Some clients return only what they take for a summary.
static emtri_status read_reasoning(emtri_conversation *conversation, const json_t *item, emtri_error *error) {
    const json_t *parts = json_object_get(item, "content");
    if (json_array_size(parts) == 0)
        parts = json_object_get(item, "summary");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        em_message *turn;
        EM_TRY(em_continue_message(conversation, EM_ROLE_ASSISTANT, &turn, error));
        EM_TRY(em_add_reasoning(turn, json_object_get(json_array_get(parts, i), "text"), error));
    }
    return EMTRI_OK;
}

// Borrows `arguments`.
static emtri_status read_call(em_request *request, const json_t *item, json_t *arguments, emtri_error *error) {
    json_t *name = em_string_member(item, "name");
    if (!name)
        return EM_REFUSE(error, ".name must be a string");
    em_message *turn;
    EM_TRY(em_continue_message(request->result.conversation, EM_ROLE_ASSISTANT, &turn, error));
    const em_call call = {em_string_member(item, "call_id"), em_flat_name(em_string_member(item, "namespace"), name),
                          arguments};
    const emtri_status status =
        call.name ? em_read_call(request, turn, call, ".arguments", error) : EM_OUT_OF_MEMORY(error);
    json_decref(call.name);
    return status;
}

static emtri_status read_custom_call(em_request *request, const json_t *item, emtri_error *error) {
    json_t *input = em_string_member(item, "input");
    if (!input)
        return EM_REFUSE(error, ".input must be a string");
    json_t *arguments = json_pack("{s:O}", EMTRI_CUSTOM_INPUT, input);
    const emtri_status status = arguments ? read_call(request, item, arguments, error) : EM_OUT_OF_MEMORY(error);
    json_decref(arguments);
    return status;
}

static emtri_status read_item(em_request *request, const json_t *item, emtri_error *error) {
    emtri_conversation *conversation = request->result.conversation;
    const json_t *type = em_string_member(item, "type");
    if (!type || em_is_text(type, "message"))
        return read_message(conversation, item, error);
    if (em_is_text(type, "reasoning"))
        return read_reasoning(conversation, item, error);
    if (em_is_text(type, "function_call"))
        return read_call(request, item, em_json_member(item, "arguments"), error);
    if (em_is_text(type, "custom_tool_call"))
        return read_custom_call(request, item, error);
    if (em_is_text(type, "function_call_output") || em_is_text(type, "custom_tool_call_output"))
        return em_read_result(conversation, item, "call_id", ".output", error);
    if (em_is_text(type, "web_search_call"))
        return EMTRI_OK; // another provider ran it, and it holds no result
    if (em_is_text(type, "item_reference"))
        return EM_REFUSE(error, " is a reference; " STATELESS);
    return EM_REFUSE(error, " has the type \"%.*s\", which the model does not take", EM_SHOW(em_json_string(type)));
}

static emtri_status read_input(em_request *request, const json_t *input, emtri_error *error) {
    const em_string text = em_json_string(input);
    if (text.data)
        return emtri_conversation_add(request->result.conversation, EMTRI_ROLE_USER, text.data, text.length, error);
    if (json_array_size(input) == 0)
        return EM_REFUSE(error, "the request needs \"input\", a string or a list of at least one item");
    for (size_t i = 0; i < json_array_size(input); i++)
        EM_TRY(em_in_item(read_item(request, json_array_get(input, i), error), "input", i, error));
    return EMTRI_OK;
}

static emtri_status read_instructions(emtri_conversation *conversation, const json_t *given, emtri_error *error) {
    const em_string text = em_json_string(given);
    if (given && !text.data)
        return EM_REFUSE(error, "instructions must be a string");
    if (text.length == 0)
        return EMTRI_OK;
    return emtri_conversation_add(conversation, EMTRI_ROLE_SYSTEM, text.data, text.length, error);
}

emtri_status em_read_responses(em_request *request, const json_t *body, emtri_error *error) {
    emtri_conversation *conversation = request->result.conversation;
    EM_TRY(em_refuse_unsupported(body, unsupported, EM_COUNT(unsupported), error));
    EM_TRY(em_read_thinking(conversation, body, error));
    EM_TRY(em_read_responses_tools(request, body, error));
    EM_TRY(read_instructions(conversation, em_json_member(body, "instructions"), error));
    EM_TRY(read_input(request, json_object_get(body, "input"), error));
    return em_read_format(request, body, "text.format", error);
}
