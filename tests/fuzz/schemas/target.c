// Any schema, for an answer or for a call, and a walk through it that the input steers. A mask always leaves a token
// and agrees with what is accepted, and a reply that ends satisfies the schema.
#include "fuzz.h"
#include "support/constrained.h"
#include "support/schema_input.h"
#include "support/schema_validator.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>

enum { FLAG_CALL = 1, CLOSING_STEPS = 12 };

#define BEGIN_CALL EM_TAG_PREFIX EM_CALLS_START EM_TAG_PREFIX "<invoke name=\"f\">"
#define END_CALL EM_TAG_PREFIX "</invoke>" EM_TAG_PREFIX EM_CALLS_END

// ---- What the validator can judge ----

static bool is_among(const char *keyword, const char *const *keywords) {
    while (*keywords && strcmp(keyword, *keywords) != 0)
        keywords++;
    return *keywords != NULL;
}

#define IS_AMONG(keyword, ...) is_among(keyword, (const char *[]){__VA_ARGS__, NULL})

static bool is_list_of_names(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const em_string name = em_json_string(json_array_get(list, i));
        if (!name.data || strlen(name.data) < name.length)
            return false;
    }
    return true;
}

static bool is_plain_reference(const char *reference) {
    static const char start[] = "#/$defs/d";
    return reference && (strcmp(reference, "#") == 0 ||
                         (strlen(reference) == strlen(start) + 1 && strncmp(reference, start, strlen(start)) == 0 &&
                          isdigit((uint8_t)reference[strlen(start)])));
}

// The grammar enforces two keywords only in part, and the validator takes each of the others in its plain form alone.
static bool is_judged_keyword(const char *keyword, const json_t *value) {
    if (IS_AMONG(keyword, "oneOf", "patternProperties"))
        return false;
    if (IS_AMONG(keyword, "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"))
        return json_is_integer(value) && json_integer_value(value) >= 0;
    if (IS_AMONG(keyword, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"))
        return json_is_number(value) && fabs(json_number_value(value)) < 1e15;
    if (IS_AMONG(keyword, "type", "enum", "allOf", "anyOf", "items"))
        return !json_is_null(value) && !(json_is_array(value) && IS_AMONG(keyword, "items"));
    if (IS_AMONG(keyword, "multipleOf"))
        return json_is_integer(value) && json_integer_value(value) > 0 && json_integer_value(value) < INT_MAX;
    if (IS_AMONG(keyword, "$ref"))
        return is_plain_reference(json_string_value(value));
    return !IS_AMONG(keyword, "required") || is_list_of_names(value);
}

static bool is_judged(json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!is_judged(json_array_get(value, i)))
            return false;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (!is_judged_keyword(json_object_iter_key(at), json_object_iter_value(at)) ||
            !is_judged(json_object_iter_value(at)))
            return false;
    return true;
}

// ---- Walks ----

static void check_answer(json_t *schema, em_string output) {
    json_t *value;
    const bool is_read = em_json_parse(&value, output, "the answer", NULL) == EMTRI_OK;
    // jansson takes no NUL in a name.
    REQUIRE(is_read || strstr(output.data, "\\u0000"));
    REQUIRE(!is_read || !is_judged(schema) || schema_judge(schema, value) != SCHEMA_BROKEN);
    json_decref(value);
}

static void check_calls(json_t *schema, json_t *tools, em_string output) {
    json_t *parsed = parsed_reply(tools, EM_THINK_END, output);
    const json_t *calls = json_object_get(parsed, "tool_calls");
    REQUIRE(json_array_size(calls) == 1 && json_string_length(json_object_get(parsed, "content")) == 0);
    json_t *arguments = json_object_get(json_array_get(calls, 0), "arguments");
    REQUIRE(!is_judged(schema) || schema_judge(schema, arguments) != SCHEMA_BROKEN);
    json_decref(parsed);
}

static void walk(schema_input input, json_t *tools, emtri_reply_options options) {
    emtri_error error = {0};
    constrained reply;
    const emtri_status status = constrained_try(&reply, tools, EMTRI_THINKING_DISABLED, options, &error);
    REQUIRE(status != EMTRI_ERROR_MEMORY);
    if (!fuzz_accepted(status, &error))
        return;
    uint64_t random = input.flags;
    em_buffer text = {0};
    em_buffer_append_text(&text, tools ? BEGIN_CALL : "");
    em_buffer_append(&text, input.output);
    em_buffer_append_text(&text, tools ? END_CALL : "");
    if (constrained_steer(&reply, em_buffer_string(&text), CLOSING_STEPS, &random)) {
        if (tools)
            check_calls(input.schema, tools, em_buffer_string(&reply.output));
        else
            check_answer(input.schema, em_buffer_string(&reply.output));
    }
    em_buffer_free(&text);
    constrained_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (constrained_token_count() == 0)
        REQUIRE(constrained_setup(NULL) == 0);
    const schema_input input = read_schema_input(data, size);
    if (!input.schema)
        return 0;
    if (input.flags & FLAG_CALL) {
        json_t *tools = json_pack("[{ss sO sb}]", "name", "f", "parameters", input.schema, "strict", true);
        walk(input, tools, (emtri_reply_options){.tool_choice = EMTRI_TOOLS_NAMED, .tool_name = "f"});
        json_decref(tools);
    } else {
        em_buffer text = {0};
        em_json_write(&text, input.schema);
        walk(input, NULL, (emtri_reply_options){.format = EMTRI_FORMAT_JSON_SCHEMA, .schema = text.data});
        em_buffer_free(&text);
    }
    json_decref(input.schema);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_bytes, unsigned seed) {
    return mutate_schema_input(data, size, most_bytes, seed, LLVMFuzzerMutate);
}
