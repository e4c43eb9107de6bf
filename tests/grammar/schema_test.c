// The edges of JSON Schema's keywords, and schemas that are large, cyclic or wrong.
#include "support/check.h"
#include "support/constrained.h"

#include <stdlib.h>

// It takes the schema's reference.
static emtri_status try_answer(constrained *reply, json_t *schema, emtri_error *error) {
    em_buffer text = {0};
    em_json_write(&text, schema);
    const emtri_reply_options options = {.format = EMTRI_FORMAT_JSON_SCHEMA, .schema = text.data};
    const emtri_status status = constrained_try(reply, NULL, EMTRI_THINKING_DISABLED, options, error);
    em_buffer_free(&text);
    json_decref(schema);
    return status;
}

// In `text`, ' stands for ". The mask must ban the first token after a "|", or else allow all of it and the end.
static void check_built(json_t *schema, const char *text) {
    emtri_error error;
    constrained reply;
    assert_ok(try_answer(&reply, schema, &error));
    char *json = strdup(text);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    const char *bar = strchr(json, '|');
    if (!constrained_write(&reply, (em_string){json, strcspn(json, "|")}))
        fail_msg("%s is banned after %s", text, em_buffer_string(&reply.output).data);
    if (constrained_allows(&reply, bar ? bar + 1 : EM_TURN_END) != !bar)
        fail_msg("the last token of %s is judged wrongly", text);
    constrained_free(&reply);
    free(json);
}

// The texts end with NULL.
static void check_all(const char *schema, const char *const *texts) {
    for (; *texts; texts++)
        check_built(quoted_json(schema), *texts);
}

#define check(schema, ...) check_all(schema, (const char *[]){__VA_ARGS__, NULL})

static void assert_refused(json_t *schema, const char *message) {
    emtri_error error;
    constrained reply;
    assert_int_equal(try_answer(&reply, schema, &error), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, message);
}

static void strings_count_characters(void **state) {
    (void)state;
    check("{'minLength': 2, 'maxLength': 2}", "'日😀'", "'\\ud83d\\ude00\\n'", "'a|\"", "'a|日本", "'ab|\\", "'|abc");
    check("{'type': 'string', 'maxLength': 524288}", "'abc'", "'|\n", "'\\|x", "'\\ud|c", "'\\ud83d|\"", "'\xED|\xA0",
          "'\xE6|\"", "'|\xC0", ("'a|" EM_THINK_END), ("'a|" EM_TAG_PREFIX), "'a'| ");
    check("{'anyOf': [{'maxLength': 1}, {'const': 'abcdefghijkl'}]}", "'abcdefghijkl'", "'z'", "'ab|\"");
}

static void numbers_stay_within_bounds(void **state) {
    (void)state;
    check("{'type': 'integer', 'minimum': 95, 'maximum': 105}", "95", "105", "|2", "9|4", "10|6", ("10|" EM_TURN_END),
          "|-", "100|.");
    check("{'exclusiveMinimum': 0.1, 'maximum': 0.3}", "0.3", "0.11", ("0.1|" EM_TURN_END), "0.3|1", "0.2|e",
          "0.1000000000000001", "0.1000000000000000|0");
    check("{'type': 'integer', 'minimum': -2.5, 'maximum': 0, 'exclusiveMaximum': true}", "-2", "-|3", "|0", "-|0");
    check("{'type': 'integer', 'maximum': 18446744073709551615, 'minimum': -1e300}", "18446744073709551615",
          "1844674407370955161|6");
    check("{'type': 'number'}", "-1.5e-07", "0|1", "1.|e", "1e99|9", "12345678901234567890|1", ("1.|" EM_TURN_END));
}

static void numbers_are_multiples(void **state) {
    (void)state;
    check("{'type': 'integer', 'multipleOf': 15, 'minimum': -40, 'maximum': 100}", "0", "90", "-30", "|2", "-|4", "1|0",
          ("4|" EM_TURN_END));
    check("{'multipleOf': 0.25}", "7", "-0.75", "1.50", "1.|1", ("1.2|" EM_TURN_END), "1.25|1", "1|e");
    check("{'allOf': [{'multipleOf': 4}, {'multipleOf': 1.5}], 'minimum': 1, 'maximum': 30}", "12", "24", "|4", "1|5");
    check("{'allOf': [{'multipleOf': 99999999999}, {'multipleOf': 100000000000}]}", "0", "|9");
    check("{'enum': [5, 6, 7.5], 'multipleOf': 2.5}", "5", "7.5", "|6");
    assert_refused(quoted_json("{'multipleOf': 10, 'minimum': 11, 'maximum': 19}"), "no value");
}

