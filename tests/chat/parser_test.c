// Parsing calls: typing, recovery from the model's slips, streaming and limits.
#include "chat/markers.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/transcript.h"

#define TAG(name) EM_TAG_PREFIX "<" name ">"
#define ELEMENT(name, content) TAG(name) content TAG("/" name)
#define ITEM(content) ELEMENT("item", content)
#define BEGIN TAG("tool_call") "\n" TAG("invoke name=\"f\"")
#define CALL(content) BEGIN content TAG("/invoke") "\n" TAG("/tool_call")

// Schemas and wanted calls have ' in place of ".
static void requote(em_buffer *text) {
    for (size_t i = 0; i < text->length; i++)
        if (text->data[i] == '\'')
            text->data[i] = '"';
}

static json_t *tools_with(const char *schema) {
    emtri_error error;
    em_buffer text = {0};
    em_buffer_append_text(&text, schema);
    requote(&text);
    json_t *parameters;
    assert_ok(em_json_parse(&parameters, em_buffer_string(&text), "the schema", &error));
    em_buffer_free(&text);
    return json_pack("[{ssso}]", "name", "f", "parameters", parameters);
}

static void check_reply(const char *schema, const char *output, const char *text, const char *calls) {
    json_t *tools = tools_with(schema);
    transcript wanted = {0};
    em_buffer_append_text(&wanted.text, text);
    em_buffer_append_text(&wanted.calls, calls);
    requote(&wanted.calls);
    uint64_t random = 1;
    const size_t longest_parts[] = {1, SIZE_MAX};
    for (size_t i = 0; i < EM_COUNT(longest_parts); i++) {
        transcript heard = transcript_of_parse(tools, "", em_string_of(output), longest_parts[i], &random);
        assert_transcripts_equal(&heard, &wanted);
        transcript_free(&heard);
    }
    transcript_free(&wanted);
    json_decref(tools);
}

static void check_calls(const char *schema, const char *output, const char *calls) {
    check_reply(schema, output, "", calls);
}

#define ALL(schema) "{'additionalProperties':" schema "}"

static void a_string_wins_unless_its_values_are_listed(void **state) {
    (void)state;
    const char *output = CALL(ELEMENT("a", "5") ELEMENT("b", "null") ELEMENT("c", ""));
    check_calls(ALL("{'type':['null','integer','string']}"), output, "f({'a': '5', 'b': 'null', 'c': ''})");
    check_calls(ALL("{'enum':['x',5,null]}"), output, "f({'a': 5, 'b': null, 'c': null})");
    check_calls(ALL("{'enum':['x']}"), output, "f({'a': '5', 'b': 'null', 'c': ''})");
    check_calls(ALL("{'type':'integer','nullable':true}"), output, "f({'a': 5, 'b': null, 'c': null})");
    check_calls(ALL("{'allOf':[{'type':['string','integer']},{'type':'integer'}]}"), output,
                "f({'a': 5, 'b': null, 'c': ''})");
}

static void without_a_schema_only_literals_are_json(void **state) {
    (void)state;
    check_calls("true", CALL(ELEMENT("a", "1.50") ELEMENT("b", "true") ELEMENT("c", "[1]") ELEMENT("d", "1e999")),
                "f({'a': 1.5, 'b': true, 'c': '[1]', 'd': '1e999'})");
    check_calls("{}", CALL(ELEMENT("a", ITEM(ITEM("1")) ELEMENT("k", ITEM("2") ITEM("3")))),
                "f({'a': {'item': [1], 'k': [2, 3]}})");
}

static void a_unions_tag_chooses_its_branch(void **state) {
    (void)state;
    const char *schema = "{'oneOf':[{'properties':{'k':{'const':'s'},'v':{'type':'string'}}},"
                         "{'properties':{'k':{'const':'n'},'v':{'type':'number'}}}]}";
    check_calls(schema, CALL(ELEMENT("k", "s") ELEMENT("v", "5")), "f({'k': 's', 'v': '5'})");
    check_calls(schema, CALL(ELEMENT("k", "n") ELEMENT("v", "5")), "f({'k': 'n', 'v': 5})");
}

static void references_are_followed(void **state) {
    (void)state;
    check_calls("{'$defs':{'a/b~ c':{'type':'string'},'l':[{},{'type':'string'}],'x':{'$anchor':'A','type':'string'},"
                "'y':{'$id':'Y','type':'string'},'z':{'$id':'#Z','type':'string'}},'properties':{"
                "'a':{'$ref':'#/$defs/a~1b~0%20c'},'b':{'$ref':'#/$defs/l/1'},'c':{'$ref':'#A'},'d':{'$ref':'Y'},"
                "'e':{'$ref':'#Z'},'g':{'$ref':'#'},'h':{'$ref':'#/$defs/l/x'},'i':{'$ref':'other.json#'}}}",
                CALL(ELEMENT("a", "1") ELEMENT("b", "1") ELEMENT("c", "1") ELEMENT("d", "1") ELEMENT("e", "1")
                         ELEMENT("g", ELEMENT("a", "1")) ELEMENT("h", "1") ELEMENT("i", "")),
                "f({'a': '1', 'b': '1', 'c': '1', 'd': '1', 'e': '1', 'g': {'a': '1'}, 'h': 1, 'i': ''})");
}

