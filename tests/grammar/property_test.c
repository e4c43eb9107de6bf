// Over random schemas: whatever the mask allows is valid and can be finished, and whatever is valid is allowed.
#include "support/check.h"
#include "support/constrained.h"
#include "support/schema_samples.h"
#include "support/schema_validator.h"

#include <stdlib.h>

enum { SCHEMAS = 300, WALKS = 3 };

static uint64_t walk_seed;

static void fail_on(const char *problem, json_t *schema, const char *output) {
    fail_msg("%s\nschema: %s\noutput: %s", problem, json_dumps(schema, 0), output);
}

static constrained start_answer(json_t *schema) {
    char *text = json_dumps(schema, 0);
    const constrained reply = constrained_start(
        NULL, EMTRI_THINKING_DISABLED, (emtri_reply_options){.format = EMTRI_FORMAT_JSON_SCHEMA, .schema = text});
    free(text);
    return reply;
}

static json_t *tools_of(json_t *schema) {
    return json_pack("[{ss sO sb}]", "name", "f", "parameters", schema, "strict", true);
}

static constrained start_calls(json_t *tools) {
    return constrained_start(tools, EMTRI_THINKING_DISABLED,
                             (emtri_reply_options){.tool_choice = EMTRI_TOOLS_REQUIRED});
}

static void for_random_schemas(uint64_t seed, bool is_arguments, void (*check)(schema_sample)) {
    for (int i = 0; i < SCHEMAS; i++) {
        const schema_sample sample = random_schema_sample(&seed, is_arguments);
        assert_true(schema_validates(sample.schema, sample.value));
        check(sample);
        json_decref(sample.schema);
        json_decref(sample.value);
    }
}

// ---- Answers ----

