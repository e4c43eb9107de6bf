// Compares products, and what goes into and follows them.
#include "backend/cpu/comparison.h"

#include "base/util.h"
#include "format/random_weights.h"

#include <math.h>
#include <stdlib.h>

// So many values after each output must stay as they are.
enum { PADDING = 3 };

// ---- What sets differ in ----

static bool bounds_pairs(const em_kernels *kernels) {
    return strcmp(kernels->name, "avx2") == 0;
}

static bool rounds_to_bf16(const em_kernels *kernels, const em_strip *strip) {
    return strcmp(kernels->name, "amx") == 0 && strip->input_count >= 32;
}

// ---- Inputs in 8 bits ----

static float largest_magnitude(const float *values, int count) {
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = EM_MAX(fabsf(values[i]), largest);
    return largest;
}

static int code_at(const em_input_chunk *chunks, int i) {
    return chunks[i / EM_CHUNK_WIDTH].codes[i % EM_GROUP_WIDTH / 4][i % EM_CHUNK_WIDTH / EM_GROUP_WIDTH][i % 4];
}

// Quantises `values`, and replaces them by what the codes stand for.
static void round_to_chunks(const em_kernels *kernels, em_input_chunk *chunks, float *values, int count) {
    kernels->quantise(chunks, values, count);
    for (int i = 0; i < count; i++)
        values[i] = (float)code_at(chunks, i) * chunks[i / EM_CHUNK_WIDTH].scales[i % EM_CHUNK_WIDTH / EM_GROUP_WIDTH];
}

void em_compare_quantising(em_comparison *self) {
    enum { COUNT = 5 * EM_CHUNK_WIDTH + 3 * EM_GROUP_WIDTH };
    em_case_begin(self, "quantising");
    float values[COUNT];
    em_random_floats(values, COUNT, 1, &self->random);
    for (int i = 0; i < COUNT; i++)
        values[i] = i < EM_GROUP_WIDTH ? 0 : ldexpf(values[i], 3 * (i / EM_GROUP_WIDTH) - 60);
    float *rounded = em_case_copy(self, values, COUNT);
    em_input_chunk *chunks = em_case_buffer(self, EM_DIVIDE_UP(COUNT, EM_CHUNK_WIDTH) * sizeof *chunks);
    if (!em_case_goes_on(self))
        return;
    round_to_chunks(self->fast, chunks, rounded, COUNT);
    for (int first = 0; first < COUNT; first += EM_GROUP_WIDTH) {
        float range = largest_magnitude(values + first, EM_GROUP_WIDTH);
        for (int i = first; bounds_pairs(self->fast) && i < first + EM_GROUP_WIDTH; i += 2) {
            range = fmaxf(range, fabsf(values[i] + values[i + 1]));
            em_case_expect(self, abs(code_at(chunks, i) + code_at(chunks, i + 1)) <= EM_LARGEST_PAIR,
                           "a pair of codes is bounded");
        }
        em_case_expect_close(self, rounded + first, values + first, EM_GROUP_WIDTH, range / 127 / 2 * 1.0001, "value");
    }
}

// ---- Products ----

// The same values in the forms that the two tables take.
typedef struct {
    const void *plain[EM_STRIP_INPUTS], *fast[EM_STRIP_INPUTS];
} input_set;

static void make_extreme(float *values, int count, int input) {
    for (int i = 0; i < count; i++)
        values[i] = (input % 2 ? -1.0F : 1.0F) * (float)(input % 4 < 2 || i % 2);
}

static void make_inputs(em_comparison *self, input_set *inputs, const em_strip *strip, em_input_kind kind) {
    const size_t row_chunks = EM_DIVIDE_UP(strip->columns, EM_CHUNK_WIDTH);
    float *values = em_case_floats(self, (size_t)strip->input_count * strip->columns, 1);
    em_input_chunk *chunks = em_case_buffer(self, strip->input_count * row_chunks * sizeof *chunks);
    for (int input = 0; input < strip->input_count && em_case_goes_on(self); input++) {
        if (kind == EM_EXTREME_INPUTS)
            make_extreme(values, strip->columns, input);
        inputs->plain[input] = inputs->fast[input] = values;
        if (self->fast->types[strip->type->id].takes_chunks) {
            round_to_chunks(self->fast, chunks, values, strip->columns);
            inputs->fast[input] = chunks;
        }
        values += strip->columns;
        chunks += row_chunks;
    }
}

static void run_strip(const em_kernels *kernels, em_strip strip, const void *const *inputs, float *out) {
    const float untouched = 12345;
    for (size_t i = 0; i < strip.input_count * strip.out_stride; i++)
        out[i] = untouched;
    strip.inputs = inputs;
    strip.out = out;
    kernels->types[strip.type->id].multiply(&strip);
}

