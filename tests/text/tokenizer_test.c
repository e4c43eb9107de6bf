// Encoding and decoding with a small vocabulary, and refusing damaged ones.
#include "support/check.h"
#include "support/reference_tokenizer.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void check_tokens(const emtri_vocabulary *vocabulary, const char *text, bool plain, const int32_t *wanted,
                         size_t wanted_bytes) {
    emtri_error error;
    int32_t *tokens;
    int count;
    assert_ok(emtri_tokenize(vocabulary, text, strlen(text), plain, &tokens, &count, &error));
    assert_int_equal(count * sizeof *tokens, wanted_bytes);
    assert_memory_equal(tokens, wanted, wanted_bytes);
    emtri_free(tokens);
}

#define assert_tokens(vocabulary, text, plain, ...)                                                                    \
    check_tokens(vocabulary, text, plain, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}))

static void merges_go_by_rank_and_then_from_the_left(void **state) {
    assert_tokens(*state, "aaa", false, TOY_AA, 'a');
    assert_tokens(*state, "aaaaaaa", false, TOY_AAAA, TOY_AA, 'a');
    assert_tokens(*state, "abc\nabc\nab\nab", false, 'a', TOY_BC, '\n', 'a', TOY_BC, '\n', TOY_AB, '\n', TOY_AB);
}

static void merges_stay_inside_the_patterns_pieces(void **state) {
    assert_tokens(*state, "111111", false, TOY_TWO_DIGITS, '1', TOY_TWO_DIGITS, '1');
    assert_tokens(*state, "a  t", false, 'a', ' ', TOY_SPACE_T);
    assert_tokens(*state, "a\n\n", false, 'a', TOY_TWO_NEWLINES);
}

static void the_longest_added_token_is_cut_out_unless_plain(void **state) {
    assert_tokens(*state, "a[e~[a<filename><file>", false, 'a', TOY_TURN_END, 'a', TOY_FILENAME, TOY_FILE, '>');
    assert_tokens(*state, "[e~[", true, '[', 'e', '~', '[');
}

static void nfc_comes_after_the_added_tokens(void **state) {
    assert_tokens(*state, "e\u0301", false, 0xC3, 0xA9);
    // ">" and U+0338 compose.
    assert_tokens(*state, "<filename>\u0338", false, TOY_FILENAME, 0xCC, 0xB8);
}

static void a_flagged_replacement_character_is_an_ordinary_token(void **state) {
    assert_tokens(*state, "\uFFFD", true, TOY_REPLACEMENT);
    emtri_vocabulary *spelled = toy_vocabulary_open(
        (toy_changes){.changed_token = TOY_REPLACEMENT, .changed_spelling = "ï¿½", .changed_type = 2});
    assert_tokens(spelled, "\uFFFD", true, TOY_REPLACEMENT);
    emtri_vocabulary_close(spelled);
}

static void padding_and_foreign_ids_have_no_text(void **state) {
    const int32_t ids[] = {TOY_PADDING, TOY_SIZE, -1};
    for (size_t i = 0; i < EM_COUNT(ids); i++) {
        size_t length = 1;
        assert_non_null(emtri_token_bytes(*state, ids[i], &length));
        assert_int_equal(length, 0);
    }
}

static void invalid_utf8_is_refused_with_its_offset(void **state) {
    const char *const texts[] = {"[e~[é\xFF", "[e~[é\xE2\x82", "[e~[é\xED\xA0\x80", "[e~[é\xC0\x80"};
    for (size_t i = 0; i < EM_COUNT(texts); i++) {
        emtri_error error;
        int32_t *tokens;
        int count;
        assert_int_equal(emtri_tokenize(*state, texts[i], strlen(texts[i]), false, &tokens, &count, &error),
                         EMTRI_ERROR_ARGUMENT);
        assert_contains(error.message, "offset 6");
    }
}

// It does not assert, so that any thread may call it.
static bool round_trips(const emtri_vocabulary *vocabulary, em_string text, bool plain) {
    int32_t *tokens;
    int count;
    if (emtri_tokenize(vocabulary, text.data, text.length, plain, &tokens, &count, NULL) != EMTRI_OK)
        return false;
    size_t length;
    char *decoded = decode_tokens(vocabulary, tokens, count, &length);
    const bool same = length == text.length && memcmp(decoded, text.data, length) == 0;
    free(decoded);
    emtri_free(tokens);
    return same;
}

