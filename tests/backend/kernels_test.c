// Each fast kernel against its plain one, on random shapes.
#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/util.h"
#include "support/check.h"
#include "support/random_blocks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_SKIPPED = 77, OUT_PADDING = 3 };
static const float untouched = 12345;

static em_kernels plain, fast;
static uint64_t seed = 1;

static int between(int lowest, int highest) {
    return lowest + (int)(em_random_next(&seed) % (uint64_t)(highest - lowest + 1));
}

static float *copy_of(const float *values, size_t count) {
    float *copy = em_allocate(count * sizeof *copy);
    assert_non_null(copy);
    return memcpy(copy, values, count * sizeof *copy);
}

static float largest_magnitude(const float *values, size_t count) {
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    return largest;
}

// Quantises `values`, and replaces them by what the codes stand for.
static em_input_chunk *round_to_chunks(float *values, int count) {
    em_input_chunk *chunks = em_allocate(EM_DIVIDE_UP(count, EM_CHUNK_WIDTH) * sizeof *chunks);
    assert_non_null(chunks);
    fast.quantise(chunks, values, count);
    for (int i = 0; i < count; i++) {
        const em_input_chunk *chunk = &chunks[i / EM_CHUNK_WIDTH];
        values[i] = (float)chunk->codes[i % EM_CHUNK_WIDTH] * chunk->scales[i % EM_CHUNK_WIDTH / EM_GROUP_WIDTH];
    }
    return chunks;
}

static float *run_strip(const em_kernels *kernels, em_strip strip, const void *const *inputs) {
    const size_t count = strip.input_count * strip.out_stride;
    strip.inputs = inputs;
    strip.out = em_allocate(count * sizeof(float));
    strip.scratch = em_allocate(EM_STRIP_SCRATCH_BYTES);
    assert_true(strip.out && strip.scratch);
    memset(strip.scratch, 0xFF, EM_STRIP_SCRATCH_BYTES); // NaN, in case a kernel counts on zeros
    for (size_t i = 0; i < count; i++)
        strip.out[i] = untouched;
    kernels->types[strip.type->id].multiply(&strip);
    free(strip.scratch);
    return strip.out;
}

// The results must be the same to the bit when the strip is cut elsewhere, as another thread count would cut it.
static void check_later_rows(em_strip strip, const void *const *inputs, const float *whole) {
    const int first = between(0, strip.rows - 1);
    strip.weights += first * em_row_bytes(strip.type, strip.columns);
    strip.rows -= first;
    float *part = run_strip(&fast, strip, inputs);
    for (int input = 0; input < strip.input_count; input++)
        assert_memory_equal(part + input * strip.out_stride, whole + input * strip.out_stride + first,
                            strip.rows * sizeof(float));
    free(part);
}

// With `extreme`, every code of the inputs is 127, which is where sums in 16 bits would overflow.
static void check_product(const em_weight_type *type, const uint8_t *weights, int rows, int columns, int input_count,
                          bool extreme) {
    const bool takes_chunks = fast.types[type->id].takes_chunks;
    const void *floats[EM_STRIP_INPUTS];
    const void *chunks[EM_STRIP_INPUTS] = {0};
    for (int input = 0; input < input_count; input++) {
        float *values = random_floats(columns, 1, &seed);
        for (int i = 0; extreme && i < columns; i++)
            values[i] = input % 2 ? -1 : 1;
        floats[input] = values;
        chunks[input] = takes_chunks ? round_to_chunks(values, columns) : NULL;
    }
    const em_strip strip = {.type = type,
                            .weights = weights,
                            .rows = rows,
                            .columns = columns,
                            .scale = 0.5F,
                            .input_count = input_count,
                            .out_stride = rows + OUT_PADDING};
    float *wanted = run_strip(&plain, strip, floats);
    float *got = run_strip(&fast, strip, takes_chunks ? chunks : floats);
    // Both see the same inputs, so only the order of float32 additions differs: 2^-24 of the terms' total, a few times.
    char what[96];
    snprintf(what, sizeof what, "%s, %d x %d, %d inputs", type->name, rows, columns, input_count);
    assert_floats_close(got, wanted, input_count * strip.out_stride, 64.0 * columns * 0x1p-22, what);
    check_later_rows(strip, takes_chunks ? chunks : floats, got);
    for (int input = 0; input < input_count; input++) {
        free((void *)floats[input]);
        free((void *)chunks[input]);
    }
    free(wanted);
    free(got);
}

