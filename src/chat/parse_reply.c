// Runs the reply parser over a finished output.
#include "chat/grammar/tool_rules.h"
#include "chat/parser.h"
#include "chat/turn.h"

typedef struct {
    em_string prompt_end, output;
    bool is_cut;
} finished_output;

static emtri_status read_input(finished_output *read, const json_t *input, emtri_error *error) {
    const json_t *prompt_end = em_json_member(input, "prompt_end");
    const json_t *ended_by = em_json_member(input, "ended_by");
    *read = (finished_output){.prompt_end = em_json_string(prompt_end),
                              .output = em_json_string(json_object_get(input, "output")),
                              .is_cut = em_string_is(em_json_string(ended_by), "length")};
    if (!read->output.data)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the input must be a JSON object with \"output\", a string");
    if (prompt_end && !read->prompt_end.data)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "prompt_end must be a string");
    if (ended_by && !read->is_cut && !em_string_is(em_json_string(ended_by), "eos"))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "ended_by must be \"eos\" or \"length\"");
    return EMTRI_OK;
}

static emtri_status parse_output(em_turn_builder *builder, finished_output given, json_t *tools, emtri_error *error) {
    em_grammar grammar = {0};
    em_parser parser;
    em_parser_start(&parser, em_split_state_after(given.prompt_end), tools, em_turn_builder_take, builder);
    parser.grammar = &grammar;
    emtri_status status = em_grammar_add_tools(&grammar, tools, (em_enforcement){.refuses_nothing = true}, error);
    if (status == EMTRI_OK)
        status = em_parser_push(&parser, given.output, error);
    if (status == EMTRI_OK)
        status = em_parser_finish(&parser, error);
    em_parser_free(&parser);
    em_grammar_free(&grammar);
    EM_TRY(status);
    return em_turn_builder_status(builder, error);
}

static void write_turn(em_buffer *out, const em_message *turn, bool is_cut) {
    em_buffer_append_text(out, "{\"reasoning_content\": \"");
    em_json_write_escaped(out, em_buffer_string(&turn->reasoning));
    em_buffer_append_text(out, "\", \"content\": \"");
    em_json_write_escaped(out, em_buffer_string(&turn->text));
    em_buffer_append_text(out, "\", \"tool_calls\": [");
    for (size_t i = 0; i < turn->call_count; i++) {
        em_buffer_append_text(out, i > 0 ? ", {\"name\": " : "{\"name\": ");
        em_json_write(out, turn->calls[i].name);
        em_buffer_append_text(out, ", \"arguments\": ");
        em_json_write(out, turn->calls[i].arguments);
        em_buffer_append_text(out, "}");
    }
    const char *ending = turn->call_count > 0 ? "tool_calls" : "stop";
    em_buffer_append_text(out, "], \"finish_reason\": \"");
    em_buffer_append_text(out, is_cut ? "length" : ending);
    em_buffer_append_text(out, "\"}");
}

static emtri_status describe_reply(em_buffer *out, const json_t *input, emtri_error *error) {
    finished_output given;
    EM_TRY(read_input(&given, input, error));
    emtri_conversation declared = {0};
    EM_TRY(em_conversation_read_tools(&declared, em_json_member(input, "tools"), error));
    em_turn_builder builder = em_turn_builder_start();
    const emtri_status status = parse_output(&builder, given, declared.tools, error);
    write_turn(out, &builder.turn, given.is_cut);
    em_turn_builder_free(&builder);
    json_decref(declared.tools);
    EM_TRY(status);
    return em_buffer_status(out, error);
}

emtri_status emtri_parse_reply(const char *json, size_t length, char **result, emtri_error *error) {
    *result = NULL;
    json_t *input;
    EM_TRY(em_json_parse(&input, (em_string){json, length}, "the input", error));
    em_buffer out = {0};
    const emtri_status status = describe_reply(&out, input, error);
    json_decref(input);
    if (status != EMTRI_OK)
        em_buffer_free(&out);
    *result = out.data;
    return status;
}