static void listed_numbers_have_their_true_type(void **state) {
    (void)state;
    check("{'type': 'integer', 'enum': [2.0, 1e-30, 3e+25]}", "2.0", "3e+25", "|1");
}

static void nullable_adds_null(void **state) {
    (void)state;
    check("{'type': 'integer', 'nullable': true}", "1", "null", "|true");
    check("{'type': 'integer', 'nullable': false}", "|null");
}

// More than the table of names has buckets, in objects that share their names.
static void no_name_repeats_among_thousands(void **state) {
    (void)state;
    constrained reply;
    emtri_error error;
    assert_ok(try_answer(&reply, json_object(), &error));
    for (int i = 0; i < 3000; i++) {
        json_t *member = json_sprintf("%s\"k%d\": {\"k%d\": 1}, ", i == 0 ? "{" : "", i, i);
        for (const char *at = json_string_value(member); *at; at++)
            assert_ok(em_constraint_accept(reply.constraint, *at, &error));
        json_decref(member);
    }
    static const char name[] = "\"k30000";
    for (const char *at = name; *at; at++) {
        assert_ok(em_constraint_accept(reply.constraint, *at, &error));
        const size_t written = (size_t)(at - name) + 1;
        assert_int_equal(constrained_allows(&reply, "\""), written < strlen("\"k3") || written > strlen("\"k300"));
    }
    constrained_free(&reply);
}

static void members_come_once_in_any_order(void **state) {
    (void)state;
    check("{'properties': {'a': true, 'ab': {}, 'no': false}, 'required': ['a', 'b']}", "{'b': 1, 'ab': 2, 'a': 3}",
          "{'a': 1|}", "{'a': 1, 'a|\"", "{'|x", "{'a': 1, 'b': 1, 'x': 1}", "{'a': 1, 'b': 1, 'no|\"",
          "{'a': 1, 'b': 1, 'x': 1, 'x|\"", "{'a': 1, 'b': 1, '\\|u");
    check("{'properties': {'a': {}}, 'additionalProperties': false}", "{}", "{'a': 1|,");
    check("{'patternProperties': {'^s': {'type': 'string'}, '^n': {'type': 'null'}}}", "{'s1': '', 'n1': null}",
          "{'n': |\"");
    check("{'properties': {'a': {}, 'b': {}}, 'required': ['b'], 'maxProperties': 1}", "{'b': 1}", "{'|a");
}

static void a_repeated_name_of_the_greatest_length_can_grow(void **state) {
    (void)state;
    char name[257] = {0};
    memset(name, 'x', 256);
    json_t *too_long = json_sprintf("{'%s|x", name);
    json_t *repeated = json_sprintf("{'%s': 1, '%sy': 2}", name, name);
    check("{}", json_string_value(too_long), json_string_value(repeated));
    json_decref(too_long);
    json_decref(repeated);
}

static void arrays_count_their_entries(void **state) {
    (void)state;
    check("{'minItems': 2, 'maxItems': 1000000000, 'items': {'type': 'null'}}", "[null, null]", "[|]", "[null|]");
    check("{'items': [{'const': 1}], 'additionalItems': false}", "[1]", "[]", "[1|,");
    check("{'type': 'array'}", "[        ]", "[        | ");
}

static void cycles_leave_no_dead_end(void **state) {
    (void)state;
    check("{'anyOf': [{'$ref': '#'}, {'type': 'null'}]}", "null", "|1");
    check("{'properties': {'a': {'$ref': '#/$defs/endless'}}, 'additionalProperties': false,"
          " '$defs': {'endless': {'required': ['a'], 'properties': {'a': {'$ref': '#/$defs/endless'}}}}}",
          "{}", "{|\"");
    char deep[64] = {0};
    memset(deep, '[', 48);
    deep[48] = '|';
    deep[49] = '[';
    check("{'items': {'$ref': '#'}}", "[[], [[]]]", deep);
}

// Following each choice of variants on its own would take 2^40 stacks.
static void ambiguous_unions_do_not_multiply(void **state) {
    (void)state;
    em_buffer text = {0};
    for (int level = 0; level < 40; level++)
        em_buffer_append_text(&text, "{'a': ");
    em_buffer_append_text(&text, "null");
    for (int level = 0; level < 40; level++)
        em_buffer_append_text(&text, level % 2 ? ", 'op': 1}" : ", 'op': 2}");
    check("{'anyOf': [{'type': 'null'}, {'properties': {'a': {'$ref': '#'}, 'op': {'const': 1}}},"
          " {'properties': {'a': {'$ref': '#'}, 'op': {'const': 2}}}]}",
          text.data);
    em_buffer_free(&text);
}