static void walk_answers(schema_sample sample) {
    for (int walk = 0; walk < WALKS; walk++) {
        constrained reply = start_answer(sample.schema);
        constrained_wander(&reply, &walk_seed);
        // jansson alone is the stricter judge of the syntax, but does not keep long integers.
        json_t *strict =
            json_loadb(reply.output.data, reply.output.length,
                       JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
        json_t *value = NULL;
        if (!strict || em_json_parse(&value, em_buffer_string(&reply.output), "it", NULL) != EMTRI_OK)
            fail_on("the answer is no JSON", sample.schema, reply.output.data);
        if (!schema_validates(sample.schema, value))
            fail_on("the answer is not valid", sample.schema, reply.output.data);
        json_decref(strict);
        json_decref(value);
        constrained_free(&reply);
    }
}

static void write_answers(schema_sample sample) {
    static const size_t layouts[] = {JSON_COMPACT, 0, JSON_INDENT(2), JSON_INDENT(4)};
    for (size_t i = 0; i < EM_COUNT(layouts); i++) {
        char *text = json_dumps(sample.value, layouts[i] | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
        constrained reply = start_answer(sample.schema);
        if (!constrained_write(&reply, em_string_of(text)) || !constrained_allows(&reply, EM_TURN_END))
            fail_on("a valid answer is banned", sample.schema, text);
        constrained_free(&reply);
        free(text);
    }
}

static void every_walk_ends_in_a_valid_answer(void **state) {
    (void)state;
    for_random_schemas(1, false, walk_answers);
}

static void every_valid_answer_is_allowed(void **state) {
    (void)state;
    for_random_schemas(2, false, write_answers);
}

// ---- Calls ----

static void walk_calls(schema_sample sample) {
    json_t *tools = tools_of(sample.schema);
    for (int walk = 0; walk < WALKS; walk++) {
        constrained reply = start_calls(tools);
        constrained_wander(&reply, &walk_seed);
        json_t *parsed = parsed_reply(tools, EM_THINK_END, em_buffer_string(&reply.output));
        const json_t *calls = json_object_get(parsed, "tool_calls");
        if (json_array_size(calls) == 0 || json_string_length(json_object_get(parsed, "content")) > 0)
            fail_on("the reply is not just calls", sample.schema, reply.output.data);
        for (size_t i = 0; i < json_array_size(calls); i++)
            if (!schema_validates(sample.schema, json_object_get(json_array_get(calls, i), "arguments")))
                fail_on(json_dumps(json_array_get(calls, i), 0), sample.schema, reply.output.data);
        json_decref(parsed);
        constrained_free(&reply);
    }
    json_decref(tools);
}

static void put_children(em_buffer *out, json_t *value);

static void put_element(em_buffer *out, const char *name, json_t *value) {
    static const char *const openings[] = {EM_TAG_PREFIX "<", EM_TAG_PREFIX "</"};
    for (size_t i = 0; i < EM_COUNT(openings); i++) {
        em_buffer_append_text(out, openings[i]);
        em_buffer_append_text(out, name);
        em_buffer_append_text(out, ">");
        if (i == 0)
            put_children(out, value);
    }
}

// As the template does, but a member that is null is written as an entry would be.
static void put_children(em_buffer *out, json_t *value) {
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        put_element(out, json_object_iter_key(at), json_object_iter_value(at));
    for (size_t i = 0; i < json_array_size(value); i++)
        put_element(out, "item", json_array_get(value, i));
    if (json_is_string(value))
        em_buffer_append(out, em_json_string(value));
    else if (json_is_number(value) || json_is_boolean(value))
        em_json_write(out, value);
}

static int calls_written;

static void write_call(schema_sample sample) {
    json_t *tools = tools_of(sample.schema);
    em_buffer text = {0};
    em_buffer_append_text(&text, EM_TAG_PREFIX EM_CALLS_START "\n" EM_TAG_PREFIX "<invoke name=\"f\">");
    put_children(&text, sample.value);
    em_buffer_append_text(&text, EM_TAG_PREFIX "</invoke>\n" EM_TAG_PREFIX EM_CALLS_END);
    json_t *parsed = parsed_reply(tools, EM_THINK_END, em_buffer_string(&text));
    const json_t *read_back = json_object_get(json_array_get(json_object_get(parsed, "tool_calls"), 0), "arguments");
    // The markup has no types, so it cannot say every value.
    if (json_equal(read_back, sample.value)) {
        constrained reply = start_calls(tools);
        if (!constrained_write(&reply, em_buffer_string(&text)) || !constrained_allows(&reply, EM_TURN_END))
            fail_on(reply.output.data, sample.schema, text.data);
        constrained_free(&reply);
        calls_written++;
    }
    json_decref(parsed);
    json_decref(tools);
    em_buffer_free(&text);
}

static void every_walk_ends_in_valid_calls(void **state) {
    (void)state;
    for_random_schemas(3, true, walk_calls);
}

static void every_valid_call_is_allowed(void **state) {
    (void)state;
    for_random_schemas(4, true, write_call);
    assert_true(calls_written > SCHEMAS * 3 / 4);
}

// ---- Whole replies ----

static void check_reply(json_t *tools, emtri_reply_options options, const char *prompt_end, em_string output) {
    json_t *parsed = parsed_reply(tools, prompt_end, output);
    const json_t *calls = json_object_get(parsed, "tool_calls");
    const char *content = json_string_value(json_object_get(parsed, "content"));
    const size_t count = json_array_size(calls);
    const bool is_forced = options.tool_choice == EMTRI_TOOLS_REQUIRED || options.tool_choice == EMTRI_TOOLS_NAMED;
    bool is_right = options.tool_choice == EMTRI_TOOLS_NONE ? count == 0 : count >= is_forced;
    is_right &= count <= 1 || !(options.single_call || options.tool_choice == EMTRI_TOOLS_NAMED);
    if (count > 0 && (is_forced || options.format != EMTRI_FORMAT_TEXT))
        is_right &= content[0] == '\0';
    if (count == 0 && options.format != EMTRI_FORMAT_TEXT)
        is_right &= content[0] == '{';
    for (size_t i = 0; i < count; i++) {
        const json_t *call = json_array_get(calls, i);
        if (em_string_is(em_json_string(json_object_get(call, "name")), "a"))
            is_right &= json_is_integer(json_object_get(json_object_get(call, "arguments"), "ab"));
        else
            is_right &= options.tool_choice != EMTRI_TOOLS_NAMED;
    }
    if (!is_right)
        fail_msg("choice %d, format %d: %s", options.tool_choice, options.format, output.data);
    json_decref(parsed);
}

// Reasoning and text may hold any bytes, and emtri_parse_reply takes only UTF-8.
static void make_ascii(em_buffer *text) {
    for (size_t i = 0; i < text->length; i++)
        if ((uint8_t)text->data[i] >= 0x80)
            text->data[i] = '?';
}

static void every_walk_obeys_the_options(void **state) {
    (void)state;
    static const char *const prompt_ends[] = {"", EM_THINK_START, EM_THINK_END};
    json_t *tools = quoted_json("[{'name': 'ab'}, {'name': 'a', 'strict': true, 'parameters': {'required': ['ab'],"
                                " 'properties': {'ab': {'type': 'integer', 'minimum': 0, 'maximum': 99}}}}]");
    for (int i = 0; i < 4 * 3 * 2 * 2 * 25; i++) {
        const emtri_reply_options options = {
            .tool_choice = i % 4, .tool_name = "a", .single_call = i / 12 % 2, .format = i / 24 % 2};
        const emtri_thinking thinking = i / 4 % 3;
        constrained reply = constrained_start(tools, thinking, options);
        constrained_wander(&reply, &walk_seed);
        make_ascii(&reply.output);
        check_reply(tools, options, prompt_ends[thinking], em_buffer_string(&reply.output));
        constrained_free(&reply);
    }
    json_decref(tools);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_walk_ends_in_a_valid_answer), cmocka_unit_test(every_valid_answer_is_allowed),
        cmocka_unit_test(every_walk_ends_in_valid_calls),    cmocka_unit_test(every_valid_call_is_allowed),
        cmocka_unit_test(every_walk_obeys_the_options),
    };
    return cmocka_run_group_tests(tests, constrained_setup, constrained_teardown);
}
