// The tokenizer against the reference cases, and against the tokens of the fixtures' own vocabularies.
#include "support/check.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <stdlib.h>

static emtri_vocabulary *open_reference(const char *relative_path) {
    emtri_error error;
    emtri_vocabulary *vocabulary;
    assert_ok(emtri_vocabulary_open(&vocabulary, reference_path(relative_path), NULL, &error));
    return vocabulary;
}

static void check_case(const emtri_vocabulary *vocabulary, const json_t *item, bool plain) {
    emtri_error error;
    const em_string text = case_text(item, "text");
    int32_t *tokens;
    int count;
    assert_ok(emtri_tokenize(vocabulary, text.data, text.length, plain, &tokens, &count, &error));
    assert_case_tokens(item, plain ? "ids_plain" : "ids", tokens, count);
    size_t length;
    char *decoded = decode_tokens(vocabulary, tokens, count, &length);
    assert_int_equal(length, case_text(item, "decoded").length);
    assert_memory_equal(decoded, case_text(item, "decoded").data, length);
    free(decoded);
    emtri_free(tokens);
}

static void the_cases_give_their_tokens(void **state) {
    (void)state;
    emtri_vocabulary *vocabulary = open_reference("chat/reference/MiniMax-M3-vocab.gguf");
    json_t *cases = read_cases("chat/cases/tokenizer-cases.jsonl");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        check_case(vocabulary, json_array_get(cases, i), false);
        check_case(vocabulary, json_array_get(cases, i), true);
    }
    json_decref(cases);
    emtri_vocabulary_close(vocabulary);
}

static void check_fixture(const char *model, const char *prompt_path, const char *tokens_path) {
    emtri_error error;
    emtri_vocabulary *vocabulary = open_reference(model);
    size_t length;
    size_t wanted_bytes;
    char *prompt = read_whole_file(reference_path(prompt_path), &length);
    int32_t *wanted = read_whole_file(reference_path(tokens_path), &wanted_bytes);
    int32_t *tokens;
    int count;
    assert_ok(emtri_tokenize(vocabulary, prompt, length, false, &tokens, &count, &error));
    assert_int_equal(count * sizeof *tokens, wanted_bytes);
    assert_memory_equal(tokens, wanted, wanted_bytes);
    emtri_free(tokens);
    free(wanted);
    free(prompt);
    emtri_vocabulary_close(vocabulary);
}

#define CHECK_FIXTURE(name, model)                                                                                     \
    check_fixture("model/fixtures/" name "/gguf/" model, "model/fixtures/" name "/golden/chat.prompt.txt",             \
                  "model/fixtures/" name "/golden/chat.tokens.i32")

static void the_fixtures_prompts_give_their_tokens(void **state) {
    (void)state;
    CHECK_FIXTURE("tiny-a", "tiny-a-F16.gguf");
    CHECK_FIXTURE("tiny-a", "split");
    CHECK_FIXTURE("tiny-a31", "tiny-a31-F16.gguf");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cases_give_their_tokens),
        cmocka_unit_test(the_fixtures_prompts_give_their_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
