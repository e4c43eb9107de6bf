// Reads the body of an OpenAI chat-completions request into a conversation. Unknown members are ignored and null
// counts as absent, but an unknown role or kind of content is refused, since the model would never see it.
#include "chat/conversation.h"
#include "chat/markers.h"

#define REFUSE(error, ...) EM_FAIL(error, EMTRI_ERROR_ARGUMENT, __VA_ARGS__)

// Puts the path of a list's item before the message of its failure, which begins with ".member" or a space.
static emtri_status in_item(emtri_status status, const char *list, size_t index, emtri_error *error) {
    if (status == EMTRI_ERROR_ARGUMENT && error) {
        const emtri_error inner = *error;
        em_set_error(error, "%s[%zu]%s", list, index, inner.message);
    }
    return status;
}

static bool is_string(const json_t *value) {
    return em_json_string(value).data != NULL;
}

static bool is_text(const json_t *value, const char *text) {
    return is_string(value) && em_string_is(em_json_string(value), text);
}

// NULL unless the member is a string.
static json_t *string_member(const json_t *object, const char *key) {
    json_t *member = json_object_get(object, key);
    return is_string(member) ? member : NULL;
}

// Tools and calls come with or without this wrapper.
static json_t *function_of(json_t *item) {
    json_t *function = em_json_member(item, "function");
    return function ? function : item;
}

// ---- Messages ----

static emtri_status read_part(em_message *message, const json_t *part, emtri_error *error) {
    const json_t *type = string_member(part, "type");
    if (is_text(type, "image_url") || is_text(type, "image"))
        return em_message_add_media(message, EM_IMAGE, error);
    if (is_text(type, "video_url") || is_text(type, "video"))
        return em_message_add_media(message, EM_VIDEO, error);
    const json_t *text = is_string(part) ? part : string_member(part, "output");
    if (!text)
        text = string_member(part, is_text(type, "refusal") ? "refusal" : "text");
    if (!text && type && !is_text(type, "text"))
        return REFUSE(error, " has the type \"%.*s\"; the model takes text, image_url and video_url",
                      EM_SHOW(em_json_string(type)));
    if (!text)
        return REFUSE(error, ".text must be a string");
    em_buffer_append(&message->text, em_json_string(text));
    return EMTRI_OK;
}

static emtri_status read_content(em_message *message, json_t *content, emtri_error *error) {
    if (is_string(content))
        em_buffer_append(&message->text, em_json_string(content));
    else if (json_is_number(content) || em_json_long_integer(content).data)
        em_json_write(&message->text, content);
    else if (content && !json_is_array(content))
        return REFUSE(error, ".content must be a string or a list of parts");
    for (size_t i = 0; i < json_array_size(content); i++)
        EM_TRY(in_item(read_part(message, json_array_get(content, i), error), ".content", i, error));
    return em_buffer_status(&message->text, error);
}

// The caller owns `*arguments`.
static emtri_status read_arguments(json_t **arguments, json_t *given, emtri_error *error) {
    if (!given || is_text(given, "")) {
        *arguments = json_object();
        return *arguments ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
    }
    if (is_string(given))
        return em_json_parse(arguments, em_json_string(given), ".function.arguments", error);
    *arguments = json_incref(given);
    return EMTRI_OK;
}

static emtri_status read_call(em_message *message, json_t *item, emtri_error *error) {
    const json_t *function = function_of(item);
    em_call call = {.id = string_member(item, "id"), .name = string_member(function, "name")};
    if (!call.name)
        return REFUSE(error, ".function.name must be a string");
    EM_TRY(read_arguments(&call.arguments, em_json_member(function, "arguments"), error));
    const emtri_status status = json_is_object(call.arguments)
                                    ? em_message_add_call(message, call, error)
                                    : REFUSE(error, ".function.arguments must hold a JSON object");
    json_decref(call.arguments);
    return status;
}

