// Products with weights of every type, and decoding them.
#include "instruction_sets/checks.h"

#include "format/random_weights.h"

#include <math.h>
#include <stdlib.h>

// Many rows, columns and inputs take turns, since an emulator could not afford them all at once.
static void check_random_products(em_comparison *self, const em_weight_type *type) {
    static const struct {
        int inputs, least_rows, most_rows, least_columns, most_columns;
    } shapes[] = {
        {1, 100, 150, 1, 600},  {1, 1, 24, 1200, 2400},
        {2, 1, 40, 1, 2400},    {3, 1, 24, 1, 600},
        {4, 17, 70, 1, 600},    {7, 1, 24, 1, 1200},
        {8, 1, 24, 1, 600},     {9, 1, 24, 1, 1200},
        {16, 1, 24, 1, 600},    {21, 1, 16, 600, 1200},
        {33, 129, 140, 1, 256}, {53, 1, 40, 257, 800},
        {131, 1, 16, 1, 256},   {EM_STRIP_INPUTS, 1, 16, 1, 256},
    };
    const int block = type->block_weights;
    for (size_t i = 0; i < EM_COUNT(shapes); i++) {
        em_strip strip = {.type = type, .input_count = shapes[i].inputs};
        strip.rows = em_case_between(self, shapes[i].least_rows, shapes[i].most_rows);
        strip.columns =
            block * em_case_between(self, EM_DIVIDE_UP(shapes[i].least_columns, block), shapes[i].most_columns / block);
        uint8_t *weights = random_blocks(type, (size_t)strip.rows * strip.columns, &self->random);
        strip.weights = weights;
        em_compare_product(self, strip, EM_RANDOM_INPUTS);
        strip.may_round = true;
        if (block == 1)
            em_compare_product(self, strip, EM_RANDOM_INPUTS);
        free(weights);
    }
}

// Climbs, byte by byte, to a block whose weights are as large and as alike in sign as the type allows.
static void push_to_extreme(em_comparison *self, const em_weight_type *type, uint8_t *block) {
    float best = -INFINITY;
    for (int trial = 0; trial < 30 * type->block_bytes; trial++) {
        uint8_t *byte = block + trial % type->block_bytes;
        const uint8_t before = *byte;
        *byte = trial < type->block_bytes ? 0xFF : (uint8_t)em_random_next(&self->random);
        float weights[EM_CHUNK_WIDTH];
        type->decode(weights, block, type->block_weights);
        float total = 0;
        for (int i = 0; i < type->block_weights; i++)
            total += fabsf(weights[i]) < EM_LARGEST_RANDOM_WEIGHT ? weights[i] : NAN;
        if (fabsf(total) > best)
            best = fabsf(total);
        else
            *byte = before;
    }
}

static void check_extreme_products(em_comparison *self, const em_weight_type *type) {
    enum { COLUMNS = 2 * EM_CHUNK_WIDTH };
    uint8_t *weights = random_blocks(type, COLUMNS, &self->random);
    push_to_extreme(self, type, weights);
    for (size_t at = type->block_bytes; at < em_row_bytes(type, COLUMNS); at += type->block_bytes)
        memcpy(weights + at, weights, type->block_bytes);
    em_strip strip = {.type = type, .weights = weights, .rows = 1, .columns = COLUMNS, .input_count = 1};
    em_compare_product(self, strip, EM_EXTREME_INPUTS);
    strip.input_count = 17;
    em_compare_product(self, strip, EM_EXTREME_INPUTS);
    strip.may_round = true;
    if (type->block_weights == 1)
        em_compare_product(self, strip, EM_EXTREME_INPUTS);
    free(weights);
}

enum { MOST_NAN_INPUTS = 33 };

// A damaged weight must reach the logits as NaN, where the sampler refuses it. The other outputs are not touched.
static void check_nan_input(em_comparison *self, const em_weight_type *type, int input_count) {
    em_case_begin(self, "%s, NaN among %d inputs", type->name, input_count);
    const em_type_kernels *kernel = &self->fast->types[type->id];
    float values[MOST_NAN_INPUTS][EM_CHUNK_WIDTH];
    em_input_chunk chunks[MOST_NAN_INPUTS];
    const void *inputs[MOST_NAN_INPUTS];
    for (int input = 0; input < input_count; input++) {
        em_random_floats(values[input], EM_CHUNK_WIDTH, 1, &self->random);
        if (input == 0)
            values[input][em_case_between(self, 0, EM_CHUNK_WIDTH - 1)] = NAN;
        self->fast->quantise(&chunks[input], values[input], EM_CHUNK_WIDTH);
        inputs[input] = kernel->takes_chunks ? (const void *)&chunks[input] : values[input];
    }
    uint8_t *weights = random_blocks(type, EM_CHUNK_WIDTH, &self->random);
    float got[MOST_NAN_INPUTS];
    kernel->multiply(&(em_strip){.type = type,
                                 .weights = weights,
                                 .rows = 1,
                                 .columns = EM_CHUNK_WIDTH,
                                 .scale = 1,
                                 .inputs = inputs,
                                 .input_count = input_count,
                                 .out = got,
                                 .out_stride = 1,
                                 .may_round = true,
                                 .scratch = self->scratch});
    for (int input = 0; input < input_count; input++)
        em_case_expect(self, (bool)isnan(got[input]) == (input == 0), "only the first output is NaN");
    free(weights);
}

static void check_decoding(em_comparison *self, const em_weight_type *type) {
    for (int trial = 0; trial < 8; trial++) {
        const int count = type->block_weights * em_case_between(self, 1, 1000 / type->block_weights);
        uint8_t *blocks = random_blocks(type, count, &self->random);
        em_compare_decoding(self, type, blocks, count);
        free(blocks);
    }
}

void check_type(em_comparison *self, const em_weight_type *type) {
    em_case_begin(self, "%s", type->name);
    em_case_expect(self, self->fast->types[type->id].multiply != self->plain.types[type->id].multiply,
                   "it has a kernel");
    check_decoding(self, type);
    check_random_products(self, type);
    check_extreme_products(self, type);
    check_nan_input(self, type, 1);
    check_nan_input(self, type, MOST_NAN_INPUTS);
}
