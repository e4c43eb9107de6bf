// Generated turns in a cache folder: their format, restarts, damage and the cap.
#include "base/file.h"
#include "chat/turn_memory.h"
#include "support/cache_folder.h"
#include "support/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { VOCABULARY = 200064, CAP_TURNS = 32, CAP_BYTES = CAP_TURNS * 4096, NONE = -1 };

// Put together from docs/cache.md by another program. If its test fails, turns that users have on disk are lost.
static const char stored[] = "\x45\x4d\x54\x52\x49\x54\x52\x4e\x01\x00\x00\x00\x03\x00\x00\x00"
                             "\x62\xbd\x8b\x17\xce\xa9\x10\xfa\x48\x98\x8d\x90\xa0\xbe\x31\x00"
                             "\x40\x2f\xe1\xaf\x03\xd3\x45\x8b\x49\x05\xf7\xc9\xe6\x88\x96\x94"
                             "\x07\x00\x00\x00\x40\x0d\x03\x00\x09\x00\x00\x00\xa9\xc0\xd4\x64"
                             "\x20\x46\x5f\xeb\xf3\x93\xdc\xf2\x58\xe8\xe0\x07";
static const char first_name[] = "fa10a9ce178bbd620031bea0908d9848.emtri-turn";
static const char later_name[] = "98068c7eb5681f6f350d4b457584980c.emtri-turn";
enum { STORED_BYTES = sizeof stored - 1 };

static em_turn_folder *open_folder(const char *path, int vocabulary) {
    emtri_error error;
    em_turn_folder *folder;
    mkdir(path, 0700);
    assert_ok(em_turn_folder_open(&folder, path, CAP_BYTES, vocabulary, &error));
    return folder;
}

static em_turn_key stored_key(void) {
    const em_call call = {.name = json_string("f"), .arguments = json_pack("{s[b]sfsn}", "b", true, "a", 1.0, "c")};
    const em_turn_view turn = {{.high64 = 5, .low64 = 6}, em_string_of("Thought\n"), em_string_of(" Text"), &call, 1};
    em_turn_key key;
    assert_true(em_turn_key_make(&key, (em_digest){1, 2}, (em_digest){3, 4}, turn));
    json_decref(call.name);
    json_decref(call.arguments);
    return key;
}

static void version_1_is_written_as_it_was(void **state) {
    em_turn_folder *folder = open_folder(*state, VOCABULARY);
    em_turn_record *record = em_turn_record_create(stored_key(), (int32_t[]){7, 200000, 9}, 3);
    em_turn_folder_keep(folder, record, EM_FIRST_TURN);
    em_turn_folder_keep(folder, record, EM_LATER_TURN);
    em_turn_folder_close(folder);
    free(record);
    const test_path paths[] = {path_in(*state, first_name), path_in(*state, later_name)};
    for (size_t i = 0; i < EM_COUNT(paths); i++) {
        struct stat facts;
        assert_int_equal(stat(paths[i].text, &facts), 0);
        assert_int_equal(facts.st_mode & 0777, 0600);
        size_t bytes;
        void *written = read_whole_file(paths[i].text, &bytes);
        assert_int_equal(bytes, STORED_BYTES);
        assert_memory_equal(written, stored, bytes);
        free(written);
    }
}

static bool is_read(const em_turn_folder *folder, em_turn_key key) {
    em_turn_record *record = em_turn_folder_read(folder, key, EM_FIRST_TURN);
    const bool found = record != NULL;
    if (found)
        assert_memory_equal(record, stored, STORED_BYTES);
    free(record);
    return found;
}

static void a_damaged_or_misnamed_turn_is_a_miss(void **state) {
    em_turn_folder *folder = open_folder(*state, VOCABULARY);
    const test_path path = path_in(*state, first_name);
    const em_turn_key key = stored_key();
    for (size_t at = 0; at <= STORED_BYTES + 1; at++) {
        put_file(path.text, stored, at);
        assert_int_equal(is_read(folder, key), at == STORED_BYTES);
        char changed[sizeof stored + 1];
        memcpy(changed, stored, sizeof stored);
        changed[at] = at < STORED_BYTES ? (char)(changed[at] ^ 1) : 0;
        put_file(path.text, changed, STORED_BYTES);
        assert_int_equal(is_read(folder, key), at >= STORED_BYTES);
    }
    const test_path other = path_in(*state, "00000000000000000000000000000000" EM_TURN_FILE_SUFFIX);
    put_file(other.text, stored, STORED_BYTES);
    assert_false(is_read(folder, (em_turn_key){0}));
    em_turn_folder_close(folder);

    folder = open_folder(*state, 200000);
    assert_false(is_read(folder, key));
    em_turn_folder_close(folder);
}