typedef struct {
    const emtri_vocabulary *vocabulary;
    uint64_t random;
    int failures;
} round_trip_job;

static void *try_round_trips(void *argument) {
    static const char *const fragments[] = {"a",  "aa", "b",  "c",  "T",      "t",      " ",     "\n",   "\r",
                                            "\t", "1",  "'s", "/",  "é",      "語",     "🙂",  "\x7F", "\xC2\xAD",
                                            "[e", "~[", "<",  "\1", "\u180E", "\uFFFD", "name>", "<file"};
    round_trip_job *job = argument;
    for (int round = 0; round < 1000; round++) {
        em_buffer text = {0};
        append_fragments(&text, fragments, EM_COUNT(fragments), 20, &job->random);
        em_buffer_append(&text, (em_string){"\0a", round % 3});
        job->failures += !round_trips(job->vocabulary, em_buffer_string(&text), round % 2);
        em_buffer_free(&text);
    }
    return NULL;
}

static void threads_get_random_texts_back(void **state) {
    round_trip_job jobs[] = {{*state, 1, 0}, {*state, 2, 0}};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, try_round_trips, &jobs[0]), 0);
    try_round_trips(&jobs[1]);
    pthread_join(thread, NULL);
    assert_int_equal(jobs[0].failures + jobs[1].failures, 0);
}

static void long_runs_come_back(void **state) {
    const char *const units[] = {"a", "A", " ", "\n", "1", "<", "語"};
    for (size_t i = 0; i < EM_COUNT(units); i++) {
        em_buffer text = {0};
        while (text.length < 200000)
            em_buffer_append_text(&text, units[i]);
        assert_true(round_trips(*state, em_buffer_string(&text), false));
        em_buffer_free(&text);
    }
}

static void words_are_split_as_by_the_pattern(void **state) {
    static const char *const fragments[] = {"a", "b", "c",  "t", "A", "'", "'s",    " ",
                                            "_", "/", "\n", "1", "é", "É", "\u0301"};
    uint64_t random = 1;
    for (int round = 0; round < 5000; round++) {
        em_buffer text = {0};
        append_fragments(&text, fragments, EM_COUNT(fragments), 12, &random);
        assert_true(tokenizes_as_reference(*state, em_buffer_string(&text)));
        em_buffer_free(&text);
    }
}

// Its merges join short tokens of x, y and z, and come in any order.
static emtri_vocabulary *open_random_vocabulary(uint64_t *random) {
    enum { LETTERS = 3, MERGES = 24, MOST_BYTES = 256 };
    char texts[LETTERS + MERGES][2 * MOST_BYTES] = {"x", "y", "z"};
    char lines[MERGES][2 * MOST_BYTES];
    toy_token tokens[MERGES];
    const char *merges[MERGES] = {0};
    for (int i = 0; i < MERGES; i++) {
        const char *left = texts[em_random_next(random) % (LETTERS + i / 3)];
        const char *right = texts[em_random_next(random) % (LETTERS + i / 3)];
        char joined[sizeof texts[0]];
        stpcpy(stpcpy(joined, left), right);
        strcpy(texts[LETTERS + i], joined);
        stpcpy(stpcpy(stpcpy(lines[i], left), " "), right);
        tokens[i] = (toy_token){texts[LETTERS + i], 1};
        const size_t place = em_random_next(random) % (i + 1);
        merges[i] = merges[place];
        merges[place] = lines[i];
    }
    return toy_vocabulary_open((toy_changes){
        .extra_tokens = tokens, .extra_token_count = MERGES, .extra_merges = merges, .extra_merge_count = MERGES});
}

static void a_long_word_is_merged_as_a_whole(void **state) {
    (void)state;
    static const char *const letters[] = {"x", "y", "z"};
    uint64_t random = 1;
    for (int round = 0; round < 60; round++) {
        emtri_vocabulary *vocabulary = open_random_vocabulary(&random);
        em_buffer word = {0};
        while (word.length < 3100)
            append_fragments(&word, letters, 1 + round % EM_COUNT(letters), 100, &random);
        assert_true(tokenizes_as_reference(vocabulary, em_buffer_string(&word)));
        em_buffer_free(&word);
        emtri_vocabulary_close(vocabulary);
    }
}

