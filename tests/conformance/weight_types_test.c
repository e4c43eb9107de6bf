// Every weight type against its reference vectors, through the plain decoder and the best one.
#include "backend/cpu/kernels.h"
#include "support/check.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void *read_vector_file(const json_t *entry, const char *key, size_t *bytes) {
    char name[128];
    snprintf(name, sizeof name, "model/quant-vectors/%s", json_string_value(json_object_get(entry, key)));
    return read_whole_file(reference_path(name), bytes);
}

static void check_type(const em_kernels *kernels, const char *name, const json_t *entry) {
    const em_weight_type *type = em_weight_type_by_id(json_integer_value(json_object_get(entry, "type_id")));
    assert_non_null(type);
    assert_string_equal(type->name, name);
    size_t block_bytes;
    size_t float_bytes;
    void *blocks = read_vector_file(entry, "blocks", &block_bytes);
    float *wanted = read_vector_file(entry, "floats", &float_bytes);
    const size_t count = float_bytes / sizeof *wanted;
    assert_int_equal(em_row_bytes(type, count), block_bytes);
    float *got = malloc(float_bytes);
    assert_non_null(got);
    kernels->types[type->id].decode(got, blocks, count);
    for (size_t first = 0; first < count; first += type->block_weights) {
        float largest = 0;
        for (int i = 0; i < type->block_weights; i++)
            largest = fmaxf(largest, fabsf(wanted[first + i]));
        assert_floats_close(got + first, wanted + first, type->block_weights, 1e-6 * largest, name);
    }
    free(blocks);
    free(wanted);
    free(got);
}

static void every_type_decodes_to_its_vectors(void **state) {
    (void)state;
    json_t *index = json_load_file(reference_path("model/quant-vectors/index.json"), 0, NULL);
    assert_true(json_object_size(index) >= 24);
    em_kernels plain;
    em_kernels best;
    em_kernels_plain(&plain);
    em_kernels_best(&best);
    const char *name;
    json_t *entry;
    json_object_foreach(index, name, entry) {
        check_type(&plain, name, entry);
        check_type(&best, name, entry);
    }
    json_decref(index);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_type_decodes_to_its_vectors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