static void for_each_type(void (*check)(const em_weight_type *type)) {
    for (uint32_t id = 0; id < EM_TYPE_ID_LIMIT; id++) {
        if (!em_weight_type_by_id(id))
            continue;
        assert_true(fast.types[id].multiply != plain.types[id].multiply);
        check(em_weight_type_by_id(id));
    }
}

static void check_random_products(const em_weight_type *type) {
    static const int input_counts[] = {1, 1, 2, 3, 4, 5, 7, 8, 9, 10, 14, 16, 40, EM_STRIP_INPUTS};
    for (size_t i = 0; i < EM_COUNT(input_counts); i++) {
        const int rows = between(1, i % 4 == 0 && input_counts[i] < 16 ? 150 : 24);
        const int columns = type->block_weights * between(1, (i % 2 ? 2400 : 600) / type->block_weights);
        uint8_t *weights = random_blocks(type, (size_t)rows * columns, &seed);
        check_product(type, weights, rows, columns, input_counts[i], false);
        free(weights);
    }
}

static void products_match(void **state) {
    (void)state;
    for_each_type(check_random_products);
}

// Climbs, byte by byte, to a block whose weights are as large and as alike in sign as the type allows.
static void push_to_extreme(const em_weight_type *type, uint8_t *block) {
    float best = -INFINITY;
    for (int trial = 0; trial < 200 * type->block_bytes; trial++) {
        uint8_t *byte = block + trial % type->block_bytes;
        const uint8_t before = *byte;
        *byte = trial < type->block_bytes ? 0xFF : (uint8_t)em_random_next(&seed);
        float weights[EM_CHUNK_WIDTH];
        type->decode(weights, block, type->block_weights);
        float total = 0;
        for (int i = 0; i < type->block_weights; i++)
            total += weights[i];
        if (fabsf(total) > best && largest_magnitude(weights, type->block_weights) < 64)
            best = fabsf(total);
        else
            *byte = before;
    }
}

static void check_extreme_products(const em_weight_type *type) {
    enum { ROWS = 2 };
    uint8_t *weights = random_blocks(type, ROWS * EM_CHUNK_WIDTH, &seed);
    for (size_t at = 0; at < em_row_bytes(type, ROWS * EM_CHUNK_WIDTH); at += type->block_bytes)
        push_to_extreme(type, weights + at);
    check_product(type, weights, ROWS, EM_CHUNK_WIDTH, 2, true);
    check_product(type, weights, ROWS, EM_CHUNK_WIDTH, 11, true);
    free(weights);
}

static void the_largest_codes_do_not_overflow(void **state) {
    (void)state;
    for_each_type(check_extreme_products);
}

static void check_decoding(const em_weight_type *type) {
    for (int trial = 0; trial < 8; trial++) {
        const int count = type->block_weights * between(1, 1000 / type->block_weights);
        uint8_t *blocks = random_blocks(type, count, &seed);
        float *wanted = random_floats(count + OUT_PADDING, 1, &seed);
        float *got = copy_of(wanted, count + OUT_PADDING);
        plain.types[type->id].decode(wanted, blocks, count);
        fast.types[type->id].decode(got, blocks, count);
        assert_floats_close(got, wanted, count + OUT_PADDING, 1e-6 * largest_magnitude(wanted, count), type->name);
        free(blocks);
        free(wanted);
        free(got);
    }
}

static void decoding_matches(void **state) {
    (void)state;
    for_each_type(check_decoding);
}

static void quantising_rounds_each_group_to_its_own_scale(void **state) {
    (void)state;
    const int count = 5 * EM_CHUNK_WIDTH + 3 * EM_GROUP_WIDTH;
    float *values = random_floats(count, 1, &seed);
    for (int i = 0; i < count; i++)
        values[i] = i < EM_GROUP_WIDTH ? 0 : ldexpf(values[i], 3 * (i / EM_GROUP_WIDTH) - 60);
    float *rounded = copy_of(values, count);
    free(round_to_chunks(rounded, count));
    for (int first = 0; first < count; first += EM_GROUP_WIDTH) {
        const double half_step = largest_magnitude(values + first, EM_GROUP_WIDTH) / 127 / 2;
        assert_floats_close(rounded + first, values + first, EM_GROUP_WIDTH, half_step * 1.0001, "a group");
    }
    free(values);
    free(rounded);
}