static emtri_status read_assistant_members(em_message *message, const json_t *item, emtri_error *error) {
    static const char *const reasoning_keys[] = {"reasoning_content", "reasoning"};
    for (size_t i = 0; i < EM_COUNT(reasoning_keys) && message->reasoning.length == 0; i++) {
        const em_string reasoning = em_json_string(json_object_get(item, reasoning_keys[i]));
        message->has_reasoning |= reasoning.data != NULL;
        em_buffer_append(&message->reasoning, reasoning);
    }
    const json_t *calls = em_json_member(item, "tool_calls");
    if (calls && !json_is_array(calls))
        return REFUSE(error, ".tool_calls must be a list");
    for (size_t i = 0; i < json_array_size(calls); i++)
        EM_TRY(in_item(read_call(message, json_array_get(calls, i), error), ".tool_calls", i, error));
    return em_buffer_status(&message->reasoning, error);
}

static emtri_status read_role(em_role *role, const json_t *name, emtri_error *error) {
    static const struct {
        const char *name;
        em_role role;
    } roles[] = {{"root", EM_ROLE_ROOT}, {"system", EM_ROLE_SYSTEM},       {"developer", EM_ROLE_SYSTEM},
                 {"user", EM_ROLE_USER}, {"assistant", EM_ROLE_ASSISTANT}, {"tool", EM_ROLE_TOOL}};
    for (size_t i = 0; i < EM_COUNT(roles); i++) {
        if (is_text(name, roles[i].name)) {
            *role = roles[i].role;
            return EMTRI_OK;
        }
    }
    return REFUSE(error, ".role must be system, developer, user, assistant, tool or root");
}

static emtri_status read_message(emtri_conversation *conversation, const json_t *item, emtri_error *error) {
    if (!json_is_object(item))
        return REFUSE(error, " must be an object");
    em_role role;
    EM_TRY(read_role(&role, json_object_get(item, "role"), error));
    if (role == EM_ROLE_ROOT) {
        if (conversation->message_count > 0)
            return REFUSE(error, " has the role root, which only the first message may have");
        conversation->current_date = json_incref(string_member(item, "current_date"));
        conversation->current_location = json_incref(string_member(item, "current_location"));
    }
    em_message *message;
    EM_TRY(em_conversation_append(conversation, role, &message, error));
    if (role == EM_ROLE_TOOL)
        message->call_id = json_incref(string_member(item, "tool_call_id"));
    if (role == EM_ROLE_ASSISTANT)
        EM_TRY(read_assistant_members(message, item, error));
    return read_content(message, em_json_member(item, "content"), error);
}

static emtri_status read_messages(emtri_conversation *conversation, const json_t *messages, emtri_error *error) {
    if (json_array_size(messages) == 0)
        return REFUSE(error, "the request needs \"messages\", a list of at least one message");
    for (size_t i = 0; i < json_array_size(messages); i++)
        EM_TRY(in_item(read_message(conversation, json_array_get(messages, i), error), "messages", i, error));
    return em_conversation_order_results(conversation, error);
}

// ---- Tools ----

static emtri_status read_tool(json_t *functions, json_t *tool, emtri_error *error) {
    json_t *function = function_of(tool);
    if (!string_member(function, "name"))
        return REFUSE(error, " must be a function with a name");
    if (function == tool)
        json_object_del(function, "type"); // it belongs to the wrapper
    return json_array_append(functions, function) == 0 ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static emtri_status read_tools(emtri_conversation *conversation, const json_t *tools, emtri_error *error) {
    if (tools && !json_is_array(tools))
        return REFUSE(error, "tools must be a list");
    conversation->tools = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++)
        EM_TRY(in_item(read_tool(conversation->tools, json_array_get(tools, i), error), "tools", i, error));
    return EMTRI_OK;
}

// ---- Switches ----

// A member of the body, or of an object in it.
typedef struct {
    const char *outer, *key;
} spelling;

