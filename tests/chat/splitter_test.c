// Splitting a reply into reasoning and text.
#include "chat/markers.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/transcript.h"

#define OPEN EM_THINK_START
#define CLOSE EM_THINK_END
#define TAG EM_TAG_PREFIX

static void check_split(const char *prompt_end, const char *output, const char *reasoning, const char *text) {
    uint64_t random = 1;
    transcript heard = transcript_of_parse(NULL, prompt_end, em_string_of(output), 1, &random);
    assert_string_equal(transcript_reasoning(&heard), reasoning);
    assert_string_equal(transcript_text(&heard), text);
    transcript_free(&heard);
}

static void the_prompts_end_says_where_the_reply_begins(void **state) {
    (void)state;
    check_split(OPEN CLOSE "ai\n", "a", "", "a");
    check_split("ai\n", OPEN "\na\n" CLOSE "\nb\n", "\na\n", "\nb\n");
    check_split("ai\n" OPEN, "a" CLOSE "b", "a", "b");
    check_split("ai\n" CLOSE, "b", "", "b");
}

static void spare_markers_are_dropped_until_text_begins(void **state) {
    (void)state;
    check_split("", CLOSE "b", "", "b");
    check_split(CLOSE, CLOSE "b", "", "b");
    check_split(OPEN, OPEN "a" CLOSE CLOSE "b", "a", "b");
    check_split("", "\n" OPEN "a" CLOSE "b", "a", "\nb");
    check_split("", OPEN "a" OPEN CLOSE "b" CLOSE OPEN, "a" OPEN, "b" CLOSE OPEN);
}

static void a_tag_ends_the_reasoning(void **state) {
    (void)state;
    check_split(OPEN, "a" TAG "<tool_call>" CLOSE, "a", CLOSE);
    check_split(OPEN, TAG "b", "", TAG "b");
}

static void the_start_of_a_marker_is_released(void **state) {
    (void)state;
    check_split(OPEN, "<</mm:th]<]<" CLOSE "<mm:", "<</mm:th]<]<", "<mm:");
    check_split(OPEN, "]<]mini", "]<]mini", "");
}

static void broken_characters_are_replaced(void **state) {
    (void)state;
    check_split(OPEN, "🙂\xF0\x9F" CLOSE "\x80é\xED\xA0\x80.\xE2\x82", "🙂\uFFFD", "\uFFFDé\uFFFD.\uFFFD");
}

static void any_cut_of_the_stream_gives_the_same(void **state) {
    (void)state;
    static const char *const fragments[] = {OPEN, CLOSE, TAG,  "<",    "</mm:", "think>", "]<]",      "a",
                                            "\n", " ",   "語", "🙂", "\xE2",  "\x82",   "\xF0\x9F", "\xFF"};
    uint64_t random = 1;
    for (int round = 0; round < 2000; round++) {
        em_buffer output = {0};
        append_fragments(&output, fragments, EM_COUNT(fragments), round % 10 ? 10 : 300, &random);
        const char *prompt_end = round % 3 ? "" : OPEN;
        transcript whole = transcript_of_parse(NULL, prompt_end, em_buffer_string(&output), SIZE_MAX, &random);
        transcript cut = transcript_of_parse(NULL, prompt_end, em_buffer_string(&output), 1 + round % 7, &random);
        assert_transcripts_equal(&cut, &whole);
        transcript_free(&whole);
        transcript_free(&cut);
        em_buffer_free(&output);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prompts_end_says_where_the_reply_begins),
        cmocka_unit_test(spare_markers_are_dropped_until_text_begins),
        cmocka_unit_test(a_tag_ends_the_reasoning),
        cmocka_unit_test(the_start_of_a_marker_is_released),
        cmocka_unit_test(broken_characters_are_replaced),
        cmocka_unit_test(any_cut_of_the_stream_gives_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