static void lane_products_match(void **state) {
    (void)state;
    enum { MOST = 40 };
    for (int count = 1; count <= MOST; count++) {
        em_lane_product product = {
            .count = count, .first = between(0, 5), .step = between(1, 3), .depth = between(1, 150)};
        float *values = random_floats(MOST + product.first + product.step * product.depth, 1, &seed);
        const float *factors[MOST];
        for (int i = 0; i < count; i++)
            factors[i] = values + between(0, MOST);
        float *lanes = random_floats(product.depth * EM_LANES, 1, &seed);
        float *wanted = random_floats(count * EM_LANES, 1, &seed);
        float *got = copy_of(wanted, count * EM_LANES);
        product.factors = factors;
        product.lanes = lanes;
        product.out = wanted;
        plain.multiply_lanes(&product);
        product.out = got;
        fast.multiply_lanes(&product);
        assert_floats_close(got, wanted, count * EM_LANES, product.depth * 0x1p-22, "lanes");
        free(values);
        free(lanes);
        free(wanted);
        free(got);
    }
}

static void softmax_steps_match(void **state) {
    (void)state;
    enum { WIDTH = 32 };
    em_softmax wanted_state = {0};
    for (int lane = 0; lane < EM_LANES; lane++)
        wanted_state.maximum[lane] = -INFINITY;
    em_softmax got_state = wanted_state;
    for (int run = 1; run <= 20; run++) {
        const int count = between(1, 64);
        float *wanted = random_floats((count + WIDTH) * EM_LANES, 5.0F * (float)run, &seed);
        float *got = copy_of(wanted, (count + WIDTH) * EM_LANES);
        plain.advance_softmax(&wanted_state, wanted, count, wanted + count * EM_LANES, WIDTH);
        fast.advance_softmax(&got_state, got, count, got + count * EM_LANES, WIDTH);
        assert_floats_close(got, wanted, count * EM_LANES, 5e-7, "weights");
        assert_floats_close(got + count * EM_LANES, wanted + count * EM_LANES, WIDTH * EM_LANES, 5e-7 * 5 * run,
                            "sums");
        assert_floats_close(got_state.maximum, wanted_state.maximum, EM_LANES, 0, "maxima");
        assert_floats_close(got_state.total, wanted_state.total, EM_LANES, 1e-5, "totals");
        free(wanted);
        free(got);
    }
}

static void activations_and_maxima_match(void **state) {
    (void)state;
    for (int count = 1; count < 70; count++) {
        float *up = random_floats(count, 12, &seed);
        float *wanted = random_floats(count + OUT_PADDING, count % 2 ? 10 : 200, &seed);
        float *got = copy_of(wanted, count + OUT_PADDING);
        assert_true(fast.maximum(up, count) == plain.maximum(up, count));
        plain.activate(wanted, up, count, 1.702F, 7);
        fast.activate(got, up, count, 1.702F, 7);
        assert_floats_close(got, wanted, count + OUT_PADDING, 7 * 8 * 5e-7, "activation");
        free(up);
        free(wanted);
        free(got);
    }
}

// A damaged weight must reach the logits as NaN, where the sampler refuses it.
static void nan_is_not_hidden(void **state) {
    (void)state;
    float values[EM_GROUP_WIDTH];
    for (int position = 0; position < EM_GROUP_WIDTH; position++) {
        for (int i = 0; i < EM_GROUP_WIDTH; i++)
            values[i] = i == position ? NAN : 1;
        free(round_to_chunks(values, EM_GROUP_WIDTH));
        assert_true(isnan(values[position]));
    }
    for (int i = 0; i < 2; i++) {
        float gate[] = {NAN, 1};
        (i ? fast : plain).activate(gate, (const float[]){1, NAN}, 2, 1.702F, 7);
        assert_true(isnan(gate[0]) && isnan(gate[1]));
    }
}

int main(void) {
    em_kernels_plain(&plain);
    em_kernels_best(&fast);
    if (strcmp(fast.name, plain.name) == 0) {
        puts("this processor has only the plain kernels");
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match),
        cmocka_unit_test(the_largest_codes_do_not_overflow),
        cmocka_unit_test(decoding_matches),
        cmocka_unit_test(quantising_rounds_each_group_to_its_own_scale),
        cmocka_unit_test(lane_products_match),
        cmocka_unit_test(softmax_steps_match),
        cmocka_unit_test(activations_and_maxima_match),
        cmocka_unit_test(nan_is_not_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
