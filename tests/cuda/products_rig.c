#include "products_rig.h"

// The library of the other tests' helpers needs cmocka, which a bare GPU host lacks.
#include "support/random_blocks.c" // NOLINT(bugprone-suspicious-include)

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { FILLING = 0xFF, DISTINCT_BLOCKS = 509 };

static int check_count, failure_count;

void rig_expect(bool holds, const char *format, ...) {
    check_count++;
    if (holds)
        return;
    failure_count++;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void rig_expect_close(const float *got, rig_truth truth, size_t count, double tolerance, const char *what) {
    size_t worst = 0;
    double worst_error = 0;
    double squares = 0;
    for (size_t i = 0; i < count && !isnan(worst_error); i++) {
        const double error = got[i] == truth.values[i] ? 0 : fabs(got[i] - truth.values[i]) / truth.sizes[i];
        squares += error * error;
        if (!(error <= worst_error)) {
            worst = i;
            worst_error = error;
        }
    }
    rig_expect(worst_error <= tolerance, "%s: value %zu is %g, not %g: an error of %.2g, with %.2g allowed", what,
               worst, got[worst], truth.values[worst], worst_error, tolerance);
    const double typical = sqrt(squares / (double)count);
    rig_expect(typical <= tolerance / 4, "%s: the errors' root mean square is %.2g", what, typical);
}

int rig_verdict(void) {
    printf("%d of %d checks failed\n", failure_count, check_count);
    return failure_count > 0;
}

bool rig_has_gpu(void) {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

void rig_require(cudaError_t error) {
    if (error == cudaSuccess)
        return;
    printf("CUDA failed: %s\n", cudaGetErrorString(error));
    exit(1);
}

static void *keep(products_rig *rig, void *memory, bool on_gpu) {
    if (!memory || rig->allocation_count == MOST_RIG_ALLOCATIONS)
        abort();
    rig->allocations[rig->allocation_count].memory = memory;
    rig->allocations[rig->allocation_count++].on_gpu = on_gpu;
    return memory;
}

void *rig_ram(products_rig *rig, size_t bytes) {
    return keep(rig, calloc(bytes, 1), false);
}

void *rig_upload(products_rig *rig, const void *bytes, size_t count) {
    void *memory = NULL;
    rig_require(cudaMalloc(&memory, count + EM_DEVICE_ALIGNMENT));
    rig_require(cudaMemsetAsync(memory, FILLING, count + EM_DEVICE_ALIGNMENT, rig->products.stream));
    if (bytes)
        rig_require(cudaMemcpyAsync(memory, bytes, count, cudaMemcpyHostToDevice, rig->products.stream));
    rig_require(cudaStreamSynchronize(rig->products.stream));
    return keep(rig, memory, true);
}

void *rig_download(products_rig *rig, const void *memory, size_t bytes, bool whole) {
    const size_t beyond = whole ? EM_DEVICE_ALIGNMENT : 0;
    uint8_t *copy = rig_ram(rig, bytes + beyond);
    rig_require(cudaGetLastError());
    rig_require(cudaStreamSynchronize(rig->products.stream));
    rig_require(cudaMemcpy(copy, memory, bytes + beyond, cudaMemcpyDeviceToHost));
    bool untouched = true;
    for (size_t i = 0; i < beyond; i++)
        untouched &= copy[bytes + i] == FILLING;
    rig_expect(untouched, "something was written past an output of %zu bytes", bytes);
    return copy;
}

void rig_open(products_rig *rig, em_sizes sizes, int rows, bool exact) {
    static uint64_t seed;
    cudaStream_t stream = NULL;
    rig_require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    *rig = (products_rig){.products.stream = stream, .random = seed++};
    sizes.norm_epsilon = 1e-6;
    sizes.swiglu_alpha = 1.702;
    const emtri_model model = {.sizes = sizes};
    const em_plan plan = {.step_rows = rows, .ffn_rows = rows, .exact = exact};
    em_cuda_products measured;
    uint8_t *scratch = rig_upload(rig, NULL, em_cuda_products_lay_out(&measured, &model, &plan, NULL));
    em_cuda_products_lay_out(&rig->products, &model, &plan, scratch);
    em_cuda_products_start(&rig->products, stream);
}

void rig_close(products_rig *rig) {
    rig_require(cudaStreamSynchronize(rig->products.stream));
    for (int i = 0; i < rig->allocation_count; i++) {
        if (rig->allocations[i].on_gpu)
            rig_require(cudaFree(rig->allocations[i].memory));
        else
            free(rig->allocations[i].memory);
    }
    rig_require(cudaStreamDestroy(rig->products.stream));
}

float *rig_floats(products_rig *rig, size_t count, float magnitude) {
    return keep(rig, random_floats(count, magnitude, &rig->random), false);
}

// Drawing a block takes many tries, so they are picked from a pool.
uint8_t *rig_blocks(products_rig *rig, const em_weight_type *type, size_t weights) {
    uint8_t *pool = random_blocks(type, (size_t)DISTINCT_BLOCKS * type->block_weights, &rig->random);
    const size_t bytes = em_row_bytes(type, weights);
    uint8_t *blocks = rig_ram(rig, bytes);
    for (size_t at = 0; at < bytes; at += type->block_bytes)
        memcpy(blocks + at, pool + em_random_next(&rig->random) % DISTINCT_BLOCKS * type->block_bytes,
               type->block_bytes);
    free(pool);
    return blocks;
}

rig_matrix rig_make_matrix(products_rig *rig, em_type_id id, int rows, int columns, int stack) {
    const em_weight_type *type = em_weight_type_by_id(id);
    assert(columns % type->block_weights == 0);
    const size_t count = (size_t)stack * rows * columns;
    const uint8_t *blocks = rig_blocks(rig, type, count);
    float *weights = rig_ram(rig, count * sizeof *weights);
    type->decode(weights, blocks, count);
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)weights[i] * weights[i];
    float *scales = rig_floats(rig, stack, 0.5F);
    for (int i = 0; i < stack; i++)
        scales[i] = (1 + scales[i]) / (float)sqrt(squares / stack / rows);
    const em_cuda_matrix on_gpu = {type, rig_upload(rig, blocks, em_row_bytes(type, count)),
                                   rig_upload(rig, scales, stack * sizeof *scales), rows, columns};
    return (rig_matrix){on_gpu, weights, scales};
}

float *true_norm(products_rig *rig, const float *rows, const float *norm, int row_count) {
    const size_t width = rig->products.sizes.width;
    float *normed = rig_ram(rig, row_count * width * sizeof *normed);
    for (size_t first = 0; first < row_count * width; first += width) {
        double squares = 0;
        for (size_t i = 0; i < width; i++)
            squares += (double)rows[first + i] * rows[first + i];
        const double factor = 1 / sqrt(squares / (double)width + rig->products.sizes.norm_epsilon);
        for (size_t i = 0; i < width; i++)
            normed[first + i] = (float)(rows[first + i] * factor * norm[i]);
    }
    return normed;
}

rig_truth true_product(products_rig *rig, const rig_matrix *matrix, int stack_index, const float *input,
                       int row_count) {
    const size_t rows = matrix->on_gpu.rows;
    const size_t columns = matrix->on_gpu.columns;
    const size_t count = row_count * rows;
    double *values = rig_ram(rig, 2 * count * sizeof *values);
    const rig_truth truth = {values, values + count};
    for (size_t i = 0; i < count; i++) {
        const float *weights = matrix->weights + (stack_index * rows + i % rows) * columns;
        const float *row = input + i / rows * columns;
        double sum = 0;
        double squares = 0;
        for (size_t column = 0; column < columns; column++) {
            const double term = (double)weights[column] * row[column];
            sum += term;
            squares += term * term;
        }
        truth.values[i] = sum * matrix->scales[stack_index];
        truth.sizes[i] = sqrt(squares) * matrix->scales[stack_index];
    }
    return truth;
}
