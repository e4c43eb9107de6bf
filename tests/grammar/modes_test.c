// The tool choices, the phases of a reply and the markup of calls.
#include "support/check.h"
#include "support/constrained.h"
#include "support/toy_vocabulary.h"

#include <math.h>

#define TAG(name) EM_TAG_PREFIX "<" name ">"
#define ELEMENT(name, content) TAG(name) content TAG("/" name)
#define INVOKE(name) TAG("invoke name=\"" name "\"")
#define CALL(name, arguments) INVOKE(name) arguments TAG("/invoke") "\n"
#define OPEN_BLOCK TAG("tool_call") "\n"
#define BLOCK(calls) OPEN_BLOCK calls TAG("/tool_call")
#define COUNT_CALL CALL("count", ELEMENT("n", "3"))

static const char two_tools[] =
    "[{'name': 'count', 'strict': true, 'parameters': {'properties': {'n': {'type': 'integer'}}, 'required': ['n']}},"
    " {'name': 'read', 'parameters': {'properties': {'filename': {'type': 'string'}}, 'required': ['filename']}},"
    " {'name': 'count', 'strict': true, 'parameters': {'required': ['other']}}, {'name': 'bare'}]";

static constrained start(const char *tools, emtri_thinking thinking, emtri_reply_options options) {
    json_t *list = quoted_json(tools);
    const constrained reply = constrained_start(list, thinking, options);
    json_decref(list);
    return reply;
}

// `allowed` can be written, and then `banned` cannot, unless it is NULL.
static void check_with(const char *tools, emtri_thinking thinking, emtri_reply_options options, const char *allowed,
                       const char *banned) {
    constrained reply = start(tools, thinking, options);
    if (!constrained_write(&reply, em_string_of(allowed)))
        fail_msg("%s is banned after %s", allowed, em_buffer_string(&reply.output).data);
    if (banned && constrained_write(&reply, em_string_of(banned)))
        fail_msg("%s is allowed after %s", banned, allowed);
    constrained_free(&reply);
}

static void check(emtri_reply_options options, const char *allowed, const char *banned) {
    check_with(two_tools, EMTRI_THINKING_DISABLED, options, allowed, banned);
}

static const emtri_reply_options automatic = {0};
static const emtri_reply_options required = {.tool_choice = EMTRI_TOOLS_REQUIRED};

static void only_some_requests_need_a_constraint(void **state) {
    (void)state;
    emtri_conversation conversation = {0};
    assert_false(em_needs_constraint(&conversation, &(emtri_reply_options){.single_call = true}));
    conversation.tools = quoted_json("[{'name': 'a', 'strict': false}]");
    assert_false(em_needs_constraint(&conversation, &automatic));
    assert_true(em_needs_constraint(&conversation, &(emtri_reply_options){.single_call = true}));
    json_decref(conversation.tools);
}

static void a_forced_call_follows_the_reasoning_at_once(void **state) {
    (void)state;
    check(required, BLOCK(COUNT_CALL COUNT_CALL) EM_TURN_END, NULL);
    check(required, BLOCK(COUNT_CALL), "a");
    static const char *const preambles[] = {"a", "\n", EM_TURN_END, EM_THINK_START};
    for (size_t i = 0; i < EM_COUNT(preambles); i++)
        check(required, "", preambles[i]);
    check(required, "", TAG("/tool_call"));
    check(required, OPEN_BLOCK, TAG("/tool_call"));
    check(required, OPEN_BLOCK, INVOKE("unknown"));
    check(required, OPEN_BLOCK COUNT_CALL, EM_TURN_END);

    check_with(two_tools, EMTRI_THINKING_ADAPTIVE, required, "", "a");
    check_with(two_tools, EMTRI_THINKING_ADAPTIVE, required, EM_THINK_END, "a");
    check_with(two_tools, EMTRI_THINKING_ADAPTIVE, required, EM_THINK_START "a" EM_THINK_END BLOCK(COUNT_CALL), NULL);
    check_with(two_tools, EMTRI_THINKING_ENABLED, required, "a", EM_TURN_END);
    check_with(two_tools, EMTRI_THINKING_ENABLED, required, "a" BLOCK(COUNT_CALL) EM_TURN_END, NULL);
}

