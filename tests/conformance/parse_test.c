// The reply parser against the reference cases, fed whole, by token and by byte.
#include "chat/conversation.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/transcript.h"

static void check_result(const json_t *item) {
    emtri_error error;
    em_buffer input = {0};
    em_buffer wanted = {0};
    em_json_write(&input, (json_t *)item);
    em_json_write(&wanted, json_object_get(item, "expected"));
    char *result;
    assert_ok(emtri_parse_reply(input.data, input.length, &result, &error));
    if (strcmp(result, wanted.data) != 0)
        fail_msg("%s: %s is not %s", case_text(item, "id").data, result, wanted.data);
    emtri_free(result);
    em_buffer_free(&input);
    em_buffer_free(&wanted);
}

static transcript parse_by_token(const emtri_vocabulary *vocabulary, json_t *tools, const json_t *item) {
    emtri_error error;
    transcript heard = {0};
    em_parser parser;
    em_parser_start(&parser, em_split_state_after(case_text(item, "prompt_end")), tools, transcript_take, &heard);
    const json_t *ids = json_object_get(item, "output_ids");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        em_string bytes;
        bytes.data = emtri_token_bytes(vocabulary, (int32_t)json_integer_value(json_array_get(ids, i)), &bytes.length);
        assert_ok(em_parser_push(&parser, bytes, &error));
    }
    assert_ok(em_parser_finish(&parser, &error));
    em_parser_free(&parser);
    return heard;
}

static void check_streams(const emtri_vocabulary *vocabulary, const json_t *item) {
    emtri_error error;
    emtri_conversation declared = {0};
    assert_ok(em_conversation_read_tools(&declared, json_object_get(item, "tools"), &error));
    const char *prompt_end = case_text(item, "prompt_end").data;
    uint64_t random = 1;
    transcript whole = transcript_of_parse(declared.tools, prompt_end, case_text(item, "output"), SIZE_MAX, &random);
    transcript by_byte = transcript_of_parse(declared.tools, prompt_end, case_text(item, "output"), 1, &random);
    transcript by_token = parse_by_token(vocabulary, declared.tools, item);
    assert_transcripts_equal(&by_byte, &whole);
    assert_transcripts_equal(&by_token, &whole);
    transcript_free(&whole);
    transcript_free(&by_byte);
    transcript_free(&by_token);
    json_decref(declared.tools);
}

static void the_cases_parse_alike_however_they_are_fed(void **state) {
    (void)state;
    emtri_error error;
    emtri_vocabulary *vocabulary;
    assert_ok(emtri_vocabulary_open(&vocabulary, reference_path("chat/reference/MiniMax-M3-vocab.gguf"), NULL, &error));
    json_t *cases = read_cases("chat/cases/parse-cases.jsonl");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        check_result(json_array_get(cases, i));
        check_streams(vocabulary, json_array_get(cases, i));
    }
    json_decref(cases);
    emtri_vocabulary_close(vocabulary);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cases_parse_alike_however_they_are_fed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
