// Reading JSON and writing it again gives what Python's json.loads and json.dumps give.
#include "chat/json.h"
#include "support/check.h"

#include <math.h>
#include <stdlib.h>

static void check_rewritten(const char *text, const char *wanted) {
    emtri_error error;
    json_t *value;
    assert_ok(em_json_parse(&value, em_string_of(text), "the text", &error));
    em_buffer out = {0};
    em_json_write(&out, value);
    assert_string_equal(out.data, wanted);
    em_buffer_free(&out);
    json_decref(value);
}

static void check_refused(const char *text, const char *cause) {
    emtri_error error;
    json_t *value;
    assert_int_equal(em_json_parse(&value, em_string_of(text), "the text", &error), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, cause);
}

static void members_keep_their_order(void **state) {
    (void)state;
    check_rewritten("{\"b\":[],\"a\":{},\"b\":[true,false,null]}", "{\"b\": [true, false, null], \"a\": {}}");
}

static void only_quotes_and_controls_are_escaped(void **state) {
    (void)state;
    check_rewritten("\"\\\"\\\\\\/\\b\\f\\n\\r\\t\\u0000\\u001F\\u007f\\u00e9<&\"",
                    "\"\\\"\\\\/\\b\\f\\n\\r\\t\\u0000\\u001f\x7Fé<&\"");
}

static void lone_surrogates_are_replaced(void **state) {
    (void)state;
    check_rewritten("\"\\ud83d\\ud83d\\ude42\\uDE42 \\\\ud83d\\ud83d\"", "\"\uFFFD🙂\uFFFD \\\\ud83d\uFFFD\"");
}

static void reals_are_spelled_as_by_python(void **state) {
    (void)state;
    check_rewritten("[1.50,1e5,0.1,-0.0,0.0001,0.00001,1e15,1e16,1.25e100,5e-324,1.7976931348623157e308,1e23]",
                    "[1.5, 100000.0, 0.1, -0.0, 0.0001, 1e-05, 1000000000000000.0, 1e+16, 1.25e+100, 5e-324, "
                    "1.7976931348623157e+308, 1e+23]");
    // 2^-24, whose nearest decimal of 16 digits does not read back.
    check_rewritten("5.9604644775390625e-08", "5.960464477539063e-08");
}

static void random_reals_read_back(void **state) {
    (void)state;
    uint64_t random = 1;
    for (int round = 0; round < 2000; round++) {
        const double value = ldexp(em_random_unit(&random) - 0.5, round % 140 - 70);
        json_t *number = json_real(value);
        em_buffer out = {0};
        em_json_write(&out, number);
        assert_true(strtod(out.data, NULL) == value);
        em_buffer_free(&out);
        json_decref(number);
    }
}

static void integers_keep_all_their_digits(void **state) {
    (void)state;
    const char *text = "{\"a\": [999999999999999999, 1000000000000000000, -9223372036854775809], "
                       "\"b\": 123456789012345678901234567890, \"c\": \"12345678901234567890\"}";
    check_rewritten(text, text);
    check_rewritten("18446744073709551616", "18446744073709551616");
    check_rewritten("[12345678901234567890.0,0.12345678901234567890]", "[1.2345678901234567e+19, 0.12345678901234568]");
}

static void line_endings_and_a_byte_order_mark_change_nothing(void **state) {
    (void)state;
    check_rewritten("\xEF\xBB\xBF\r\n{\r\n\t\"a\" : [ 1 ,\r\n\"b\\r\\n\" ]\r\n}\r\n", "{\"a\": [1, \"b\\r\\n\"]}");
}

static void keys_may_have_escapes(void **state) {
    (void)state;
    check_rewritten("{\"a\\n\":{\"\\u0062\":\"c\\t\",\"\":-0}}", "{\"a\\n\": {\"b\": \"c\\t\", \"\": 0}}");
}

static void bad_json_is_refused_with_its_cause_and_place(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"", "the text is not valid JSON: it is empty"},
        {"[1,\r\n\"é\",]", "a value was expected (line 2, column 5)"},
        {"{\"a\":1,}", "a key in double quotes was expected (line 1, column 8)"},
        {"{'a':1}", "a key in double quotes"},
        {"{\"a\" 1}", "':' was expected"},
        {"{\"a\":1]", "',' or '}' was expected"},
        {"[1 2]", "',' or ']' was expected"},
        {"[,1]", "a value was expected"},
        {"{\"\\u0000\":1}", "a key must not hold NUL"},
        {"\"a\nb\"", "a line break or other control character in a string must be escaped (line 1, column 3)"},
        {"\"C:\\users\"", "a backslash begins no valid escape (line 1, column 4)"},
        {"\"\\", "no valid escape"},
        {"\"\\ud8", "no valid escape"},
        {"\"caf\xE9\"", "must be UTF-8 (line 1, column 5)"},
        {"\xFF\xFE[", "must be UTF-8"},
        {"{\"a\":\"b", "it ends too early"},
        {"-", "it ends too early"},
        {"[1.]", "a digit was expected"},
        {"[1e+]", "a digit was expected"},
        {"[1e999]", "a number is too large (line 1, column 2)"},
        {"NaN", "a value was expected"},
        {"012", "more text follows"},
        {"{} {}", "more text follows"},
    };
    for (size_t i = 0; i < EM_COUNT(cases); i++)
        check_refused(cases[i][0], cases[i][1]);
}

static void nesting_has_a_limit(void **state) {
    (void)state;
    char text[2 * EM_JSON_MAX_DEPTH + 3] = {0};
    memset(text, '[', EM_JSON_MAX_DEPTH + 1);
    memset(text + EM_JSON_MAX_DEPTH + 1, ']', EM_JSON_MAX_DEPTH + 1);
    check_refused(text, "limit of 256 levels");
    text[2 * EM_JSON_MAX_DEPTH + 1] = '\0';
    check_rewritten(text + 1, text + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_keep_their_order),
        cmocka_unit_test(only_quotes_and_controls_are_escaped),
        cmocka_unit_test(lone_surrogates_are_replaced),
        cmocka_unit_test(reals_are_spelled_as_by_python),
        cmocka_unit_test(random_reals_read_back),
        cmocka_unit_test(integers_keep_all_their_digits),
        cmocka_unit_test(line_endings_and_a_byte_order_mark_change_nothing),
        cmocka_unit_test(keys_may_have_escapes),
        cmocka_unit_test(bad_json_is_refused_with_its_cause_and_place),
        cmocka_unit_test(nesting_has_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