static void a_forced_call_follows_its_schema_even_if_not_strict(void **state) {
    (void)state;
    check(required, BLOCK(CALL("read", ELEMENT("filename", "a.c")) CALL("bare", "")), NULL);
    check(required, OPEN_BLOCK INVOKE("read"), TAG("/invoke"));
    check(required, OPEN_BLOCK INVOKE("bare"), TAG("a"));
    check_with("[{'name': 'a', 'parameters': {'$ref': 'elsewhere.json'}}]", EMTRI_THINKING_DISABLED, required,
               BLOCK(CALL("a", ELEMENT("b", "c"))) EM_TURN_END, NULL);
}

static void a_named_tool_is_called_once(void **state) {
    (void)state;
    const emtri_reply_options named = {.tool_choice = EMTRI_TOOLS_NAMED, .tool_name = "count"};
    check(named, BLOCK(COUNT_CALL) EM_TURN_END, NULL);
    check(named, OPEN_BLOCK, INVOKE("read"));
    check(named, OPEN_BLOCK COUNT_CALL, INVOKE("count"));
}

static void no_call_begins_under_none(void **state) {
    (void)state;
    const emtri_reply_options none = {.tool_choice = EMTRI_TOOLS_NONE};
    check(none, "Hello <tool_call>" EM_TURN_END, NULL);
    check(none, "Hello", EM_TAG_PREFIX);
    check_with(two_tools, EMTRI_THINKING_ENABLED, none, "a", EM_TAG_PREFIX);
}

static void a_marker_cannot_be_spelled_out(void **state) {
    (void)state;
    constrained reply = start(two_tools, EMTRI_THINKING_ENABLED, automatic);
    assert_false(constrained_allows(&reply, "x" EM_TAG_PREFIX));
    assert_true(constrained_write(&reply, em_string_of("]<]minimax[>")));
    assert_false(constrained_allows(&reply, "[") || constrained_allows(&reply, "[x"));
    assert_true(constrained_write(&reply, em_string_of("</mm")));
    assert_false(constrained_allows(&reply, ":think>"));
    assert_true(constrained_allows(&reply, EM_THINK_END));
    constrained_free(&reply);
}

static void free_stretches_ban_nothing_else(void **state) {
    (void)state;
    static const char *const places[] = {"", "Some text", "a" OPEN_BLOCK INVOKE("read") TAG("x") "\xE6"};
    for (size_t i = 0; i < EM_COUNT(places); i++) {
        constrained reply = start(two_tools, EMTRI_THINKING_ADAPTIVE, (emtri_reply_options){.single_call = true});
        assert_true(constrained_write(&reply, em_string_of(places[i])));
        assert_int_equal(constrained_allows(&reply, EM_TURN_END), i < 2);
        for (int32_t token = 0; token < constrained_token_count(); token++)
            assert_true(!isinf(reply.logits[token]) || token == TOY_TURN_END ||
                        token == constrained_token("x" EM_TAG_PREFIX));
        constrained_free(&reply);
    }
}

static void on_auto_only_strict_tools_are_enforced(void **state) {
    (void)state;
    check(automatic, "Text." BLOCK(COUNT_CALL CALL("read", "?" TAG("/x")) CALL("from_history", "")) EM_TURN_END, NULL);
    check(automatic, "Text." OPEN_BLOCK INVOKE("count") TAG("n"), "a");
    check(automatic, OPEN_BLOCK, TAG("invoke name='count'"));
    check(automatic, OPEN_BLOCK INVOKE("read"), INVOKE("count"));
    check(automatic, "A stray closer." TAG("/tool_call") EM_TURN_END, NULL);
}

static void a_single_call_is_the_last(void **state) {
    (void)state;
    const emtri_reply_options single = {.single_call = true};
    check(single, "No call." EM_TURN_END, NULL);
    check(single, OPEN_BLOCK CALL("read", ""), INVOKE("read"));
    check(single, BLOCK(CALL("read", "")), EM_TAG_PREFIX);
}

static void a_format_leaves_the_choice_of_calling(void **state) {
    (void)state;
    emtri_reply_options options = {.format = EMTRI_FORMAT_JSON_OBJECT};
    check(options, BLOCK(COUNT_CALL) EM_TURN_END, NULL);
    check(options, "{\"a\": [1]}" EM_TURN_END, NULL);
    check(options, "{}", EM_TAG_PREFIX);
    check(options, "", "```");
    check(options, "", "[");
    check_with("[]", EMTRI_THINKING_ENABLED, options, "a", EM_TAG_PREFIX);
    options.tool_choice = EMTRI_TOOLS_REQUIRED;
    check(options, "", "{");
}

// ---- Values in markup ----

