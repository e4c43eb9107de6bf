// Times one thread's matrix product for each weight type, at the experts' real width, from memory and from cache.
// usage: kernel_bench [--instruction-set NAME] [TYPE...]
// 512 inputs run as two strips of 256, at the rate of the last column.
#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/util.h"
#include "support/random_blocks.h"
#include "support/thread_clock.h"

#include <stdio.h>
#include <stdlib.h>

enum { COLUMNS = 6144, STRIP_ROWS = 128, MEMORY_BYTES = 256 << 20, REPEATS = 5, TIMED_PRODUCTS = 1 << 27 };
static const int input_counts[] = {1, 2, 4, 8, 16, EM_STRIP_INPUTS};

// Billions of multiply-adds a second, at best. The strips follow each other through the first `strips` in `memory`.
static double measure(const em_type_kernels *kernel, em_strip strip, const uint8_t *memory, size_t strips) {
    const size_t strip_bytes = STRIP_ROWS * em_row_bytes(strip.type, COLUMNS);
    const int calls = EM_DIVIDE_UP(TIMED_PRODUCTS / (STRIP_ROWS * COLUMNS), strip.input_count);
    size_t next = 0;
    double best = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        const double start = thread_seconds();
        for (int call = 0; call < calls; call++) {
            strip.weights = memory + next++ % strips * strip_bytes;
            kernel->multiply(&strip);
        }
        const double rate = 1e-9 * calls * STRIP_ROWS * COLUMNS * strip.input_count / (thread_seconds() - start);
        best = EM_MAX(best, rate);
    }
    return best;
}

static void time_type(const em_kernels *kernels, em_strip strip, uint8_t *memory) {
    uint64_t random = 1;
    const size_t row_bytes = em_row_bytes(strip.type, COLUMNS);
    uint8_t *rows = random_blocks(strip.type, 8 * COLUMNS, &random);
    for (size_t row = 0; row < MEMORY_BYTES / row_bytes; row++)
        memcpy(memory + row * row_bytes, rows + row % 8 * row_bytes, row_bytes);
    free(rows);

    const em_type_kernels *kernel = &kernels->types[strip.type->id];
    strip.input_count = 1;
    printf("| %-7s | %11.1f |", strip.type->name, measure(kernel, strip, memory, 1));
    for (size_t i = 0; i < EM_COUNT(input_counts); i++) {
        strip.input_count = input_counts[i];
        const double rate = measure(kernel, strip, memory, MEMORY_BYTES / row_bytes / STRIP_ROWS);
        if (i == 0)
            printf(" %7.1f |", rate * (double)row_bytes / COLUMNS);
        printf(" %5.1f |", rate);
    }
    putchar('\n');
}

static bool is_wanted(const em_weight_type *type, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], type->name) == 0)
            return true;
    return argc == 1;
}

int main(int argc, char **argv) {
    static em_input_chunk chunks[EM_STRIP_INPUTS][COLUMNS / EM_CHUNK_WIDTH];
    static float out[EM_STRIP_INPUTS * STRIP_ROWS];
    static alignas(64) uint8_t scratch[EM_STRIP_SCRATCH_BYTES];
    em_kernels kernels;
    emtri_error error;
    const int options = argc > 2 && strcmp(argv[1], "--instruction-set") == 0 ? 2 : 0;
    if (em_kernels_up_to(&kernels, options ? argv[2] : NULL, &error) != EMTRI_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    uint8_t *memory = em_allocate(MEMORY_BYTES);
    if (!memory)
        return EXIT_FAILURE;
    uint64_t random = 1;
    float *values = random_floats(EM_STRIP_INPUTS * COLUMNS, 1, &random);
    const void *float_inputs[EM_STRIP_INPUTS];
    const void *chunk_inputs[EM_STRIP_INPUTS];
    for (int i = 0; i < EM_STRIP_INPUTS; i++) {
        float_inputs[i] = values + i * COLUMNS;
        chunk_inputs[i] = chunks[i];
        if (kernels.quantise)
            kernels.quantise(chunks[i], float_inputs[i], COLUMNS);
    }
    printf("GMAC/s of one thread with %s kernels, by the number of inputs\n\n", kernels.name);
    puts("| type    | 1, in cache | 1, GB/s |     1 |     2 |     4 |     8 |    16 |   256 |");
    em_strip strip = {.rows = STRIP_ROWS,
                      .columns = COLUMNS,
                      .scale = 1,
                      .out = out,
                      .out_stride = STRIP_ROWS,
                      .may_round = true,
                      .scratch = scratch};
    for (uint32_t id = 0; id < EM_TYPE_ID_LIMIT; id++) {
        strip.type = em_weight_type_by_id(id);
        strip.inputs = kernels.types[id].takes_chunks ? chunk_inputs : float_inputs;
        if (strip.type && is_wanted(strip.type, argc - options, argv + options))
            time_type(&kernels, strip, memory);
    }
    free(values);
    free(memory);
    return EXIT_SUCCESS;
}