// In both lists the first that is present counts.
static const spelling effort_spellings[] = {
    {"chat_template_kwargs", "reasoning_effort"},
    {NULL, "reasoning_effort"},
    {"reasoning", "effort"},
    {"chat_template_kwargs", "effort"},
};
static const spelling thinking_spellings[] = {
    {"chat_template_kwargs", "thinking_mode"},
    {"thinking", "type"},
    {NULL, "thinking_mode"},
    {"chat_template_kwargs", "enable_thinking"},
    {NULL, "enable_thinking"},
    {"chat_template_kwargs", "thinking"},
    {"reasoning", "enabled"},
    {NULL, "thinking"},
};

static const json_t *value_at(const json_t *body, spelling place) {
    return em_json_member(place.outer ? json_object_get(body, place.outer) : body, place.key);
}

static emtri_status refuse_switch(spelling place, const char *wanted, emtri_error *error) {
    return REFUSE(error, "%s%s%s must be %s", place.outer ? place.outer : "", place.outer ? "." : "", place.key,
                  wanted);
}

static emtri_status read_effort(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    for (size_t i = 0; i < EM_COUNT(effort_spellings); i++) {
        const json_t *effort = value_at(body, effort_spellings[i]);
        if (is_string(effort))
            return emtri_conversation_set_effort(conversation, json_string_value(effort), error);
        if (effort)
            return refuse_switch(effort_spellings[i], "a string", error);
    }
    return EMTRI_OK;
}

static emtri_status read_thinking(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    for (size_t i = 0; i < EM_COUNT(thinking_spellings); i++) {
        const json_t *mode = value_at(body, thinking_spellings[i]);
        if (!mode || json_is_object(mode))
            continue;
        if (json_is_true(mode) || is_text(mode, "enabled"))
            conversation->thinking = EMTRI_THINKING_ENABLED;
        else if (json_is_false(mode) || is_text(mode, "disabled"))
            conversation->thinking = EMTRI_THINKING_DISABLED;
        else if (is_text(mode, "adaptive"))
            conversation->thinking = EMTRI_THINKING_ADAPTIVE;
        else
            return refuse_switch(thinking_spellings[i], "enabled, disabled, adaptive, true or false", error);
        break;
    }
    return EMTRI_OK;
}

static emtri_status read_body(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    if (!json_is_object(body))
        return REFUSE(error, "the request must be a JSON object with \"messages\"");
    const json_t *variables = em_json_member(body, "chat_template_kwargs");
    if (variables && !json_is_object(variables))
        return REFUSE(error, "chat_template_kwargs must be an object");
    const json_t *opens_turn = em_json_member(body, "add_generation_prompt");
    if (opens_turn && !json_is_boolean(opens_turn))
        return REFUSE(error, "add_generation_prompt must be true or false");
    conversation->add_generation_prompt = !json_is_false(opens_turn);
    conversation->default_system = json_incref(string_member(variables, "model_identity"));
    // The effort goes first, so that a thinking switch overrules the effort "none".
    EM_TRY(read_effort(conversation, body, error));
    EM_TRY(read_thinking(conversation, body, error));
    EM_TRY(read_tools(conversation, em_json_member(body, "tools"), error));
    return read_messages(conversation, json_object_get(body, "messages"), error);
}

emtri_status emtri_conversation_parse(emtri_conversation **conversation, const char *json, size_t length,
                                      emtri_error *error) {
    *conversation = NULL;
    json_t *body;
    EM_TRY(em_json_parse(&body, (em_string){json, length}, "the request", error));
    emtri_status status = emtri_conversation_create(conversation, error);
    if (status == EMTRI_OK)
        status = read_body(*conversation, body, error);
    json_decref(body);
    if (status != EMTRI_OK) {
        emtri_conversation_free(*conversation);
        *conversation = NULL;
    }
    return status;
}