static void check_member(const char *schema, const char *allowed, const char *banned) {
    json_t *tools = json_pack("[{ss sb s{s{so} s[s]}}]", "name", "f", "strict", true, "parameters", "properties", "a",
                              quoted_json(schema), "required", "a");
    constrained reply = constrained_start(tools, EMTRI_THINKING_DISABLED, automatic);
    assert_true(constrained_write(&reply, em_string_of(OPEN_BLOCK INVOKE("f") TAG("a"))));
    if (!constrained_write(&reply, em_string_of(allowed)) ||
        (banned && constrained_write(&reply, em_string_of(banned))))
        fail_msg("%s: %s", schema, reply.output.data);
    constrained_free(&reply);
    json_decref(tools);
}

static void a_value_is_text_without_control_tokens(void **state) {
    (void)state;
    static const char *const banned[] = {EM_TURN_END, EM_TURN_START, EM_THINK_END, EM_IMAGE, "\xA5", "\xE6" TAG("/a")};
    for (size_t i = 0; i < EM_COUNT(banned); i++)
        check_member("{'type': 'string'}", " \"</a>\\\n<filename>]<]日本", banned[i]);
    check_member("{'type': 'string'}", "b", TAG("c"));
    check_member("{'type': 'string'}", "b", TAG("/b"));
    check_member("{'type': 'string'}", TAG("/a"), TAG("a"));
}

static void only_what_the_parser_reads_as_valid_is_written(void **state) {
    (void)state;
    check_member("{'type': ['integer', 'null']}", TAG("/a") TAG("/invoke"), NULL);
    check_member("{'type': ['integer', 'null']}", "null" TAG("/a"), NULL);
    check_member("{'enum': ['red', null, 5]}", "5" TAG("/a"), NULL);
    check_member("{'type': ['string', 'null'], 'minLength': 1}", "", TAG("/a"));
    check_member("{'type': ['string', 'integer'], 'maxLength': 1}", "1", "2");
    check_member("{'type': ['array', 'object', 'null'], 'minItems': 1}", "", TAG("/a"));
    check_member("{'type': 'array'}", "\n  " ELEMENT("item", "") "\n", "                     ");
    check_member("{'anyOf': [{'not': {}}, {'type': 'integer'}]}", "5", "x");
    check_member("{'type': 'object'}", "", INVOKE("f"));
}

// ---- What the parser makes of it ----

static void assert_read_as(json_t *tools, const char *output, const char *expected) {
    json_t *parsed = parsed_reply(tools, EM_THINK_END, em_string_of(output));
    json_t *read = json_object_get(json_array_get(json_object_get(parsed, "tool_calls"), 0), "arguments");
    json_t *wanted = quoted_json(expected);
    if (!json_equal(read, wanted))
        fail_msg("%s is read as %s", output, json_dumps(read, 0));
    json_decref(wanted);
    json_decref(parsed);
}

static json_t *tool_with(const char *parameters, bool is_strict) {
    return json_pack("[{ss sb so}]", "name", "f", "strict", is_strict, "parameters", quoted_json(parameters));
}

// `expected` is NULL for an output that is banned.
static void check_call(const char *parameters, const char *output, const char *expected) {
    json_t *tools = tool_with(parameters, true);
    constrained reply = constrained_start(tools, EMTRI_THINKING_DISABLED, automatic);
    assert_int_equal(constrained_write(&reply, em_string_of(output)), expected != NULL);
    if (expected)
        assert_read_as(tools, output, expected);
    constrained_free(&reply);
    json_decref(tools);
}

#define CALL_F(arguments) BLOCK(CALL("f", arguments))

static const char nullable_members[] =
    "{'required': ['a', 'b'], 'properties': {'a': {'type': ['string', 'null']}, 'c': {'type': ['string', 'null']},"
    " 'b': {'anyOf': [{'type': 'null'}, {'type': 'array', 'items': {'$ref': '#'}}]}}}";

static void a_required_member_that_is_left_out_is_null(void **state) {
    (void)state;
    check_call(nullable_members, CALL_F(""), "{'a': null, 'b': null}");
    check_call(nullable_members, CALL_F(ELEMENT("a", "null")), "{'a': 'null', 'b': null}");
    check_call(nullable_members, CALL_F(ELEMENT("b", ELEMENT("item", "") ELEMENT("item", ELEMENT("a", "")))),
               "{'a': null, 'b': [{'a': null, 'b': null}, {'a': '', 'b': null}]}");
    check_call("{'required': ['a'], 'properties': {'a': {'type': 'string'}}}", CALL_F(""), NULL);
    check_call("{'required': ['a']}", CALL_F(""), NULL);
    const char *one_member =
        "{'required': ['a'], 'properties': {'a': {'type': 'null'}}, 'minProperties': 1, 'maxProperties': 1}";
    check_call(one_member, CALL_F(""), "{'a': null}");
    check_call(one_member, CALL_F(ELEMENT("b", "")), NULL);
}

