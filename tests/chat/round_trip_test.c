// Random arguments under random schemas come back from their markup. The schemas never leave open what the markup
// cannot tell apart, such as 5 and "5".
#include "chat/conversation.h"
#include "chat/markers.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"
#include "support/transcript.h"

typedef struct {
    json_t *value, *schema;
} sample;

static uint64_t random_state = 1;
static json_t *definitions;

static size_t below(size_t count) {
    return em_random_next(&random_state) % count;
}

static sample typed(json_t *value, const char *type) {
    return (sample){value, json_pack("{ss}", "type", type)};
}

static sample draw_string(void) {
    static const char *const fragments[] = {"5", "null", "true", "[]",   " ",   "\n",      "\"",   "\\",        "\x01",
                                            "<", ">",    "語",   "🙂", "]<]", "</item>", "&lt;", EM_THINK_END};
    em_buffer text = {0};
    append_fragments(&text, fragments, EM_COUNT(fragments), below(8) ? 3 : 100, &random_state);
    json_t *value = json_string(em_buffer_string(&text).data);
    em_buffer_free(&text);
    return typed(value, "string");
}

static sample draw_number(void) {
    static const char *const numbers[] = {"0", "-7", "1.0", "-0.25", "1e-7", "1e300", "123456789012345678901234567890"};
    json_t *value;
    assert_int_equal(em_json_parse(&value, em_string_of(numbers[below(EM_COUNT(numbers))]), "", NULL), EMTRI_OK);
    return typed(value, json_is_real(value) ? "number" : "integer");
}

static sample draw(int depth);

static sample draw_array(int depth) {
    sample array = typed(json_array(), "array");
    json_t *fixed = json_array();
    const bool is_old_tuple = below(2);
    for (size_t left = below(4); left > 0; left--) {
        const sample entry = below(8) ? draw(depth - 1) : typed(json_null(), "null");
        json_array_append_new(array.value, entry.value);
        if (left > 1 || below(2)) {
            json_array_append_new(fixed, entry.schema);
            continue;
        }
        json_array_append(array.value, entry.value);
        json_object_set_new(array.schema, is_old_tuple ? "additionalItems" : "items", entry.schema);
    }
    json_object_set_new(array.schema, is_old_tuple ? "items" : "prefixItems", fixed);
    return array;
}

static sample draw_object(int depth) {
    static const char *const names[] = {"a",    "item", "invoke", "tool_call", "-A",       "max depth",
                                        "城市", ">",    ">=",     "<",         "/etc",     "filename",
                                        "\"",   "x\ny", "->",     "$ref",      "mm:think", "invoke name=\"g\""};
    sample object = typed(json_object(), "object");
    json_t *properties = json_object();
    json_object_set_new(object.schema, "properties", properties);
    for (size_t left = below(5); left > 0; left--) {
        const sample member = draw(depth - 1);
        const char *name = names[below(EM_COUNT(names))];
        if (below(6) == 0) {
            name = "PORT";
            json_object_set_new(object.schema, "patternProperties", json_pack("{so}", "^[A-Z]+$", member.schema));
        } else if (below(6) == 0) {
            name = "other";
            json_object_set_new(object.schema, "additionalProperties", member.schema);
        } else {
            json_object_set_new(properties, name, member.schema);
        }
        json_object_set_new(object.value, name, member.value);
    }
    return object;
}

// Says the same in another way, or adds a choice that cannot be mistaken for the value.
static json_t *disguise(json_t *schema) {
    char reference[32];
    switch (below(8)) {
    case 0:
        snprintf(reference, sizeof reference, "#/$defs/%zu", json_object_size(definitions));
        json_object_set_new(definitions, reference + strlen("#/$defs/"), schema);
        return disguise(json_pack("{ss}", "$ref", reference));
    case 1:
        return disguise(json_pack("{s[{ss}o]}", "allOf", "description", "d", schema));
    case 2:
        return disguise(json_pack("{s[{ss}o]}", "anyOf", "type", "null", schema));
    case 3:
        return disguise(json_pack("{s[o{ss}]}", "oneOf", schema, "const", "never drawn"));
    default:
        return schema;
    }
}

static sample draw_plain(int depth) {
    switch (below(depth > 0 ? 7 : 4)) {
    case 0:
        return typed(json_boolean(below(2)), "boolean");
    case 1:
        return draw_number();
    case 2:
    case 3:
        return draw_string();
    case 4:
        return draw_array(depth);
    default:
        return draw_object(depth);
    }
}

static sample draw(int depth) {
    sample drawn = draw_plain(depth);
    // An odd name needs `properties`, so a constant is never an object.
    if (depth == 0 && below(4) == 0) {
        json_decref(drawn.schema);
        drawn.schema = below(2) ? json_pack("{sO}", "const", drawn.value) : json_pack("{s[O]}", "enum", drawn.value);
    }
    return (sample){drawn.value, disguise(drawn.schema)};
}

// The caller frees the prompt, which ends in the turn.
static char *render_call(const emtri_vocabulary *vocabulary, json_t *arguments) {
    emtri_error error;
    emtri_conversation *conversation =
        parse_request("{'messages':[{'role':'assistant','tool_calls':[{'name':'f'}]}],'add_generation_prompt':false}");
    json_object_update(conversation->messages[0].calls[0].arguments, arguments);
    char *prompt;
    size_t length;
    assert_ok(emtri_prompt_text(vocabulary, conversation, &prompt, &length, &error));
    char *open_turn = strndup(prompt, length - strlen(EM_TURN_END "\n"));
    emtri_free(prompt);
    emtri_conversation_free(conversation);
    return open_turn;
}

static void arguments_come_back(void **state) {
    for (int round = 0; round < 2000; round++) {
        definitions = json_object();
        const sample call = draw_object(1 + round % 5);
        json_t *schema = disguise(call.schema);
        json_object_set_new(schema, "$defs", definitions);
        json_t *tools = json_pack("[{ssso}]", "name", "f", "parameters", schema);
        transcript wanted = {0};
        em_buffer_append_text(&wanted.calls, "f(");
        em_json_write(&wanted.calls, call.value);
        em_buffer_append_text(&wanted.calls, ")");

        char *prompt = render_call(*state, call.value);
        const em_string output = em_string_of(strstr(prompt, EM_TAG_PREFIX));
        transcript heard = transcript_of_parse(tools, "", output, 1 + round % 20, &random_state);
        assert_transcripts_equal(&heard, &wanted);
        transcript_free(&heard);
        transcript_free(&wanted);
        emtri_free(prompt);
        json_decref(tools);
        json_decref(call.value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(arguments_come_back)};
    return cmocka_run_group_tests(tests, toy_vocabulary_setup, toy_vocabulary_teardown);
}
