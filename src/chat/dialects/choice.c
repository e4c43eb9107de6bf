// What a request demands of the reply's form: which tools to call, and the format of the answer.
#include "chat/dialects/reader.h"

static emtri_status choose_tool(em_request *request, const json_t *choice, emtri_error *error) {
    const json_t *function = em_json_member(choice, "function");
    json_t *name = em_string_member(function ? function : choice, "name");
    if (!name)
        return EM_REFUSE(error, "tool_choice must be auto, none, required, or name one of the tools");
    json_t *flat = em_flat_name(em_string_member(choice, "namespace"), name);
    request->result.reply.tool_choice = EMTRI_TOOLS_NAMED;
    request->result.reply.tool_name = em_keep(request, flat);
    json_decref(flat);
    return request->result.reply.tool_name ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

emtri_status em_read_tool_choice(em_request *request, const json_t *body, emtri_error *error) {
    emtri_reply_options *reply = &request->result.reply;
    bool parallel = true;
    EM_TRY(em_read_boolean(&parallel, body, "parallel_tool_calls", error));
    reply->single_call = !parallel;
    EM_TRY(em_read_boolean(&reply->single_call, body, "tool_choice.disable_parallel_tool_use", error));

    const json_t *choice = em_json_member(body, "tool_choice");
    const json_t *mode = json_is_object(choice) ? json_object_get(choice, "type") : choice;
    if (em_is_text(mode, "none"))
        reply->tool_choice = EMTRI_TOOLS_NONE;
    else if (em_is_text(mode, "required") || em_is_text(mode, "any"))
        reply->tool_choice = EMTRI_TOOLS_REQUIRED;
    else if (choice && !em_is_text(mode, "auto"))
        return choose_tool(request, choice, error);
    return EMTRI_OK;
}

emtri_status em_set_schema(em_request *request, json_t *schema, const char *path, emtri_error *error) {
    if (!json_is_object(schema))
        return EM_REFUSE(error, "%s needs a schema, which is a JSON object", path);
    em_buffer_clear(&request->schema);
    em_json_write(&request->schema, schema);
    request->result.reply.format = EMTRI_FORMAT_JSON_SCHEMA;
    request->result.reply.schema = request->schema.data;
    return em_buffer_status(&request->schema, error);
}

emtri_status em_read_format(em_request *request, const json_t *body, const char *path, emtri_error *error) {
    const json_t *format = em_field(body, path);
    if (!format || em_has_type(format, "text"))
        return EMTRI_OK;
    // Chat completions wrap the schema once more, and llama-server takes one under json_object too.
    json_t *schema = em_field(format, em_json_member(format, "json_schema") ? "json_schema.schema" : "schema");
    if (em_has_type(format, "json_object") && !schema) {
        request->result.reply.format = EMTRI_FORMAT_JSON_OBJECT;
        return EMTRI_OK;
    }
    if (!em_has_type(format, "json_object") && !em_has_type(format, "json_schema"))
        return EM_REFUSE(error, "%s.type must be text, json_object or json_schema", path);
    return em_set_schema(request, schema, path, error);
}
