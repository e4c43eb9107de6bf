// The tool declarations of Messages and Responses, as the functions that the prompt lists.
#include "chat/dialects/reader.h"

#define GROUP_SEPARATOR "__"

enum { MAX_GROUP_BYTES = 128 }; // a namespace's name is copied for each of its tools

// Takes over the reference, which is NULL if memory ran out.
static emtri_status add_function(emtri_conversation *conversation, json_t *function, emtri_error *error) {
    if (!conversation->tools)
        conversation->tools = json_array();
    return json_array_append_new(conversation->tools, function) == 0 ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

// ---- Messages ----

// Only what the model should see: a cache mark that moves from tool to tool would change the prompt.
static json_t *function_from(const json_t *tool, json_t *name, const char *schema_key) {
    json_t *strict = json_object_get(tool, "strict");
    return json_pack("{s:O, s:O*, s:O*, s:O*}", "name", name, "description", em_json_member(tool, "description"),
                     "parameters", em_json_member(tool, schema_key), "strict", json_is_true(strict) ? strict : NULL);
}

static emtri_status read_messages_tool(emtri_conversation *conversation, const json_t *tool, emtri_error *error) {
    if (em_string_member(tool, "type") && !em_has_type(tool, "custom") && !em_json_member(tool, "input_schema"))
        return EMTRI_OK; // one that the provider would run, such as web search
    json_t *name = em_string_member(tool, "name");
    if (!name)
        return EM_REFUSE(error, ".name must be a string");
    return add_function(conversation, function_from(tool, name, "input_schema"), error);
}

emtri_status em_read_messages_tools(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    json_t *tools;
    EM_TRY(em_read_list(&tools, body, "tools", error));
    for (size_t i = 0; i < json_array_size(tools); i++)
        EM_TRY(em_in_item(read_messages_tool(conversation, json_array_get(tools, i), error), "tools", i, error));
    return EMTRI_OK;
}

// ---- Responses ----

// A new string of those two that are not empty, or NULL if memory runs out.
static json_t *join(em_string first, const char *separator, em_string second) {
    em_buffer text = {0};
    em_buffer_append(&text, first);
    em_buffer_append_text(&text, first.length > 0 && second.length > 0 ? separator : "");
    em_buffer_append(&text, second);
    json_t *joined = text.failed ? NULL : json_stringn(em_buffer_string(&text).data, text.length);
    em_buffer_free(&text);
    return joined;
}

json_t *em_flat_name(const json_t *group, json_t *name) {
    if (!group)
        return json_incref(name);
    const em_string prefix = em_json_string(group);
    return join(prefix, em_string_ends_with(prefix, GROUP_SEPARATOR) ? "" : GROUP_SEPARATOR, em_json_string(name));
}

// The free text becomes one string parameter. Its grammar is shown to the model, and not enforced.
static json_t *function_from_custom(const json_t *tool, json_t *name) {
    json_t *grammar = em_string_member(json_object_get(tool, "format"), "definition");
    json_t *input = json_pack("{s:s, s:O*}", "type", "string", "grammar", grammar);
    return json_pack("{s:O, s:O*, s:{s:s, s:{s:o}, s:[s]}}", "name", name, "description",
                     em_json_member(tool, "description"), "parameters", "type", "object", "properties",
                     EMTRI_CUSTOM_INPUT, input, "required", EMTRI_CUSTOM_INPUT);
}

// `group` is the name of the tool's namespace, or NULL.
static emtri_status read_responses_tool(em_request *request, const json_t *tool, json_t *group, emtri_error *error) {
    const bool custom = em_has_type(tool, "custom");
    if (em_string_member(tool, "type") && !custom && !em_has_type(tool, "function"))
        return EMTRI_OK; // one that the provider would run, such as web search
    json_t *name = em_string_member(tool, "name");
    if (!name)
        return EM_REFUSE(error, ".name must be a string");
    json_t *flat = em_flat_name(group, name);
    json_t *declared = json_pack("{s:O, s:O*, s:b}", "name", name, "group", group, "custom", custom);
    const bool noted = json_object_set_new(request->declared, json_string_value(flat), declared) == 0;
    json_t *function = custom ? function_from_custom(tool, flat) : function_from(tool, flat, "parameters");
    json_decref(flat);
    EM_TRY(add_function(request->result.conversation, function, error));
    return noted ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

// The prompt has no place for a namespace's description but its first tool's.
static emtri_status describe_group(const json_t *group, json_t *first_tool, emtri_error *error) {
    const em_string description = em_json_string(json_object_get(group, "description"));
    if (description.length == 0 || !json_is_object(first_tool))
        return EMTRI_OK;
    json_t *joined = join(description, "\n\n", em_json_string(json_object_get(first_tool, "description")));
    return json_object_set_new(first_tool, "description", joined) == 0 ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

static emtri_status read_group(em_request *request, const json_t *group, emtri_error *error) {
    json_t *name = em_string_member(group, "name");
    if (!name || json_string_length(name) > MAX_GROUP_BYTES)
        return EM_REFUSE(error, ".name must be a string of at most %d bytes", MAX_GROUP_BYTES);
    json_t *tools;
    EM_TRY(em_read_list(&tools, group, ".tools", error));
    EM_TRY(describe_group(group, json_array_get(tools, 0), error));
    for (size_t i = 0; i < json_array_size(tools); i++)
        EM_TRY(em_in_item(read_responses_tool(request, json_array_get(tools, i), name, error), ".tools", i, error));
    return EMTRI_OK;
}

emtri_status em_read_responses_tools(em_request *request, const json_t *body, emtri_error *error) {
    json_t *tools;
    EM_TRY(em_read_list(&tools, body, "tools", error));
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const emtri_status status = em_has_type(tool, "namespace") ? read_group(request, tool, error)
                                                                   : read_responses_tool(request, tool, NULL, error);
        EM_TRY(em_in_item(status, "tools", i, error));
    }
    return EMTRI_OK;
}

emtri_declared_tool emtri_request_find_tool(const emtri_request *request, const char *name) {
    const json_t *declared = json_object_get(((const em_request *)request)->declared, name);
    if (!declared)
        return (emtri_declared_tool){.name = name};
    return (emtri_declared_tool){.name = json_string_value(json_object_get(declared, "name")),
                                 .group = json_string_value(json_object_get(declared, "group")),
                                 .custom = json_is_true(json_object_get(declared, "custom"))};
}
