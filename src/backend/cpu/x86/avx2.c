// The AVX2 kernels that work on activations alone, and the table's set-up.
#include "backend/cpu/x86/avx2.h"

#include "backend/cpu/x86/avx2_vector.h"

#include <math.h>

// Selects the first `count` lanes, or all of them.
INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Relative error under 3e-7. The argument is held within +-60, so that no product of a result is subnormal, which is
// slow. A NaN comes through.
INLINE __m256 exponential(__m256 x) {
    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    const float ln2_high = 0.693359375F;
    const float ln2_low = -2.12194440e-4F;
    x = _mm256_min_ps(_mm256_set1_ps(60), _mm256_max_ps(_mm256_set1_ps(-60), x));
    const __m256i twos = _mm256_cvtps_epi32(_mm256_mul_ps(x, _mm256_set1_ps((float)M_LOG2E)));
    __m256 rest = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(twos), _mm256_set1_ps(ln2_high), x);
    rest = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(twos), _mm256_set1_ps(ln2_low), rest);
    __m256 series = _mm256_set1_ps(taylor[0]);
    UNROLL
    for (size_t i = 1; i < EM_COUNT(taylor); i++)
        series = _mm256_fmadd_ps(series, rest, _mm256_set1_ps(taylor[i]));
    const __m256i power = _mm256_slli_epi32(_mm256_add_epi32(twos, _mm256_set1_epi32(127)), 23);
    return _mm256_mul_ps(series, _mm256_castsi256_ps(power));
}

// Returns the group's scale, and the codes of each half summed down to eight lanes.
INLINE float quantise_group(int8_t *out, const float *values, __m256 *first_half, __m256 *last_half) {
    __m256 vectors[4];
    // Compared as integers, magnitudes keep their order and a NaN is the largest, so it reaches the scale.
    __m256i largest = _mm256_setzero_si256();
    UNROLL
    for (int i = 0; i < 4; i++) {
        vectors[i] = _mm256_loadu_ps(values + 8 * i);
        largest =
            _mm256_max_epi32(largest, _mm256_and_si256(_mm256_castps_si256(vectors[i]), _mm256_set1_epi32(INT32_MAX)));
    }
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0x4E));
    const float magnitude = _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(four, _mm_shuffle_epi32(four, 0xB1))));
    // The floor keeps the inverse finite.
    const float scale = EM_MAX(1e-30F, magnitude) / 127;
    __m256i codes[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        codes[i] = _mm256_cvtps_epi32(_mm256_mul_ps(vectors[i], _mm256_set1_ps(1 / scale)));
    *first_half = _mm256_cvtepi32_ps(_mm256_add_epi32(codes[0], codes[1]));
    *last_half = _mm256_cvtepi32_ps(_mm256_add_epi32(codes[2], codes[3]));
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(codes[0], codes[1]), _mm256_packs_epi32(codes[2], codes[3]));
    _mm256_store_si256((__m256i *)out, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    return scale;
}

static void quantise_chunk(em_input_chunk *out, const float *values) {
    __m256 halves[2][EM_CHUNK_GROUPS];
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        out->scales[group] = quantise_group(out->codes + group * EM_GROUP_WIDTH, values + group * EM_GROUP_WIDTH,
                                            &halves[0][group], &halves[1][group]);
    const __m256 scales = _mm256_load_ps(out->scales);
    const __m256 first = sum_each(halves[0]);
    const __m256 last = sum_each(halves[1]);
    _mm256_store_ps(out->half_sums[0], _mm256_mul_ps(scales, first));
    _mm256_store_ps(out->half_sums[1], _mm256_mul_ps(scales, last));
    _mm256_store_ps(out->sums, _mm256_mul_ps(scales, _mm256_add_ps(first, last)));
}

