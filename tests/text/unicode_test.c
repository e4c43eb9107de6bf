// Our NFC, which works stretch by stretch and orders marks itself, against utf8proc's all-in-one call.
#include "support/check.h"
#include "support/text_samples.h"
#include "text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

static void check_nfc(em_string text) {
    emtri_error error;
    em_buffer got = {0};
    assert_ok(em_append_nfc(&got, text, &error));
    uint8_t *wanted = utf8proc_NFC((const uint8_t *)text.data);
    assert_string_equal(em_buffer_string(&got).data, wanted);
    free(wanted);
    em_buffer_free(&got);
}

static void random_texts_normalise_alike(void **state) {
    (void)state;
    static const char *const fragments[] = {"a",      "e",      "=",      " ",      "\u0301", "\u0308", "\u0323",
                                            "\u0338", "\u0344", "\u0F73", "\u1100", "\u1161", "\u11A8", "\uAC00",
                                            "\u212B", "\u1F82", "\u0958", "\u304B", "\u3099", "é",      "🙂"};
    uint64_t random = 1;
    for (int round = 0; round < 5000; round++) {
        em_buffer text = {0};
        append_fragments(&text, fragments, EM_COUNT(fragments), 12, &random);
        check_nfc(em_buffer_string(&text));
        em_buffer_free(&text);
    }
}

static void every_character_normalises_alike(void **state) {
    (void)state;
    em_buffer text = {0};
    for (int32_t code_point = 1; code_point < 0x30000; code_point++) {
        uint8_t bytes[4];
        if (utf8proc_codepoint_valid(code_point))
            em_buffer_append(&text, (em_string){(const char *)bytes, utf8proc_encode_char(code_point, bytes)});
        em_buffer_append_text(&text, " ");
    }
    check_nfc(em_buffer_string(&text));
    em_buffer_free(&text);
}

static void a_vowel_after_a_hangul_syllable_is_kept(void **state) {
    (void)state;
    emtri_error error;
    em_buffer got = {0};
    assert_ok(em_append_nfc(&got, em_string_of("\u1100\u1161\u11A7\u11A7"), &error));
    assert_string_equal(got.data, "\uAC00\u11A7\u11A7");
    em_buffer_free(&got);
}

static void a_long_run_of_marks_is_ordered(void **state) {
    (void)state;
    enum { REPEATS = 100000 };
    emtri_error error;
    em_buffer text = {0};
    em_buffer wanted = {0};
    em_buffer got = {0};
    for (int i = 0; i < REPEATS; i++)
        em_buffer_append_text(&text, "\u0F73");
    for (int i = 0; i < 2 * REPEATS; i++)
        em_buffer_append_text(&wanted, i < REPEATS ? "\u0F71" : "\u0F72");
    assert_ok(em_append_nfc(&got, em_buffer_string(&text), &error));
    assert_true(em_string_is(em_buffer_string(&got), wanted.data));
    em_buffer_free(&text);
    em_buffer_free(&wanted);
    em_buffer_free(&got);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_texts_normalise_alike),
        cmocka_unit_test(every_character_normalises_alike),
        cmocka_unit_test(a_vowel_after_a_hangul_syllable_is_kept),
        cmocka_unit_test(a_long_run_of_marks_is_ordered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
