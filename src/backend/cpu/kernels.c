// The plain kernels: float32 throughout, and the same bits for a row whatever shares its batch.
#include "backend/cpu/kernels.h"

#include "base/util.h"

#include <math.h>

#if defined(__x86_64__)
#include "backend/cpu/x86/avx2.h"
#endif

enum { PARTIAL_SUMS = 16, DECODED_COLUMNS = 2048 };

// The compiler's portable vector type. Left to itself it would make vectors along the outer loops, which is far slower.
typedef float four_lanes __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

// Separate partial sums fix the order of addition, so every compiler and host gives the same bits.
float em_dot(const float *left, const float *right, int count) {
    enum { QUARTERS = PARTIAL_SUMS / 4 };
    four_lanes partial[QUARTERS] = {0};
    const int whole = count - count % PARTIAL_SUMS;
    for (int i = 0; i < whole; i += PARTIAL_SUMS)
#pragma GCC unroll 4
        for (int quarter = 0; quarter < QUARTERS; quarter++)
            partial[quarter] += ((const four_lanes *)(left + i))[quarter] * ((const four_lanes *)(right + i))[quarter];
    const four_lanes four = (partial[0] + partial[1]) + (partial[2] + partial[3]);
    float sum = (four[0] + four[1]) + (four[2] + four[3]);
    for (int i = whole; i < count; i++)
        sum += left[i] * right[i];
    return sum;
}

static void multiply_c(const em_strip *strip) {
    float *decoded = strip->scratch;
    const size_t row_bytes = em_row_bytes(strip->type, strip->columns);
    for (int row = 0; row < strip->rows; row++) {
        float sums[EM_STRIP_INPUTS];
        memset(sums, 0, strip->input_count * sizeof *sums);
        for (int first = 0; first < strip->columns; first += DECODED_COLUMNS) {
            const int count = EM_MIN(strip->columns - first, DECODED_COLUMNS);
            strip->type->decode(decoded, strip->weights + row * row_bytes + em_row_bytes(strip->type, first), count);
            for (int input = 0; input < strip->input_count; input++)
                sums[input] += em_dot(decoded, (const float *)strip->inputs[input] + first, count);
        }
        for (int input = 0; input < strip->input_count; input++)
            strip->out[input * strip->out_stride + row] = strip->scale * sums[input];
    }
}

static void multiply_lanes_c(const em_lane_product *product) {
    enum { QUARTERS = EM_LANES / 4 };
    for (int i = 0; i < product->count; i++) {
        four_lanes *out = (four_lanes *)product->out + i * QUARTERS;
        four_lanes sums[QUARTERS] = {out[0], out[1], out[2], out[3]};
        const float *factor = product->factors[i] + product->first;
        const four_lanes *lanes = (const four_lanes *)product->lanes;
        for (int k = 0; k < product->depth; k++, lanes += QUARTERS) {
            const float scale = factor[k * product->step];
#pragma GCC unroll 4
            for (int quarter = 0; quarter < QUARTERS; quarter++)
                sums[quarter] += scale * lanes[quarter];
        }
#pragma GCC unroll 4
        for (int quarter = 0; quarter < QUARTERS; quarter++)
            out[quarter] = sums[quarter];
    }
}

static void advance_softmax_c(em_softmax *softmax, float *scores, int count, float *weighted_sum, int width) {
    for (int lane = 0; lane < EM_LANES; lane++) {
        float maximum = softmax->maximum[lane];
        for (int i = 0; i < count; i++)
            maximum = EM_MAX(maximum, scores[i * EM_LANES + lane]);
        const float shrink = expf(softmax->maximum[lane] - maximum);
        float total = softmax->total[lane] * shrink;
        for (int i = 0; i < count; i++) {
            scores[i * EM_LANES + lane] = expf(scores[i * EM_LANES + lane] - maximum);
            total += scores[i * EM_LANES + lane];
        }
        for (int channel = 0; channel < width; channel++)
            weighted_sum[channel * EM_LANES + lane] *= shrink;
        softmax->maximum[lane] = maximum;
        softmax->total[lane] = total;
    }
}

static void activate_c(float *gate, const float *up, int count, float alpha, float limit) {
    for (int i = 0; i < count; i++) {
        const float capped = EM_MIN(limit, gate[i]);
        const float clamped = EM_MAX(-limit, EM_MIN(limit, up[i]));
        gate[i] = capped / (1 + expf(-alpha * capped)) * (clamped + 1);
    }
}

static float maximum_c(const float *values, int count) {
    float maximum = -INFINITY;
    for (int i = 0; i < count; i++)
        maximum = EM_MAX(maximum, values[i]);
    return maximum;
}

void em_kernels_plain(em_kernels *kernels) {
    *kernels = (em_kernels){
        .name = "plain",
        .multiply_lanes = multiply_lanes_c,
        .advance_softmax = advance_softmax_c,
        .activate = activate_c,
        .maximum = maximum_c,
    };
    for (uint32_t id = 0; id < EM_TYPE_ID_LIMIT; id++) {
        const em_weight_type *type = em_weight_type_by_id(id);
        if (type)
            kernels->types[id] = (em_type_kernels){.multiply = multiply_c, .decode = type->decode};
    }
}

void em_kernels_best(em_kernels *kernels) {
    em_kernels_plain(kernels);
#if defined(__x86_64__)
    // No processor has these three and lacks F16C, which not every compiler lets us ask for.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
        em_kernels_add_avx2(kernels);
#endif
}