static void quantise_avx2(em_input_chunk *out, const float *values, int count) {
    for (; count >= EM_CHUNK_WIDTH; count -= EM_CHUNK_WIDTH, values += EM_CHUNK_WIDTH)
        quantise_chunk(out++, values);
    if (count > 0) {
        float padded[EM_CHUNK_WIDTH] = {0};
        quantise_chunk(out, memcpy(padded, values, count * sizeof *values));
    }
}

static void advance_softmax_avx2(em_softmax *softmax, float *scores, int count, float *weighted_sum, int width) {
    for (int lane = 0; lane < EM_LANES; lane += 8) {
        const __m256 old_maximum = _mm256_load_ps(softmax->maximum + lane);
        __m256 maximum = old_maximum;
        for (int i = 0; i < count; i++)
            maximum = _mm256_max_ps(maximum, _mm256_loadu_ps(scores + i * EM_LANES + lane));
        const __m256 shrink = exponential(_mm256_sub_ps(old_maximum, maximum));
        __m256 total = _mm256_mul_ps(_mm256_load_ps(softmax->total + lane), shrink);
        for (float *at = scores + lane; at < scores + count * EM_LANES; at += EM_LANES) {
            const __m256 weight = exponential(_mm256_sub_ps(_mm256_loadu_ps(at), maximum));
            _mm256_storeu_ps(at, weight);
            total = _mm256_add_ps(total, weight);
        }
        for (float *at = weighted_sum + lane; at < weighted_sum + width * EM_LANES; at += EM_LANES)
            _mm256_storeu_ps(at, _mm256_mul_ps(_mm256_loadu_ps(at), shrink));
        _mm256_store_ps(softmax->maximum + lane, maximum);
        _mm256_store_ps(softmax->total + lane, total);
    }
}

INLINE __m256 activation(__m256 gate, __m256 up, float alpha, float limit) {
    const __m256 one = _mm256_set1_ps(1);
    const __m256 capped = _mm256_min_ps(_mm256_set1_ps(limit), gate);
    const __m256 clamped = _mm256_max_ps(_mm256_set1_ps(-limit), _mm256_min_ps(_mm256_set1_ps(limit), up));
    const __m256 divisor = _mm256_add_ps(one, exponential(_mm256_mul_ps(_mm256_set1_ps(-alpha), capped)));
    return _mm256_mul_ps(_mm256_div_ps(capped, divisor), _mm256_add_ps(clamped, one));
}

static void activate_avx2(float *gate, const float *up, int count, float alpha, float limit) {
    int done = 0;
    for (; done + 8 <= count; done += 8)
        _mm256_storeu_ps(gate + done,
                         activation(_mm256_loadu_ps(gate + done), _mm256_loadu_ps(up + done), alpha, limit));
    if (done < count) {
        const __m256i rest = first_lanes(count - done);
        const __m256 result =
            activation(_mm256_maskload_ps(gate + done, rest), _mm256_maskload_ps(up + done, rest), alpha, limit);
        _mm256_maskstore_ps(gate + done, rest, result);
    }
}

static float maximum_avx2(const float *values, int count) {
    __m256 lanes = _mm256_set1_ps(-INFINITY);
    int done = 0;
    for (; done + 8 <= count; done += 8)
        lanes = _mm256_max_ps(lanes, _mm256_loadu_ps(values + done));
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    four = _mm_max_ps(four, _mm_movehl_ps(four, four));
    float maximum = _mm_cvtss_f32(_mm_max_ss(four, _mm_movehdup_ps(four)));
    for (; done < count; done++)
        maximum = EM_MAX(maximum, values[done]);
    return maximum;
}

void em_kernels_add_avx2(em_kernels *kernels) {
    kernels->name = "avx2";
    kernels->quantise = quantise_avx2;
    kernels->multiply_lanes = em_avx2_multiply_lanes;
    kernels->advance_softmax = advance_softmax_avx2;
    kernels->activate = activate_avx2;
    kernels->maximum = maximum_avx2;
    em_avx2_add_float_types(kernels);
    em_avx2_add_block_types(kernels);
    em_avx2_add_grid_types(kernels);
}
