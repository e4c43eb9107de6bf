// Pins both versions of the stored format. If this fails, pages that users have on disk no longer open.
#include "backend/cpu/state.h"
#include "engine/serving/page_file.h"
#include "engine/serving/shelf.h"
#include "support/check.h"
#include "support/rig.h"

#include <stdlib.h>

// Put together from docs/cache.md by another program.
static const char stored[] = "\x45\x4d\x54\x52\x49\x50\x47\x45\x01\x00\x00\x00\x05\x00\x00\x00"
                             "\x04\x00\x00\x00\x03\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00"
                             "\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00"
                             "\x03\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00"
                             "\x07\x00\x00\x00\x40\x0d\x03\x00\x09\x00\x00\x00\x00\x00\x00\x00"
                             "\x30\x31\x32\x33\x34\x35\x36\x37\x36\x9a\x39\x6d\xef\x7e\x89\x7a"
                             "\x12\x26\xf1\xdf\x97\xc8\x93\xb3";
static const char stored_name[] = "17f394cb4a2a72a513b4a6b9e7b50add.emtri-page";
enum { STORED_BYTES = sizeof stored - 1 };

static const em_page_format format = {.identity = {1, 2}, .block_tokens = 4, .plane_bytes = 8};
static const int32_t tokens[] = {7, 200000, 9};
static const em_page_key key = {.before = {3, 4}, .tokens = tokens, .count = 3};

static void assert_named(const em_page_key *page, const char *name) {
    const em_shelf shelf = {.folder = "", .suffix = EM_PAGE_FILE_SUFFIX};
    const em_shelf_path path = em_shelf_path_of(&shelf, em_page_digest(page));
    assert_string_equal(path.text + 1, name);
}

static void version_1_is_written_as_it_was(void **state) {
    (void)state;
    assert_int_equal(em_page_file_bytes(&format, EM_TEXT_PAGE_VERSION), STORED_BYTES);
    em_page_file *file = malloc(STORED_BYTES);
    assert_non_null(file);
    memset(file, 0xEE, STORED_BYTES);
    em_page_file_begin(&format, file, &key, 5);
    memcpy(em_page_file_planes(&format, file), "01234567", format.plane_bytes);
    em_page_file_seal(&format, file);
    assert_memory_equal(file, stored, STORED_BYTES);
    assert_named(&key, stored_name);
    free(file);
}

static bool is_accepted(const em_page_file *file) {
    return em_page_file_fits(&format, file, STORED_BYTES) && em_page_file_is_intact(&format, file);
}

static void version_1_is_read_and_no_bit_of_it_may_change(void **state) {
    (void)state;
    em_page_file *file = malloc(STORED_BYTES);
    assert_non_null(file);
    memcpy(file, stored, STORED_BYTES);
    assert_true(is_accepted(file));
    const em_page_key read = em_page_file_key(file);
    assert_int_equal(read.count, key.count);
    assert_int_equal(em_page_common(&read, &key), key.count);
    assert_named(&read, stored_name);
    for (int bit = 0; bit < 8 * STORED_BYTES; bit++) {
        ((uint8_t *)file)[bit / 8] ^= 1 << bit % 8;
        assert_false(is_accepted(file));
        ((uint8_t *)file)[bit / 8] ^= 1 << bit % 8;
    }
    free(file);
}

// Made likewise. Its odd number of slots needs padding.
static const char stored_seen[] = "\x45\x4d\x54\x52\x49\x50\x47\x45\x02\x00\x00\x00\x05\x00\x00\x00"
                                  "\x03\x00\x00\x00\x02\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00"
                                  "\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00"
                                  "\x03\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00"
                                  "\x07\x00\x00\x00\xd6\xff\xff\xff\x00\x00\x00\x00\x00\x00\x00\x00"
                                  "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
                                  "\x05\x00\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00"
                                  "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
                                  "\x30\x31\x32\x33\x34\x35\x36\x37\xd1\xc9\x68\x0b\x66\x4f\x05\x92"
                                  "\x00\xa2\x75\x8d\xe6\x75\x72\xfa";

static void version_2_is_written_and_read_as_it_was(void **state) {
    (void)state;
    enum { BYTES = sizeof stored_seen - 1 };
    const em_page_format odd = {.identity = {1, 2}, .block_tokens = 3, .plane_bytes = 8};
    const int32_t seen_tokens[] = {7, em_seen_token(&(em_visual_span){.position = 1, .first_row = 40}, 1)};
    const em_digest runs[] = {{8, 9}, {5, 6}}; // the first stands beside text, and must not count
    const em_page_key seen = {.before = {3, 4}, .tokens = seen_tokens, .runs = runs, .count = 2};
    assert_int_equal(em_page_file_bytes(&odd, em_page_version_for(&seen)), BYTES);
    em_page_file *file = malloc(BYTES);
    assert_non_null(file);
    memset(file, 0xEE, BYTES);
    em_page_file_begin(&odd, file, &seen, 5);
    memcpy(em_page_file_planes(&odd, file), "01234567", odd.plane_bytes);
    em_page_file_seal(&odd, file);
    assert_memory_equal(file, stored_seen, BYTES);
    assert_named(&seen, "229e49d124436906050fa4f377216c0f.emtri-page");

    const em_page_key read = em_page_file_key(file);
    assert_int_equal(em_page_common(&read, &seen), seen.count);
    for (int bit = 0; bit < 8 * BYTES; bit++) {
        assert_true(em_page_file_fits(&odd, file, BYTES) && em_page_file_is_intact(&odd, file));
        ((uint8_t *)file)[bit / 8] ^= 1 << bit % 8;
        assert_false(em_page_file_fits(&odd, file, BYTES) && em_page_file_is_intact(&odd, file));
        ((uint8_t *)file)[bit / 8] ^= 1 << bit % 8;
    }
    free(file);
}

// Steps over one group of a plane, which must be that of the backend's first page, with zeros after its first slot.
static const uint8_t *expect_group(const uint8_t *at, const em_plane *plane, int group) {
    assert_memory_equal(at, em_plane_entry(plane, 0, group, 0), plane->entry_bytes);
    for (size_t i = plane->entry_bytes; i < BLOCK * plane->entry_bytes; i++)
        assert_int_equal(at[i], 0);
    return at + BLOCK * plane->entry_bytes;
}

static void the_planes_of_version_1_keep_their_order(void **state) {
    (void)state;
    const emtri_service_options options = test_service_options(0);
    test_rig *rig = rig_open(&options);
    em_backend *backend = rig->runner.engine->devices.all[0].backend;
    backend->steps->randomise_page(backend, 0, 0);
    uint8_t *planes = malloc(backend->page_bytes);
    assert_non_null(planes);
    backend->steps->read_page(backend, 0, 1, planes);
    const uint8_t *at = planes;
    for (int layer = 0; layer < rig->model->sizes.layers; layer++) {
        const em_layer_cache *cache = &((em_cpu *)backend)->cache[layer];
        for (int group = 0; group < rig->model->sizes.kv_heads; group++)
            at = expect_group(at, &cache->keys, group);
        for (int group = 0; group < rig->model->sizes.kv_heads; group++)
            at = expect_group(at, &cache->values, group);
        if (rig->model->layers[layer].sparse)
            at = expect_group(at, &cache->index_keys, 0);
    }
    assert_int_equal(at - planes, backend->page_bytes);
    free(planes);
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_is_written_as_it_was),
        cmocka_unit_test(version_1_is_read_and_no_bit_of_it_may_change),
        cmocka_unit_test(version_2_is_written_and_read_as_it_was),
        cmocka_unit_test(the_planes_of_version_1_keep_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
