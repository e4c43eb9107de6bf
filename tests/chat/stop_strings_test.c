// The streaming search for stop strings, against a plain one.
#include "base/scan.h"
#include "chat/stop_strings.h"
#include "support/check.h"
#include "support/text_samples.h"

enum { STOP_COUNT = 3 };

// The string that ends first, and of those the longest; or -1. `*before` is the text before it.
static int find_plainly(em_string text, const char *const *strings, em_string *before) {
    int found = -1;
    *before = text;
    for (size_t end = 1; end <= text.length && found < 0; end++) {
        for (int i = 0; i < STOP_COUNT; i++) {
            const size_t length = strlen(strings[i]);
            if (length > 0 && em_string_ends_with((em_string){text.data, end}, strings[i]) &&
                end - length < before->length) {
                found = i;
                before->length = end - length;
            }
        }
    }
    return found;
}

static void check_search(em_string text, const char *const *strings, size_t part_bytes) {
    emtri_error error;
    em_string wanted;
    const int wanted_stop = find_plainly(text, strings, &wanted);
    em_stop_strings stops = {0};
    assert_ok(em_stop_strings_set(&stops, strings, STOP_COUNT, &error));
    em_buffer passed = {0};
    for (size_t at = 0; at < text.length; at += part_bytes)
        em_buffer_append(
            &passed, em_stop_strings_push(&stops, (em_string){text.data + at, EM_MIN(part_bytes, text.length - at)}));
    em_buffer_append(&passed, em_stop_strings_release(&stops));
    assert_true(em_strings_equal(em_buffer_string(&passed), wanted));
    assert_int_equal(stops.stopped ? stops.stopped_by : -1, wanted_stop);
    em_buffer_free(&passed);
    em_stop_strings_free(&stops);
}

static void the_text_ends_before_the_first_stop(void **state) {
    (void)state;
    static const char *const fragments[] = {"a", "ab", "aab", "b", "é"};
    uint64_t random = 1;
    for (int round = 0; round < 5000; round++) {
        em_buffer texts[STOP_COUNT + 1] = {0};
        const char *strings[STOP_COUNT + 1];
        for (int i = 0; i <= STOP_COUNT; i++) {
            append_fragments(&texts[i], fragments, EM_COUNT(fragments), i < STOP_COUNT ? 5 : 40, &random);
            strings[i] = em_buffer_string(&texts[i]).data;
        }
        check_search(em_string_of(strings[STOP_COUNT]), strings, 1 + round % 9);
        for (int i = 0; i <= STOP_COUNT; i++)
            em_buffer_free(&texts[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_text_ends_before_the_first_stop)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
