// Prompts against those of the released templates.
#include "chat/markers.h"
#include "model/family.h"
#include "support/check.h"
#include "support/text_samples.h"

#include <stdlib.h>

#define M3_TEMPLATE "chat/reference/MiniMax-M3.jinja"
#define M31_TEMPLATE "chat/reference/MiniMax-M3.1-Flash.jinja"

static void fail_on_warning(void *user, const char *message) {
    (void)user;
    fail_msg("%s", message);
}

static emtri_vocabulary *open_with_template(const char *template_path) {
    emtri_error error;
    size_t bytes;
    char *source = read_whole_file(reference_path(template_path), &bytes);
    const emtri_file_options options = {.chat_template = source, .observer.warn = fail_on_warning};
    emtri_vocabulary *vocabulary;
    assert_ok(
        emtri_vocabulary_open(&vocabulary, reference_path("chat/reference/MiniMax-M3-vocab.gguf"), &options, &error));
    free(source);
    return vocabulary;
}

static emtri_status parse_case(emtri_conversation **conversation, const json_t *item, emtri_error *error) {
    json_t *request = json_object_get(item, "request");
    json_object_set(request, "add_generation_prompt", json_object_get(item, "add_generation_prompt"));
    em_buffer body = {0};
    em_json_write(&body, request);
    const emtri_status status = emtri_conversation_parse(conversation, body.data, body.length, error);
    em_buffer_free(&body);
    return status;
}

static bool is_case(const json_t *item, const char *id) {
    return em_string_is(case_text(item, "id"), id);
}

// False where we depart from the template on purpose, so that the case's ids are those of another prompt.
static bool check_text(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation, const json_t *item) {
    emtri_error error;
    const bool keeps_system = json_object_get(item, "lossless_prompt") != NULL;
    const bool switches_m31 = is_case(item, "r-m31-4");
    em_buffer wanted = {0};
    em_buffer_append(&wanted, case_text(item, keeps_system ? "lossless_prompt" : "prompt"));
    em_buffer_append_text(&wanted, switches_m31 ? EM_THINK_END : "");
    char *text;
    size_t length;
    assert_ok(emtri_prompt_text(vocabulary, conversation, &text, &length, &error));
    assert_string_equal(text, wanted.data);
    assert_int_equal(length, wanted.length);
    emtri_free(text);
    em_buffer_free(&wanted);
    return !keeps_system && !switches_m31;
}

static void check_render_case(const emtri_vocabulary *vocabulary, const json_t *item) {
    emtri_error error;
    emtri_conversation *conversation;
    // The second has an unknown thinking mode, for which the template leaves out a line.
    if (json_object_get(item, "error") || is_case(item, "r-thinking-4")) {
        assert_int_equal(parse_case(&conversation, item, &error), EMTRI_ERROR_ARGUMENT);
        return;
    }
    assert_ok(parse_case(&conversation, item, &error));
    if (check_text(vocabulary, conversation, item) && json_object_get(item, "ids")) {
        int32_t *tokens;
        int count;
        assert_ok(emtri_prompt_tokens(vocabulary, conversation, &tokens, &count, &error));
        assert_case_tokens(item, "ids", tokens, count);
        emtri_free(tokens);
    }
    emtri_conversation_free(conversation);
}

static void requests_give_the_templates_prompts(void **state) {
    (void)state;
    emtri_vocabulary *m3 = open_with_template(M3_TEMPLATE);
    emtri_vocabulary *m31 = open_with_template(M31_TEMPLATE);
    json_t *cases = read_cases("chat/cases/render-cases.jsonl");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *item = json_array_get(cases, i);
        check_render_case(em_string_is(case_text(item, "template"), "M3") ? m3 : m31, item);
    }
    json_decref(cases);
    emtri_vocabulary_close(m3);
    emtri_vocabulary_close(m31);
}

static void check_template(const char *template_path, em_family family) {
    size_t bytes;
    char *source = read_whole_file(reference_path(template_path), &bytes);
    em_buffer resaved = {0};
    em_buffer_append_text(&resaved, "\xEF\xBB\xBF");
    for (size_t i = 0; i < bytes; i++)
        em_buffer_append(&resaved, source[i] == '\n' ? em_string_of("\r\n") : (em_string){source + i, 1});
    while (resaved.data[resaved.length - 1] != '}')
        resaved.length--;
    assert_int_equal(em_identify_template(em_buffer_string(&resaved)).family, family);
    assert_true(em_identify_template(em_buffer_string(&resaved)).released);

    *strstr(source, "helpful") = 'H';
    assert_int_equal(em_identify_template(em_string_of(source)).family, family);
    assert_false(em_identify_template(em_string_of(source)).released);
    em_buffer_free(&resaved);
    free(source);
}

static void a_resaved_template_is_the_released_one_and_an_edited_one_is_not(void **state) {
    (void)state;
    check_template(M3_TEMPLATE, EM_FAMILY_M3);
    check_template(M31_TEMPLATE, EM_FAMILY_M31);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_give_the_templates_prompts),
        cmocka_unit_test(a_resaved_template_is_the_released_one_and_an_edited_one_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
