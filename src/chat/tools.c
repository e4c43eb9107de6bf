// Declares a conversation's tools, and adds their results.
#include "chat/conversation.h"

static emtri_status add_function(json_t *functions, json_t *tool, size_t index, emtri_error *error) {
    json_t *wrapped = em_json_member(tool, "function");
    json_t *function = wrapped ? wrapped : tool;
    if (!em_json_string(json_object_get(function, "name")).data)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "tools[%zu] must be a function with a name", index);
    if (!wrapped)
        json_object_del(function, "type"); // it belongs to the wrapper
    return json_array_append(functions, function) == 0 ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

emtri_status em_conversation_read_tools(emtri_conversation *conversation, const json_t *tools, emtri_error *error) {
    if (tools && !json_is_array(tools))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "tools must be a list");
    json_t *functions = json_array();
    emtri_status status = functions ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < json_array_size(tools) && status == EMTRI_OK; i++)
        status = add_function(functions, json_array_get(tools, i), i, error);
    if (status == EMTRI_OK) {
        json_decref(conversation->tools);
        conversation->tools = json_incref(functions);
    }
    json_decref(functions);
    return status;
}

emtri_status emtri_conversation_set_tools(emtri_conversation *conversation, const char *json, size_t length,
                                          emtri_error *error) {
    json_t *given;
    EM_TRY(em_json_parse(&given, (em_string){json, length}, "the list of tools", error));
    const json_t *member = json_object_get(given, "tools");
    const emtri_status status = em_conversation_read_tools(conversation, member ? member : given, error);
    json_decref(given);
    return status;
}

static bool has_unanswered_call(const emtri_conversation *conversation) {
    size_t results = 0;
    for (size_t i = conversation->message_count; i-- > 0;) {
        const em_message *message = &conversation->messages[i];
        if (message->role == EM_ROLE_ASSISTANT)
            return results < message->call_count;
        results += message->role == EM_ROLE_TOOL;
    }
    return false;
}

emtri_status emtri_conversation_add_result(emtri_conversation *conversation, const char *text, size_t length,
                                           emtri_error *error) {
    if (!has_unanswered_call(conversation))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the latest assistant turn has no call that lacks a result");
    return em_conversation_add_text(conversation, EM_ROLE_TOOL, (em_string){text, length}, error);
}