// Each definition uses the next one twice, so expanding them would never end.
static json_t *chain_of_definitions(const char *combinator, int length) {
    json_t *definitions = json_array();
    for (int i = 0; i < length; i++) {
        json_t *next = json_pack("{so}", "$ref", json_sprintf("#/$defs/%d", i + 1));
        json_array_append_new(definitions, json_pack("{s[O o]}", combinator, next, next));
    }
    json_array_append_new(definitions, json_pack("{ss}", "type", "null"));
    return json_pack("{ss so}", "$ref", "#/$defs/0", "$defs", definitions);
}

static void large_schemas_are_accepted(void **state) {
    (void)state;
    check_built(chain_of_definitions("allOf", 100), "null");
    check_built(chain_of_definitions("anyOf", 100), "null");
    check_built(chain_of_definitions("prefixItems", 5000), "[[], [[]]]");
    json_t *properties = json_object();
    json_t *cities = json_array();
    for (int i = 0; i < 20000; i++) {
        json_t *name = json_sprintf("city %d", i);
        json_object_set_new(properties, json_string_value(name), json_pack("{ss}", "$ref", "#/$defs/city"));
        json_array_append_new(cities, name);
    }
    check_built(json_pack("{so s{s{so}}}", "properties", properties, "$defs", "city", "enum", cities),
                "{'city 19999': 'city 7', 'city 1': 'city 2000|0");
}

static void a_schema_that_explodes_is_refused(void **state) {
    (void)state;
    json_t *unions = json_array();
    for (int i = 0; i < 64; i++)
        json_array_append_new(unions, quoted_json("{'anyOf': [{'required': ['a']}, {'required': ['b']}]}"));
    assert_refused(json_pack("{so}", "allOf", unions), "too many alternatives");
    json_t *variants = json_array();
    for (int i = 0; i <= 8192; i++)
        json_array_append_new(variants, json_pack("{si}", "const", i));
    assert_refused(json_pack("{so}", "anyOf", variants), "more than 8192 alternatives");
    assert_refused(chain_of_definitions("allOf", 5000), "chains more than 256");
}

static void a_wrong_schema_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{'type': 'string | number'}", "unknown type \"string | number\""},
        {"{'type': [1]}", "\"type\" that is no string"},
        {"{'items': {'$ref': '#/$defs/gone'}}", "refers to \"#/$defs/gone\""},
        {"{'$ref': 1}", "\"$ref\" that is no string"},
        {"{'anyOf': {}}", "\"anyOf\" that is no list"},
        {"{'properties': {'a': 'string'}}", "where a schema belongs"},
        {"false", "no value"},
        {"{'$ref': '#'}", "no value"},
        {"{'type': 'integer', 'minimum': 0.2, 'maximum': 0.8}", "no value"},
        {"{'type': 'number', 'minimum': 1e300}", "no value"},
        {"{'type': 'string', 'enum': [1]}", "no value"},
    };
    for (size_t i = 0; i < EM_COUNT(cases); i++)
        assert_refused(quoted_json(cases[i][0]), cases[i][1]);
}

static void other_keywords_are_ignored(void **state) {
    (void)state;
    check("{'type': 'string', 'pattern': '^a', 'format': 'uri', 'not': {'const': 'b'}, 'required': true, 'enum': null}",
          "'b'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_count_characters),
        cmocka_unit_test(numbers_stay_within_bounds),
        cmocka_unit_test(numbers_are_multiples),
        cmocka_unit_test(listed_numbers_have_their_true_type),
        cmocka_unit_test(nullable_adds_null),
        cmocka_unit_test(no_name_repeats_among_thousands),
        cmocka_unit_test(members_come_once_in_any_order),
        cmocka_unit_test(a_repeated_name_of_the_greatest_length_can_grow),
        cmocka_unit_test(arrays_count_their_entries),
        cmocka_unit_test(cycles_leave_no_dead_end),
        cmocka_unit_test(ambiguous_unions_do_not_multiply),
        cmocka_unit_test(large_schemas_are_accepted),
        cmocka_unit_test(a_schema_that_explodes_is_refused),
        cmocka_unit_test(a_wrong_schema_is_refused),
        cmocka_unit_test(other_keywords_are_ignored),
    };
    return cmocka_run_group_tests(tests, constrained_setup, constrained_teardown);
}