// The alphabet pairs up from its end, so each letter that is added changes every token.
static void a_words_last_letter_can_change_its_first_token(void **state) {
    (void)state;
    enum { PAIRS = 'z' - 'd' };
    char texts[PAIRS][3], lines[PAIRS][4];
    toy_token tokens[PAIRS];
    const char *merges[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        snprintf(texts[i], sizeof texts[i], "%c%c", 'y' - i, 'z' - i);
        snprintf(lines[i], sizeof lines[i], "%c %c", 'y' - i, 'z' - i);
        tokens[i] = (toy_token){texts[i], 1};
        merges[i] = lines[i];
    }
    emtri_vocabulary *vocabulary = toy_vocabulary_open((toy_changes){
        .extra_tokens = tokens, .extra_token_count = PAIRS, .extra_merges = merges, .extra_merge_count = PAIRS});
    em_buffer word = {0};
    while (word.length < 30000)
        em_buffer_append_text(&word, "defghijklmnopqrstuvwxyz");
    emtri_error error;
    int32_t *got;
    int count;
    assert_ok(emtri_tokenize(vocabulary, word.data, word.length, true, &got, &count, &error));
    assert_int_equal(count, word.length / (PAIRS + 1) * (PAIRS / 2 + 1));
    for (int i = 0; i < count; i++) {
        const int place = i % (PAIRS / 2 + 1);
        assert_int_equal(got[i], place == 0 ? 'd' : TOY_SIZE + PAIRS - 2 * place);
    }
    emtri_free(got);
    em_buffer_free(&word);
    emtri_vocabulary_close(vocabulary);
}

static void damaged_and_foreign_tokenizers_are_refused(void **state) {
    (void)state;
    const struct {
        toy_changes changes;
        const char *cause;
    } files[] = {
        {{.omitted_key = "tokenizer.ggml.model"}, "no tokenizer"},
        {{.model = "llama"}, "\"llama\""},
        {{.pattern_name = "qwen2"}, "\"qwen2\""},
        {{.omitted_key = "tokenizer.ggml.tokens"}, "tokenizer.ggml.tokens"},
        {{.omitted_key = "tokenizer.ggml.token_type"}, "tokenizer.ggml.token_type"},
        {{.omitted_key = "tokenizer.ggml.merges"}, "tokenizer.ggml.merges"},
        {{.extra_merges = (const char *[]){"x y"}, .extra_merge_count = 1}, "merge 10"},
        {{.extra_merges = (const char *[]){"aa"}, .extra_merge_count = 1}, "merge 10"},
        {{.extra_merges = (const char *[]){" aa"}, .extra_merge_count = 1}, "merge 10"},
        {{.changed_token = 'z', .changed_spelling = "zz", .changed_type = 1}, "byte 0x7A"},
        {{.changed_token = 'z', .changed_spelling = "z", .changed_type = 9}, "token 122"},
        {{.changed_token = 'z', .changed_spelling = "\x80", .changed_type = 3}, "token 122"},
    };
    for (size_t i = 0; i < EM_COUNT(files); i++) {
        emtri_error error;
        emtri_vocabulary *vocabulary;
        assert_int_equal(toy_vocabulary_try(&vocabulary, files[i].changes, NULL, &error), EMTRI_ERROR_FILE);
        assert_contains(error.message, TOY_FILE_PREFIX);
        assert_contains(error.message, files[i].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_and_then_from_the_left),
        cmocka_unit_test(merges_stay_inside_the_patterns_pieces),
        cmocka_unit_test(the_longest_added_token_is_cut_out_unless_plain),
        cmocka_unit_test(nfc_comes_after_the_added_tokens),
        cmocka_unit_test(a_flagged_replacement_character_is_an_ordinary_token),
        cmocka_unit_test(padding_and_foreign_ids_have_no_text),
        cmocka_unit_test(invalid_utf8_is_refused_with_its_offset),
        cmocka_unit_test(threads_get_random_texts_back),
        cmocka_unit_test(long_runs_come_back),
        cmocka_unit_test(words_are_split_as_by_the_pattern),
        cmocka_unit_test(a_long_word_is_merged_as_a_whole),
        cmocka_unit_test(a_words_last_letter_can_change_its_first_token),
        cmocka_unit_test(damaged_and_foreign_tokenizers_are_refused),
    };
    return cmocka_run_group_tests(tests, toy_vocabulary_setup, toy_vocabulary_teardown);
}