// `row` has room for one.
static double longest_row(const em_strip *strip, float *row) {
    double longest = 0;
    for (int i = 0; i < strip->rows; i++) {
        strip->type->decode(row, strip->weights + i * em_row_bytes(strip->type, strip->columns), strip->columns);
        longest = fmax(longest, sqrtf(em_dot(row, row, strip->columns)));
    }
    return longest;
}

// Inputs are at most 1.
static double tolerance_of(const em_kernels *fast, const em_strip *strip, float *row) {
    // Both see the same inputs, so only the order of float32 additions differs: 2^-24 of the terms' total, a few times.
    const double by_order = (double)EM_LARGEST_RANDOM_WEIGHT * strip->columns * 0x1p-22;
    const bool takes_chunks = fast->types[strip->type->id].takes_chunks;
    // BF16 moves each term by 2^-8 or less, at random, and the terms' length is under the row's.
    if (takes_chunks && rounds_to_bf16(fast, strip))
        return by_order + 4 * 0x1p-8 * longest_row(strip, row) * strip->scale;
    // 16-bit integers move each of up to 512 values by 2^-16 of their length or less, at random.
    if (!takes_chunks && strip->may_round)
        return by_order + 4 * 0x1p-16 * sqrt(512) * longest_row(strip, row) * strip->scale;
    return by_order;
}

// The results must be the same to the bit when the strip is cut elsewhere, as another thread count would cut it.
static void compare_later_rows(em_comparison *self, em_strip strip, const input_set *inputs, const float *whole,
                               float *part) {
    const int first = em_case_between(self, 0, strip.rows - 1);
    strip.weights += first * em_row_bytes(strip.type, strip.columns);
    strip.rows -= first;
    run_strip(self->fast, strip, inputs->fast, part);
    for (size_t at = 0; at < strip.input_count * strip.out_stride; at += strip.out_stride)
        em_case_expect_close(self, part + at, whole + at + first, strip.rows, 0, "later row");
}

void em_compare_product(em_comparison *self, em_strip strip, em_input_kind kind) {
    em_case_begin(self, "%s, %d x %d, %d inputs", strip.type->name, strip.rows, strip.columns, strip.input_count);
    strip.scale = 0.5F;
    strip.out_stride = strip.rows + PADDING;
    strip.scratch = self->scratch;
    const size_t count = strip.input_count * strip.out_stride;
    input_set inputs;
    make_inputs(self, &inputs, &strip, kind);
    float *wanted = em_case_buffer(self, count * sizeof *wanted);
    float *got = em_case_buffer(self, count * sizeof *got);
    float *row = em_case_buffer(self, strip.columns * sizeof *row);
    if (!em_case_goes_on(self))
        return;
    run_strip(&self->plain, strip, inputs.plain, wanted);
    memset(strip.scratch, 0xFF, EM_STRIP_SCRATCH_BYTES); // NaN, in case a kernel counts on zeros
    run_strip(self->fast, strip, inputs.fast, got);
    // Equal values are all rounded the same way, so their errors add up.
    const double alike = kind == EM_EXTREME_INPUTS && strip.may_round ? sqrt(strip.columns) : 1;
    em_case_expect_close(self, got, wanted, count, alike * tolerance_of(self->fast, &strip, row), "output");
    compare_later_rows(self, strip, &inputs, got, wanted);
}

// ---- Decoding, and the FFN's activation ----

void em_compare_decoding(em_comparison *self, const em_weight_type *type, const uint8_t *blocks, int count) {
    em_case_begin(self, "decoding %d of %s", count, type->name);
    float *wanted = em_case_floats(self, count + PADDING, 1);
    float *got = em_case_copy(self, wanted, count + PADDING);
    if (!em_case_goes_on(self))
        return;
    type->decode(wanted, blocks, count);
    self->fast->types[type->id].decode(got, blocks, count);
    em_case_expect_close(self, got, wanted, count + PADDING, 1e-6 * largest_magnitude(wanted, count), "weight");
}

void em_compare_activation(em_comparison *self, int count) {
    const float alpha = 1.702F;
    const float limit = 7;
    em_case_begin(self, "activating %d", count);
    const float *up = em_case_floats(self, count, 12);
    float *wanted = em_case_floats(self, count + PADDING, count % 2 ? 10 : 200);
    float *got = em_case_copy(self, wanted, count + PADDING);
    if (!em_case_goes_on(self))
        return;
    self->plain.activate(wanted, up, count, alpha, limit);
    self->fast->activate(got, up, count, alpha, limit);
    em_case_expect_close(self, got, wanted, count + PADDING, limit * (limit + 1) * 5e-7, "activation");
}
