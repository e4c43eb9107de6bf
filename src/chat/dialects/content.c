// Roles, content and calls, which the dialects spell much alike. An unknown role or kind of content is refused, since
// the model would never see it.
#include "chat/dialects/reader.h"

emtri_status em_read_message_list(json_t **messages, const json_t *body, emtri_error *error) {
    *messages = json_object_get(body, "messages");
    if (json_array_size(*messages) == 0)
        return EM_REFUSE(error, "the request needs \"messages\", a list of at least one message");
    return EMTRI_OK;
}

static emtri_status read_role(em_role *role, const json_t *name, emtri_error *error) {
    static const struct {
        const char *name;
        em_role role;
    } roles[] = {{"root", EM_ROLE_ROOT}, {"system", EM_ROLE_SYSTEM},       {"developer", EM_ROLE_SYSTEM},
                 {"user", EM_ROLE_USER}, {"assistant", EM_ROLE_ASSISTANT}, {"tool", EM_ROLE_TOOL}};
    for (size_t i = 0; i < EM_COUNT(roles); i++) {
        if (em_is_text(name, roles[i].name)) {
            *role = roles[i].role;
            return EMTRI_OK;
        }
    }
    return EM_REFUSE(error, ".role must be system, developer, user, assistant, tool or root");
}

emtri_status em_begin_message(emtri_conversation *conversation, const json_t *item, em_message **message,
                              emtri_error *error) {
    if (!json_is_object(item))
        return EM_REFUSE(error, " must be an object");
    em_role role;
    EM_TRY(read_role(&role, json_object_get(item, "role"), error));
    if (role == EM_ROLE_ROOT) {
        if (conversation->message_count > 0)
            return EM_REFUSE(error, " has the role root, which only the first message may have");
        conversation->current_date = json_incref(em_string_member(item, "current_date"));
        conversation->current_location = json_incref(em_string_member(item, "current_location"));
    }
    return em_conversation_append(conversation, role, message, error);
}

emtri_status em_continue_message(emtri_conversation *conversation, em_role role, em_message **message,
                                 emtri_error *error) {
    const size_t count = conversation->message_count;
    if (count == 0 || conversation->messages[count - 1].role != role)
        return em_conversation_append(conversation, role, message, error);
    *message = &conversation->messages[count - 1];
    return EMTRI_OK;
}

// NULL if the part has none.
static const json_t *text_of(const json_t *part) {
    if (em_json_string(part).data)
        return part;
    if (em_has_type(part, "refusal"))
        return em_string_member(part, "refusal");
    if (em_has_type(part, "tool_reference"))
        return em_string_member(part, "tool_name");
    const json_t *source = json_object_get(part, "source");
    if (em_has_type(part, "document") && em_has_type(source, "text"))
        return em_string_member(source, "data");
    const json_t *output = em_string_member(part, "output");
    return output ? output : em_string_member(part, "text");
}

emtri_status em_read_part(em_message *message, const json_t *part, emtri_error *error) {
    if (em_is_media_part(part))
        return em_read_media_part(message, part, error);
    const json_t *text = text_of(part);
    const json_t *type = em_string_member(part, "type");
    if (!text && type && !em_string_ends_with(em_json_string(type), "text"))
        return EM_REFUSE(error, " has the type \"%.*s\", which the model does not take", EM_SHOW(em_json_string(type)));
    if (!text)
        return EM_REFUSE(error, ".text must be a string");
    em_buffer_append(&message->text, em_json_string(text));
    return em_buffer_status(&message->text, error);
}

emtri_status em_read_content(em_message *message, const json_t *item, const char *path, emtri_error *error) {
    json_t *content = em_json_member(item, path + 1);
    if (em_json_string(content).data)
        em_buffer_append(&message->text, em_json_string(content));
    else if (json_is_number(content) || em_json_long_integer(content).data)
        em_json_write(&message->text, content);
    else if (content && !json_is_array(content))
        return EM_REFUSE(error, "%s must be a string or a list of parts", path);
    for (size_t i = 0; i < json_array_size(content); i++)
        EM_TRY(em_in_item(em_read_part(message, json_array_get(content, i), error), path, i, error));
    return em_buffer_status(&message->text, error);
}

// The caller owns `*arguments`.
static emtri_status read_arguments(json_t **arguments, json_t *given, size_t *values, const char *path,
                                   emtri_error *error) {
    if (!given || em_is_text(given, "")) {
        *arguments = json_object();
        return *arguments ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
    }
    if (em_json_string(given).data)
        return em_json_parse_counted(arguments, em_json_string(given), path, values, error);
    *arguments = json_incref(given);
    return EMTRI_OK;
}

emtri_status em_read_call(em_request *request, em_message *message, em_call call, const char *path,
                          emtri_error *error) {
    EM_TRY(read_arguments(&call.arguments, call.arguments, &request->argument_values, path, error));
    const emtri_status status = json_is_object(call.arguments) ? em_message_add_call(message, call, error)
                                                               : EM_REFUSE(error, "%s must hold a JSON object", path);
    json_decref(call.arguments);
    return status;
}

emtri_status em_read_result(emtri_conversation *conversation, const json_t *item, const char *id_key,
                            const char *content_path, emtri_error *error) {
    em_message *message;
    EM_TRY(em_conversation_append(conversation, EM_ROLE_TOOL, &message, error));
    message->call_id = json_incref(em_string_member(item, id_key));
    return em_read_content(message, item, content_path, error);
}

emtri_status em_add_reasoning(em_message *message, const json_t *text, emtri_error *error) {
    message->has_reasoning |= em_json_string(text).data != NULL;
    em_buffer_append(&message->reasoning, em_json_string(text));
    return em_buffer_status(&message->reasoning, error);
}