static void cyclic_and_explosive_schemas_are_bounded(void **state) {
    (void)state;
    check_calls("{'properties':{'a':{'anyOf':[{'$ref':'#/properties/a'},{'$ref':'#/properties/a'},{'type':'string'}]}},"
                "'allOf':[{'$ref':'#'}],'patternProperties':{'^(a+)+$':{},'(':{}}}",
                CALL(ELEMENT("a", "1") ELEMENT("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab", "1")),
                "f({'a': '1', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab': 1})");
    // Each definition uses the next one four times.
    em_buffer schema = {0};
    em_buffer_append_text(&schema, "{'properties':{'a':{'type':'string','$ref':'#/d/0'}},'d':[");
    for (int i = 1; i <= 30; i++) {
        char part[160];
        snprintf(part, sizeof part,
                 "{'anyOf':[{'$ref':'#/d/%d'},{'$ref':'#/d/%d'}],'allOf':[{'$ref':'#/d/%d'},{'$ref':'#/d/%d'}]},", i, i,
                 i, i);
        em_buffer_append_text(&schema, part);
    }
    em_buffer_append_text(&schema, "{}]}");
    check_calls(schema.data, CALL(ELEMENT("a", "1")), "f({'a': '1'})");
    em_buffer_free(&schema);
}

static void slips_lose_no_value(void **state) {
    (void)state;
    const char *schema = "{'properties':{'s':{'type':'string'},'n':{'type':'integer'},'l':{'type':'array'},"
                         "'o':{'type':'object'}}}";
    check_calls(schema, CALL(TAG("s") "a" TAG("n") "1" TAG("l") ITEM("x")), "f({'s': 'a', 'n': 1, 'l': ['x']})");
    check_calls(schema, CALL(TAG("s") "a" TAG("/z") TAG("/s") "stray" ELEMENT("n", "1")), "f({'s': 'a', 'n': 1})");
    check_calls(schema, CALL(ELEMENT("o", EM_TAG_PREFIX " 1" TAG("/k"))), "f({'o': {'k': 1}})");
    check_calls(schema, CALL(ELEMENT("l", ITEM("1") ELEMENT("k", "2"))), "f({'l': [1, {'k': 2}]})");
    check_calls(schema, CALL(ELEMENT("s", "a" EM_TAG_PREFIX "é")), "f({'s': 'a" EM_TAG_PREFIX "é'})");
    check_calls(schema, CALL("{\"n\": 1}"), "f({'n': 1})");
    check_calls(schema, TAG("invoke name=g") TAG("invoke name=\"f\"") TAG("/tool_call"), "g({})f({})");
}

static void what_is_no_markup_stays_text(void **state) {
    (void)state;
    check_reply("{}", "a" EM_TAG_PREFIX "b" ELEMENT("c", ""), "a" EM_TAG_PREFIX "b" ELEMENT("c", ""), "");
    check_reply("{}", "a" CALL("") "\nb", "a\nb", "f({})");
}

static void a_cut_call_has_streamed_its_strings_and_stays_open(void **state) {
    (void)state;
    const char *schema = ALL("{'items':{'additionalProperties':{'type':'string'}}}");
    check_calls(schema, BEGIN TAG("a") TAG("item") TAG("s") "rm\n-r", "f({'a': [{'s': 'rm\\n-r");
    check_calls(schema, BEGIN ELEMENT("a", "") EM_TAG_PREFIX "</invoke", "f({'a': []");
#define FORTY "Forty bytes that cannot be a literal...."
    check_calls("{}", BEGIN TAG("a") FORTY FORTY, "f({'a': '" FORTY FORTY);
}

static void nesting_past_the_limit_leaves_the_call_open(void **state) {
    (void)state;
    for (int depth = 127; depth <= 128; depth++) {
        em_buffer output = {0};
        em_buffer_append_text(&output, BEGIN);
        for (int i = 0; i < depth; i++)
            em_buffer_append_text(&output, TAG("a"));
        em_buffer_append_text(&output, TAG("/invoke"));
        uint64_t random = 1;
        transcript heard = transcript_of_parse(NULL, "", em_buffer_string(&output), SIZE_MAX, &random);
        assert_int_equal(heard.in_call, depth == 128);
        transcript_free(&heard);
        em_buffer_free(&output);
    }
}

// Each call that ends has an object, and an open one has no JSON at all.
static void check_arguments(void *user, const emtri_event *event) {
    em_buffer *arguments = user;
    if (event->kind == EMTRI_EVENT_ARGUMENTS)
        em_buffer_append(arguments, (em_string){event->text, event->length});
    if (event->kind != EMTRI_EVENT_CALL_END)
        return;
    emtri_error error;
    json_t *value;
    assert_ok(em_json_parse(&value, em_buffer_string(arguments), arguments->data, &error));
    assert_true(json_is_object(value));
    json_decref(value);
    em_buffer_clear(arguments);
}