// ---- Through the memory. A turn is one token here. ----

static em_turn_memory *start(const char *path, uint64_t identity) {
    em_turn_memory *memory = em_turn_memory_create(1 << 20);
    assert_non_null(memory);
    em_turn_memory_use_folder(memory, open_folder(path, VOCABULARY), (em_digest){.high = identity});
    return memory;
}

static em_turn_memory *restart(em_turn_memory *memory, const char *path) {
    em_turn_memory_free(memory);
    return start(path, 1);
}

static void generate(em_turn_memory *memory, uint64_t history, const char *reasoning, int32_t token) {
    em_message turn = {.generated = {.ids = &token, .count = 1}};
    em_buffer_append_text(&turn.reasoning, reasoning);
    em_turn_memory_add(memory, (XXH128_hash_t){.low64 = history}, &turn);
    em_buffer_free(&turn.reasoning);
}

static int32_t recall(em_turn_memory *memory, uint64_t history, const char *reasoning) {
    const em_turn_view view = {
        .history.low64 = history, .reasoning = em_string_of(reasoning), .text = em_string_of("")};
    const em_token_list tokens = em_turn_memory_recall(memory, view);
    const int32_t token = tokens.count == 1 ? tokens.ids[0] : NONE;
    free(tokens.ids);
    return token;
}

static void a_restart_recalls_what_would_have_been_recalled(void **state) {
    em_turn_memory *memory = start(*state, 1);
    generate(memory, 1, "first", 10);
    generate(memory, 1, "later", 11);
    for (int run = 0; run < 2; run++) {
        memory = restart(memory, *state);
        assert_int_equal(recall(memory, 1, "later"), 11);
        assert_int_equal(recall(memory, 1, ""), 10);
        assert_int_equal(recall(memory, 1, "first"), 10);
        assert_int_equal(recall(memory, 1, "other"), NONE);
        assert_int_equal(recall(memory, 2, ""), NONE);
    }
    // Its conversation goes on with the new tokens, so those are the ones to keep.
    memory = restart(memory, *state);
    generate(memory, 1, "anew", 12);
    assert_int_equal(recall(memory, 1, ""), 12);
    memory = restart(memory, *state);
    assert_int_equal(recall(memory, 1, ""), 12);
    em_turn_memory_free(memory);
}

static void another_scope_or_model_finds_nothing(void **state) {
    em_turn_memory *memory = start(*state, 1);
    generate(&(em_turn_memory){memory->store, {7, 7}}, 1, "", 10);
    memory = restart(memory, *state);
    assert_int_equal(recall(memory, 1, ""), NONE);
    assert_int_equal(recall(&(em_turn_memory){memory->store, {7, 7}}, 1, ""), 10);
    em_turn_memory_free(memory);
    memory = start(*state, 2);
    assert_int_equal(recall(&(em_turn_memory){memory->store, {7, 7}}, 1, ""), NONE);
    em_turn_memory_free(memory);
}

static void the_cap_deletes_the_least_recently_used(void **state) {
    em_turn_memory *memory = start(*state, 1);
    for (int turn = 0; turn < CAP_TURNS; turn++)
        generate(memory, turn, "", turn);
    memory = restart(memory, *state);
    assert_int_equal(recall(memory, 0, ""), 0);
    for (int turn = CAP_TURNS; turn < CAP_TURNS + 10; turn++)
        generate(memory, turn, "", turn);
    memory = restart(memory, *state);
    assert_in_range(count_files(*state, ""), CAP_TURNS - 2, CAP_TURNS);
    for (int turn = 0; turn < CAP_TURNS + 10; turn++)
        assert_int_equal(recall(memory, turn, ""), turn >= 1 && turn <= 10 ? NONE : turn);
    em_turn_memory_free(memory);
}

static void a_folder_that_is_deleted_fills_again(void **state) {
    em_turn_memory *memory = start(*state, 1);
    assert_int_equal(remove(*state), 0);
    generate(memory, 1, "", 10);
    memory = restart(memory, *state);
    assert_int_equal(recall(memory, 1, ""), 10);
    em_turn_memory_free(memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cache_folder_test(version_1_is_written_as_it_was),
        cache_folder_test(a_damaged_or_misnamed_turn_is_a_miss),
        cache_folder_test(a_restart_recalls_what_would_have_been_recalled),
        cache_folder_test(another_scope_or_model_finds_nothing),
        cache_folder_test(the_cap_deletes_the_least_recently_used),
        cache_folder_test(a_folder_that_is_deleted_fills_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