static void no_null_is_supplied_to_a_free_call(void **state) {
    (void)state;
    json_t *tools = tool_with(nullable_members, false);
    assert_read_as(tools, CALL_F(ELEMENT("a", "x")), "{'a': 'x'}");
    json_decref(tools);
}

static void a_union_is_read_as_the_branch_that_was_followed(void **state) {
    (void)state;
    const char *by_bounds = "{'anyOf': [{'properties': {'a': {'maximum': 5}, 'b': {'type': 'string'}}},"
                            " {'properties': {'a': {'minimum': 6}, 'b': {'type': 'integer'}}}]}";
    check_call(by_bounds, CALL_F(ELEMENT("a", "1") ELEMENT("b", "2")), "{'a': 1, 'b': '2'}");
    check_call(by_bounds, CALL_F(ELEMENT("a", "7") ELEMENT("b", "2")), "{'a': 7, 'b': 2}");
    const char *by_tag = "{'anyOf': [{'properties': {'a': {'const': 0}, 'b': {'const': 'true'}}},"
                         " {'properties': {'a': {'const': 1}, 'b': {'type': 'boolean'}}}]}";
    check_call(by_tag, CALL_F(ELEMENT("a", "1") ELEMENT("b", "true")), "{'a': 1, 'b': true}");
    check_call(by_tag, CALL_F(ELEMENT("b", "true") ELEMENT("a", "0")), "{'a': 0, 'b': 'true'}");
    check_call(by_tag, CALL_F(ELEMENT("b", "true") ELEMENT("a", "1")), NULL);
}

// ---- Refusals ----

static void assert_refused(const char *tools, emtri_reply_options options, const char *message) {
    emtri_error error;
    constrained reply;
    json_t *list = quoted_json(tools);
    assert_int_equal(constrained_try(&reply, list, EMTRI_THINKING_ADAPTIVE, options, &error), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, message);
    json_decref(list);
}

static void a_request_that_cannot_be_met_is_refused(void **state) {
    (void)state;
    assert_refused(two_tools, (emtri_reply_options){.tool_choice = EMTRI_TOOLS_NAMED, .tool_name = "x"}, "names \"x\"");
    assert_refused(two_tools, (emtri_reply_options){.tool_choice = EMTRI_TOOLS_NAMED}, "gives no name");
    assert_refused("[]", required, "there is no tool");
    assert_refused("[]", (emtri_reply_options){.format = EMTRI_FORMAT_JSON_SCHEMA}, "none is given");
    assert_refused("[{'name': 'a', 'strict': true, 'parameters': {'type': 'text'}}]", automatic,
                   "the tool \"a\" has the unknown type \"text\"");
    assert_refused("[{'name': 'a', 'strict': true, 'parameters': {'required': ['b>']}}]", automatic, "no value");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_some_requests_need_a_constraint),
        cmocka_unit_test(a_forced_call_follows_the_reasoning_at_once),
        cmocka_unit_test(a_forced_call_follows_its_schema_even_if_not_strict),
        cmocka_unit_test(a_named_tool_is_called_once),
        cmocka_unit_test(no_call_begins_under_none),
        cmocka_unit_test(a_marker_cannot_be_spelled_out),
        cmocka_unit_test(free_stretches_ban_nothing_else),
        cmocka_unit_test(on_auto_only_strict_tools_are_enforced),
        cmocka_unit_test(a_single_call_is_the_last),
        cmocka_unit_test(a_format_leaves_the_choice_of_calling),
        cmocka_unit_test(a_value_is_text_without_control_tokens),
        cmocka_unit_test(only_what_the_parser_reads_as_valid_is_written),
        cmocka_unit_test(a_required_member_that_is_left_out_is_null),
        cmocka_unit_test(no_null_is_supplied_to_a_free_call),
        cmocka_unit_test(a_union_is_read_as_the_branch_that_was_followed),
        cmocka_unit_test(a_request_that_cannot_be_met_is_refused),
    };
    return cmocka_run_group_tests(tests, constrained_setup, constrained_teardown);
}