static void check_json_of_calls(json_t *tools, em_string output) {
    emtri_error error;
    em_buffer arguments = {0};
    em_parser parser;
    em_parser_start(&parser, EM_SPLIT_BEFORE_TEXT, tools, check_arguments, &arguments);
    assert_ok(em_parser_push(&parser, output, &error));
    assert_ok(em_parser_finish(&parser, &error));
    json_t *value;
    assert_int_equal(em_json_parse(&value, em_buffer_string(&arguments), "", NULL), EMTRI_ERROR_ARGUMENT);
    em_parser_free(&parser);
    em_buffer_free(&arguments);
}

static void any_output_parses_alike_however_it_is_cut(void **state) {
    (void)state;
    // clang-format off
    static const char *const fragments[] = {
        TAG("invoke name=\"f\""), TAG("/invoke"), TAG("tool_call"), TAG("/tool_call"), TAG("item"), TAG("item"),
        TAG("/item"), TAG("s"), TAG("/s"), TAG("l"), TAG("/l"), TAG("u"), TAG("/u"), TAG("x"), TAG("/x"), TAG(">="),
        EM_TAG_PREFIX, EM_THINK_END, "<", ">", "/", "\"", "\n", "5", "[1]", "{}", "語", "\xE2", FORTY};
    // clang-format on
    json_t *tools = tools_with("{'properties':{'s':{'type':'string'},'l':{'items':{'$ref':'#'}},'>=':{},"
                               "'u':{'anyOf':[{'$ref':'#'},{'type':['array','string']}]}}}");
    uint64_t random = 1;
    for (int round = 0; round < 3000; round++) {
        em_buffer output = {0};
        em_buffer_append_text(&output, round % 4 ? BEGIN : "");
        append_fragments(&output, fragments, EM_COUNT(fragments), 40, &random);
        if (round % 5 == 0 && output.length > 0)
            output.data[em_random_next(&random) % output.length] = '\0';
        const em_string bytes = em_buffer_string(&output);
        transcript whole = transcript_of_parse(tools, "", bytes, SIZE_MAX, &random);
        transcript cut = transcript_of_parse(tools, "", bytes, 1 + round % 7, &random);
        assert_transcripts_equal(&cut, &whole);
        check_json_of_calls(tools, bytes);
        transcript_free(&whole);
        transcript_free(&cut);
        em_buffer_free(&output);
    }
    json_decref(tools);
}

static void an_input_from_an_editor_reads_as_a_clean_one(void **state) {
    (void)state;
    static const char input[] = "\xEF\xBB\xBF{\r\n  \"output\": \"é\"\r\n}";
    emtri_error error;
    char *result;
    assert_ok(emtri_parse_reply(input, strlen(input), &result, &error));
    assert_contains(result, "\"content\": \"é\"");
    emtri_free(result);
}

static void a_strict_tool_with_a_wrong_schema_is_still_parsed(void **state) {
    (void)state;
    static const char input[] =
        "{\"tools\": [{\"name\": \"f\", \"strict\": true, \"parameters\": {\"type\": \"dict\"}}],"
        " \"output\": \"" TAG("invoke name=f") ELEMENT("a", "1") TAG("/invoke") "\"}";
    emtri_error error;
    char *result;
    assert_ok(emtri_parse_reply(input, strlen(input), &result, &error));
    assert_contains(result, "\"arguments\": {\"a\": 1}");
    emtri_free(result);
}

static void a_wrong_input_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"[]", "\"output\""},
                                           {"{\"output\":\"\",\"prompt_end\":1}", "prompt_end"},
                                           {"{\"output\":\"\",\"ended_by\":\"stop\"}", "ended_by"},
                                           {"{\"output\":\"\",\"tools\":[{}]}", "tools[0]"}};
    for (size_t i = 0; i < EM_COUNT(cases); i++) {
        emtri_error error;
        char *result;
        assert_int_equal(emtri_parse_reply(cases[i][0], strlen(cases[i][0]), &result, &error), EMTRI_ERROR_ARGUMENT);
        assert_contains(error.message, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_string_wins_unless_its_values_are_listed),
        cmocka_unit_test(without_a_schema_only_literals_are_json),
        cmocka_unit_test(a_unions_tag_chooses_its_branch),
        cmocka_unit_test(references_are_followed),
        cmocka_unit_test(cyclic_and_explosive_schemas_are_bounded),
        cmocka_unit_test(slips_lose_no_value),
        cmocka_unit_test(what_is_no_markup_stays_text),
        cmocka_unit_test(a_cut_call_has_streamed_its_strings_and_stays_open),
        cmocka_unit_test(nesting_past_the_limit_leaves_the_call_open),
        cmocka_unit_test(any_output_parses_alike_however_it_is_cut),
        cmocka_unit_test(an_input_from_an_editor_reads_as_a_clean_one),
        cmocka_unit_test(a_strict_tool_with_a_wrong_schema_is_still_parsed),
        cmocka_unit_test(a_wrong_input_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
